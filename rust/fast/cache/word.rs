//! The word cache: fixed in size, shared by all threads, and written only on a miss.
//!
//! Words go through it in groups, a step at a time, so that their waits for memory overlap.
//!
//! 1. `read_short` looks for each word in the table of short words, and lists the gaps.
//! 2. `read_long` looks for those in the table of long words. That also holds short words with many ids, which leave
//!    just their key in the short table. So a new short word is not looked for twice.
//! 3. The model computes what is still missing, and that is stored.
//! 4. `splice` puts the gaps' ids among the others.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;

use super::entry::Entry;
use super::key::{self, Key, LONG_BYTES, SHORT_BYTES, home};
use crate::fast::model::Computed;
use crate::fast::span::Span;
use crate::memory::{self, HugeSlice, prefetch};

/// Words whose misses are computed together.
const GROUP: usize = 1024;
/// Words whose slots are fetched from memory before the first is read.
const BATCH: usize = 128;
/// Up to this many ids are copied as a whole block, since a copy of any other length is a branch that no CPU predicts.
const BLOCK: usize = 32;

/// A word of up to 16 bytes and 3 ids.
type ShortEntry = Entry<2, 2>;
/// A word of up to 48 bytes and 19 ids, in two cache lines.
type LongEntry = Entry<6, 10>;

/// The two slots that a word may be in. Those of a short word are one cache line.
#[derive(Zeroable)]
#[zeroable(bound = "")]
#[repr(C, align(64))]
struct Bucket<const K: usize, const V: usize>([Entry<K, V>; 2]);

pub struct WordCache {
    short: HugeSlice<Bucket<2, 2>>,
    long: HugeSlice<Bucket<6, 10>>,
}

/// Short words that are one token, in order of id.
#[derive(Default)]
pub struct Seeds(Vec<(Key<2>, u32)>);

impl Seeds {
    pub fn push(&mut self, word: &[u8], id: u32) {
        if let (1..=SHORT_BYTES, Ok(word)) = (word.len(), str::from_utf8(word)) {
            self.0.push((key::short(word, Span::new(0, word.len())), id));
        }
    }
}

/// A word that the short table lacks.
#[derive(Clone, Copy)]
struct Gap {
    word: usize,
    /// Where in `found` its ids belong.
    at: usize,
    /// Whether the long table may have it.
    may_be_long: bool,
    /// The number of its ids in the long table, which is zero if that lacks it too.
    long: usize,
}

#[derive(Default)]
pub struct CacheScratch {
    /// The ids from the short table, and those from the long one. Each ends in a block of rubbish.
    found: Vec<u32>,
    found_long: Vec<u32>,
    gaps: Vec<Gap>,
    missed: Vec<Span>,
    pub computed: Computed,
    /// Keys with their buckets' indices, which are being fetched.
    short_probes: Vec<(Key<2>, usize)>,
    long_probes: Vec<(Key<6>, usize)>,
}

impl<const K: usize, const V: usize> Bucket<K, V> {
    /// Two words that begin alike hide each other, which is rare and only costs a miss.
    #[inline(always)]
    fn slot_of(&self, key: &Key<K>) -> &Entry<K, V> {
        &self.0[usize::from(self.0[1].key[0].load(Relaxed) == key[0])]
    }

    /// The two slots take turns, so the older word goes.
    fn write(&self, key: &Key<K>, ids: &[u32]) {
        let [first, second] = self.0.each_ref().map(Entry::version);
        self.0[((first ^ second) & 1) as usize].write(key, ids);
    }
}

impl WordCache {
    pub fn new(bytes: usize) -> Self {
        let half = (bytes / 2).clamp(size_of::<[LongEntry; 2]>(), 1 << 32);
        Self {
            short: HugeSlice::zeroed(half / size_of::<[ShortEntry; 2]>()),
            long: HugeSlice::zeroed(half / size_of::<[LongEntry; 2]>()),
        }
    }

