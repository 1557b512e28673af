//! The fast path: text to ids.
//!
//! Added tokens are found, the text between them is normalized and split into words, and each word
//! is looked up in a cache or run through the model.

mod align;
mod cache;
mod cut;
mod draft;
mod group;
mod matcher;
mod model;
mod normalize;
mod pattern;
mod span;
mod split;
mod words;

use std::sync::Arc;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::lexicon::Lexicon;
use crate::memory;
use crate::parallel::pool::{Pool, Reusable};
use crate::parallel::{self, effort};
use crate::text::Text;
use cache::chat::Conversation;
pub use cache::chat::Scope;
pub use cut::Quota;
use draft::Passage;
use matcher::Matcher;
use normalize::NormalizeScratch;
pub use normalize::Normalizer;
#[cfg(any(test, feature = "testing"))]
pub use split::patterns;
pub use split::{Alphabet, Splitter};
use split::{Place, SplitScratch};
use words::WordScratch;
pub use words::Words;

/// A part of the fast path, or why the pipeline cannot have it.
pub type Verdict<T> = std::result::Result<T, String>;

/// The steps in the JSON of a normalizer or a pre-tokenizer, whose sequences list theirs under `key`.
fn steps<'a>(json: &'a Value, key: &str) -> Vec<&'a Value> {
    match &json[key] {
        Value::Array(sequence) => sequence.iter().flat_map(|step| steps(step, key)).collect(),
        _ => Vec::from_iter((!json.is_null()).then_some(json)),
    }
}

pub struct Encoder {
    raw_tokens: Matcher,
    pub normalizer: Arc<Normalizer>,
    normalized_tokens: Matcher,
    splitter: Arc<Splitter>,
    pub words: Arc<Words>,
}

#[derive(Default)]
struct Scratch {
    utf8: Vec<u8>,
    stages: Stages,
}

#[derive(Default)]
struct Stages {
    origins: Vec<u32>,
    /// The number of each word's ids.
    counts: Vec<u32>,
    normalize: NormalizeScratch,
    split: SplitScratch,
    model: WordScratch,
    group: group::GroupScratch,
}

static POOL: Pool<Scratch> = Pool::new();

/// No buffer above this size stays in the pool.
const KEPT_BYTES: usize = 256 << 10;

impl Reusable for Scratch {
    #[inline]
    fn trim(&mut self) {
        if self.utf8.capacity() > 2 * KEPT_BYTES {
            self.utf8 = Vec::new();
        }
        let Stages { origins, counts, normalize, split, model, group } = &self.stages;
        let sizes = [
            4 * origins.capacity().max(counts.capacity()),
            normalize.largest(),
            split.largest(),
            model.largest(),
            group.largest(),
        ];
        if sizes.into_iter().any(|bytes| bytes > KEPT_BYTES) {
            self.stages = Stages::default();
        }
    }
}

/// An added token, or the normalized text between two.
struct Piece<'a> {
    passage: Passage<'a>,
    token: Option<u32>,
    place: Place,
    /// Whether it is less than the whole text.
    beside_token: bool,
}

impl Encoder {
    pub fn new(
        normalizer: Arc<Normalizer>,
        splitter: Arc<Splitter>,
        words: Arc<Words>,
        lexicon: &Lexicon,
    ) -> Verdict<Self> {
        let (raw_tokens, normalized_tokens) =
            (Matcher::default().with(lexicon.matchable(false))?, Matcher::default().with(lexicon.matchable(true))?);
        Ok(Self { raw_tokens, normalizer, normalized_tokens, splitter, words })
    }

    /// The same pipeline with other added tokens.
    pub fn with_tokens(&self, lexicon: &Lexicon) -> Verdict<Self> {
        Ok(Self {
            raw_tokens: self.raw_tokens.with(lexicon.matchable(false))?,
            normalizer: self.normalizer.clone(),
            normalized_tokens: self.normalized_tokens.with(lexicon.matchable(true))?,
            splitter: self.splitter.clone(),
            words: self.words.clone(),
        })
    }

    pub fn describe(&self) -> String {
        format!("{} on {}", self.words.model.name(), self.splitter.describe())
    }

    #[cfg(test)]
    pub fn words_of(&self, text: &str) -> Vec<String> {
        let mut scratch = SplitScratch::default();
        let split = self.splitter.split(Passage::plain(text), Place::Start, &mut scratch);
        split.words.iter().map(|word| split.passage.text[word.range()].to_owned()).collect()
    }

    /// Appends the ids of `text`.
    #[inline(always)]
    pub fn encode(
        &self,
        text: Text,
        split_special_tokens: bool,
        scope: Option<Scope>,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        // A chat's ids come turn by turn, and would be copied each time that they outgrew their room.
        memory::reserve(ids, text.len() / 3 + 64);
        let Some((scope, turns)) = scope.zip(self.words.turns.as_ref()) else {
            return self.encode_part(text, Place::Start, split_special_tokens, None, ids);
        };
        let mut conversation = turns.conversation(scope);
        self.encode_part(text, Place::Start, split_special_tokens, Some(&mut conversation), ids)?;
        conversation.finish();
        Ok(())
    }

