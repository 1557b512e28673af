//! The word cache: fixed in size, shared by all threads, and written only on a miss.
//!
//! Each slot holds a whole word and its ids under a sequence lock. A reader that meets a write
//! takes it for a miss, and a writer that meets one gives up, so nobody waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use bitcannon::Span;
use bytemuck::Zeroable;

use super::model::Computed;
use crate::memory::{Table, prefetch};

/// Words whose slots are fetched from memory together.
const AHEAD: usize = 128;

const WRITING: u32 = 1;
const COUNT_SHIFT: u32 = 1;
const VERSION_SHIFT: u32 = 6;

/// A word's bytes, zero-padded, with its length in the last byte.
type Key<const K: usize> = [u64; K];

#[derive(Zeroable)]
#[zeroable(bound = "")]
#[repr(C, align(32))]
struct Slot<const K: usize, const N: usize> {
    key: [AtomicU64; K],
    /// From the low bit up: `WRITING`, the number of ids, a version.
    state: AtomicU32,
    ids: [AtomicU32; N],
}

/// Two words of up to 15 bytes and 3 ids, in one cache line.
#[derive(Zeroable)]
#[repr(C, align(64))]
struct Bucket([Slot<2, 3>; 2]);

/// One word of up to 47 bytes and 19 ids, in two lines.
type LongSlot = Slot<6, 19>;

pub struct WordCache {
    short: Table<Bucket>,
    long: Table<LongSlot>,
}

pub struct Buffers {
    /// Each word's key and bucket.
    probes: Box<[(Key<2>, usize); AHEAD]>,
    lens: Box<[usize; AHEAD]>,
    found: Box<[u32; 19 * AHEAD]>,
    missed: Vec<Span>,
    /// Each missed word's index, and its place in `found`.
    gaps: Vec<(usize, usize)>,
    pub computed: Computed,
}

impl Default for Buffers {
    fn default() -> Self {
        let (probes, lens, found) = (bytemuck::zeroed_box(), bytemuck::zeroed_box(), bytemuck::zeroed_box());
        Self { probes, lens, found, missed: Vec::new(), gaps: Vec::new(), computed: Computed::default() }
    }
}

impl<const K: usize, const N: usize> Slot<K, N> {
    #[inline(always)]
    fn holds(&self, key: &Key<K>) -> bool {
        self.key.iter().zip(key).fold(0, |differs, (stored, wanted)| differs | (stored.load(Relaxed) ^ wanted)) == 0
    }

    /// The word's ids, and how many of them count.
    #[inline(always)]
    fn read(&self, key: &Key<K>) -> Option<([u32; N], usize)> {
        let state = self.state.load(Acquire);
        let (held, ids) = (self.holds(key), std::array::from_fn(|at| self.ids[at].load(Relaxed)));
        fence(Acquire);
        let hit = held & (self.state.load(Relaxed) == state & !WRITING);
        hit.then_some((ids, ((state % (1 << VERSION_SHIFT)) >> COUNT_SHIFT) as usize))
    }

    fn write(&self, key: &Key<K>, ids: &[u32]) {
        let state = self.state.load(Relaxed) & !WRITING;
        if ids.len() > N || self.state.compare_exchange(state, state | WRITING, Acquire, Relaxed).is_err() {
            return;
        }
        fence(Release);
        self.key.iter().zip(key).for_each(|(stored, part)| stored.store(*part, Relaxed));
        self.ids.iter().zip(ids).for_each(|(stored, id)| stored.store(*id, Relaxed));
        let version = ((state >> VERSION_SHIFT) + 1) << VERSION_SHIFT;
        self.state.store(version | (ids.len() as u32) << COUNT_SHIFT, Release);
    }
}

impl Bucket {
    #[inline(always)]
    fn read(&self, key: &Key<2>) -> Option<([u32; 3], usize)> {
        self.0[usize::from(!self.0[0].holds(key))].read(key)
    }

    /// The two slots take turns, so the older word goes.
    fn write(&self, key: &Key<2>, ids: &[u32]) {
        let [first, second] = self.0.each_ref().map(|slot| slot.state.load(Relaxed) >> VERSION_SHIFT);
        self.0[((first ^ second) & 1) as usize].write(key, ids);
    }
}

#[inline(always)]
fn place<T, const K: usize>(table: &[T], key: &Key<K>) -> usize {
    let hash = key.as_chunks::<2>().0.iter().fold(0x243f_6a88_85a3_08d3, |hash, [low, high]| {
        let product = u128::from(low ^ hash) * u128::from(high ^ 0x9e37_79b9_7f4a_7c15);
        (product >> 64) as u64 ^ product as u64
    });
    ((u64::from(hash as u32) * table.len() as u64) >> 32) as usize
}

/// Up to 16 bytes from `start`, zero-padded.
#[inline(always)]
fn masked(text: &[u8], start: u32, len: u32) -> u128 {
    const MASKS: [u128; 17] = {
        let (mut masks, mut len) = ([u128::MAX; 17], 0);
        while len < 16 {
            masks[len] = (1 << (8 * len)) - 1;
            len += 1;
        }
        masks
    };
    let rest = &text[start as usize..];
    let bits = match (rest.first_chunk(), text.last_chunk()) {
        (Some(bytes), _) => u128::from_le_bytes(*bytes),
        (None, Some(bytes)) => u128::from_le_bytes(*bytes) >> (8 * (16 - rest.len())),
        (None, None) => rest.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
    };
    bits & MASKS[len.min(16) as usize]
}

/// A longer word gets the key of its first 15 bytes with length 16, which is never stored.
#[inline(always)]
fn short_key(text: &[u8], span: Span) -> Key<2> {
    let len = span.end - span.start;
    let bits = masked(text, span.start, len.min(15));
    [bits as u64, (bits >> 64) as u64 | u64::from(len.min(16)) << 56]
}

