//! The fast path: text to ids for the pipelines that it can match exactly.
//!
//! Added tokens are found, the text between them is normalized and split into words, and each word
//! is looked up in a cache or run through the model. Nothing tracks alignments.

mod cache;
mod cut;
mod group;
mod matcher;
mod model;
mod normalize;
mod split;
mod words;

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::lexicon::Lexicon;
use crate::memory;
use crate::parallel::pool::{Pool, Reusable};
use crate::parallel::{self, effort};
use crate::text::Text;
pub use cut::Budget;
use matcher::Matcher;
pub use normalize::Normalizer;
use split::Place;
pub use split::{Alphabet, Splitter};
pub use words::Words;

/// A part of the fast path, or why the pipeline cannot have it.
pub type Verdict<T> = std::result::Result<T, String>;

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
    work: Work,
}

#[derive(Default)]
struct Work {
    normalized: [String; 2],
    split: split::SplitScratch,
    model: words::WordScratch,
    group: group::GroupScratch,
}

static POOL: Pool<Scratch> = Pool::new();

/// No buffer above this size stays in the pool.
const KEPT_BYTES: usize = 256 << 10;

/// Positions are 32 bits wide, and marking spaces can triple a text.
const MAX_PIECE_BYTES: usize = 1 << 30;

impl Reusable for Scratch {
    fn trim(&mut self) {
        if self.utf8.capacity() > 2 * KEPT_BYTES {
            self.utf8 = Vec::new();
        }
        let Work { normalized: [one, other], split, model, group } = &self.work;
        if one.capacity().max(other.capacity()).max(split.largest()).max(model.largest()).max(group.largest())
            > KEPT_BYTES
        {
            self.work = Work::default();
        }
    }
}

struct Piece<'a> {
    text: &'a str,
    kind: Kind,
}

enum Kind {
    Token(u32),
    Text(Place),
}

impl Encoder {
    pub fn new(normalizer: Arc<Normalizer>, splitter: Splitter, words: Arc<Words>, lexicon: &Lexicon) -> Verdict<Self> {
        normalizer.verdict()?;
        let (raw_tokens, normalized_tokens) =
            (Matcher::new(lexicon.matchable(false))?, Matcher::new(lexicon.matchable(true))?);
        Ok(Self { raw_tokens, normalizer, normalized_tokens, splitter: Arc::new(splitter), words })
    }

    /// The same pipeline with other added tokens.
    pub fn with_tokens(&self, lexicon: &Lexicon) -> Verdict<Self> {
        let (raw_tokens, normalized_tokens) =
            (Matcher::new(lexicon.matchable(false))?, Matcher::new(lexicon.matchable(true))?);
        let (normalizer, splitter, words) = (self.normalizer.clone(), self.splitter.clone(), self.words.clone());
        Ok(Self { raw_tokens, normalizer, normalized_tokens, splitter, words })
    }

    pub fn describe(&self) -> String {
        format!("{} with {}", self.words.model.name(), self.splitter.name())
    }

    #[cfg(test)]
    pub fn words_of(&self, text: &str) -> Vec<String> {
        let mut words = Vec::new();
        self.splitter.split(text, Place::Start, &mut Default::default(), |text, spans| {
            words.extend(spans.iter().map(|span| text[span.range()].to_owned()));
        });
        words
    }

    /// Appends the ids of `text`.
    pub fn encode(&self, text: Text, split_special_tokens: bool, ids: &mut Vec<u32>) -> Result<()> {
        self.encode_part(text, Place::Start, split_special_tokens, ids)
    }

    fn encode_part(&self, text: Text, place: Place, split_special_tokens: bool, ids: &mut Vec<u32>) -> Result<()> {
        POOL.with(|Scratch { utf8, work: Work { normalized, split, model, .. } }| {
            let text = text.to_utf8(utf8)?;
            memory::reserve(ids, text.len() / 3 + 8);
            self.pieces(text, place, split_special_tokens, normalized, |piece, beside_token| match piece.kind {
                Kind::Token(id) => {
                    memory::reserve(ids, 1);
                    ids.push(id);
                }
                Kind::Text(place) => {
                    let mut encode = |ids: &mut Vec<u32>| self.encode_piece(piece.text, place, split, model, ids);
                    match beside_token {
                        true => self.words.turns.encode(piece.text, self.splitter.tag(place), ids, encode),
                        false => encode(ids),
                    }
                }
            })
        })
    }

    fn encode_piece(
        &self,
        text: &str,
        place: Place,
        split: &mut split::SplitScratch,
        model: &mut words::WordScratch,
        ids: &mut Vec<u32>,
    ) {
        let encode = |text, place, split: &mut _, model: &mut _, ids: &mut _| {
            self.splitter.split(text, place, split, |text, spans| self.words.encode(text, spans, model, ids));
        };
        if text.len() < 2 * effort::PER_THREAD || parallel::limit() == 1 {
            return encode(text, place, split, model, ids);
        }
        let blocks = Vec::from_iter(self.splitter.blocks(text));
        let results = parallel::map(blocks.len(), text.len(), |index| {
            let (mut ids, place) =
                (Vec::with_capacity(blocks[index].len() / 3), if index == 0 { place } else { Place::AfterCut });
            POOL.with(|Scratch { work, .. }| encode(blocks[index], place, &mut work.split, &mut work.model, &mut ids));
            ids
        });
        memory::reserve(ids, results.iter().map(Vec::len).sum());
        results.iter().for_each(|result| ids.extend_from_slice(result));
    }

    /// Calls `each` with the added tokens and the normalized text between them, and with whether
    /// the piece is less than the whole.
    fn pieces(
        &self,
        text: &str,
        place: Place,
        split_special_tokens: bool,
        buffers: &mut [String; 2],
        mut each: impl FnMut(Piece, bool),
    ) -> Result<()> {
        self.raw_tokens.split(text, split_special_tokens, |outer, id| {
            let raw = &text[outer.clone()];
            if let Some(id) = id {
                each(Piece { text: raw, kind: Kind::Token(id) }, true);
                return Ok(());
            }
            let place = if outer.start == 0 { place } else { Place::AfterToken };
            let changed = self.normalizer.apply(raw, place == Place::AfterCut, buffers);
            let normal = changed.unwrap_or(raw);
            if normal.len() > MAX_PIECE_BYTES {
                return Err(Error::Value(format!("{} bytes without an added token are too many", normal.len())));
            }
            self.normalized_tokens.split(normal, split_special_tokens, |inner, id| {
                let kind = id.map_or(Kind::Text(if inner.start == 0 { place } else { Place::AfterToken }), Kind::Token);
                let partial = raw.len() < text.len() || inner.len() < normal.len();
                each(Piece { text: &normal[inner], kind }, partial);
                Ok(())
            })
        })
    }
}
