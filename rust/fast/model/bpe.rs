//! Byte-pair encoding of one word, over bytes or over characters.

use std::hint::select_unpredictable;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::Computed;
use super::joins::Joins;
use super::merge::{ByteStart, Lanes};
use super::pairs::{NO_RANK, Pairs};
use super::spellings::Spellings;
use super::symbols::Symbols;
use super::unreached::Unreached;
use crate::bytes::spell;
use crate::fast::Alphabet;
use crate::fast::cache::word::{self as cache, Seeds, WordCache};
use crate::fast::span::Span;
use crate::fast::split::MARK;
use crate::parallel::{self, effort};
use crate::vocabulary::Vocabulary;

pub struct Bpe {
    symbols: Symbols,
    /// Whether all text has symbols of its own.
    complete: bool,
    merges: Pairs,
    /// For a complete alphabet of bytes, once the merges are known.
    byte_start: Option<ByteStart>,
    joins: Joins,
    ignore_merges: bool,
    /// They are kept out of the cache, which also serves parts of words.
    unreached: Unreached,
}

#[derive(Default)]
pub struct BpeScratch {
    parts: Vec<Span>,
    /// Where each word's parts end.
    part_ends: Vec<usize>,
    /// The number of each part's ids.
    counts: Vec<usize>,
    ids: Vec<u32>,
    pub lanes: Lanes,
    cache: cache::CacheScratch,
}

impl BpeScratch {
    pub fn largest(&self) -> usize {
        (self.parts.capacity() * size_of::<Span>()).max(self.ids.capacity() * size_of::<u32>()).max(self.lanes.bytes())
    }
}

/// Words this short are merged whole, since looking for cuts would cost more.
const WHOLE_ASCII: usize = 24;

impl Bpe {
    /// The model, and the words that are one token. `None` unless each token stands for its own text.
    pub fn new(vocabulary: &Vocabulary, alphabet: Alphabet) -> Option<(Self, Seeds)> {
        let affixed = ["continuing_subword_prefix", "end_of_word_suffix"]
            .iter()
            .any(|affix| !vocabulary.string(affix).is_empty());
        let (limit, ranks) = (vocabulary.id_limit(), vocabulary.merges.len());
        if affixed || limit > 2 * vocabulary.size() + 1024 || limit.max(ranks) > NO_RANK as usize {
            return None;
        }
        let spellings = Spellings::new(vocabulary, alphabet);
        let (symbols, complete) = Symbols::new(vocabulary, alphabet, &spellings)?;
        let fallback_ids = HashSet::from_iter(symbols.fallback_ids());
        if vocabulary.merges.iter().flatten().any(|id| fallback_ids.contains(id)) {
            return None;
        }
        let merges = Pairs::new(ranks.min(limit), ranks);
        let (joins, ignore_merges, unreached) = (Joins::new(), vocabulary.flag("ignore_merges"), Unreached::default());
        let mut bpe = Self { symbols, complete, merges, byte_start: None, joins, ignore_merges, unreached };
        let (reached, mut seeds) = (bpe.learn(vocabulary, &spellings), Seeds::default());
        if let (Symbols::Bytes { ids }, true) = (&bpe.symbols, complete) {
            bpe.byte_start = Some(ByteStart::new(ids, &bpe.merges));
        }
        for (bytes, id) in spellings.iter() {
            if reached[id as usize] {
                seeds.push(bytes, id);
            } else if ignore_merges
                && !bytes.is_empty()
                && let Ok(word) = str::from_utf8(bytes)
            {
                bpe.unreached.insert(word, id);
            }
        }
        Some((bpe, seeds))
    }

    /// Keeps only the merges that can ever apply, and says of each token whether merging reaches it.
    ///
    /// Converted vocabularies list every way to split a token. But wherever a token is formed, it is
    /// formed as from its own text alone, so only the last merge of that run is ever used.
    fn learn(&mut self, vocabulary: &Vocabulary, spellings: &Spellings) -> Vec<bool> {
        let ranks = HashMap::from_iter(vocabulary.merges.iter().copied().zip(0..));
        let mut by_length = Vec::from_iter(spellings.iter());
        by_length.sort_by_key(|(bytes, _)| bytes.len());
        let mut reached = vec![false; vocabulary.id_limit()];
        // Tokens of one length do not depend on each other.
        for tokens in by_length.chunk_by(|a, b| a.0.len() == b.0.len()) {
            let groups = Vec::from_iter(tokens.chunks(512));
            let merged = parallel::map(groups.len(), effort::loading(tokens.len() * tokens[0].0.len()), |group| {
                let mut runs = Computed::default();
                self.merge(groups[group].iter().map(|&(bytes, _)| bytes), &mut Lanes::default(), &mut runs);
                let rank = |(run, _): (&[u32], _)| ranks.get(run).copied();
                (Vec::from_iter(runs.iter().map(rank)), runs)
            });
            let merged = merged.iter().flat_map(|(ranks, runs)| ranks.iter().zip(runs.iter()));
            for (&(bytes, id), (rank, (run, _))) in tokens.iter().zip(merged) {
                reached[id as usize] = run == [id];
                // The two are shorter than the token where a byte without a symbol was dropped.
                if let (&Some(rank), &[left, right]) = (rank, run)
                    && spellings.of(left).len() + spellings.of(right).len() == bytes.len()
                {
                    self.merges.insert(left, right, rank, id);
                    self.joins.insert(spellings.of(left), spellings.of(right));
                    reached[id as usize] = true;
                }
            }
        }
        self.merges.finish();
        reached
    }

    pub fn is_byte_level(&self) -> bool {
        matches!(self.symbols, Symbols::Bytes { .. })
    }

