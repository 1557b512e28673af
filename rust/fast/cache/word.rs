//! The word cache: fixed in size, shared by all threads, and written only on a miss.

use std::sync::atomic::Ordering::Relaxed;

use bitcannon::Span;
use bytemuck::Zeroable;

use super::entry::{Entry, Key};
use crate::fast::model::Computed;
use crate::memory::{self, HugeSlice, prefetch};

/// How many words ahead a slot is fetched from memory.
const AHEAD: usize = 32;
/// Words whose misses are computed together.
const GROUP: usize = 1024;

const SHORT_IDS: usize = 3;

/// Two words of up to 15 bytes and `SHORT_IDS` ids, in one cache line.
#[derive(Zeroable)]
#[repr(C, align(64))]
struct Bucket([Entry<2, 2>; 2]);

/// One word of up to 47 bytes and 19 ids, in two lines.
type LongEntry = Entry<6, 10>;

pub struct WordCache {
    short: HugeSlice<Bucket>,
    long: HugeSlice<LongEntry>,
}

/// Short words that are one token, in order of id.
#[derive(Default)]
pub struct Seeds(Vec<(Key<2>, u32)>);

impl Seeds {
    pub fn push(&mut self, word: &[u8], id: u32) {
        if (1..16).contains(&word.len()) {
            self.0.push((short_key(word, Span::new(0, word.len() as u32)), id));
        }
    }
}

#[derive(Default)]
pub struct CacheScratch {
    /// The ids of the words that were cached.
    found: Vec<u32>,
    missed: Vec<Span>,
    /// Each missed word's index, and its place in `found`.
    gaps: Vec<(usize, usize)>,
    pub computed: Computed,
}

impl Bucket {
    #[inline(always)]
    fn read(&self, key: &Key<2>, out: &mut [u32]) -> Option<usize> {
        let first = &self.0[0].key;
        let elsewhere = (first[0].load(Relaxed) ^ key[0]) | (first[1].load(Relaxed) ^ key[1]) != 0;
        self.0[usize::from(elsewhere)].read(key, out)
    }

