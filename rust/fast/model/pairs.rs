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

#[derive(Clone, Copy, Zeroable)]
struct Slot {
    /// Zero if the slot is free.
    key: u64,
    merge: Merge,
}

/// Open addressing, at most a third full, so that few probes leave their cache line.
pub struct Pairs {
    slots: Table<Slot>,
}

impl Pairs {
    pub fn new(most: usize) -> Self {
        Self { slots: Table::zeroed(3 * most + 2) }
    }

    /// The key, and its first slot.
    #[inline(always)]
    fn locate(&self, left: u32, right: u32) -> (u64, usize) {
        let key = !(u64::from(left) << 32 | u64::from(right));
        let product = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
        let hash = (product >> 64) as u64 ^ product as u64;
        (key, (((hash >> 32) * self.slots.len() as u64) >> 32) as usize)
    }

    fn next(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }

    pub fn insert(&mut self, left: u32, right: u32, merge: Merge) {
        let (key, mut at) = self.locate(left, right);
        while self.slots[at].key != 0 {
            at = self.next(at);
        }
        self.slots[at] = Slot { key, merge };
    }

    #[inline(always)]
    pub fn fetch(&self, left: u32, right: u32) {
        prefetch(&self.slots[self.locate(left, right).1]);
    }

    #[inline(always)]
    pub fn get(&self, left: u32, right: u32) -> Merge {
        let (key, mut at) = self.locate(left, right);
        loop {
            match self.slots[at] {
                slot if slot.key == key => return slot.merge,
                slot if slot.key == 0 => return NO_MERGE,
                _ => at = self.next(at),
            }
        }
    }
}
