//! Text as steps rewrite it, with where each byte came from if that is wanted.

use std::ops::Range;

use crate::bytes::{places_of, spell};
use crate::memory;

#[derive(Clone, Copy)]
pub struct Passage<'a> {
    pub text: &'a str,
    /// For each byte, the index of the input's character that it stands for.
    pub origins: Option<&'a [u32]>,
}

impl<'a> Passage<'a> {
    pub fn plain(text: &'a str) -> Self {
        Self { text, origins: None }
    }

    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { text: &self.text[range.clone()], origins: self.origins.map(|origins| &origins[range]) }
    }
}

/// Sets `origins` to those of an input's own bytes.
pub fn number_chars(text: &str, origins: &mut Vec<u32>) {
    origins.clear();
    memory::reserve(origins, text.len());
    let mut chars = 0;
    origins.extend(text.bytes().map(|byte| {
        chars += u32::from(crate::bytes::starts_char(byte));
        chars - 1
    }));
}

#[derive(Default)]
pub struct Draft {
    pub text: String,
    origins: Vec<u32>,
    staged: Vec<u8>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.text.clear();
        self.origins.clear();
    }

    pub fn bytes(&self) -> usize {
        self.text.capacity().max(self.origins.capacity() * size_of::<u32>())
    }

    /// What was written from `source`.
    pub fn passage(&self, source: Passage) -> Passage<'_> {
        Passage { text: &self.text, origins: source.origins.map(|_| &self.origins[..]) }
    }

    #[inline(always)]
    pub fn keep(&mut self, source: Passage) {
        memory::append(&mut self.text, source.text);
        if let Some(origins) = source.origins {
            memory::reserve(&mut self.origins, origins.len());
            self.origins.extend_from_slice(origins);
        }
    }

    /// Appends text that stands for byte `at` of `source`.
    #[inline(always)]
    pub fn put(&mut self, text: &str, source: Passage, at: usize) {
        memory::append(&mut self.text, text);
        if let Some(origins) = source.origins {
            memory::reserve(&mut self.origins, text.len());
            self.origins.resize(self.text.len(), origins[at]);
        }
    }

    /// Appends `source` with each `from` replaced.
    pub fn replace(&mut self, source: Passage, from: &str, to: &str) {
        if let (&[byte], None, ..=4) = (from.as_bytes(), source.origins, to.len()) {
            return self.replace_byte(source.text, byte, to);
        }
        let mut done = 0;
        for at in memchr::memmem::find_iter(source.text.as_bytes(), from) {
            self.keep(source.slice(done..at));
            done = at + from.len();
            self.put(to, source, done - 1);
        }
        self.keep(source.slice(done..source.text.len()));
    }

    /// Appends `source` in the alphabet of byte-level vocabularies.
    pub fn spell(&mut self, source: Passage) {
        for (at, byte) in source.text.bytes().enumerate() {
            self.put(spell(byte).encode_utf8(&mut [0; 4]), source, at);
        }
    }

    /// For a byte as frequent as a space, and a replacement of up to four. Short runs are copied whole, with
    /// rubbish after them, since a copy of any other length is a branch that no CPU predicts.
    fn replace_byte(&mut self, mut text: &str, from: u8, to: &str) {
        const CHUNK: usize = 2048;
        const RUN: usize = 32;
        let mut padded = [0; 4];
        padded[..to.len()].copy_from_slice(to.as_bytes());
        self.staged.resize(4 * (CHUNK + 4) + RUN, 0);
        while !text.is_empty() {
            let end = (CHUNK..text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or(text.len());
            let (staged, bytes, mut done, mut len) = (&mut self.staged[..], text.as_bytes(), 0, 0);
            for at in places_of(from, &bytes[..end]) {
                match bytes[done..].first_chunk::<RUN>() {
                    Some(run) if at - done <= RUN => staged[len..len + RUN].copy_from_slice(run),
                    _ => staged[len..len + at - done].copy_from_slice(&bytes[done..at]),
                }
                len += at - done;
                staged[len..len + 4].copy_from_slice(&padded);
                (len, done) = (len + to.len(), at + 1);
            }
            let replaced = simdutf8::basic::from_utf8(&staged[..len]).expect("whole characters were replaced");
            memory::append(&mut self.text, replaced);
            memory::append(&mut self.text, &text[done..end]);
            text = &text[end..];
        }
    }
}
