//! What either path makes of one text, before truncation and special tokens.

use std::ops::Range;
use std::sync::Arc;

use crate::memory;

/// One thing, or a pair of them.
#[derive(Clone, Copy)]
pub struct Item<S> {
    pub first: S,
    pub second: Option<S>,
}

impl<S> Item<S> {
    pub fn iter(&self) -> impl Iterator<Item = &S> {
        std::iter::once(&self.first).chain(&self.second)
    }

    /// The first for 0, and the second for 1.
    pub fn get(&self, which: usize) -> &S {
        match &self.second {
            Some(second) if which == 1 => second,
            _ => &self.first,
        }
    }

    pub fn map<'a, T>(&'a self, each: impl Fn(&'a S) -> T) -> Item<T> {
        Item { first: each(&self.first), second: self.second.as_ref().map(each) }
    }

    pub fn try_map<'a, T, E>(&'a self, mut each: impl FnMut(usize, &'a S) -> Result<T, E>) -> Result<Item<T>, E> {
        Ok(Item { first: each(0, &self.first)?, second: self.second.as_ref().map(|s| each(1, s)).transpose()? })
    }
}

pub enum Tokens {
    Ids(Vec<u32>),
    /// Short texts share one allocation.
    Shared(Arc<Vec<u32>>, Range<usize>),
    Aligned(Box<Aligned>),
}

impl Tokens {
    pub fn ids(&self) -> &[u32] {
        match self {
            Self::Ids(ids) => ids,
            Self::Shared(ids, range) => &ids[range.clone()],
            Self::Aligned(aligned) => &aligned.ids,
        }
    }

    pub fn aligned(&self) -> Option<&Aligned> {
        if let Self::Aligned(aligned) = self { Some(aligned) } else { None }
    }
}

/// Tokens with their places in the text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aligned {
    pub ids: Vec<u32>,
    /// In characters.
    pub offsets: Vec<(u32, u32)>,
    pub words: Vec<u32>,
    /// By index, the tokens that are not spelled as in the model's vocabulary, such as added ones.
    pub spellings: Vec<(usize, Box<str>)>,
    /// The words that are added tokens, in order.
    pub added_words: Vec<u32>,
}

impl Aligned {
    /// Makes room for the places of all its ids, and for `more` tokens.
    #[inline]
    pub fn reserve(&mut self, more: usize) {
        let missing = self.ids.len() - self.offsets.len() + more;
        memory::reserve(&mut self.ids, more);
        memory::reserve(&mut self.offsets, missing);
        memory::reserve(&mut self.words, missing);
        memory::reserve(&mut self.spellings, more);
    }

    /// Makes the tokens from `start` on into one pre-split word.
    pub fn number_word(&mut self, start: usize, word: u32) {
        self.words[start..].fill(word);
        self.added_words.clear();
    }

    /// Keeps `range` of the tokens from `start` on.
    pub fn keep(&mut self, start: usize, range: Range<usize>) {
        fn cut<T>(values: &mut Vec<T>, start: usize, range: &Range<usize>) {
            values.truncate(range.end);
            values.drain(start..range.start);
        }
        cut(&mut self.ids, start, &range);
        cut(&mut self.offsets, start, &range);
        cut(&mut self.words, start, &range);
        let later = self.spellings.split_off(self.spellings.partition_point(|&(index, _)| index < start));
        let kept = later.into_iter().filter(|(index, _)| range.contains(index));
        self.spellings.extend(kept.map(|(index, spelling)| (index - (range.start - start), spelling)));
    }

    pub fn spelling(&self, index: usize) -> Option<&str> {
        let found = self.spellings.binary_search_by_key(&index, |&(index, _)| index).ok()?;
        Some(&self.spellings[found].1)
    }
}