    /// A larger one with the same short words.
    pub fn grown(&self, bytes: usize) -> Self {
        let larger = Self::new(bytes);
        for buckets in self.short.chunks(BATCH / 2) {
            let entries = || buckets.iter().flat_map(|bucket| &bucket.0).map(|entry| (entry, entry.key()));
            entries().for_each(|(_, key)| prefetch(home(&larger.short, &key)));
            for (entry, key) in entries() {
                let mut ids = [0; 4];
                if let Some(len) = entry.read(&key, &mut ids) {
                    home(&larger.short, &key).write(&key, &ids[..len]);
                }
            }
        }
        larger
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.short) + size_of_val(&*self.long)
    }

    /// About how many words have been stored, going by some of the slots.
    pub fn writes(&self) -> usize {
        const SAMPLE: usize = 64;
        let short = self.short.iter().take(SAMPLE).flat_map(|bucket| &bucket.0).map(Entry::version);
        let long = self.long.iter().take(SAMPLE).flat_map(|bucket| &bucket.0).map(Entry::version);
        (short.sum::<u64>() as usize * self.short.len() + long.sum::<u64>() as usize * self.long.len()) / SAMPLE
    }

    /// Of the words that compete for a slot, the earlier ones stay, since they are the more frequent.
    pub fn seed(&self, Seeds(seeds): &Seeds) {
        for seeds in seeds.rchunks(BATCH) {
            seeds.iter().for_each(|(key, _)| prefetch(home(&self.short, key)));
            seeds.iter().rev().for_each(|(key, id)| home(&self.short, key).write(key, &[*id]));
        }
    }

    /// Appends the ids of each non-empty word, and gives `count` each word's index and number of ids.
    /// `compute` gets the words that are not cached, many at once so that it can overlap its waits.
    #[inline(always)]
    pub fn encode(
        &self,
        (text, words): (&str, &[Span]),
        scratch: &mut CacheScratch,
        out: &mut Vec<u32>,
        mut count: impl FnMut(usize, usize),
        mut compute: impl FnMut(&[Span], &mut Computed),
    ) {
        for (words, first) in words.chunks(GROUP).zip((0..).step_by(GROUP)) {
            let mut count = |word: usize, ids: usize| count(first + word, ids);
            let end = self.read_short(text, words, scratch, &mut count);
            if scratch.gaps.is_empty() {
                memory::reserve(out, end);
                out.extend_from_slice(&scratch.found[..end]);
                continue;
            }
            let end_long = self.read_long(text, words, scratch);
            scratch.computed.clear();
            if !scratch.missed.is_empty() {
                compute(&scratch.missed, &mut scratch.computed);
                self.store(text, &scratch.missed, &scratch.computed, &mut scratch.long_probes);
            }
            memory::reserve(out, end + end_long + scratch.computed.ids.len() + BLOCK);
            splice(scratch, end, out, count);
        }
    }

    /// Fills `found` and `gaps`, and returns where the ids end.
    #[inline(never)]
    fn read_short(
        &self,
        text: &str,
        words: &[Span],
        CacheScratch { found, gaps, short_probes, .. }: &mut CacheScratch,
        mut count: impl FnMut(usize, usize),
    ) -> usize {
        make_room(found, ShortEntry::MOST_IDS * words.len());
        gaps.clear();
        let (table, found, mut end) = (&*self.short, &mut found[..], 0);
        short_probes.resize(BATCH, Default::default());
        for (words, first) in words.chunks(BATCH).zip((0..).step_by(BATCH)) {
            let probes = &mut short_probes[..words.len()];
            for (probe, &word) in probes.iter_mut().zip(words) {
                let key = key::short(text, word);
                *probe = (key, key::place(&key, table.len()));
            }
            // In a loop of their own, more of these are under way at once.
            probes.iter().for_each(|&(_, place)| prefetch(table.as_ptr().wrapping_add(place)));
            for ((key, place), word) in probes.iter().zip(first..) {
                let slot = table[*place].slot_of(key);
                match slot.read(key, &mut found[end..end + 4]) {
                    Some(ids) => {
                        count(word, ids);
                        end += ids;
                    }
                    None => gaps.push(Gap {
                        word,
                        at: end,
                        may_be_long: (*key == key::NONE) | (slot.key() == *key),
                        long: 0,
                    }),
                }
            }
        }
        end
    }

    /// Fills `found_long` and `missed`, and returns where the ids end.
    #[inline(never)]
    fn read_long(&self, text: &str, words: &[Span], scratch: &mut CacheScratch) -> usize {
        let CacheScratch { found_long, gaps, missed, long_probes, .. } = scratch;
        make_room(found_long, LongEntry::MOST_IDS * gaps.len());
        missed.clear();
        let mut end = 0;
        for gaps in gaps.chunks_mut(BATCH / 2) {
            long_probes.clear();
            long_probes
                .extend(gaps.iter().filter(|gap| gap.may_be_long).map(|gap| self.fetch_long(text, words[gap.word])));
            let mut probes = long_probes.iter();
            for gap in gaps {
                let probe = if gap.may_be_long { probes.next() } else { None };
                match probe.and_then(|(key, place)| self.long[*place].slot_of(key).read(key, &mut found_long[end..])) {
                    Some(ids) => (gap.long, end) = (ids, end + ids),
                    None => missed.push(words[gap.word]),
                }
            }
        }
        end
    }

    /// Starts to fetch the word's bucket, and returns its key with that bucket's index.
    #[inline(always)]
    fn fetch_long(&self, text: &str, word: Span) -> (Key<6>, usize) {
        let key = key::long(text, word);
        let place = key::place(&key, self.long.len());
        let [first, second] = &self.long[place].0;
        [&first.key[0], &first.value[9], &second.key[0]].into_iter().for_each(|line| prefetch(line));
        (key, place)
    }

    #[inline(never)]
    fn store(&self, text: &str, words: &[Span], computed: &Computed, long_probes: &mut Vec<(Key<6>, usize)>) {
        let cacheable =
            || words.iter().zip(computed.iter()).filter_map(|(&word, (ids, may))| may.then_some((word, ids)));
        let fits_short = |word: Span, ids: &[u32]| word.len() <= SHORT_BYTES && ids.len() <= ShortEntry::MOST_IDS;
        let is_long = |word: Span, ids: &[u32]| word.len() <= LONG_BYTES && !fits_short(word, ids);
        long_probes.clear();
        for (word, ids) in cacheable() {
            if word.len() <= SHORT_BYTES {
                let key = key::short(text, word);
                home(&self.short, &key).write(&key, if fits_short(word, ids) { ids } else { &[] });
            }
            if is_long(word, ids) {
                long_probes.push(self.fetch_long(text, word));
            }
        }
        for ((key, place), (_, ids)) in long_probes.iter().zip(cacheable().filter(|&(word, ids)| is_long(word, ids))) {
            self.long[*place].write(key, ids);
        }
    }
}