    fn encode_part(
        &self,
        text: Text,
        place: Place,
        split_special_tokens: bool,
        mut conversation: Option<&mut Conversation>,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        POOL.with(|Scratch { utf8, stages: Stages { origins, normalize, split, model, .. } }| {
            let source = self.source(text.to_utf8(utf8)?, place, origins);
            self.pieces(source, place, split_special_tokens, normalize, |piece| {
                match (piece.token, conversation.as_deref_mut().filter(|_| piece.beside_token)) {
                    (None, None) => self.encode_piece(&piece, split, model, ids),
                    (Some(id), conversation) => {
                        conversation.into_iter().for_each(|conversation| conversation.pass(id));
                        memory::reserve(ids, 1);
                        ids.push(id);
                    }
                    (None, Some(conversation)) => self.encode_turn(&piece, conversation, split, model, ids),
                }
            })
        })
    }

    #[inline(never)]
    fn encode_turn(
        &self,
        piece: &Piece,
        conversation: &mut Conversation,
        split: &mut SplitScratch,
        model: &mut WordScratch,
        ids: &mut Vec<u32>,
    ) {
        let Passage { text, origins } = piece.passage;
        // Its ids depend on which of its bytes stand for the input's first character.
        if origins.is_some_and(|origins| origins[0] == 0) {
            conversation.pass(text);
            return self.encode_piece(piece, split, model, ids);
        }
        let place = if origins.is_some() { Place::AfterToken } else { piece.place };
        conversation.encode(text, self.splitter.tag(place), ids, |ids| self.encode_piece(piece, split, model, ids));
    }

    /// The text, with origins if its ids depend on them.
    #[inline]
    fn source<'a>(&self, text: &'a str, place: Place, origins: &'a mut Vec<u32>) -> Passage<'a> {
        if !self.splitter.needs_origins || place != Place::Start {
            return Passage::plain(text);
        }
        draft::number_chars(text, origins);
        Passage { text, origins: Some(origins) }
    }

    /// A piece in parts that can be split on their own, each with its place.
    #[inline]
    fn blocks<'a>(&self, piece: &Piece<'a>, whole_words: bool) -> impl Iterator<Item = (Passage<'a>, Place)> {
        let (mut rest, mut place) = (piece.passage, piece.place);
        std::iter::from_fn(move || {
            let end = self.splitter.block_end(rest.text, whole_words, &self.words);
            let block = rest.slice(0..end);
            rest = rest.slice(end..rest.text.len());
            (end > 0).then(|| (block, std::mem::replace(&mut place, Place::AfterCut)))
        })
    }

    #[inline(always)]
    fn encode_piece(&self, piece: &Piece, split: &mut SplitScratch, model: &mut WordScratch, ids: &mut Vec<u32>) {
        if piece.passage.text.len() <= split::BLOCK {
            self.encode_block((piece.passage, piece.place), split, model, ids);
        } else {
            self.encode_blocks(piece, split, model, ids);
        }
    }

    #[inline(never)]
    fn encode_block(
        &self,
        (block, place): (Passage, Place),
        split: &mut SplitScratch,
        model: &mut WordScratch,
        ids: &mut Vec<u32>,
    ) {
        let split = self.splitter.split(block, place, split);
        self.words.encode(split.passage.text, split.parts, model, ids);
    }

    #[inline(never)]
    fn encode_blocks(&self, piece: &Piece, split: &mut SplitScratch, model: &mut WordScratch, ids: &mut Vec<u32>) {
        // Other scripts than ASCII take more bytes as they take more effort.
        let effort = piece.passage.text.len();
        if effort < 2 * effort::PER_THREAD || parallel::limit() == 1 {
            return self.blocks(piece, false).for_each(|block| self.encode_block(block, split, model, ids));
        }
        let blocks = Vec::from_iter(self.blocks(piece, false));
        let results = parallel::map(blocks.len(), effort, |index| {
            let mut ids = Vec::new();
            POOL.with(|Scratch { stages: Stages { split, model, .. }, .. }| {
                self.encode_block(blocks[index], split, model, &mut ids)
            });
            ids
        });
        memory::reserve(ids, results.iter().map(Vec::len).sum());
        results.iter().for_each(|result| ids.extend_from_slice(result));
    }

    /// Calls `each` with the added tokens and the normalized text between them.
    #[inline(always)]
    fn pieces(
        &self,
        source: Passage,
        place: Place,
        split_special_tokens: bool,
        scratch: &mut NormalizeScratch,
        mut each: impl FnMut(Piece),
    ) -> Result<()> {
        self.raw_tokens.split(source.text, split_special_tokens, |outer, token| {
            let (raw, place) = (source.slice(outer.clone()), if outer.start == 0 { place } else { Place::AfterToken });
            if token.is_some() {
                each(Piece { passage: raw, token, place, beside_token: true });
                return Ok(());
            }
            let normal = self.normalizer.apply(raw, place == Place::AfterCut, scratch);
            if normal.text.len() > split::MAX_BYTES {
                return Err(Error::Value(format!("{} bytes without an added token are too many", normal.text.len())));
            }
            self.normalized_tokens.split(normal.text, split_special_tokens, |inner, token| {
                let place = if inner.start == 0 { place } else { Place::AfterToken };
                let beside_token = outer.len() < source.text.len() || inner.len() < normal.text.len();
                each(Piece { passage: normal.slice(inner), token, place, beside_token });
                Ok(())
            })
        })
    }
}
