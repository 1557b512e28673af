//! The table of merges, keyed by the pair of tokens.
//!
//! The standard hash map is slower here: it cannot lie in huge pages or be prefetched, and a word
//! that misses the word cache spends most of its time waiting for this table.

use bytemuck::Zeroable;

use crate::memory::{Table, prefetch};

#[derive(Clone, Copy, Zeroable)]
pub struct Merge {
    pub rank: u32,
    pub id: u32,
}

/// Above every rank. A rank and a position within 64 symbols fit 32 bits together.
pub const NO_RANK: u32 = u32::MAX >> 6;
const NO_MERGE: Merge = Merge { rank: NO_RANK, id: 0 };

/// Filter bits for each slot. Half of all look-ups find nothing, and most of those end here.
const FILTER_BITS: usize = 3;

#[derive(Clone, Copy, Zeroable)]
struct Slot {
    /// Zero if the slot is free.
    key: u64,
    merge: Merge,
}

/// Open addressing, at most a third full, so that few probes leave their cache line.
pub struct Pairs {
    slots: Table<Slot>,
    filter: Vec<u64>,
}

impl Pairs {
    pub fn new(most: usize) -> Self {
        let slots = 3 * most + 2;
        Self { slots: Table::zeroed(slots), filter: vec![0; (slots * FILTER_BITS).div_ceil(64)] }
    }

    /// The key, its first slot, its word of the filter and its two bits there.
    #[inline(always)]
    fn locate(&self, left: u32, right: u32) -> (u64, usize, usize, u64) {
        let key = !(u64::from(left) << 32 | u64::from(right));
        let product = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
        let hash = (product >> 64) as u64 ^ product as u64;
        let scale = |len: usize| (((hash >> 32) * len as u64) >> 32) as usize;
        (key, scale(self.slots.len()), scale(self.filter.len()), 1 << (hash % 64) | 1 << (hash / 64 % 64))
    }

    fn next(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }

    pub fn insert(&mut self, left: u32, right: u32, merge: Merge) {
        let (key, mut at, word, bits) = self.locate(left, right);
        while self.slots[at].key != 0 {
            at = self.next(at);
        }
        self.slots[at] = Slot { key, merge };
        self.filter[word] |= bits;
    }

    /// Whether the pair may be in the table. If so, or in any case if `eager`, starts fetching it.
    #[inline(always)]
    pub fn fetch(&self, left: u32, right: u32, eager: bool) -> bool {
        let (_, at, word, bits) = self.locate(left, right);
        if eager {
            prefetch(&self.slots[at]);
        }
        let maybe = self.filter[word] & bits == bits;
        prefetch(&self.slots[std::hint::select_unpredictable(maybe, at, 0)]);
        maybe
    }

    #[inline(always)]
    pub fn get(&self, left: u32, right: u32) -> Merge {
        if self.fetch(left, right, false) { self.probe(left, right) } else { NO_MERGE }
    }

    #[inline(always)]
    pub fn probe(&self, left: u32, right: u32) -> Merge {
        let (key, mut at, ..) = self.locate(left, right);
        loop {
            match self.slots[at] {
                slot if slot.key == key => return slot.merge,
                slot if slot.key == 0 => return NO_MERGE,
                _ => at = self.next(at),
            }
        }
    }
}
