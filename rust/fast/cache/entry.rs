//! One slot of the word cache: a whole word and its ids, under a sequence lock.
//!
//! A reader that meets a write takes it for a miss, and a writer that meets one gives up, so nobody waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU64, fence};

const WRITING: u64 = 1 << 32;
const VERSION_SHIFT: u32 = 33;
const COUNT_SHIFT: u32 = 59;

/// All of a word's bytes.
pub type Key<const K: usize> = [u64; K];

#[cfg_attr(not(loom), derive(bytemuck::Zeroable), zeroable(bound = ""))]
#[repr(C, align(32))]
pub struct Entry<const K: usize, const V: usize> {
    pub key: [AtomicU64; K],
    /// Pairs of 32-bit numbers: the ids, and in the last place the state. From its low bit up, that holds `WRITING`, a
    /// version and the number of ids.
    pub value: [AtomicU64; V],
}

impl<const K: usize, const V: usize> Entry<K, V> {
    pub const MOST_IDS: usize = 2 * V - 1;

    /// Writes the word's ids to the start of `out`, with rubbish after them up to `2 * V`, and returns their number.
    #[inline(always)]
    pub fn read(&self, key: &Key<K>, out: &mut [u32]) -> Option<usize> {
        let state = self.value[V - 1].load(Acquire);
        for (at, pair) in out[..2 * V].as_chunks_mut::<2>().0.iter_mut().enumerate() {
            let ids = if at == V - 1 { state } else { self.value[at].load(Relaxed) };
            *pair = [ids as u32, (ids >> 32) as u32];
        }
        let differs = self.key.iter().zip(key).fold(0, |bits, (stored, wanted)| bits | (stored.load(Relaxed) ^ wanted));
        fence(Acquire);
        // A write that had begun either still shows, or has raised the version.
        let changed = self.value[V - 1].load(Relaxed) ^ (state & !WRITING);
        let count = (state >> COUNT_SHIFT) as usize;
        // A slot that was never written has the key of a word of NULs.
        (differs | changed == 0 && count > 0).then_some(count)
    }

    pub fn key(&self) -> Key<K> {
        self.key.each_ref().map(|part| part.load(Relaxed))
    }

    /// It grows by one with each write.
    pub fn version(&self) -> u64 {
        (self.value[V - 1].load(Relaxed) % (1 << COUNT_SHIFT)) >> VERSION_SHIFT
    }

    pub fn write(&self, key: &Key<K>, ids: &[u32]) {
        let last = &self.value[V - 1];
        let state = last.load(Relaxed) & !WRITING;
        if ids.len() > Self::MOST_IDS || last.compare_exchange(state, state | WRITING, Acquire, Relaxed).is_err() {
            return;
        }
        fence(Release);
        let id = |at: usize| ids.get(at).map_or(0, |&id| u64::from(id));
        self.key.iter().zip(key).for_each(|(stored, part)| stored.store(*part, Relaxed));
        for (at, stored) in self.value[..V - 1].iter().enumerate() {
            stored.store(id(2 * at) | id(2 * at + 1) << 32, Relaxed);
        }
        let version = (((state >> VERSION_SHIFT) + 1) << VERSION_SHIFT) % (1 << COUNT_SHIFT);
        last.store(id(2 * V - 2) | version | (ids.len() as u64) << COUNT_SHIFT, Release);
    }
}