    pub fn parts(&self, before: char, after: char) -> bool {
        // With `unreached`, a part could pass for a whole word.
        self.unreached.is_empty()
            && self.has_symbols(&String::from_iter([before, after]))
            && !self.joins.may_cross(before, after)
    }

    pub fn glued_to_mark(&self) -> Option<Vec<char>> {
        let Symbols::Chars { ids, .. } = &self.symbols else { return None };
        (ids.contains_key(&MARK) && !self.ignore_merges).then(|| self.joins.before_mark())
    }

    /// A run of Chinese or a long compound is rarely seen twice, but its parts are. So words are cut
    /// wherever no merge can cross, and the parts go through the cache.
    pub fn encode(&self, text: &str, words: &[Span], cache: &WordCache, buffers: &mut BpeScratch, out: &mut Computed) {
        let BpeScratch { parts, part_ends, counts, ids, lanes, cache: inner } = buffers;
        let merge = |spans: &[Span], lanes: &mut Lanes, out: &mut Computed| {
            self.merge(spans.iter().map(|span| &text.as_bytes()[span.range()]), lanes, out);
            for (span, (_, cacheable)) in spans.iter().zip(&mut out.ends) {
                *cacheable = self.unreached.get(&text[span.range()]).is_none();
            }
        };
        let cuttable = |word: &str| (word.len() > WHOLE_ASCII || !word.is_ascii()) && self.has_symbols(word);
        parts.clear();
        part_ends.clear();
        for span in words {
            match &text[span.range()] {
                word if self.unreached.get(word).is_some() => {}
                word if cuttable(word) => self.cut(word, span.start as usize, parts),
                _ => parts.push(*span),
            }
            part_ends.push(parts.len());
        }
        if parts == words {
            return self.merge(words.iter().map(|span| &text.as_bytes()[span.range()]), lanes, out);
        }
        counts.resize(parts.len(), 0);
        ids.clear();
        cache.encode(
            (text, parts),
            inner,
            ids,
            |part, len| counts[part] = len,
            |missed, out| merge(missed, lanes, out),
        );
        let (mut ids, mut first_part) = (&ids[..], 0);
        for (span, &end) in words.iter().zip(&*part_ends) {
            let own;
            (own, ids) = ids.split_at(counts[first_part..end].iter().sum());
            out.ids.extend_from_slice(own);
            out.ids.extend((first_part == end).then(|| self.unreached.get(&text[span.range()])).flatten());
            // A word of one part has just been cached as that part.
            out.end_word(end - first_part > 1);
            first_part = end;
        }
    }

    /// Gives `each` the bytes of `word` that the crate counts to each of its `ids`.
    #[inline]
    pub fn locate(&self, vocabulary: &Vocabulary, word: &str, ids: &[u32], mut each: impl FnMut(Range<usize>)) {
        let (by_bytes, mut end) = (self.is_byte_level(), 0);
        let len = |&id: &u32| {
            vocabulary.token(id).map_or(0, |token| if by_bytes { token.chars().count() } else { token.len() })
        };
        if ids.len() == 1 && (!by_bytes || self.has_symbols(word) || len(&ids[0]) == word.len()) {
            each(0..word.len());
        } else if by_bytes && !self.has_symbols(word) {
            // The crate adds up the spelled lengths as if no byte had been dropped.
            let spelled = Vec::from_iter(
                word.bytes().enumerate().flat_map(|(at, byte)| std::iter::repeat_n(at, spell(byte).len_utf8())),
            );
            for &id in ids {
                let start = end;
                end += vocabulary.token(id).map_or(0, str::len);
                each(spelled[start]..spelled[end - 1] + 1);
            }
        } else if by_bytes || word.chars().all(|c| self.symbols.has_own(c)) {
            for id in ids {
                let start = end;
                end += len(id);
                each(start..end);
            }
        } else {
            // A token is spelled as its symbols are, though the fallbacks for a character are longer than it.
            let (mut ids, mut start, mut unspelled) = (ids.iter(), 0, 0);
            self.symbols.each_of_chars(word, |symbol, bytes| {
                if let Some(symbol) = &symbol {
                    if unspelled == 0 {
                        if end > 0 {
                            each(start..end);
                        }
                        (start, unspelled) = (end, ids.next().map_or(0, len));
                    }
                    unspelled = unspelled.saturating_sub(len(symbol));
                }
                end += bytes;
            });
            each(start..end);
        }
    }

    /// `base` is the word's position in its text.
    fn cut(&self, word: &str, base: usize, parts: &mut Vec<Span>) {
        let (mut chars, mut start, mut len) = (word.char_indices(), 0, parts.len());
        let Some((_, mut before)) = chars.next() else { return };
        parts.resize(len + word.len(), Span::default());
        for (at, after) in chars {
            let ends = !self.joins.crosses(before, after, word.as_bytes(), at);
            parts[len] = Span::new(base + start, base + at);
            (len, start, before) = (len + usize::from(ends), select_unpredictable(ends, at, start), after);
        }
        parts[len] = Span::new(base + start, base + word.len());
        parts.truncate(len + 1);
    }

    fn has_symbols(&self, text: &str) -> bool {
        match &self.symbols {
            _ if self.complete => true,
            Symbols::Bytes { ids, .. } => text.bytes().all(|byte| ids[usize::from(byte)].is_some()),
            Symbols::Chars { ids, .. } => text.chars().all(|c| ids.contains_key(&c)),
        }
    }

    fn merge<'a>(&self, texts: impl Iterator<Item = &'a [u8]>, lanes: &mut Lanes, out: &mut Computed) {
        match &self.byte_start {
            Some(start) => lanes.merge_bytes(&self.merges, start, texts, out),
            None => lanes.merge(&self.merges, texts, |text, symbols| self.symbols.push(text, symbols), out),
        }
    }
}
