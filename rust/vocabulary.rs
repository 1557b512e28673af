//! The model: the large part of a tokenizer, which every snapshot and copy of it shares.

use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use tokenizers::models::{bpe::BPE, unigram::Unigram, wordlevel::WordLevel, wordpiece::WordPiece};
use tokenizers::{Model, ModelWrapper};

use crate::fast::{Alphabet, BpeSpec, Verdict, Words};
use crate::{Error, Result, parallel};

pub struct Vocabulary {
    pub model: ModelWrapper,
    /// One past the largest id. Ids may have gaps.
    pub id_limit: usize,
    /// Ids whose token has a later id too, which only a Unigram list can hold.
    pub aliases: Vec<u32>,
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
        let kind = serde_json::from_slice::<Tagged>(json)?.r#type;
        // Each path takes some 0.3 s to build for a large vocabulary, so they are built side by side.
        let (general, fast) = (OnceLock::new(), OnceLock::new());
        parallel::map(2, json.len() / 16, |which| match which {
            0 => drop(general.set(general_model(&kind, json))),
            _ => drop(fast.set(fast_model(&kind, json, alphabet))),
        });
        let (model, words) = general.into_inner().zip(fast.into_inner()).expect("both were built");
        let (model, id_limit) = model?;
        let is_alias = |&id: &u32| model.id_to_token(id).and_then(|token| model.token_to_id(&token)) != Some(id);
        let aliases = if kind == "Unigram" { (0..id_limit as u32).filter(is_alias).collect() } else { Vec::new() };
        Ok(Self { model, id_limit, aliases, words: words?.map(Arc::new) })
    }
}

fn fast_model(kind: &str, json: &[u8], alphabet: Alphabet) -> Result<Verdict<Words>> {
    Ok(match kind {
        "BPE" => Words::bpe(&serde_json::from_slice(json)?, alphabet),
        "WordPiece" => Words::wordpiece(&serde_json::from_slice(json)?, alphabet),
        "Unigram" => Words::unigram(json, alphabet),
        _ => Err(format!("the model is {kind}")),
    })
}

/// The crate's model, and its `id_limit`.
fn general_model(kind: &str, json: &[u8]) -> Result<(ModelWrapper, usize)> {
    let model: ModelWrapper = match kind {
        "BPE" => general_bpe(serde_json::from_slice(json)?)?.into(),
        "WordPiece" => serde_json::from_slice::<WordPiece>(json)?.into(),
        "Unigram" => serde_json::from_slice::<Unigram>(json)?.into(),
        "WordLevel" => serde_json::from_slice::<WordLevel>(json)?.into(),
        _ => return Err(Error::Value(format!("the model type {kind} is unknown"))),
    };
    let size = model.get_vocab_size();
    let dense = (0..size as u32).all(|id| model.id_to_token(id).is_some());
    let id_limit = if dense { size } else { model.get_vocab().into_values().max().map_or(0, |id| id as usize + 1) };
    Ok((model, id_limit))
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
