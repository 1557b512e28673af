//! The model as data: the large part of a tokenizer, which every pipeline and copy of it shares.
//!
//! The crate's models keep two hash maps of `String`s, at five times the memory and the load time.

use std::borrow::Cow;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use crate::bytes::spell;
use crate::error::{Error, Result};
use crate::memory::prefetch;
use crate::parallel::{self, effort};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum Kind {
    #[serde(rename = "BPE")]
    Bpe,
    WordPiece,
    WordLevel,
    Unigram,
}

pub struct Vocabulary {
    pub kind: Kind,
    /// The rest of the model's JSON, such as `unk_token`.
    pub settings: Value,
    /// BPE's, by rank.
    pub merges: Vec<[u32; 2]>,
    /// Unigram's, by id.
    pub scores: Vec<f64>,
    /// Ids whose token has a later id too, which only a Unigram list can hold.
    pub aliases: Vec<u32>,
    /// All tokens in order of id, and where each starts.
    text: String,
    starts: Vec<u32>,
    /// Each token's id, unless that is always its position.
    gapped_ids: Option<Vec<u32>>,
    positions: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

/// A string that is copied only if its JSON has escapes.
#[derive(Deserialize)]
struct Spelled<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct ModelJson<'a> {
    r#type: Kind,
    #[serde(borrow)]
    vocab: Entries<'a>,
    #[serde(borrow, default)]
    merges: Vec<[Spelled<'a>; 2]>,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

/// A map of tokens to ids, or Unigram's list of tokens with scores.
#[derive(Default)]
struct Entries<'a> {
    /// In order of id.
    tokens: Vec<(Spelled<'a>, u32)>,
    scores: Vec<f64>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Entries<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Entries<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.tokens.push(entry);
        }
        self.tokens.sort_unstable_by_key(|&(_, id)| id);
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> std::result::Result<Self, A::Error> {
        while let Some((token, score)) = list.next_element()? {
            self.tokens.push((token, self.scores.len() as u32));
            self.scores.push(score);
        }
        Ok(self)
    }
}

impl Vocabulary {
    pub fn new(json: &[u8]) -> Result<Self> {
        // Checked at one go, or the parser would check each token.
        let json = simdutf8::basic::from_utf8(json).map_err(|error| Error::Value(error.to_string()))?;
        let ModelJson { r#type, vocab, merges, settings } = serde_json::from_str(json)?;
        let mut vocabulary = Self::of(r#type, settings.into(), vocab.scores, &vocab.tokens);
        let ids = |[left, right]: &[Spelled; 2]| Some([vocabulary.id(&left.0)?, vocabulary.id(&right.0)?]);
        let groups = Vec::from_iter(merges.chunks(4096));
        let found = parallel::map(groups.len(), effort::loading(merges.len()), |group| {
            groups[group].iter().map(ids).collect::<Option<Vec<_>>>()
        });
        let unknown = || Error::Value("a merge is of tokens that the vocabulary lacks".into());
        vocabulary.merges = found.into_iter().collect::<Option<Vec<_>>>().ok_or_else(unknown)?.concat();
        Ok(vocabulary)
    }

    /// tiktoken's tokens as a byte-level BPE. It joins any two neighbours that make a token, the lowest first, and
    /// gives a word that is a token as that.
    pub fn of_ranks(mut ranks: Vec<(&[u8], u32)>) -> Result<Self> {
        ranks.sort_unstable_by_key(|&(_, rank)| rank);
        let spelled = |&(bytes, rank): &(&[u8], u32)| (Spelled(bytes.iter().map(|&byte| spell(byte)).collect()), rank);
        let tokens = Vec::from_iter(ranks.iter().map(spelled));
        let mut vocabulary = Self::of(Kind::Bpe, serde_json::json!({"ignore_merges": true}), Vec::new(), &tokens);
        if !(0..=u8::MAX).all(|byte| vocabulary.id(spell(byte).encode_utf8(&mut [0; 4])).is_some()) {
            return Err(Error::Value("some byte has no rank".into()));
        }
        let groups = Vec::from_iter(tokens.chunks(4096));
        let merges = parallel::map(groups.len(), effort::loading(tokens.len()), |group| {
            let halves = groups[group]
                .iter()
                .flat_map(|(Spelled(token), _)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
            Vec::from_iter(halves.filter_map(|(left, right)| Some([vocabulary.id(left)?, vocabulary.id(right)?])))
        });
        vocabulary.merges = merges.concat();
        Ok(vocabulary)
    }

    fn of(kind: Kind, settings: Value, scores: Vec<f64>, tokens: &[(Spelled, u32)]) -> Self {
        let (mut text, mut starts) = (String::new(), vec![0]);
        let (mut positions, mut aliases) = (HashTable::with_capacity(tokens.len()), Vec::new());
        let hasher = foldhash::fast::RandomState::default();
        let spelled = |&position: &u32| &*tokens[position as usize].0.0;
        for position in 0..tokens.len() as u32 {
            let token = spelled(&position);
            text.push_str(token);
            starts.push(text.len() as u32);
            let entry =
                positions.entry(hasher.hash_one(token), |at| spelled(at) == token, |at| hasher.hash_one(spelled(at)));
            let earlier = std::mem::replace(entry.or_insert(position).get_mut(), position);
            aliases.extend((earlier != position).then_some(earlier));
        }
        let ids = tokens.iter().map(|&(_, id)| id);
        let gapped_ids = ids.clone().ne(0..tokens.len() as u32).then(|| ids.collect());
        Self { kind, settings, merges: Vec::new(), scores, aliases, text, starts, gapped_ids, positions, hasher }
    }

    pub fn size(&self) -> usize {
        self.starts.len() - 1
    }

    /// One past the largest id.
    pub fn id_limit(&self) -> usize {
        self.size().checked_sub(1).map_or(0, |last| self.id_at(last) as usize + 1)
    }

    #[inline]
    pub fn token(&self, id: u32) -> Option<&str> {
        let position = match &self.gapped_ids {
            Some(ids) => ids.binary_search(&id).ok()?,
            None => id as usize,
        };
        (position < self.size()).then(|| self.token_at(position))
    }

    #[inline]
    pub fn id(&self, token: &str) -> Option<u32> {
        let position = self.positions.find(self.hasher.hash_one(token), |&at| self.token_at(at as usize) == token)?;
        Some(self.id_at(*position as usize))
    }

    /// `id` of each. Each step is taken for all of them at once, so that its waits for memory overlap.
    pub fn ids(&self, tokens: &[&str]) -> impl Iterator<Item = Option<u32>> {
        let hashes = Vec::from_iter(tokens.iter().map(|token| self.hasher.hash_one(token)));
        let slots = Vec::from_iter(hashes.iter().map(|&hash| self.positions.iter_hash(hash).next()));
        let likeliest = Vec::from_iter(slots.iter().map(|slot| slot.map(|&position| position as usize)));
        likeliest.iter().flatten().for_each(|&position| prefetch(&self.starts[position]));
        let start = |position: usize| self.text.as_ptr().wrapping_add(self.starts[position] as usize);
        likeliest.iter().flatten().for_each(|&position| prefetch(start(position)));
        tokens.iter().zip(likeliest).map(|(&token, position)| {
            position.and_then(|at| if self.token_at(at) == token { Some(self.id_at(at)) } else { self.id(token) })
        })
    }

    /// Every token with its id, in order of id.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, u32)> + Clone {
        (0..self.size()).map(|position| (self.token_at(position), self.id_at(position)))
    }

    /// A setting that is a string, or "".
    pub fn string(&self, setting: &str) -> &str {
        self.settings[setting].as_str().unwrap_or_default()
    }

    pub fn flag(&self, setting: &str) -> bool {
        self.settings[setting] == true
    }

    /// The JSON that it was read from, but for the order of the settings.
    pub fn json(&self) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Model<'a> {
            r#type: &'a str,
            #[serde(flatten)]
            settings: Option<&'a Map<String, Value>>,
            vocab: Box<RawValue>,
            #[serde(skip_serializing_if = "Option::is_none")]
            merges: Option<Vec<[Option<&'a str>; 2]>>,
        }
        struct ById<'a>(&'a Vocabulary);
        impl Serialize for ById<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                match self.0.kind {
                    Kind::Unigram => serializer.collect_seq(self.0.iter().map(|(token, _)| token).zip(&self.0.scores)),
                    _ => serializer.collect_map(self.0.iter()),
                }
            }
        }
        let merges = self.merges.iter().map(|pair| pair.map(|id| self.token(id)));
        let merges = (self.kind == Kind::Bpe).then(|| merges.collect());
        let (settings, vocab) = (self.settings.as_object(), to_raw_value(&ById(self))?);
        Ok(serde_json::to_vec(&Model { r#type: self.kind.name(), settings, vocab, merges })?)
    }

    #[inline]
    fn token_at(&self, position: usize) -> &str {
        &self.text[self.starts[position] as usize..self.starts[position + 1] as usize]
    }

    #[inline]
    fn id_at(&self, position: usize) -> u32 {
        self.gapped_ids.as_ref().map_or(position as u32, |ids| ids[position])
    }

    /// The crate's model of it.
    pub fn to_model(&self) -> Result<tokenizers::ModelWrapper> {
        use tokenizers::models::{bpe::BPE, unigram::Unigram, wordlevel::WordLevel, wordpiece::WordPiece};
        Ok(match self.kind {
            Kind::WordPiece => serde_json::from_slice::<WordPiece>(&self.json()?)?.into(),
            Kind::WordLevel => serde_json::from_slice::<WordLevel>(&self.json()?)?.into(),
            Kind::Unigram => serde_json::from_slice::<Unigram>(&self.json()?)?.into(),
            Kind::Bpe => {
                let owned = |id| self.token(id).unwrap_or_default().to_owned();
                let merges = self.merges.iter().map(|&[left, right]| (owned(left), owned(right))).collect();
                let vocab = ahash::AHashMap::from_iter(self.iter().map(|(token, id)| (token.to_owned(), id)));
                // The crate's cache is thread-local: it would grow with the threads and outlive the model.
                let mut model = (BPE::builder().vocab_and_merges(vocab, merges).cache_capacity(0))
                    .continuing_subword_prefix(self.string("continuing_subword_prefix").into())
                    .end_of_word_suffix(self.string("end_of_word_suffix").into())
                    .fuse_unk(self.flag("fuse_unk"))
                    .byte_fallback(self.flag("byte_fallback"))
                    .ignore_merges(self.flag("ignore_merges"))
                    .build()?;
                model.dropout = self.settings["dropout"].as_f64().map(|dropout| dropout as f32);
                model.unk_token = self.settings["unk_token"].as_str().map(Into::into);
                model.into()
            }
        })
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bpe => "BPE",
            Self::WordPiece => "WordPiece",
            Self::WordLevel => "WordLevel",
            Self::Unigram => "Unigram",
        }
    }
}
