//! Byte-pair encoding of one word, over bytes or over characters.

use ahash::AHashMap;
use bitcannon::Span;
use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::joins::Joins;
use super::merge::Merges;
use crate::fast::cache::WordCache;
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

/// The tokens that merging starts from.
enum Symbols {
    /// A byte without a token is dropped, and its neighbours may then merge.
    Bytes {
        ids: Box<[Option<u32>; 256]>,
        lengths: Vec<u32>,
    },
    Chars {
        ids: HashMap<char, u32>,
        otherwise: Otherwise,
    },
}

/// What stands for a character without a token.
enum Otherwise {
    Fallback(Vec<Option<u32>>),
    Unknown { id: u32, fuse: bool },
}

pub struct Bpe {
    symbols: Symbols,
    /// Whether all text has symbols of its own.
    complete: bool,
    merges: Merges,
    joins: Joins,
    ignore_merges: bool,
    /// Tokens that `ignore_merges` gives for a whole word but merging does not reach. They are kept
    /// out of the cache, which also serves parts of words.
    unreached: HashMap<Box<str>, u32>,
}

/// Words this short are merged whole, since looking for cuts would cost more.
const WHOLE_ASCII: usize = 24;

impl Bpe {
    /// The model, and the text of each token that is valid UTF-8 in order of id.
    pub fn new(spec: &BpeSpec, alphabet: Alphabet) -> Verdict<(Self, Vec<String>)> {
        if spec.dropout.is_some_and(|dropout| dropout > 0.0) {
            return Err("BPE has dropout".into());
        }
        if [&spec.continuing_subword_prefix, &spec.end_of_word_suffix].into_iter().flatten().any(|s| !s.is_empty()) {
            return Err("BPE marks the inside or the end of words".into());
        }
        let limit = spec.vocab.values().max().map_or(0, |&id| id as usize + 1);
        if limit > 2 * spec.vocab.len() + 1024 || spec.merges.len() > Merges::MOST {
            return Err("the vocabulary's ids are too sparse, or it has too many merges".into());
        }
        let mut bytes = vec![Vec::new(); limit];
        for (token, &id) in &spec.vocab {
            bytes[id as usize] =
                if alphabet == Alphabet::Bytes { unspell(token).unwrap_or_default() } else { token.clone().into() };
        }
        let (symbols, complete) = Symbols::new(spec, alphabet, &bytes)?;
        let stand_ins = symbols.stand_ins();
        let (mut merges, mut joins, mut joined) = (Merges::new(spec.merges.len()), Joins::new(), String::new());
        for (rank, (left, right)) in spec.merges.iter().enumerate() {
            joined.clear();
            joined.extend([&**left, right]);
            let [Some(&left), Some(&right), Some(&id)] = [left, right, &joined].map(|token| spec.vocab.get(token))
            else {
                return Err("a merge is not in the vocabulary".into());
            };
            if stand_ins.contains(&left) || stand_ins.contains(&right) {
                return Err("fallback bytes or the unknown token take part in merges".into());
            }
            merges.insert(left, right, rank, id);
            joins.insert(&bytes[left as usize], &bytes[right as usize]);
        }
        let texts: Vec<String> = bytes.into_iter().map(|bytes| String::from_utf8(bytes).unwrap_or_default()).collect();
        let mut bpe =
            Self { symbols, complete, merges, joins, ignore_merges: spec.ignore_merges, unreached: HashMap::default() };
        let mut ids = Vec::new();
        for (text, id) in texts.iter().zip(0..).filter(|(text, _)| spec.ignore_merges && !text.is_empty()) {
            ids.clear();
            bpe.merge(text, &mut ids);
            if ids != [id] {
                bpe.unreached.insert(text.as_str().into(), id);
            }
        }
        Ok((bpe, texts))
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

    /// Appends the word's ids, and says whether they may be cached.
    ///
    /// A run of Chinese or a long compound is rarely seen twice, but its parts are. So the word is
    /// cut wherever no merge can cross, and the parts go through the cache.
    pub fn encode(&self, word: &str, cache: &WordCache, parts: &mut Vec<Span>, out: &mut Vec<u32>) -> bool {
        if let Some(&id) = self.unreached.get(word) {
            out.push(id);
            return false;
        }
        parts.clear();
        if (word.len() > WHOLE_ASCII || !word.is_ascii()) && self.has_symbols(word) {
            self.cut(word, parts);
        }
        if parts.len() < 2 {
            self.merge(word, out);
        } else {
            cache.encode(word, parts, out, |part, out| {
                self.merge(part, out);
                !self.unreached.contains_key(part)
            });
        }
        true
    }

    fn cut(&self, word: &str, parts: &mut Vec<Span>) {
        let (mut chars, mut start) = (word.char_indices(), 0);
        let Some((_, mut before)) = chars.next() else { return };
        for (at, after) in chars {
            if !self.joins.crosses(before, after, word.as_bytes(), at) {
                parts.push(span(start, at));
                start = at;
            }
            before = after;
        }
        parts.push(span(start, word.len()));
    }

    fn has_symbols(&self, text: &str) -> bool {
        match &self.symbols {
            _ if self.complete => true,
            Symbols::Bytes { ids, .. } => text.bytes().all(|byte| ids[usize::from(byte)].is_some()),
            Symbols::Chars { ids, .. } => text.chars().all(|c| ids.contains_key(&c)),
        }
    }

    fn merge(&self, text: &str, out: &mut Vec<u32>) {
        let start = out.len();
        self.symbols.push(text, out);
        let len = self.merges.apply(&mut out[start..]);
        out.truncate(start + len);
    }
}

impl Symbols {
    /// The symbols, and whether all text has its own.
    fn new(spec: &BpeSpec, alphabet: Alphabet, bytes: &[Vec<u8>]) -> Verdict<(Self, bool)> {
        let mut in_utf8 = (0..=0xf4u8).filter(|byte| !matches!(byte, 0xc0 | 0xc1));
        if alphabet == Alphabet::Bytes {
            let mut ids = Box::new([None; 256]);
            for (token, id) in bytes.iter().zip(0..).filter(|(token, _)| token.len() == 1) {
                ids[usize::from(token[0])] = Some(id);
            }
            let complete = in_utf8.all(|byte| ids[usize::from(byte)].is_some());
            if !complete && (spec.byte_fallback || spec.unk_token.is_some()) {
                return Err("some bytes have no token and are not simply dropped".into());
            }
            return Ok((
                Self::Bytes { ids, lengths: bytes.iter().map(|token| token.len() as u32).collect() },
                complete,
            ));
        }
        let ids: HashMap<char, u32> =
            spec.vocab.iter().filter_map(|(token, &id)| Some((token.parse().ok()?, id))).collect();
        let fallback = super::fallback_ids(|token| spec.vocab.get(token).copied());
        let covered =
            |byte: u8| fallback[usize::from(byte)].is_some() || (byte.is_ascii() && ids.contains_key(&byte.into()));
        let otherwise = match spec.unk_token.as_ref().and_then(|token| spec.vocab.get(token)) {
            _ if spec.byte_fallback && in_utf8.all(covered) => Otherwise::Fallback(fallback),
            Some(&id) if !spec.byte_fallback => Otherwise::Unknown { id, fuse: spec.fuse_unk },
            _ => return Err("BPE has neither all fallback bytes nor just an unknown token".into()),
        };
        let complete = matches!(otherwise, Otherwise::Fallback(_));
        Ok((Self::Chars { ids, otherwise }, complete))
    }