    /// The two slots take turns, so the older word goes.
    fn write(&self, key: &Key<2>, ids: &[u32]) {
        let [first, second] = self.0.each_ref().map(Entry::version);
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

/// The 16 bytes from `start`, zero-padded at the end of the text.
#[inline(always)]
fn window(text: &[u8], start: usize) -> u128 {
    #[cold]
    fn near_end(text: &[u8], start: usize) -> u128 {
        match text.last_chunk() {
            Some(bytes) => u128::from_le_bytes(*bytes).unbounded_shr(8 * (start + 16 - text.len()) as u32),
            None => text.iter().skip(start).rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
        }
    }
    match text.get(start..start + 16) {
        Some(bytes) => u128::from_le_bytes(bytes.try_into().expect("16 bytes")),
        None => near_end(text, start),
    }
}

/// The low `len` bytes of `bits`, for `len` below 16, under a top byte of `mark`.
#[inline(always)]
fn marked(bits: u128, len: usize, mark: usize) -> Key<2> {
    const MASKS: [u128; 16] = {
        let (mut masks, mut len) = ([0; 16], 0);
        while len < 16 {
            masks[len] = (1 << (8 * len)) - 1;
            len += 1;
        }
        masks
    };
    let bits = bits & MASKS[len % 16];
    [bits as u64, (bits >> 64) as u64 | (mark as u64) << 56]
}

#[inline(always)]
fn short_key(text: &[u8], span: Span) -> Key<2> {
    let len = (span.end - span.start) as usize;
    marked(window(text, span.start as usize), len, len)
}

/// The first 16 bytes, the last 16, and what lies between them with the length.
#[inline(always)]
fn long_key(text: &[u8], span: Span) -> Option<Key<6>> {
    let (start, len) = (span.start as usize, (span.end - span.start) as usize);
    let (first, last, [low, high]) = match len {
        0..16 => (0, 0, short_key(text, span)),
        16..48 => {
            let middle = marked(window(text, start + len.clamp(16, 32) - 16), len.saturating_sub(32), len);
            (window(text, start), window(text, start + len - 16), middle)
        }
        _ => return None,
    };
    Some([first as u64, (first >> 64) as u64, last as u64, (last >> 64) as u64, low, high])
}

impl WordCache {
    pub fn new(bytes: usize) -> Self {
        let half = (bytes / 2).clamp(size_of::<LongEntry>(), 1 << 32);
        Self {
            short: HugeSlice::zeroed(half / size_of::<Bucket>()),
            long: HugeSlice::zeroed(half / size_of::<LongEntry>()),
        }
    }

    /// A larger one with the same short words.
    pub fn grown(&self, bytes: usize) -> Self {
        let larger = Self::new(bytes);
        for buckets in self.short.chunks(AHEAD) {
            let entries = || buckets.iter().flat_map(|bucket| &bucket.0).map(|entry| (entry, entry.key()));
            let bucket = |key: &Key<2>| &larger.short[place(&larger.short, key)];
            entries().for_each(|(_, key)| prefetch(bucket(&key)));
            for (entry, key) in entries() {
                let mut ids = [0; SHORT_IDS];
                if let Some(len @ 1..) = entry.read(&key, &mut ids) {
                    bucket(&key).write(&key, &ids[..len]);
                }
            }
        }
        larger
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.short) + size_of_val(&*self.long)
    }

    /// Of the words that compete for a slot, the earlier ones stay, since they are the more frequent.
    pub fn seed(&self, Seeds(seeds): &Seeds) {
        let bucket = |key| &self.short[place(&self.short, key)];
        for seeds in seeds.rchunks(AHEAD) {
            seeds.iter().for_each(|(key, _)| prefetch(bucket(key)));
            seeds.iter().rev().for_each(|(key, id)| bucket(key).write(key, &[*id]));
        }
    }

    /// Appends the ids of each non-empty word, and gives `count` each word's index and number of ids.
    /// `compute` gets the words that are not cached, many at once so that it can overlap its waits.
    #[inline(always)]
    pub fn encode(
        &self,
        (text, spans): (&str, &[Span]),
        CacheScratch { found, missed, gaps, computed }: &mut CacheScratch,
        out: &mut Vec<u32>,
        mut count: impl FnMut(usize, usize),
        mut compute: impl FnMut(&[Span], &mut Computed),
    ) {
        let bytes = text.as_bytes();
        for (spans, first) in spans.chunks(GROUP).zip((0..).step_by(GROUP)) {
            if found.len() < 19 * spans.len() {
                *found = vec![0; 19 * spans.len().next_power_of_two()];
            }
            let end = self.read_all(bytes, spans, found, |index, at, len| match len {
                Some(len) => count(first + index, len),
                None => {
                    missed.push(spans[index]);
                    gaps.push((first + index, at));
                }
            });
            let mut copied = 0;
            if !missed.is_empty() {
                computed.clear();
                compute(missed, computed);
                for (&span, _) in missed.iter().zip(computed.iter()).filter(|(_, (ids, _))| ids.len() > SHORT_IDS) {
                    self.fetch_long(bytes, span);
                }
                for ((span, (index, at)), (ids, cacheable)) in missed.drain(..).zip(gaps.drain(..)).zip(computed.iter())
                {
                    memory::reserve(out, at - copied + ids.len());
                    out.extend_from_slice(&found[std::mem::replace(&mut copied, at)..at]);
                    out.extend_from_slice(ids);
                    count(index, ids.len());
                    if cacheable {
                        self.write(bytes, span, ids);
                    }
                }
            }
            memory::reserve(out, end - copied);
            out.extend_from_slice(&found[copied..end]);
        }
    }

    /// Writes the cached words' ids to `found`, and returns where they end. `each` is told every
    /// word's index, its place in `found`, and its number of ids unless it missed.
    #[inline(never)]
    fn read_all(
        &self,
        text: &[u8],
        spans: &[Span],
        found: &mut [u32],
        mut each: impl FnMut(usize, usize, Option<usize>),
    ) -> usize {
        let short = &*self.short;
        let (mut ring, mut end) = ([([0; 2], &short[0]); AHEAD], 0);
        for (probe, &span) in ring.iter_mut().zip(spans) {
            *probe = self.fetch(short, text, span);
        }
        for index in 0..spans.len() {
            let probe = &mut ring[index % AHEAD];
            let len = probe
                .1
                .read(&probe.0, &mut found[end..])
                .or_else(|| self.read_long(text, spans[index], &mut found[end..]));
            each(index, end, len);
            end += len.unwrap_or(0);
            if let Some(&span) = spans.get(index + AHEAD) {
                *probe = self.fetch(short, text, span);
            }
        }
        end
    }

    #[inline(always)]
    fn fetch<'a>(&self, short: &'a [Bucket], text: &[u8], span: Span) -> (Key<2>, &'a Bucket) {
        if span.end - span.start >= 16 {
            self.fetch_long(text, span);
            // No word has this key, and the first bucket is likely to be in the CPU's cache.
            return ([u64::MAX; 2], &short[0]);
        }
        let key = short_key(text, span);
        let bucket = &short[place(short, &key)];
        prefetch(bucket);
        (key, bucket)
    }

    #[inline(never)]
    fn fetch_long(&self, text: &[u8], span: Span) {
        if let Some((slot, _)) = self.long_slot(text, span) {
            prefetch(slot);
            prefetch(&slot.value[9]);
        }
    }

    #[inline(always)]
    fn long_slot(&self, text: &[u8], span: Span) -> Option<(&LongEntry, Key<6>)> {
        long_key(text, span).map(|key| (&self.long[place(&self.long, &key)], key))
    }

    /// A short word with too many ids leaves a note in its bucket, so that others need look no further.
    #[inline(always)]
    fn note(&self, text: &[u8], span: Span) -> (&Bucket, Key<2>, Key<2>) {
        let key = short_key(text, span);
        (&self.short[place(&self.short, &key)], key, [key[0], key[1] | 1 << 63])
    }

    #[inline(never)]
    fn read_long(&self, text: &[u8], span: Span, out: &mut [u32]) -> Option<usize> {
        if span.end - span.start < 16 {
            let (bucket, _, note) = self.note(text, span);
            bucket.read(&note, out)?;
        }
        self.long_slot(text, span).and_then(|(slot, key)| slot.read(&key, out))
    }

    #[inline(never)]
    fn write(&self, text: &[u8], span: Span, ids: &[u32]) {
        if span.end - span.start < 16 {
            let (bucket, key, note) = self.note(text, span);
            if ids.len() <= SHORT_IDS {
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
                    let mut buffers = CacheScratch::default();
                    for round in 0..300_000 {
                        let (word, mut out) = (&words[(round / 3000 + random.usize(..4)) % words.len()], Vec::new());
                        let spans = [Span::new(0, word.len() as u32)];
                        cache.encode(
                            (word, &spans),
                            &mut buffers,
                            &mut out,
                            |_, _| {},
                            |_, computed| {
                                computed.ids.extend(ids(word));
                                computed.end_word(true);
                            },
                        );
                        assert_eq!(out, ids(word), "{word:?}");
                    }
                });
            }
        });
    }
}
