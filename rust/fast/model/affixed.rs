//! BPE whose tokens mark the inside or the end of a word, as in CLIP and GPT-1.

use foldhash::HashMap;

use super::Computed;
use super::merge::Lanes;
use super::pairs::{NO_RANK, Pairs};
use crate::vocabulary::Vocabulary;

#[derive(Eq, Hash, PartialEq)]
struct Symbol {
    c: char,
    first: bool,
    last: bool,
}

pub struct AffixedBpe {
    symbols: HashMap<Symbol, u32>,
    /// Without one, a character that has no token is dropped.
    unknown: Option<u32>,
    fuse_unknown: bool,
    pub merges: Pairs,
}

impl AffixedBpe {
    pub fn new(vocabulary: &Vocabulary) -> Option<Self> {
        let (prefix, suffix) =
            (vocabulary.string("continuing_subword_prefix"), vocabulary.string("end_of_word_suffix"));
        let ranks = vocabulary.merges.len();
        if vocabulary.flag("byte_fallback")
            || vocabulary.flag("ignore_merges")
            || vocabulary.id_limit().max(ranks) > NO_RANK as usize
        {
            return None;
        }
        let mut symbols = HashMap::default();
        for (token, id) in vocabulary.iter() {
            for (first, last) in [(true, true), (true, false), (false, true), (false, false)] {
                let bare = token.strip_prefix(if first { "" } else { prefix });
                let bare = bare.and_then(|rest| rest.strip_suffix(if last { suffix } else { "" }));
                symbols.extend(bare.and_then(|bare| bare.parse().ok()).map(|c| (Symbol { c, first, last }, id)));
            }
        }
        let mut merges = Pairs::new(ranks, ranks);
        for ([left, right], rank) in HashMap::from_iter(vocabulary.merges.iter().copied().zip(0..)) {
            let joined = [vocabulary.token(left)?, vocabulary.token(right)?.get(prefix.len()..)?].concat();
            merges.insert(left, right, rank, vocabulary.id(&joined)?);
        }
        let unknown = match vocabulary.settings["unk_token"].as_str() {
            Some(token) => Some(vocabulary.id(token)?),
            None => None,
        };
        Some(Self { symbols, unknown, fuse_unknown: vocabulary.flag("fuse_unk"), merges })
    }

    /// Gives `each` the token of every character, or `None` for one that is fused with the last, and its length.
    pub fn symbols(&self, word: &str, mut each: impl FnMut(Option<u32>, usize)) {
        let mut after_unknown = false;
        for (at, c) in word.char_indices() {
            let found = self.symbols.get(&Symbol { c, first: at == 0, last: at + c.len_utf8() == word.len() });
            match (found, self.unknown) {
                (Some(&id), _) => each(Some(id), c.len_utf8()),
                (None, Some(id)) => each((!(self.fuse_unknown && after_unknown)).then_some(id), c.len_utf8()),
                (None, None) => {}
            }
            after_unknown = found.is_none();
        }
    }

    pub fn encode<'a>(&self, words: impl Iterator<Item = &'a str>, lanes: &mut Lanes, out: &mut Computed) {
        lanes.merge(&self.merges, words, |word, symbols| self.symbols(word, |id, _| symbols.extend(id)), out);
    }
}
