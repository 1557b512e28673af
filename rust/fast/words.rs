//! Words to ids: a model with the caches in front of it.

use bitcannon::Span;
use tokenizers::models::wordpiece::WordPiece as GeneralWordPiece;

use super::cache::chat::ChatCache;
use super::model::{self, Bpe, BpeSpec, Computed, Model, Unigram, WordPiece};
use super::{Alphabet, Verdict};
use crate::config::CACHE_BYTES;
use crate::fast::cache::word::{self as cache, WordCache};

/// A small vocabulary has few words to remember, so it gets less than the whole budget.
const CACHE_BYTES_PER_TOKEN: usize = 1024;

#[derive(Default)]
pub struct Buffers {
    cache: cache::Buffers,
    model: model::Buffers,
}

impl Buffers {
    pub fn largest(&self) -> usize {
        self.cache.computed.bytes().max(self.model.largest())
    }
}

pub struct Words {
    pub alphabet: Alphabet,
    pub model: Model,
    pub cache: WordCache,
    pub turns: ChatCache,
}

impl Words {
    pub fn bpe(spec: &BpeSpec, alphabet: Alphabet) -> Verdict<Self> {
        let (bpe, tokens) = Bpe::new(spec, alphabet)?;
        let words = Self::new(alphabet, Model::Bpe(Box::new(bpe)), spec.vocab.len())?;
        // Rare tokens go in first, so that frequent ones win the slots.
        words.cache.seed(tokens.iter().rev().map(|(word, id)| (word.as_str(), *id)));
        Ok(words)
    }

    pub fn wordpiece(model: &GeneralWordPiece, alphabet: Alphabet) -> Verdict<Self> {
        Self::new(alphabet, Model::WordPiece(WordPiece::new(model)?), tokenizers::Model::get_vocab_size(model))
    }

    pub fn unigram(json: &[u8], alphabet: Alphabet) -> Verdict<Self> {
        let model = Unigram::new(json)?;
        let size = model.len();
        Self::new(alphabet, Model::Unigram(model), size)
    }

    fn new(alphabet: Alphabet, model: Model, size: usize) -> Verdict<Self> {
        if alphabet == Alphabet::Bytes && !matches!(model, Model::Bpe(_)) {
            return Err(format!("{} runs on bytes", model.name()));
        }
        let half = CACHE_BYTES.get().min(size * CACHE_BYTES_PER_TOKEN) / 2;
        Ok(Self { alphabet, model, cache: WordCache::new(half), turns: ChatCache::new(half) })
    }

    pub fn encode(&self, text: &str, spans: &[Span], buffers: &mut Buffers, out: &mut Vec<u32>) {
        self.encode_counting(text, spans, buffers, out, |_, _| {});
    }

    /// Also gives `count` each word's index and number of ids.
    pub fn encode_counting(
        &self,
        text: &str,
        spans: &[Span],
        buffers: &mut Buffers,
        out: &mut Vec<u32>,
        count: impl FnMut(usize, usize),
    ) {
        let compute = |missed: &[Span], computed: &mut Computed| {
            self.model.encode(text, missed, &self.cache, &mut buffers.model, computed);
        };
        self.cache.encode((text, spans), &mut buffers.cache, out, count, compute);
    }
}
