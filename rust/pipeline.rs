//! One immutable state of a tokenizer. A change makes a new pipeline that shares the other parts.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::assemble::Template;
use crate::config::CHAT_CACHE_BYTES;
use crate::decode::Decoding;
use crate::error::{Result, contain};
use crate::fast::{Alphabet, Encoder, Normalizer, Splitter, Verdict, Words};
use crate::general::{self, General};
use crate::lexicon::{Added, Lexicon};
use crate::memory;
use crate::vocabulary::Vocabulary;

/// The JSON of each step around the model, or `null`.
#[derive(Clone)]
pub struct Parts {
    pub normalizer: Arc<[u8]>,
    pub pre_tokenizer: Arc<[u8]>,
    pub post_processor: Arc<[u8]>,
    pub decoder: Arc<[u8]>,
}

impl Default for Parts {
    fn default() -> Self {
        let null = || Arc::from(&b"null"[..]);
        Self { normalizer: null(), pre_tokenizer: null(), post_processor: null(), decoder: null() }
    }
}

/// What a change does to the added tokens. Patterns that are empty are filled in here.
pub enum Additions {
    More(Vec<Added>),
    All(Vec<Added>),
}

pub struct Pipeline {
    pub parts: Parts,
    pub lexicon: Arc<Lexicon>,
    pub template: Arc<Template>,
    pub decoding: Arc<Decoding>,
    /// The fast path, or why the pipeline cannot have it.
    pub(crate) fast: Verdict<Arc<Encoder>>,
    /// Built only if some call needs it, since it takes more time and memory than all the rest.
    pub(crate) general: Option<Arc<General>>,
    normalizer: Arc<Normalizer>,
    alphabet: Alphabet,
    words: Verdict<Arc<Words>>,
}

pub struct Info {
    /// What the fast path runs, or why it is not taken.
    pub fast: Verdict<String>,
    pub word_cache_bytes: usize,
    pub chat_cache_bytes: usize,
    pub chat_cache_capacity: usize,
    pub turns_reused: usize,
}

impl Pipeline {
    pub fn new(model: &[u8], parts: Parts, added: Vec<Added>) -> Result<Self> {
        Self::of(contain(|| Vocabulary::new(model))?, parts, added)
    }

    pub fn of(vocabulary: Vocabulary, parts: Parts, added: Vec<Added>) -> Result<Self> {
        contain(|| {
            general::prepare();
            let lexicon = Arc::new(Lexicon::new(Arc::new(vocabulary)));
            Self::build(&lexicon, parts, Additions::All(added), None).inspect(|_| memory::release_freed())
        })
    }

    /// A part whose `Arc` is this pipeline's own is not read again.
    pub fn changed(&self, parts: Parts, additions: Additions) -> Result<Self> {
        contain(|| Self::build(&self.lexicon, parts, additions, Some(self)))
    }

