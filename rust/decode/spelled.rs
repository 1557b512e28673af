//! Where in a text each of its tokens lies, by what they spell. That is many times as quick as working out offsets.

use super::Decoding;
use super::table::Stored;

#[derive(Default)]
pub struct Spelled {
    pub bytes: Vec<u8>,
    /// Of each token in `bytes`.
    places: Vec<(usize, usize)>,
}

impl Spelled {
    /// `None` if what a token spells depends on its neighbours.
    pub fn of(decoding: &Decoding, ids: &[u32]) -> Option<Self> {
        let table = decoding.table.as_ref()?;
        let mut spelled = Self { bytes: Vec::with_capacity(8 * ids.len()), places: Vec::with_capacity(ids.len()) };
        for &id in ids {
            if let Some(Stored::Short(cell, len)) = table.get(id, false) {
                // A copy of a fixed size has no branch to mispredict.
                let start = spelled.bytes.len();
                spelled.bytes.extend_from_slice(cell);
                spelled.bytes.truncate(start + len);
                spelled.places.push((start, start + len));
            } else {
                decoding.with_bytes(id, |token| spelled.push(token))?;
            }
        }
        Some(spelled)
    }

    pub fn push(&mut self, token: &[u8]) {
        self.places.push((self.bytes.len(), self.bytes.len() + token.len()));
        self.bytes.extend_from_slice(token);
    }

    /// For each stretch of bytes, the stretch of tokens that overlaps it. `None` unless they spell `text`.
    pub fn token_spans(mut self, text: &str, spans: &[(usize, usize)]) -> Option<Vec<(usize, usize)>> {
        if self.bytes != text.as_bytes() {
            self.move_to(text.as_bytes())?;
        }
        let each = spans.iter().map(|&(start, end)| {
            let [first, last] = [start, end].map(|place| self.places.partition_point(|token| token.0 < place));
            let straddles = start < end && first > 0 && self.places[first - 1].1 > start;
            (first - usize::from(straddles), last)
        });
        Some(each.collect())
    }

    /// Gives each token its place in `text`. Pre-tokenizers put spaces before words, and drop white space.
    fn move_to(&mut self, text: &[u8]) -> Option<()> {
        let mut rest = text;
        for place in &mut self.places {
            let mut token = &self.bytes[place.0..place.1];
            if !rest.starts_with(token) {
                token = token.strip_prefix(b" ").unwrap_or(token);
            }
            if !rest.starts_with(token) {
                (token, rest) = (token.trim_ascii_start(), rest.trim_ascii_start());
            }
            let start = text.len() - rest.len();
            (*place, rest) = ((start, start + token.len()), rest.strip_prefix(token)?);
        }
        rest.trim_ascii().is_empty().then_some(())
    }
}
