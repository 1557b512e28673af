//! Words to ids: a model with the caches in front of it.

use std::sync::Arc;

use bitcannon::Span;

use super::cache::chat::ChatCache;
use super::model::{self, Computed, Model};
use super::{Alphabet, Verdict};
use crate::config::CACHE_BYTES;
use crate::fast::cache::word::{self as cache, WordCache};
use crate::memory;
use crate::vocabulary::Vocabulary;

/// A small vocabulary has few words to remember, so it gets less than the whole budget.
const CACHE_BYTES_PER_TOKEN: usize = 1024;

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
    pub cache: WordCache,
    pub turns: ChatCache,
}

impl Words {
    pub fn new(vocabulary: &Arc<Vocabulary>, alphabet: Alphabet) -> Verdict<Self> {
        let (model, seeds) = Model::new(vocabulary, alphabet)?;
        let alphabet = if model.takes_bytes() { Alphabet::Bytes } else { Alphabet::Chars };
        let half = CACHE_BYTES.get().min(vocabulary.size() * CACHE_BYTES_PER_TOKEN) / 2;
        let cache = WordCache::new(half);
        cache.seed(&seeds);
        Ok(Self { alphabet, model, cache, turns: ChatCache::new(half) })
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
        let compute = |missed: &[Span], computed: &mut Computed| {
            memory::claim(missed.iter().map(|word| word.range().len()).sum(), BYTES_PER_BYTE);
            self.model.encode(text, missed, &self.cache, &mut buffers.model, computed);
        };
        self.cache.encode((text, spans), &mut buffers.cache, out, count, compute);
    }
}
