//! Byte-pair encoding of one word, over bytes or over characters.

use ahash::AHashMap;
use bitcannon::Span;
use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::Computed;
use super::joins::Joins;
use super::merge::Lanes;
use super::pairs::{NO_RANK, Pairs};
use super::symbols::Symbols;
use crate::fast::cache::word::{self as cache, WordCache};
use crate::fast::split::{MARK, span};
use crate::fast::{Alphabet, Verdict, unspell};

#[derive(Deserialize)]
pub struct BpeSpec {
    pub vocab: AHashMap<String, u32>,
    pub merges: Vec<(String, String)>,
    pub dropout: Option<f32>,
    pub unk_token: Option<String>,
    pub continuing_subword_prefix: Option<String>,
    pub end_of_word_suffix: Option<String>,
    pub fuse_unk: bool,
    pub byte_fallback: bool,
    pub ignore_merges: bool,
}

pub struct Bpe {
    symbols: Symbols,
    /// Whether all text has symbols of its own.
    complete: bool,
    merges: Pairs,
    joins: Joins,
    ignore_merges: bool,
    /// Tokens that `ignore_merges` gives for a whole word but merging does not reach. They are kept
    /// out of the cache, which also serves parts of words.
    unreached: HashMap<String, u32>,
}

#[derive(Default)]
pub struct Buffers {
    parts: Vec<Span>,
    /// Where each word's parts end.
    part_ends: Vec<usize>,
    /// The number of each part's ids.
    counts: Vec<usize>,
    ids: Vec<u32>,
    lanes: Lanes,
    cache: cache::Buffers,
}

impl Buffers {
    pub fn largest(&self) -> usize {
        (self.parts.capacity() * size_of::<Span>()).max(self.ids.capacity() * size_of::<u32>()).max(self.lanes.bytes())
    }
}

/// Words this short are merged whole, since looking for cuts would cost more.
const WHOLE_ASCII: usize = 24;

impl Bpe {
    /// The model, and the words that are one token, in order of id.
    pub fn new(spec: &BpeSpec, alphabet: Alphabet) -> Verdict<(Self, Vec<(String, u32)>)> {
        if spec.dropout.is_some_and(|dropout| dropout > 0.0) {
            return Err("BPE has dropout".into());
        }
        if [&spec.continuing_subword_prefix, &spec.end_of_word_suffix].into_iter().flatten().any(|s| !s.is_empty()) {
            return Err("BPE marks the inside or the end of words".into());
        }
        let limit = spec.vocab.values().max().map_or(0, |&id| id as usize + 1);
        if limit > 2 * spec.vocab.len() + 1024 || limit.max(spec.merges.len()) > NO_RANK as usize {
            return Err("the vocabulary's ids are too sparse, or it has too many tokens or merges".into());
        }
        let mut spelled = vec![""; limit];
        spec.vocab.iter().for_each(|(token, &id)| spelled[id as usize] = token);
        let text = |token: &&str| {
            if alphabet == Alphabet::Bytes { unspell(token).unwrap_or_default() } else { token.as_bytes().into() }
        };
        let bytes = Vec::from_iter(spelled.iter().map(text));
        let (symbols, complete) = Symbols::new(spec, alphabet, &bytes)?;
        let stand_ins = HashSet::from_iter(symbols.stand_ins().into_iter().map(|id| spelled[id as usize]));
        if spec.merges.iter().any(|(left, right)| stand_ins.contains(&**left) || stand_ins.contains(&**right)) {
            return Err("fallback bytes or the unknown token take part in merges".into());
        }
        let ranks = HashMap::from_iter(spec.merges.iter().map(|(left, right)| (&**left, &**right)).zip(0..));
        let rank = |left: u32, right: u32| ranks.get(&(spelled[left as usize], spelled[right as usize])).copied();
        let merges = Pairs::new(spec.merges.len().min(limit), spec.merges.len());
        let (joins, ignore_merges, unreached) = (Joins::new(), spec.ignore_merges, HashMap::default());
        let mut bpe = Self { symbols, complete, merges, joins, ignore_merges, unreached };
        let words = bpe.learn(bytes, rank);
        Ok((bpe, words))
    }

