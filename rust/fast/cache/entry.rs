//! One slot of the word cache: a whole word and its ids, under a sequence lock.
//!
//! A reader that meets a write takes it for a miss, and a writer that meets one gives up, so nobody waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU64, fence};

const WRITING: u64 = 1;
const COUNT_SHIFT: u32 = 1;
const VERSION_SHIFT: u32 = 6;

/// All of a word's bytes, with its length in the last byte.
pub type Key<const K: usize> = [u64; K];

#[cfg_attr(not(loom), derive(bytemuck::Zeroable), zeroable(bound = ""))]
#[repr(C, align(32))]
pub struct Entry<const K: usize, const V: usize> {
    pub key: [AtomicU64; K],
    /// Pairs of 32-bit numbers: the state, then the ids. From its low bit up, the state holds
    /// `WRITING`, the number of ids and a version.
    pub value: [AtomicU64; V],
}

impl<const K: usize, const V: usize> Entry<K, V> {
    /// Writes the word's ids to the start of `out`, with rubbish after them, and returns their number.
    #[inline(always)]
    pub fn read(&self, key: &Key<K>, out: &mut [u32]) -> Option<usize> {
        let head = self.value[0].load(Acquire);
        let out = &mut out[..2 * V - 1];
        out[0] = (head >> 32) as u32;
        for (pair, stored) in out[1..].as_chunks_mut::<2>().0.iter_mut().zip(&self.value[1..]) {
            let ids = stored.load(Relaxed);
            *pair = [ids as u32, (ids >> 32) as u32];
        }
        let differs = self.key.iter().zip(key).fold(0, |bits, (stored, wanted)| bits | (stored.load(Relaxed) ^ wanted));
        fence(Acquire);
        let changed = self.value[0].load(Relaxed) ^ (head & !WRITING) | (head & WRITING);
        (differs | changed == 0).then_some(((head % (1 << VERSION_SHIFT)) >> COUNT_SHIFT) as usize)
    }

    pub fn key(&self) -> Key<K> {
        self.key.each_ref().map(|part| part.load(Relaxed))
    }

    /// It grows by one with each write.
    pub fn version(&self) -> u64 {
        self.value[0].load(Relaxed) >> VERSION_SHIFT
    }

    pub fn write(&self, key: &Key<K>, ids: &[u32]) {
        let head = self.value[0].load(Relaxed) & !WRITING;
        if ids.len() >= 2 * V || self.value[0].compare_exchange(head, head | WRITING, Acquire, Relaxed).is_err() {
            return;
        }
        fence(Release);
        let id = |at: usize| ids.get(at).map_or(0, |&id| u64::from(id));
        self.key.iter().zip(key).for_each(|(stored, part)| stored.store(*part, Relaxed));
        (1..=ids.len() / 2).for_each(|at| self.value[at].store(id(2 * at - 1) | id(2 * at) << 32, Relaxed));
        let version = ((head as u32 >> VERSION_SHIFT) + 1) << VERSION_SHIFT;
        self.value[0].store(u64::from(version) | (ids.len() as u64) << COUNT_SHIFT | id(0) << 32, Release);
    }
}
