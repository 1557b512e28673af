//! Text as steps rewrite it, with where each byte came from if that is wanted.

use std::ops::Range;

use crate::bytes::spell;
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

    #[inline]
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

    #[inline]
    pub fn keep(&mut self, source: Passage) {
        memory::append(&mut self.text, source.text);
        if let Some(origins) = source.origins {
            memory::reserve(&mut self.origins, origins.len());
            self.origins.extend_from_slice(origins);
        }
    }

    /// Appends text that stands for byte `at` of `source`.
    #[inline]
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
            let mut padded = [0; 4];
            padded[..to.len()].copy_from_slice(to.as_bytes());
            let (word, len) = (u32::from_le_bytes(padded), to.len());
            return self.map_bytes(source.text, |own| {
                std::hint::select_unpredictable(own == byte, (word, len), (own.into(), 1))
            });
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

    /// Appends up to four bytes for each byte, with no branch: a space is too frequent to search for.
    #[inline(always)]
    fn map_bytes(&mut self, mut text: &str, map: impl Fn(u8) -> (u32, usize)) {
        const CHUNK: usize = 2048;
        self.staged.resize(4 * (CHUNK + 4), 0);
        while !text.is_empty() {
            let end = (CHUNK..text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or(text.len());
            let (staged, mut len, chunk) = (&mut self.staged[..], 0, &text[..end]);
            for byte in chunk.bytes() {
                let (word, count) = map(byte);
                staged[len..len + 4].copy_from_slice(&word.to_le_bytes());
                len += count;
            }
            memory::append(
                &mut self.text,
                simdutf8::basic::from_utf8(&staged[..len]).expect("whole characters were replaced"),
            );
            text = &text[end..];
        }
    }
}