    /// Keeps only the merges that can ever apply, and returns the words that are one token.
    ///
    /// Converted vocabularies list every way to split a token. But wherever a token is formed, it is
    /// formed as from its own text alone, so only the last merge of that run is ever used.
    fn learn(&mut self, mut bytes: Vec<Vec<u8>>, rank: impl Fn(u32, u32) -> Option<u32>) -> Vec<(String, u32)> {
        let mut by_length = Vec::from_iter((0..bytes.len()).filter(|&id| !bytes[id].is_empty()));
        by_length.sort_by_key(|&id| bytes[id].len());
        let (mut runs, mut lanes, mut reached) = (Computed::default(), Lanes::default(), vec![false; bytes.len()]);
        // Tokens of one length do not depend on each other.
        for ids in by_length.chunk_by(|&a, &b| bytes[a].len() == bytes[b].len()) {
            runs.clear();
            self.merge(ids.iter().map(|&id| &bytes[id][..]), &mut lanes, &mut runs);
            for (&id, (run, _)) in ids.iter().zip(runs.iter()) {
                reached[id] = run == [id as u32];
                if let &[left, right] = run
                    && bytes[left as usize].iter().chain(&bytes[right as usize]).eq(&bytes[id])
                    && let Some(rank) = rank(left, right)
                {
                    self.merges.insert(left, right, rank, id as u32);
                    self.joins.insert(&bytes[left as usize], &bytes[right as usize]);
                    reached[id] = true;
                }
            }
        }
        self.merges.finish();
        let words = bytes.drain(..).zip(0..).filter_map(|(bytes, id)| Some((String::from_utf8(bytes).ok()?, id)));
        let (words, unreached): (Vec<_>, _) =
            words.filter(|(word, _)| !word.is_empty()).partition(|&(_, id)| reached[id as usize]);
        if self.ignore_merges {
            self.unreached.extend(unreached);
        }
        words
    }

    pub fn is_byte_level(&self) -> bool {
        matches!(self.symbols, Symbols::Bytes { .. })
    }

    pub fn token_lengths(&self) -> Option<&[u32]> {
        if let Symbols::Bytes { lengths, .. } = &self.symbols { Some(lengths) } else { None }
    }

    pub fn parts(&self, before: char, after: char) -> bool {
        let pair = String::from_iter([before, after]);
        self.has_symbols(&pair) && !self.joins.crosses(before, after, pair.as_bytes(), before.len_utf8())
    }

    pub fn glued_to_mark(&self) -> Option<Vec<char>> {
        let Symbols::Chars { ids, .. } = &self.symbols else { return None };
        (ids.contains_key(&MARK) && !self.ignore_merges).then(|| self.joins.before_mark())
    }

    /// A run of Chinese or a long compound is rarely seen twice, but its parts are. So words are cut
    /// wherever no merge can cross, and the parts go through the cache.
    pub fn encode(&self, text: &str, words: &[Span], cache: &WordCache, buffers: &mut Buffers, out: &mut Computed) {
        let Buffers { parts, part_ends, counts, ids, lanes, cache: inner } = buffers;
        let merge = |spans: &[Span], lanes: &mut Lanes, out: &mut Computed| {
            self.merge(spans.iter().map(|span| &text.as_bytes()[span.range()]), lanes, out);
            for (span, (_, cacheable)) in spans.iter().zip(&mut out.ends) {
                *cacheable = !self.unreached.contains_key(&text[span.range()]);
            }
        };
        let cuttable = |word: &str| (word.len() > WHOLE_ASCII || !word.is_ascii()) && self.has_symbols(word);
        parts.clear();
        part_ends.clear();
        for span in words {
            match &text[span.range()] {
                word if self.unreached.contains_key(word) => {}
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
            out.ids.extend((first_part == end).then(|| self.unreached[&text[span.range()]]));
            // A word of one part has just been cached as that part.
            out.end_word(end - first_part > 1);
            first_part = end;
        }
    }

    /// `base` is the word's position in its text.
    fn cut(&self, word: &str, base: usize, parts: &mut Vec<Span>) {
        let (mut chars, mut start) = (word.char_indices(), 0);
        let Some((_, mut before)) = chars.next() else { return };
        for (at, after) in chars {
            if !self.joins.crosses(before, after, word.as_bytes(), at) {
                parts.push(span(base + start, base + at));
                start = at;
            }
            before = after;
        }
        parts.push(span(base + start, base + word.len()));
    }

    fn has_symbols(&self, text: &str) -> bool {
        match &self.symbols {
            _ if self.complete => true,
            Symbols::Bytes { ids, .. } => text.bytes().all(|byte| ids[usize::from(byte)].is_some()),
            Symbols::Chars { ids, .. } => text.chars().all(|c| ids.contains_key(&c)),
        }
    }

    fn merge<'a>(&self, texts: impl Iterator<Item = &'a [u8]>, lanes: &mut Lanes, out: &mut Computed) {
        lanes.merge(&self.merges, texts, |text, symbols| self.symbols.push(text, symbols), out);
    }
}
