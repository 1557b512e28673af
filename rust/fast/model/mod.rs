//! The subword models, on one word at a time.

mod affixed;
mod bpe;
mod joins;
mod long;
mod merge;
mod pairs;
mod spellings;
mod symbols;
mod trie;
mod unigram;
mod unreached;
mod wordpiece;

use std::ops::Range;
use std::sync::Arc;

use tokenizers::{Model as _, ModelWrapper};

use super::cache::word::{Seeds, WordCache};
use super::split::MARK;
use super::{Alphabet, Verdict};
use crate::error::Error;
use crate::fast::span::Span;
use crate::memory;
use crate::parallel::{self, effort};
use crate::vocabulary::{Kind, Vocabulary};
use affixed::AffixedBpe;
use bpe::Bpe;
use unigram::Unigram;
use wordpiece::WordPiece;

pub enum Model {
    Bpe(Box<Bpe>),
    AffixedBpe(AffixedBpe),
    WordPiece(WordPiece),
    Unigram(Unigram),
    WordLevel {
        vocabulary: Arc<Vocabulary>,
        unknown: u32,
    },
    /// The crate's own, for a model of a kind that none of the others matches exactly.
    Crate(Box<ModelWrapper>),
}

/// The ids of several words.
#[derive(Default)]
pub struct Computed {
    pub ids: Vec<u32>,
    /// Where each word's ids end, and whether they may be cached.
    ends: Vec<(usize, bool)>,
}

impl Computed {
    pub fn end_word(&mut self, cacheable: bool) {
        self.ends.push((self.ids.len(), cacheable));
    }

    pub fn ends(&self) -> impl Iterator<Item = usize> {
        self.ends.iter().map(|&(end, _)| end)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u32], bool)> {
        self.ends
            .iter()
            .scan(0, |start, &(end, cacheable)| Some((&self.ids[std::mem::replace(start, end)..end], cacheable)))
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.ends.clear();
    }

    pub fn bytes(&self) -> usize {
        self.ids.capacity() * size_of::<u32>()
    }
}

#[derive(Default)]
pub struct ModelScratch {
    bpe: bpe::BpeScratch,
    lattice: Vec<unigram::Reached>,
}

impl ModelScratch {
    pub fn largest(&self) -> usize {
        self.bpe.largest().max(self.lattice.capacity() * size_of::<unigram::Reached>())
    }
}

impl Model {
    /// The model, and the words known to be one token.
    pub fn new(vocabulary: &Arc<Vocabulary>, alphabet: Alphabet) -> Verdict<(Self, Seeds)> {
        if vocabulary.settings["dropout"].as_f64().is_some_and(|dropout| dropout > 0.0) {
            return Err("BPE has dropout".into());
        }
        let own = match vocabulary.kind {
            Kind::Bpe => match Bpe::new(vocabulary, alphabet) {
                Some((bpe, seeds)) => return Ok((Self::Bpe(Box::new(bpe)), seeds)),
                None => AffixedBpe::new(vocabulary).map(Self::AffixedBpe),
            },
            Kind::WordPiece => WordPiece::new(vocabulary).map(Self::WordPiece),
            Kind::Unigram => Unigram::new(vocabulary).map(Self::Unigram),
            Kind::WordLevel => (vocabulary.id(vocabulary.string("unk_token")))
                .map(|unknown| Self::WordLevel { vocabulary: vocabulary.clone(), unknown }),
        };
        let model = match own {
            Some(model) => model,
            None => Self::Crate(Box::new(vocabulary.to_model().map_err(|error| error.to_string())?)),
        };
        let seeds = model.seeds(vocabulary);
        Ok((model, seeds))
    }

