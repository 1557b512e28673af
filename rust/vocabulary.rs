//! The model: the large part of a tokenizer, which every snapshot and copy of it shares.

use std::sync::Arc;

use serde::Deserialize;
use tokenizers::models::{bpe::BPE, unigram::Unigram, wordlevel::WordLevel, wordpiece::WordPiece};
use tokenizers::{Model, ModelWrapper};

use crate::fast::{Alphabet, BpeSpec, Verdict, Words};
use crate::{Error, Result};

pub struct Vocabulary {
    pub model: ModelWrapper,
    /// One past the largest id. Ids may have gaps.
    pub id_limit: usize,
    pub words: Verdict<Arc<Words>>,
}

impl Vocabulary {
    /// Reads a model's JSON. The crate's `ModelWrapper` would parse it into a tree first, at
    /// several times the cost.
    pub fn new(json: &[u8], alphabet: Alphabet) -> Result<Self> {
        #[derive(Deserialize)]
        struct Tagged {
            r#type: String,
        }
        let (words, model): (_, ModelWrapper) = match &*serde_json::from_slice::<Tagged>(json)?.r#type {
            "BPE" => {
                let spec: BpeSpec = serde_json::from_slice(json)?;
                (Words::bpe(&spec, alphabet), general_bpe(spec)?.into())
            }
            "WordPiece" => {
                let model: WordPiece = serde_json::from_slice(json)?;
                (Words::wordpiece(&model, alphabet), model.into())
            }
            "Unigram" => {
                let model: Unigram = serde_json::from_slice(json)?;
                (Words::unigram(json, alphabet), model.into())
            }
            "WordLevel" => (Err("the model is WordLevel".into()), serde_json::from_slice::<WordLevel>(json)?.into()),
            other => return Err(Error::Value(format!("the model type {other} is unknown"))),
        };
        let size = model.get_vocab_size();
        let dense = (0..size as u32).all(|id| model.id_to_token(id).is_some());
        let id_limit = if dense { size } else { model.get_vocab().into_values().max().map_or(0, |id| id as usize + 1) };
        Ok(Self { model, id_limit, words: words.map(Arc::new) })
    }
}

fn general_bpe(spec: BpeSpec) -> Result<BPE> {
    // The crate's cache is thread-local: it would grow with the threads and outlive the model.
    let mut model = BPE::builder().vocab_and_merges(spec.vocab, spec.merges).cache_capacity(0);
    if let Some(prefix) = spec.continuing_subword_prefix {
        model = model.continuing_subword_prefix(prefix);
    }
    let mut model = model.build()?;
    model.dropout = spec.dropout;
    model.unk_token = spec.unk_token;
    model.end_of_word_suffix = spec.end_of_word_suffix;
    model.fuse_unk = spec.fuse_unk;
    model.byte_fallback = spec.byte_fallback;
    model.ignore_merges = spec.ignore_merges;
    Ok(model)
}
