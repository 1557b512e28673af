//! Tokens that `ignore_merges` gives for a whole word, but that merging does not reach.

use foldhash::HashMap;

#[derive(Default)]
pub struct Unreached {
    ids: HashMap<String, u32>,
    /// A bit for each first, middle and last byte that one has. It spares nearly all words the hashing.
    filter: Vec<u64>,
}

impl Unreached {
    const FILTER_BITS: u32 = 14;

    fn bit(word: &[u8]) -> usize {
        let sample = u32::from_le_bytes([word.len() as u8, word[0], word[word.len() / 2], word[word.len() - 1]]);
        (sample.wrapping_mul(0x9e37_79b9) >> (32 - Self::FILTER_BITS)) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn insert(&mut self, word: &str, id: u32) {
        self.filter.resize(1 << Self::FILTER_BITS >> 6, 0);
        let bit = Self::bit(word.as_bytes());
        self.filter[bit / 64] |= 1 << (bit % 64);
        self.ids.insert(word.into(), id);
    }

    #[inline(always)]
    pub fn get(&self, word: &str) -> Option<u32> {
        let bit = Self::bit(word.as_bytes());
        self.filter.get(bit / 64).filter(|&bits| bits >> (bit % 64) & 1 != 0)?;
        self.ids.get(word).copied()
    }
}