    /// Tokens whose spelling is not the text they stand for.
    fn stand_ins(&self) -> HashSet<u32> {
        match self {
            Self::Bytes { .. } => HashSet::default(),
            Self::Chars { otherwise: Otherwise::Fallback(ids), .. } => ids.iter().flatten().copied().collect(),
            Self::Chars { otherwise: Otherwise::Unknown { id, .. }, .. } => HashSet::from_iter([*id]),
        }
    }

    fn push(&self, text: &str, out: &mut Vec<u32>) {
        let from_bytes = |ids: &[Option<u32>], text: &str, out: &mut Vec<u32>| {
            out.extend(text.bytes().filter_map(|byte| ids[usize::from(byte)]));
        };
        let (ids, otherwise) = match self {
            Self::Bytes { ids, .. } => return from_bytes(&ids[..], text, out),
            Self::Chars { ids, otherwise } => (ids, otherwise),
        };
        let mut after_unknown = false;
        for c in text.chars() {
            let found = ids.get(&c);
            match (found, otherwise) {
                (Some(&id), _) => out.push(id),
                (None, Otherwise::Fallback(bytes)) => from_bytes(bytes, c.encode_utf8(&mut [0; 4]), out),
                (None, Otherwise::Unknown { id, fuse }) => out.extend((!(*fuse && after_unknown)).then_some(id)),
            }
            after_unknown = found.is_none();
        }
    }
}