fn make_room(ids: &mut Vec<u32>, most: usize) {
    if ids.len() < most + BLOCK {
        *ids = vec![0; most.next_power_of_two() + BLOCK];
    }
}

/// Appends the first `end` ids of `found`, with each gap's ids in their place.
#[inline(always)]
fn splice(scratch: &CacheScratch, end: usize, out: &mut Vec<u32>, mut count: impl FnMut(usize, usize)) {
    let CacheScratch { found, found_long, gaps, computed, .. } = scratch;
    let (mut computed_ends, mut done, mut done_long, mut done_computed) = (computed.ends(), 0, 0, 0);
    for gap in gaps {
        append(out, &found[done..], gap.at - done);
        done = gap.at;
        let (source, start, ids) = if gap.long > 0 {
            (found_long, &mut done_long, gap.long)
        } else {
            let end = computed_ends.next().expect("each missed word was computed");
            let ids = end - done_computed;
            (&computed.ids, &mut done_computed, ids)
        };
        append(out, &source[*start..], ids);
        *start += ids;
        count(gap.word, ids);
    }
    out.extend_from_slice(&found[done..end]);
}

#[inline(always)]
fn append(out: &mut Vec<u32>, source: &[u32], count: usize) {
    match source.first_chunk::<BLOCK>() {
        Some(block) if count <= BLOCK => {
            out.extend_from_slice(block);
            out.truncate(out.len() - BLOCK + count);
        }
        _ => out.extend_from_slice(&source[..count]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_fits_either_table_is_computed_once() {
        let (cache, mut scratch) = (WordCache::new(1 << 20), CacheScratch::default());
        for (len, count) in (1..=LONG_BYTES + 1).flat_map(|len| (1..=20).map(move |count| (len, count))) {
            let word = char::from(b'a' + count as u8).to_string().repeat(len);
            let (ids, mut out, mut runs) = (Vec::from_iter(0..count), Vec::new(), 0);
            for _ in 0..2 {
                let compute = |_: &[Span], computed: &mut Computed| {
                    runs += 1;
                    computed.ids.extend(&ids);
                    computed.end_word(true);
                };
                cache.encode((&word, &[Span::new(0, len)]), &mut scratch, &mut out, |_, _| {}, compute);
            }
            let fits = len <= LONG_BYTES && ids.len() <= LongEntry::MOST_IDS;
            assert_eq!((out, runs), (ids.repeat(2), if fits { 1 } else { 2 }), "{word}");
        }
    }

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
                        let spans = [Span::new(0, word.len())];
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