    /// Tries the tokens that can start a word. BPE finds its own as it loads.
    fn seeds(&self, vocabulary: &Vocabulary) -> Seeds {
        let tokens = Vec::from_iter(vocabulary.iter().filter(|(token, _)| match self {
            Self::WordPiece(_) => !token.starts_with(vocabulary.string("continuing_subword_prefix")),
            Self::Unigram(_) => token.starts_with(MARK),
            _ => false,
        }));
        let (groups, mut seeds) = (Vec::from_iter(tokens.chunks(1024)), Seeds::default());
        let whole = parallel::map(groups.len(), effort::loading(tokens.len()), |group| {
            let (mut lattice, mut ids) = (Vec::new(), Vec::new());
            Vec::from_iter(groups[group].iter().filter(|&&(token, id)| {
                ids.clear();
                match self {
                    Self::WordPiece(wordpiece) => wordpiece.encode(token, &mut ids),
                    Self::Unigram(unigram) => unigram.encode(token, &mut lattice, &mut ids),
                    _ => {}
                }
                ids == [id]
            }))
        });
        whole.into_iter().flatten().for_each(|(token, id)| seeds.push(token.as_bytes(), *id));
        seeds
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Bpe(bpe) if bpe.is_byte_level() => "byte-level BPE",
            Self::Bpe(_) | Self::AffixedBpe(_) => "BPE",
            Self::WordPiece(_) => "WordPiece",
            Self::Unigram(_) => "Unigram",
            Self::WordLevel { .. } => "WordLevel",
            Self::Crate(_) => "the tokenizers crate's model, behind the word cache,",
        }
    }

    pub fn takes_bytes(&self) -> bool {
        self.bpe().is_some_and(Bpe::is_byte_level)
    }

    pub fn encode(
        &self,
        text: &str,
        words: &[Span],
        cache: &WordCache,
        scratch: &mut ModelScratch,
        out: &mut Computed,
    ) {
        let texts = words.iter().map(|word| &text[word.range()]);
        let mut each = |encode: &mut dyn FnMut(&str, &mut Vec<u32>)| {
            for word in texts.clone() {
                encode(word, &mut out.ids);
                out.end_word(true);
            }
        };
        match self {
            Self::WordPiece(wordpiece) => each(&mut |word, ids| wordpiece.encode(word, ids)),
            Self::Unigram(unigram) => each(&mut |word, ids| unigram.encode(word, &mut scratch.lattice, ids)),
            Self::WordLevel { vocabulary, unknown } => {
                each(&mut |word, ids| ids.push(vocabulary.id(word).unwrap_or(*unknown)))
            }
            Self::Crate(model) => each(&mut |word, ids| {
                memory::claim(word.len(), 300);
                let tokens = model.tokenize(word).unwrap_or_else(|error| Error::from(error).throw());
                ids.extend(tokens.iter().map(|token| token.id));
            }),
            Self::AffixedBpe(bpe) => bpe.encode(texts, &mut scratch.bpe.lanes, out),
            Self::Bpe(bpe) => bpe.encode(text, words, cache, &mut scratch.bpe, out),
        }
    }

    /// Gives `each` the bytes of `word` that the crate counts to each of its `ids`, and whether the token
    /// is spelled as those bytes and not as in the vocabulary. Not for `Crate`.
    #[inline]
    pub fn locate(&self, vocabulary: &Vocabulary, word: &str, ids: &[u32], mut each: impl FnMut(Range<usize>, bool)) {
        let spelled_len = |id: u32| vocabulary.token(id).map_or(0, str::len);
        match self {
            Self::Bpe(bpe) => bpe.locate(vocabulary, word, ids, |range| each(range, false)),
            Self::AffixedBpe(bpe) => bpe.merges.locate(|symbol| bpe.symbols(word, symbol), |range| each(range, false)),
            Self::Unigram(unigram) if unigram.has_fallback_ids(ids) => unigram.locate(word, each),
            _ if ids.len() == 1 => each(0..word.len(), false),
            _ => {
                let prefix = if let Self::WordPiece(wordpiece) = self { wordpiece.prefix_len } else { 0 };
                let mut end = 0;
                for &id in ids {
                    let start = end;
                    end += spelled_len(id) - if start > 0 { prefix } else { 0 };
                    each(start..end, false);
                }
            }
        }
    }

    fn bpe(&self) -> Option<&Bpe> {
        if let Self::Bpe(bpe) = self { Some(bpe) } else { None }
    }

    /// Whether a word gives the same ids when it is cut between these characters. Never so for
    /// Unigram, whose sums of scores would round differently.
    pub fn parts(&self, before: char, after: char) -> bool {
        self.bpe().is_some_and(|bpe| bpe.parts(before, after))
    }

    /// The characters after which a word cannot be cut before `▁`, or `None` if it never can.
    pub fn glued_to_mark(&self) -> Option<Vec<char>> {
        self.bpe()?.glued_to_mark()
    }
}

/// The ids of `<0x00>` to `<0xFF>`.
fn fallback_ids(vocabulary: &Vocabulary) -> Vec<Option<u32>> {
    (0..=u8::MAX).map(|byte| vocabulary.id(&format!("<0x{byte:02X}>"))).collect()
}
