//! The table of merges, keyed by the pair of tokens.
//!
//! The standard hash map is slower here: it cannot lie in huge pages or be prefetched, and a word
//! that misses the word cache spends most of its time waiting for this table.

use crate::memory::{HugeSlice, prefetch};

/// Two ids and a rank fill one slot.
const BITS: u32 = 21;
/// Above every rank and every id.
pub const NO_RANK: u32 = (1 << BITS) - 1;

/// Open addressing, at most a third full, so that few probes leave their cache line.
pub struct Pairs {
    /// Inverted, so that a free slot reads as `NO_RANK`.
    slots: HugeSlice<u64>,
    /// The token that each rank makes, or `None` where a rank is that token's id.
    ids: Option<Vec<u32>>,
}

impl Pairs {
    pub fn new(most: usize, ranks: usize) -> Self {
        Self { slots: HugeSlice::zeroed(3 * most + 2), ids: Some(vec![NO_RANK; ranks]) }
    }

    /// The key, and its first slot.
    #[inline(always)]
    fn place(&self, left: u32, right: u32) -> (u64, usize) {
        let key = u64::from(left) << BITS | u64::from(right);
        let hash = (key ^ key >> 19).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (key, (((hash >> 32) * self.slots.len() as u64) >> 32) as usize)
    }

    fn next(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }

    pub fn insert(&mut self, left: u32, right: u32, rank: u32, id: u32) {
        let (key, mut at) = self.place(left, right);
        while self.slots[at] != 0 {
            at = self.next(at);
        }
        self.slots[at] = !(key << BITS | u64::from(rank));
        self.ids.as_mut().expect("nothing is inserted after `finish`")[rank as usize] = id;
    }

    /// Most vocabularies number their tokens in the order of their merges, which saves a look-up.
    pub fn finish(&mut self) {
        let Some(ids) = self.ids.take_if(|ids| ids.iter().filter(|&&id| id != NO_RANK).is_sorted()) else { return };
        for slot in self.slots.iter_mut().filter(|slot| **slot != 0) {
            let rank = !*slot as u32 & NO_RANK;
            *slot ^= u64::from(rank ^ ids[rank as usize]);
        }
    }

    #[inline(always)]
    pub fn fetch(&self, left: u32, right: u32) {
        prefetch(&self.slots[self.place(left, right).1]);
    }

    /// `NO_RANK` if the two do not merge.
    #[inline(always)]
    pub fn rank(&self, left: u32, right: u32) -> u32 {
        let (key, mut at) = self.place(left, right);
        while (self.slots[at] != 0) & (!self.slots[at] >> BITS != key) {
            at = self.next(at);
        }
        !self.slots[at] as u32 & NO_RANK
    }

    #[inline(always)]
    pub fn merged(&self, rank: u32) -> u32 {
        self.ids.as_ref().map_or(rank, |ids| ids[rank as usize])
    }
}
