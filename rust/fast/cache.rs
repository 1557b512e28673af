//! The word cache: fixed in size, shared by all threads, and written only on a miss.
//!
//! Each slot holds a whole word and its ids under a sequence lock. A reader that meets a write
//! takes it for a miss, and a writer that meets one gives up, so nobody waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use bitcannon::Span;
use bytemuck::Zeroable;

/// Words whose slots are fetched from memory together.
const AHEAD: usize = 32;

const WRITING: u32 = 1;
const COUNT_SHIFT: u32 = 1;
const VERSION_SHIFT: u32 = 6;

/// A word's bytes, zero-padded, with its length in the last byte.
type Key<const K: usize> = [u64; K];

#[derive(Zeroable)]
#[zeroable(bound = "")]
#[repr(C)]
struct Slot<const K: usize, const N: usize> {
    key: [AtomicU64; K],
    /// From the low bit up: `WRITING`, the number of ids, a version.
    state: AtomicU32,
    ids: [AtomicU32; N],
}

#[derive(Zeroable)]
#[zeroable(bound = "")]
#[repr(C, align(64))]
struct Bucket<const K: usize, const N: usize>([Slot<K, N>; 2]);

struct Table<const K: usize, const N: usize>(Box<[Bucket<K, N>]>);

pub struct WordCache {
    /// Up to 15 bytes and 3 ids: a bucket is one cache line.
    short: Table<2, 3>,
    /// Up to 47 bytes and 19 ids.
    long: Table<6, 19>,
}

impl<const K: usize, const N: usize> Slot<K, N> {
    #[inline(always)]
    fn holds(&self, key: &Key<K>) -> bool {
        self.key.iter().zip(key).fold(0, |differs, (stored, wanted)| differs | (stored.load(Relaxed) ^ wanted)) == 0
    }
}

impl<const K: usize, const N: usize> Bucket<K, N> {
    #[inline(always)]
    fn read(&self, key: &Key<K>, out: &mut Vec<u32>) -> bool {
        let slot = &self.0[usize::from(!self.0[0].holds(key))];
        let state = slot.state.load(Acquire);
        let (held, ids) = (slot.holds(key), slot.ids.each_ref().map(|id| id.load(Relaxed)));
        fence(Acquire);
        let hit = held & (slot.state.load(Relaxed) == state) & (state & WRITING == 0);
        if hit {
            let end = out.len() + (state % (1 << VERSION_SHIFT) >> COUNT_SHIFT) as usize;
            out.extend_from_slice(&ids);
            out.truncate(end);
        }
        hit
    }

    fn write(&self, key: &Key<K>, ids: &[u32]) {
        // The two slots take turns, so the older word goes.
        let states = self.0.each_ref().map(|slot| slot.state.load(Relaxed));
        let turn = ((states[0] ^ states[1]) >> VERSION_SHIFT & 1) as usize;
        let (slot, state) = (&self.0[turn], states[turn] & !WRITING);
        if ids.len() > N || slot.state.compare_exchange(state, state | WRITING, Acquire, Relaxed).is_err() {
            return;
        }
        fence(Release);
        slot.key.iter().zip(key).for_each(|(stored, part)| stored.store(*part, Relaxed));
        slot.ids.iter().zip(ids).for_each(|(stored, id)| stored.store(*id, Relaxed));
        let version = ((state >> VERSION_SHIFT) + 1) << VERSION_SHIFT;
        slot.state.store(version | (ids.len() as u32) << COUNT_SHIFT, Release);
    }
}

impl<const K: usize, const N: usize> Table<K, N> {
    fn new(bytes: usize) -> Self {
        Self(bytemuck::zeroed_slice_box((bytes / size_of::<Bucket<K, N>>()).max(1)))
    }

    #[inline(always)]
    fn bucket(&self, key: &Key<K>) -> &Bucket<K, N> {
        let hash = key.as_chunks::<2>().0.iter().fold(0x243f_6a88_85a3_08d3, |hash, [low, high]| {
            let product = u128::from(low ^ hash) * u128::from(high ^ 0x9e37_79b9_7f4a_7c15);
            (product >> 64) as u64 ^ product as u64
        });
        &self.0[((u64::from(hash as u32) * self.0.len() as u64) >> 32) as usize]
    }
}

