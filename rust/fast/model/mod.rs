//! The subword models, on one word at a time.

mod bpe;
mod joins;
mod long;
mod merge;
mod pairs;
mod symbols;
mod trie;
mod unigram;
mod wordpiece;

use bitcannon::Span;

use super::cache::word::WordCache;
pub use bpe::Bpe;
pub use unigram::Unigram;
pub use wordpiece::WordPiece;

pub enum Model {
    Bpe(Box<Bpe>),
    WordPiece(WordPiece),
    Unigram(Unigram),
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
    lattice: Vec<unigram::Node>,
}

impl ModelScratch {
    pub fn largest(&self) -> usize {
        self.bpe.largest().max(self.lattice.capacity() * size_of::<unigram::Node>())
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

    pub fn encode(
        &self,
        text: &str,
        words: &[Span],
        cache: &WordCache,
        buffers: &mut ModelScratch,
        out: &mut Computed,
    ) {
        let mut each = |encode: &mut dyn FnMut(&str, &mut Vec<u32>)| {
            for word in words {
                encode(&text[word.range()], &mut out.ids);
                out.end_word(true);
            }
        };
        match self {
            Self::WordPiece(wordpiece) => each(&mut |word, ids| wordpiece.encode(word, ids)),
            Self::Unigram(unigram) => each(&mut |word, ids| unigram.encode(word, &mut buffers.lattice, ids)),
            Self::Bpe(bpe) => bpe.encode(text, words, cache, &mut buffers.bpe, out),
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
fn fallback_ids(vocabulary: &crate::vocabulary::Vocabulary) -> Vec<Option<u32>> {
    (0..=u8::MAX).map(|byte| vocabulary.id(&format!("<0x{byte:02X}>"))).collect()
}