    fn build(lexicon: &Arc<Lexicon>, parts: Parts, additions: Additions, old: Option<&Self>) -> Result<Self> {
        let same = |part: fn(&Parts) -> &Arc<[u8]>| old.filter(|old| Arc::ptr_eq(part(&old.parts), part(&parts)));
        let (same_normalizer, same_splitter) = (same(|parts| &parts.normalizer), same(|parts| &parts.pre_tokenizer));
        let normalizer = match same_normalizer {
            Some(old) => old.normalizer.clone(),
            None => Arc::new(Normalizer::new(&parse(&parts.normalizer)?)?),
        };
        let lexicon = extended(lexicon, additions, &normalizer);
        let same_text = same_normalizer.and(same_splitter);
        let pre_tokenizer: Value = if same_text.is_some() { Value::Null } else { parse(&parts.pre_tokenizer)? };
        let alphabet = same_text.map_or_else(|| Alphabet::of(&pre_tokenizer), |old| old.alphabet);
        let words = match old {
            Some(old) if old.alphabet == alphabet => old.words.clone(),
            _ => Words::new(&lexicon.vocabulary, alphabet).map(Arc::new),
        };
        let unchanged = same_text.filter(|old| Arc::ptr_eq(&old.lexicon, &lexicon));
        let fast = match (unchanged, same_text) {
            (Some(old), _) => old.fast.clone(),
            (None, Some(old)) => old.fast.clone().and_then(|fast| fast.with_tokens(&lexicon)).map(Arc::new),
            (None, None) => words.clone().and_then(|words| {
                let splitter = Splitter::new(&pre_tokenizer, &normalizer, &words)?;
                Encoder::new(normalizer.clone(), splitter.into(), words, &lexicon).map(Arc::new)
            }),
        };
        let general = match unchanged {
            Some(old) => old.general.clone(),
            None if fast.as_ref().is_ok_and(|fast| fast.aligns()) => None,
            None => Some(Arc::new(general_path(&lexicon, &parts, old)?)),
        };
        let template = match same(|parts| &parts.post_processor) {
            Some(old) => old.template.clone(),
            None => template_of(&parts.post_processor)?,
        };
        let decoding = match same(|parts| &parts.decoder) {
            Some(old) if Arc::ptr_eq(&old.lexicon, &lexicon) => old.decoding.clone(),
            Some(old) => Arc::new(old.decoding.with_tokens(lexicon.clone())),
            None => Arc::new(Decoding::new(parse(&parts.decoder)?, lexicon.clone())?),
        };
        Ok(Self { parts, lexicon, template, decoding, fast, general, normalizer, alphabet, words })
    }

    /// For a corpus job to call now and then.
    pub fn grow_cache(&self) {
        self.words.iter().for_each(|words| words.grow_cache());
    }

    pub fn info(&self) -> Info {
        let words = self.words.as_deref().ok();
        let turns = words.and_then(|words| words.turns.as_ref());
        Info {
            fast: self.fast.as_deref().map(Encoder::describe).map_err(String::clone),
            word_cache_bytes: words.map_or(0, Words::cache_bytes),
            chat_cache_bytes: turns.map_or(0, |turns| turns.bytes()),
            chat_cache_capacity: turns.map_or(0, |_| CHAT_CACHE_BYTES.get()),
            turns_reused: turns.map_or(0, |turns| turns.reused()),
        }
    }
}

fn extended(lexicon: &Arc<Lexicon>, additions: Additions, normalizer: &Normalizer) -> Arc<Lexicon> {
    let patterned = |added: Added| match &added.token {
        _ if !added.pattern.is_empty() => added,
        token if token.normalized => Added { pattern: normalizer.normalized(&token.content), ..added },
        token => Added { pattern: token.content.clone(), ..added },
    };
    match additions {
        Additions::All(all) => Arc::new(Lexicon::new(lexicon.vocabulary.clone()).with(all.into_iter().map(patterned))),
        Additions::More(more) if more.is_empty() => lexicon.clone(),
        Additions::More(more) => Arc::new(lexicon.with(more.into_iter().map(patterned))),
    }
}

/// Some programs set a processor for each text's language, so those that were seen are kept.
fn template_of(json: &Arc<[u8]>) -> Result<Arc<Template>> {
    const MOST: usize = 256;
    const MOST_BYTES: usize = 4096;
    type Templates = HashMap<Arc<[u8]>, Arc<Template>>;
    static KEPT: Mutex<Option<Templates>> = Mutex::new(None);
    let new = || Ok(Arc::new(Template::new(parse(json)?)));
    let Some(mut kept) = KEPT.try_lock().ok().filter(|_| json.len() <= MOST_BYTES) else { return new() };
    kept.take_if(|kept| kept.len() > MOST);
    let kept = kept.get_or_insert_default();
    if !kept.contains_key(json) {
        kept.insert(json.clone(), new()?);
    }
    Ok(kept[json].clone())
}

fn general_path(lexicon: &Arc<Lexicon>, parts: &Parts, old: Option<&Pipeline>) -> Result<General> {
    let model = match old.and_then(|old| old.general.as_ref()) {
        Some(general) => general.model.clone(),
        None => Arc::new(lexicon.vocabulary.to_model()?),
    };
    General::new(lexicon.clone(), model, &parts.normalizer, &parts.pre_tokenizer)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(json)?)
}
