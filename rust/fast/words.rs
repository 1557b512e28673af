//! Words to ids: a model with the caches in front of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::cache::chat::ChatCache;
use super::model::{self, Computed, Model};
use super::{Alphabet, Verdict};
use crate::config::{CACHE_BYTES, CORPUS_CACHE_BYTES};
use crate::fast::cache::word::{self as cache, WordCache};
use crate::fast::span::Span;
use crate::memory;
use crate::vocabulary::Vocabulary;

/// A small vocabulary has few words to remember, so it gets less than the whole budget.
const CACHE_BYTES_PER_TOKEN: usize = 512;

/// Making this much of a cache takes about as long as one miss.
const BYTES_PER_MISS: usize = 64;

/// The most that a model needs for a byte of a word.
const BYTES_PER_BYTE: usize = 64;

#[derive(Default)]
pub struct WordScratch {
    cache: cache::CacheScratch,
    model: model::ModelScratch,
}

impl WordScratch {
    pub fn largest(&self) -> usize {
        self.cache.computed.bytes().max(self.model.largest())
    }
}

pub struct Words {
    /// With `Chars`, the splitter spells the bytes out for a model that cannot take them as they are.
    pub alphabet: Alphabet,
    pub model: Model,
    cache: WordCache,
    /// Takes that one's place when a corpus's words do not fit there.
    larger_cache: OnceBox<WordCache>,
    is_growing: AtomicBool,
    /// `None` if caching is off, which also keeps the cache of words small.
    pub turns: Option<ChatCache>,
}

impl Words {
    pub fn new(vocabulary: &Arc<Vocabulary>, alphabet: Alphabet) -> Verdict<Self> {
        let (model, seeds) = Model::new(vocabulary, alphabet)?;
        let alphabet = if model.takes_bytes() { Alphabet::Bytes } else { Alphabet::Chars };
        let bytes = CACHE_BYTES.get().min(vocabulary.size() * CACHE_BYTES_PER_TOKEN);
        let cache = WordCache::new(bytes);
        cache.seed(&seeds);
        Ok(Self {
            alphabet,
            model,
            cache,
            larger_cache: OnceBox::new(),
            is_growing: false.into(),
            turns: (bytes > 0).then(ChatCache::default),
        })
    }

    #[inline]
    fn cache(&self) -> &WordCache {
        self.larger_cache.get().unwrap_or(&self.cache)
    }

    pub fn cache_bytes(&self) -> usize {
        self.cache.bytes() + self.larger_cache.get().map_or(0, WordCache::bytes)
    }

    /// Changes to the larger cache once misses have cost about what its page faults will.
    pub fn grow_cache(&self) {
        let size = CORPUS_CACHE_BYTES.get();
        let is_wanted = !self.is_growing.load(Relaxed) && self.turns.is_some() && size > self.cache.bytes();
        // One thread makes it, and the others go on with the smaller cache meanwhile.
        if is_wanted && self.cache.writes() > size / BYTES_PER_MISS && !self.is_growing.swap(true, Relaxed) {
            memory::claim(size, 1);
            _ = self.larger_cache.set(Box::new(self.cache.grown(size)));
        }
    }

    #[inline(always)]
    pub fn encode(&self, text: &str, spans: &[Span], buffers: &mut WordScratch, out: &mut Vec<u32>) {
        self.encode_counting(text, spans, buffers, out, |_, _| {});
    }

    /// Also gives `count` each word's index and number of ids.
    #[inline(always)]
    pub fn encode_counting(
        &self,
        text: &str,
        spans: &[Span],
        buffers: &mut WordScratch,
        out: &mut Vec<u32>,
        count: impl FnMut(usize, usize),
    ) {
        let cache = self.cache();
        let compute = |missed: &[Span], computed: &mut Computed| {
            memory::claim(missed.iter().map(|word| word.range().len()).sum(), BYTES_PER_BYTE);
            self.model.encode(text, missed, cache, &mut buffers.model, computed);
        };
        cache.encode((text, spans), &mut buffers.cache, out, count, compute);
    }
}
