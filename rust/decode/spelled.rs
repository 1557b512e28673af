//! Where in a text each of its tokens lies, by what they spell. That is many times as quick as working out offsets.

use super::Decoding;
use super::table::Stored;

/// Takes a text's tokens in order. Each step gives `None` if they do not spell it.
pub struct Spelled<'a> {
    text: &'a [u8],
    end: usize,
    /// Of each token in `text`.
    places: Vec<(usize, usize)>,
}

impl<'a> Spelled<'a> {
    pub fn new(text: &'a str, tokens: usize) -> Self {
        Self { text: text.as_bytes(), end: 0, places: Vec::with_capacity(tokens) }
    }

    pub fn push_ids(&mut self, decoding: &Decoding, ids: &[u32]) -> Option<()> {
        let table = decoding.table()?;
        for (index, &id) in ids.iter().enumerate() {
            table.prefetch(ids.get(index + 32).copied().unwrap_or(0));
            // A comparison of a fixed size has no branch to mispredict.
            if let (Some(Stored::Short(cell, len)), Some(ahead)) = (table.get(id, false), self.rest().first_chunk())
                && (u128::from_le_bytes(*cell) ^ u128::from_le_bytes(*ahead)).trailing_zeros() as usize >= 8 * len
            {
                self.place(self.end, len);
            } else {
                decoding.with_bytes(id, |token| self.push(token))??;
            }
        }
        Some(())
    }

    /// Pre-tokenizers put spaces before words, and drop white space.
    pub fn push(&mut self, mut token: &[u8]) -> Option<()> {
        let mut rest = self.rest();
        if !rest.starts_with(token) {
            token = token.strip_prefix(b" ").unwrap_or(token);
        }
        if !rest.starts_with(token) {
            (token, rest) = (token.trim_ascii_start(), rest.trim_ascii_start());
        }
        rest.starts_with(token).then(|| self.place(self.text.len() - rest.len(), token.len()))
    }

    fn place(&mut self, start: usize, len: usize) {
        self.end = start + len;
        self.places.push((start, self.end));
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.end..]
    }

    /// For each stretch of bytes, the stretch of tokens that overlaps it.
    pub fn token_spans(&self, spans: &[(usize, usize)]) -> Option<Vec<(usize, usize)>> {
        let each = spans.iter().map(|&(start, end)| {
            let [first, last] = [start, end].map(|place| self.places.partition_point(|token| token.0 < place));
            let straddles = start < end && first > 0 && self.places[first - 1].1 > start;
            (first - usize::from(straddles), last)
        });
        self.rest().trim_ascii().is_empty().then(|| each.collect())
    }
}
