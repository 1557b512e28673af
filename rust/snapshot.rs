//! One immutable state of a tokenizer. A change makes a new snapshot that shares the other parts.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::{Model, NormalizerWrapper, PreTokenizerWrapper};

use crate::added::{Added, AddedSpec};
use crate::assemble::Template;
use crate::decode::Decoding;
use crate::error::{Result, contain};
use crate::fast::{self, Alphabet, Verdict};
use crate::vocabulary::Vocabulary;
use crate::{general, memory};

/// The JSON of each step around the model, or `null`.
#[derive(Clone)]
pub struct Parts {
    pub normalizer: Arc<[u8]>,
    pub pre_tokenizer: Arc<[u8]>,
    pub post_processor: Arc<[u8]>,
    pub decoder: Arc<[u8]>,
}

pub(crate) struct Normalizing {
    pub general: Option<NormalizerWrapper>,
    pub fast: Verdict<Arc<fast::Normalizer>>,
}

pub struct Snapshot {
    pub parts: Parts,
    pub(crate) vocabulary: Arc<Vocabulary>,
    pub(crate) normalizer: Arc<Normalizing>,
    pub(crate) added: Arc<Added>,
    pub(crate) pre_tokenizer: Arc<Option<PreTokenizerWrapper>>,
    pub(crate) fast: Arc<Verdict<fast::Encoder>>,
    pub(crate) template: Arc<Template>,
    pub(crate) decoding: Arc<Decoding>,
}

pub struct Info {
    /// What the fast path runs, or why it is not taken.
    pub fast: Verdict<String>,
    pub decodes_by_table: bool,
    pub word_cache_bytes: usize,
    pub chat_cache_bytes: usize,
    pub chat_cache_capacity: usize,
}

const _: fn() = || {
    fn shareable<T: Send + Sync>() {}
    shareable::<Snapshot>();
};

impl Snapshot {
    pub fn new(model: &[u8], parts: Parts, added: Vec<AddedSpec>) -> Result<Self> {
        contain(|| {
            general::prepare();
            let vocabulary = Vocabulary::new(model, Alphabet::of(&parse(&parts.pre_tokenizer)?))?;
            Self::build(Arc::new(vocabulary), parts, Some(added), None).inspect(|_| memory::release_freed())
        })
    }

    /// This snapshot with other parts and, if given, other added tokens. A part whose `Arc` is this
    /// snapshot's own is not read again.
    pub fn changed(&self, parts: Parts, added: Option<Vec<AddedSpec>>) -> Result<Self> {
        contain(|| Self::build(self.vocabulary.clone(), parts, added, Some(self)))
    }

    fn build(
        vocabulary: Arc<Vocabulary>,
        parts: Parts,
        specs: Option<Vec<AddedSpec>>,
        old: Option<&Self>,
    ) -> Result<Self> {
        let same = |part: fn(&Parts) -> &Arc<[u8]>| old.filter(|old| Arc::ptr_eq(part(&old.parts), part(&parts)));
        let normalizer = reuse(same(|parts| &parts.normalizer).map(|old| &old.normalizer), || {
            let general: Option<NormalizerWrapper> = parse(&parts.normalizer)?;
            Ok(Normalizing { fast: fast::Normalizer::new(general.as_ref()).map(Arc::new), general })
        })?;
        let same_added = same(|parts| &parts.normalizer).filter(|_| specs.is_none());
        let added = reuse(same_added.map(|old| &old.added), || {
            let specs = specs.or_else(|| Some(old?.added.specs.clone())).unwrap_or_default();
            Added::new(specs, normalizer.general.as_ref())
        })?;
        let same_split = same(|parts| &parts.pre_tokenizer);
        let pre_tokenizer = reuse(same_split.map(|old| &old.pre_tokenizer), || parse(&parts.pre_tokenizer))?;
        let fast = reuse(same_added.and(same_split).map(|old| &old.fast), || {
            let shape: Value = parse(&parts.pre_tokenizer)?;
            Ok(fast::Encoder::new(&vocabulary, &normalizer.fast, &shape, &added))
        })?;
        let template = reuse(same(|parts| &parts.post_processor).map(|old| &old.template), || {
            Ok(Template::new(parse(&parts.post_processor)?))
        })?;
        let same_decoder = same(|parts| &parts.decoder).map(|old| &old.decoding);
        let decoding = reuse(same_decoder.filter(|_| same_added.is_some()), || match same_decoder {
            Some(decoding) => decoding.with_added(&vocabulary, &added),
            None => Decoding::new(parse(&parts.decoder)?, &vocabulary, &added),
        })?;
        Ok(Self { parts, vocabulary, normalizer, added, pre_tokenizer, fast, template, decoding })
    }

    pub fn info(&self) -> Info {
        let fast = self.fast.as_ref().as_ref();
        let caches = |size: fn(&fast::Words) -> usize| self.vocabulary.words.as_deref().map_or(0, size);
        Info {
            fast: fast.map(fast::Encoder::describe).map_err(String::clone),
            decodes_by_table: self.decoding.has_table(),
            word_cache_bytes: caches(|words| words.cache.bytes()),
            chat_cache_bytes: caches(|words| words.turns.bytes()),
            chat_cache_capacity: caches(|words| words.turns.capacity),
        }
    }

    pub fn token_to_id(&self, token: &str) -> Option<u32> {
        self.added.id(token).or_else(|| self.vocabulary.model.token_to_id(token))
    }

    pub fn id_to_token(&self, id: u32) -> Option<String> {
        self.added.get(id).map(|spec| spec.shown.clone()).or_else(|| self.vocabulary.model.id_to_token(id))
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(json)?)
}

fn reuse<T>(old: Option<&Arc<T>>, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    old.map_or_else(|| make().map(Arc::new), |old| Ok(old.clone()))
}
