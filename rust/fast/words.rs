//! Words to ids: a model with the caches in front of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bitcannon::Span;
use once_cell::race::OnceBox;

use super::cache::chat::ChatCache;
use super::model::{self, Computed, Model};
use super::{Alphabet, Verdict};
use crate::config::{CACHE_BYTES, CORPUS_CACHE_BYTES};
use crate::fast::cache::word::{self as cache, WordCache};
use crate::memory;
use crate::vocabulary::Vocabulary;

/// A small vocabulary has few words to remember, so it gets less than the whole budget.
const CACHE_BYTES_PER_TOKEN: usize = 1024;

/// Less text has too few words to pay for a larger cache.
const CORPUS: usize = 2 << 20;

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
    /// Takes that one's place once a corpus has come, whose words would not fit there.
    larger_cache: OnceBox<WordCache>,
    corpus_bytes: AtomicUsize,
    pub turns: ChatCache,
}

impl Words {
    pub fn new(vocabulary: &Arc<Vocabulary>, alphabet: Alphabet) -> Verdict<Self> {
        let (model, seeds) = Model::new(vocabulary, alphabet)?;
        let alphabet = if model.takes_bytes() { Alphabet::Bytes } else { Alphabet::Chars };
        let half = CACHE_BYTES.get().min(vocabulary.size() * CACHE_BYTES_PER_TOKEN) / 2;
        let cache = WordCache::new(half);
        cache.seed(&seeds);
        Ok(Self {
            alphabet,
            model,
            cache,
            larger_cache: OnceBox::new(),
            corpus_bytes: 0.into(),
            turns: ChatCache::new(half),
        })
    }

    #[inline]
    fn cache(&self) -> &WordCache {
        self.larger_cache.get().unwrap_or(&self.cache)
    }

    pub fn cache_bytes(&self) -> usize {
        self.cache.bytes() + self.larger_cache.get().map_or(0, WordCache::bytes)
    }

    pub fn expect_corpus(&self, bytes: usize) {
        let (before, size) = (self.corpus_bytes.fetch_add(bytes, Relaxed), CORPUS_CACHE_BYTES.get());
        // One thread crosses the line, and the others go on with the smaller cache meanwhile.
        if (before..before + bytes).contains(&CORPUS) && self.turns.capacity > 0 && size > self.cache.bytes() {
            memory::claim(size, 1);
            _ = self.larger_cache.set(Box::new(self.cache.grown(size)));
        }
    }

    pub fn encode(&self, text: &str, spans: &[Span], buffers: &mut WordScratch, out: &mut Vec<u32>) {
        self.encode_counting(text, spans, buffers, out, |_, _| {});
    }

    /// Also gives `count` each word's index and number of ids.
    pub fn encode_counting(
        &self,
        text: &str,
        spans: &[Span],
        buffers: &mut WordScratch,
        out: &mut Vec<u32>,
        count: impl FnMut(usize, usize),
    ) {
        memory::reserve(out, spans.len() + spans.len() / 2 + 8);
        let cache = self.cache();
        let compute = |missed: &[Span], computed: &mut Computed| {
            memory::claim(missed.iter().map(|word| word.range().len()).sum(), BYTES_PER_BYTE);
            self.model.encode(text, missed, cache, &mut buffers.model, computed);
        };
        cache.encode((text, spans), &mut buffers.cache, out, count, compute);
    }
}
