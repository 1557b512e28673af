//! Decoding one id at a time, in constant time and space.

use std::sync::Arc;

use super::table::{Stored, Table};
use crate::error::Result;

pub struct Stream {
    table: Arc<Table>,
    skip_special_tokens: bool,
    started: bool,
    output: Output,
}

#[derive(Default)]
struct Output {
    /// The start of a character whose other bytes have not come yet.
    pending: Vec<u8>,
    /// Inside a run of fallback bytes that has turned out invalid.
    spoiled: bool,
    /// What may still be stripped from the start of the text.
    strip: (char, usize),
    text: String,
}

impl Stream {
    pub(super) fn new(table: Arc<Table>, skip_special_tokens: bool) -> Self {
        let output = Output { strip: table.rules.strip, ..Output::default() };
        Self { table, skip_special_tokens, started: false, output }
    }

    /// Whether a token that is `Decoding::ascii_text` would go out as it is, and change nothing.
    pub fn is_idle(&self) -> bool {
        self.started && self.output.pending.is_empty() && !self.output.spoiled && self.output.strip.1 == 0
    }

    /// The text that `ids` complete.
    pub fn step(&mut self, ids: &[u32]) -> Result<&str> {
        let table = &self.table;
        self.output.text.clear();
        for &id in ids {
            let Some(mut stored) = table.get(id, self.skip_special_tokens) else { continue };
            let first;
            if !std::mem::replace(&mut self.started, true) && table.rules.first_differs {
                first = table.first(id)?;
                stored = first.stored();
            }
            let bytes = match stored {
                Stored::Short(cell, len) => &cell[..len],
                Stored::Long(bytes) => bytes,
                Stored::Fallback(byte) => {
                    self.output.push_fallback(byte);
                    continue;
                }
            };
            if table.rules.byte_fallback {
                self.output.end_run();
            }
            self.output.push(bytes);
        }
        Ok(self.output.stripped())
    }

    /// Takes in a prompt, whose own text is not returned.
    pub fn skip(&mut self, ids: &[u32]) -> Result<()> {
        ids.chunks(256).try_for_each(|ids| self.step(ids).map(drop))
    }

    /// What an unfinished character decodes to.
    pub fn finish(&mut self) -> &str {
        self.output.text.clear();
        if self.table.rules.byte_fallback {
            self.output.end_run();
        } else if !std::mem::take(&mut self.output.pending).is_empty() {
            self.output.text.push(char::REPLACEMENT_CHARACTER);
        }
        self.output.stripped()
    }
}

impl Output {
    fn push(&mut self, bytes: &[u8]) {
        if self.pending.is_empty()
            && let Ok(text) = std::str::from_utf8(bytes)
        {
            return self.text.push_str(text);
        }
        self.pending.extend(bytes);
        let (mut chunks, mut unfinished) = (self.pending.utf8_chunks().peekable(), 0);
        while let Some(chunk) = chunks.next() {
            self.text.push_str(chunk.valid());
            match std::str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    unfinished = chunk.invalid().len();
                }
                Err(_) => self.text.push(char::REPLACEMENT_CHARACTER),
            }
        }
        self.pending.drain(..self.pending.len() - unfinished);
    }

    fn push_fallback(&mut self, byte: u8) {
        self.pending.push(byte);
        match std::str::from_utf8(&self.pending) {
            Ok(text) if !self.spoiled => {
                self.text.push_str(text);
                self.pending.clear();
            }
            Err(error) if !self.spoiled && error.error_len().is_none() => {}
            _ => {
                self.end_run();
                self.spoiled = true;
            }
        }
    }

    fn end_run(&mut self) {
        self.text.extend(self.pending.drain(..).map(|_| char::REPLACEMENT_CHARACTER));
        self.spoiled = false;
    }

    fn stripped(&mut self) -> &str {
        let mut text = self.text.as_str();
        while self.strip.1 > 0 && !text.is_empty() {
            (text, self.strip.1) = text.strip_prefix(self.strip.0).map_or((text, 0), |rest| (rest, self.strip.1 - 1));
        }
        text
    }
}