/// For each length below 16, the bits of a key that hold text, and the bits that hold the length.
const SHORT_MASKS: [[u128; 2]; 17] = {
    let (mut masks, mut len) = ([[0, u128::MAX]; 17], 0);
    while len < 16 {
        masks[len] = [(1 << (8 * len)) - 1, (len as u128) << 120];
        len += 1;
    }
    masks
};

/// A word of 16 bytes or more gets a key that is never stored.
#[inline(always)]
fn short_key(text: &[u8], span: Span) -> Key<2> {
    let rest = &text[span.start as usize..];
    let bits = match (rest.first_chunk(), text.last_chunk()) {
        (Some(bytes), _) => u128::from_le_bytes(*bytes),
        (None, Some(bytes)) => u128::from_le_bytes(*bytes) >> (8 * (16 - rest.len())),
        (None, None) => rest.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
    };
    let [mask, len] = SHORT_MASKS[(span.end - span.start).min(16) as usize];
    let key = bits & mask | len;
    [key as u64, (key >> 64) as u64]
}

fn long_key(word: &[u8]) -> Option<Key<6>> {
    let mut key = [0; 6];
    let (len, bytes) = bytemuck::bytes_of_mut(&mut key).split_last_mut()?;
    bytes.get_mut(..word.len())?.copy_from_slice(word);
    *len = word.len() as u8;
    Some(key)
}

#[inline(always)]
fn prefetch<T>(_place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch has no effect but on timing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(_place).cast());
    }
}

impl WordCache {
    pub fn new(bytes: usize) -> Self {
        Self { short: Table::new(bytes / 2), long: Table::new(bytes / 2) }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.short.0) + size_of_val(&*self.long.0)
    }

    /// Appends the ids of each non-empty word. `compute` does so for a word that is not cached, and
    /// says whether it may be.
    #[inline(always)]
    pub fn encode(
        &self,
        text: &str,
        spans: &[Span],
        out: &mut Vec<u32>,
        mut compute: impl FnMut(&str, &mut Vec<u32>) -> bool,
    ) {
        let mut probes = [([0; 2], &self.short.0[0]); AHEAD];
        for spans in spans.chunks(AHEAD) {
            for (probe, &span) in probes.iter_mut().zip(spans) {
                let key = short_key(text.as_bytes(), span);
                *probe = (key, self.short.bucket(&key));
                prefetch(probe.1);
            }
            for ((key, bucket), span) in probes.iter().zip(spans) {
                if !bucket.read(key, out) {
                    self.missed(&text[span.range()], key, out, &mut compute);
                }
            }
        }
    }

    #[inline(never)]
    fn missed(
        &self,
        word: &str,
        key: &Key<2>,
        out: &mut Vec<u32>,
        compute: &mut impl FnMut(&str, &mut Vec<u32>) -> bool,
    ) {
        let long = long_key(word.as_bytes()).map(|key| (self.long.bucket(&key), key));
        let start = out.len();
        if long.is_some_and(|(bucket, key)| bucket.read(&key, out)) || !compute(word, out) {
            return;
        }
        match (&out[start..], long) {
            (ids, _) if word.len() < 16 && ids.len() <= 3 => self.short.bucket(key).write(key, ids),
            (ids, Some((bucket, key))) => bucket.write(&key, ids),
            (_, None) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_never_gets_another_words_ids_while_threads_overwrite_it() {
        // One bucket a table, and words that differ only in trailing NULs or in their last byte.
        let cache = WordCache::new(0);
        let words = Vec::from_iter((0..50).flat_map(|len| ["a".to_owned() + &"\0".repeat(len), "a".repeat(len) + "b"]));
        let ids = |word: &str| vec![word.bytes().map(u32::from).sum::<u32>() << 8 | word.len() as u32; word.len() % 5];
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let (cache, words, mut random) = (&cache, &words, fastrand::Rng::with_seed(seed));
                scope.spawn(move || {
                    for round in 0..300_000 {
                        let (word, mut out) = (&words[(round / 3000 + random.usize(..4)) % words.len()], Vec::new());
                        cache.encode(word, &[Span::new(0, word.len() as u32)], &mut out, |word, out| {
                            out.extend(ids(word));
                            true
                        });
                        assert_eq!(out, ids(word), "{word:?}");
                    }
                });
            }
        });
    }
}
