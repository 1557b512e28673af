//! The table of merges, keyed by the pair of tokens.
//!
//! The standard hash map is slower here: it cannot lie in huge pages or be prefetched, and whether a pair
//! is present is a branch that no CPU predicts.

use crate::memory::{HugeSlice, prefetch};

/// Two ids and a rank fill one slot.
const BITS: u32 = 21;
/// Above every rank and every id.
pub const NO_RANK: u32 = (1 << BITS) - 1;

/// Filled from the front. Slots are inverted, so that a free one matches no pair.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(align(32))]
struct Bucket([u64; 4]);

/// At most a third full, so that few pairs overflow into the next bucket.
pub struct Pairs {
    buckets: HugeSlice<Bucket>,
    /// The token that each rank makes, or `None` where a rank is that token's id.
    ids: Option<Vec<u32>>,
}

/// Where to look for a pair.
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub struct Probe {
    /// The pair's slot, were its rank zero.
    key: u64,
    bucket: u32,
}

impl Pairs {
    pub fn new(most: usize, ranks: usize) -> Self {
        Self { buckets: HugeSlice::zeroed(3 * most / 4 + 2), ids: Some(vec![NO_RANK; ranks]) }
    }

    /// Starts to fetch the pair's bucket.
    #[inline(always)]
    pub fn probe(&self, left: u32, right: u32) -> Probe {
        let pair = u64::from(left) << BITS | u64::from(right);
        let hash = (pair ^ pair >> 19).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bucket = ((hash >> 32) * self.buckets.len() as u64) >> 32;
        prefetch(self.buckets.as_ptr().wrapping_add(bucket as usize));
        Probe { key: !(pair << BITS), bucket: bucket as u32 }
    }

    fn next(&self, at: usize) -> usize {
        if at + 1 == self.buckets.len() { 0 } else { at + 1 }
    }

    pub fn insert(&mut self, left: u32, right: u32, rank: u32, id: u32) {
        let probe = self.probe(left, right);
        let mut at = probe.bucket as usize;
        while self.buckets[at].0[3] != 0 {
            at = self.next(at);
        }
        let Bucket(slots) = &mut self.buckets[at];
        slots[slots.iter().filter(|&&slot| slot != 0).count()] = probe.key ^ u64::from(rank);
        self.ids.as_mut().expect("nothing is inserted after `finish`")[rank as usize] = id;
    }

    /// Most vocabularies number their tokens in the order of their merges, which saves a look-up.
    pub fn finish(&mut self) {
        let Some(ids) = self.ids.take_if(|ids| ids.iter().filter(|&&id| id != NO_RANK).is_sorted()) else { return };
        for slot in self.buckets.iter_mut().flat_map(|bucket| &mut bucket.0).filter(|slot| **slot != 0) {
            let rank = !*slot as u32 & NO_RANK;
            *slot ^= u64::from(rank ^ ids[rank as usize]);
        }
    }

    /// `NO_RANK` if the two do not merge.
    #[inline(always)]
    pub fn rank_at(&self, Probe { key, bucket }: Probe) -> u32 {
        let mut at = bucket as usize;
        loop {
            // Of the pair's own slot only the rank is left, and of any other, something larger.
            let Bucket(slots) = &self.buckets[at];
            let rank = slots.iter().fold(u64::from(NO_RANK), |least, slot| least.min(slot ^ key)) as u32;
            // One comparison, because only "full and not found" is rare enough to be predicted.
            if rank + u32::from(slots[3] != 0) <= NO_RANK {
                return rank;
            }
            at = self.next(at);
        }
    }

    #[inline(always)]
    pub fn rank(&self, left: u32, right: u32) -> u32 {
        self.rank_at(self.probe(left, right))
    }

    #[inline(always)]
    pub fn merged(&self, rank: u32) -> u32 {
        self.ids.as_ref().map_or(rank, |ids| ids[rank as usize])
    }
}
