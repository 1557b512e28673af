//! The subword models, on one word at a time.

mod bpe;
mod joins;
mod merge;
mod trie;
mod unigram;
mod wordpiece;

use bitcannon::Span;

use super::cache::WordCache;
pub use bpe::{Bpe, BpeSpec};
pub use unigram::Unigram;
pub use wordpiece::WordPiece;

pub enum Model {
    Bpe(Box<Bpe>),
    WordPiece(WordPiece),
    Unigram(Unigram),
}

#[derive(Default)]
pub struct Buffers {
    parts: Vec<Span>,
    lattice: Vec<unigram::Node>,
}

impl Buffers {
    pub fn largest(&self) -> usize {
        (self.parts.capacity() * size_of::<Span>()).max(self.lattice.capacity() * size_of::<unigram::Node>())
    }
}

impl Model {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bpe(bpe) if bpe.is_byte_level() => "byte-level BPE",
            Self::Bpe(_) => "BPE",
            Self::WordPiece(_) => "WordPiece",
            Self::Unigram(_) => "Unigram",
        }
    }

    /// Appends the word's ids, and says whether they may be cached.
    pub fn encode(&self, word: &str, cache: &WordCache, buffers: &mut Buffers, out: &mut Vec<u32>) -> bool {
        match self {
            Self::Bpe(bpe) => return bpe.encode(word, cache, &mut buffers.parts, out),
            Self::WordPiece(wordpiece) => wordpiece.encode(word, out),
            Self::Unigram(unigram) => unigram.encode(word, &mut buffers.lattice, out),
        }
        true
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

    /// Each token's length in bytes, for byte-level models.
    pub fn token_lengths(&self) -> Option<&[u32]> {
        self.bpe()?.token_lengths()
    }
}

/// The ids of `<0x00>` to `<0xFF>`.
fn fallback_ids(id: impl Fn(&str) -> Option<u32>) -> Vec<Option<u32>> {
    (0..=u8::MAX).map(|byte| id(&format!("<0x{byte:02X}>"))).collect()
}