#[inline]
fn long_key(text: &[u8], span: Span) -> Option<Key<6>> {
    let (start, len) = (span.start, span.end - span.start);
    let third = |at: u32| if at < len { masked(text, start + at, len - at) } else { 0 };
    let thirds = (len < 48).then(|| [third(0), third(16), third(32) | u128::from(len) << 120])?;
    Some(std::array::from_fn(|at| (thirds[at / 2] >> (at % 2 * 64)) as u64))
}

impl WordCache {
    pub fn new(bytes: usize) -> Self {
        let half = (bytes / 2).clamp(size_of::<LongSlot>(), 1 << 32);
        Self { short: Table::zeroed(half / size_of::<Bucket>()), long: Table::zeroed(half / size_of::<LongSlot>()) }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.short) + size_of_val(&*self.long)
    }

    /// Stores words that are one token. Of those that compete for a slot, the later ones stay.
    pub fn seed<'a>(&self, words: impl Iterator<Item = (&'a str, u32)>) {
        for (word, id) in words.filter(|(word, _)| word.len() < 16) {
            self.write(word.as_bytes(), Span::new(0, word.len() as u32), &[id]);
        }
    }

    /// Appends the ids of each non-empty word, and shows `counts` how many each has. `compute` is
    /// given the words that are not cached, several at once so that it can overlap its own waits.
    #[inline(always)]
    pub fn encode(
        &self,
        (text, spans): (&str, &[Span]),
        buffers: &mut Buffers,
        out: &mut Vec<u32>,
        mut counts: impl FnMut(&[usize]),
        mut compute: impl FnMut(&[Span], &mut Computed),
    ) {
        let (bytes, short) = (text.as_bytes(), &*self.short);
        let Buffers { probes, lens, found, missed, gaps, computed } = buffers;
        let (probes, lens, found) = (&mut **probes, &mut **lens, &mut **found);
        for spans in spans.chunks(AHEAD) {
            for (probe, &span) in probes.iter_mut().zip(spans) {
                let key = short_key(bytes, span);
                // A long word misses in any bucket, and the first is likely to be in the CPU's cache.
                *probe = (key, if span.end - span.start < 16 { place(short, &key) } else { self.prefetch_long(bytes, span) });
                prefetch(&short[probe.1]);
            }
            let mut end = 0;
            for (index, (&(key, bucket), &span)) in probes.iter().zip(spans).enumerate() {
                if let Some((ids, len)) = short[bucket].read(&key) {
                    found[end..end + 3].copy_from_slice(&ids);
                    lens[index] = len;
                } else {
                    lens[index] = self.read_long(bytes, span, &mut found[end..]).unwrap_or_else(|| {
                        missed.push(span);
                        gaps.push((index, end));
                        0
                    });
                }
                end += lens[index];
            }
            let mut copied = 0;
            if !missed.is_empty() {
                computed.clear();
                compute(missed, computed);
                for ((span, (index, at)), (ids, cacheable)) in missed.drain(..).zip(gaps.drain(..)).zip(computed.iter()) {
                    out.extend_from_slice(&found[std::mem::replace(&mut copied, at)..at]);
                    out.extend_from_slice(ids);
                    lens[index] = ids.len();
                    if cacheable {
                        self.write(bytes, span, ids);
                    }
                }
            }
            out.extend_from_slice(&found[copied..end]);
            counts(&lens[..spans.len()]);
        }
    }

    fn long_slot(&self, text: &[u8], span: Span) -> Option<(&LongSlot, Key<6>)> {
        long_key(text, span).map(|key| (&self.long[place(&self.long, &key)], key))
    }

    /// Returns the first bucket's index.
    #[inline(never)]
    fn prefetch_long(&self, text: &[u8], span: Span) -> usize {
        if let Some((slot, _)) = self.long_slot(text, span) {
            prefetch(slot);
            prefetch(&slot.ids[3]);
        }
        0
    }

    /// A short word with too many ids leaves a note in its bucket, so that others need look no further.
    fn note(&self, text: &[u8], span: Span) -> (&Bucket, Key<2>, Key<2>) {
        let key = short_key(text, span);
        (&self.short[place(&self.short, &key)], key, [key[0], key[1] | 1 << 63])
    }

    #[inline(never)]
    fn read_long(&self, text: &[u8], span: Span, out: &mut [u32]) -> Option<usize> {
        if span.end - span.start < 16 {
            let (bucket, _, note) = self.note(text, span);
            bucket.read(&note)?;
        }
        let (slot, key) = self.long_slot(text, span)?;
        let (ids, len) = slot.read(&key)?;
        out[..ids.len()].copy_from_slice(&ids);
        Some(len)
    }

    #[inline(never)]
    fn write(&self, text: &[u8], span: Span, ids: &[u32]) {
        if span.end - span.start < 16 {
            let (bucket, key, note) = self.note(text, span);
            if ids.len() <= 3 {
                return bucket.write(&key, ids);
            }
            bucket.write(&note, &[]);
        }
        self.long_slot(text, span).inspect(|(slot, key)| slot.write(key, ids));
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
                    let mut buffers = Buffers::default();
                    for round in 0..300_000 {
                        let (word, mut out) = (&words[(round / 3000 + random.usize(..4)) % words.len()], Vec::new());
                        let spans = [Span::new(0, word.len() as u32)];
                        cache.encode((word, &spans), &mut buffers, &mut out, |_| {}, |_, computed| {
                            computed.ids.extend(ids(word));
                            computed.end_word(true);
                        });
                        assert_eq!(out, ids(word), "{word:?}");
                    }
                });
            }
        });
    }
}
