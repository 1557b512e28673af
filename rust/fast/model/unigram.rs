//! Unigram: the segmentation with the best sum of scores, with ties broken as in the crate.

use std::ops::Range;

use super::trie::Trie;
use crate::vocabulary::Vocabulary;

/// SentencePiece scores an unknown character this far below the worst token.
const UNKNOWN_PENALTY: f64 = 10.0;

/// The best way to reach a byte position: its score and its last token.
#[derive(Clone, Copy, Default)]
pub struct Reached {
    score: f64,
    id: u32,
    len: u32,
}

pub struct Unigram {
    trie: Trie,
    scores: Vec<f64>,
    unknown: (u32, f64),
    /// Empty without byte fallback.
    fallback: Vec<Option<u32>>,
}

impl Unigram {
    pub fn new(vocabulary: &Vocabulary) -> Option<Self> {
        let scores = vocabulary.scores.clone();
        let worst = scores.iter().copied().fold(f64::INFINITY, f64::min);
        let unknown = vocabulary.settings["unk_id"].as_u64()? as u32;
        let fallback = if vocabulary.flag("byte_fallback") { super::fallback_ids(vocabulary) } else { Vec::new() };
        Some(Self {
            trie: Trie::new(vocabulary.iter())?,
            scores,
            unknown: (unknown, worst - UNKNOWN_PENALTY),
            fallback,
        })
    }

    fn id(&self, token: &[u8]) -> Option<u32> {
        let mut found = None;
        self.trie.prefixes(token, |id, len| found = (len == token.len()).then_some(id));
        found
    }

    pub fn encode(&self, word: &str, lattice: &mut Vec<Reached>, out: &mut Vec<u32>) {
        let start = out.len();
        self.tokens_backwards(word, lattice, |id, _| out.push(id));
        out[start..].reverse();
    }

    /// Whether some of these tokens may stand for other text than they spell.
    #[inline]
    pub fn has_fallback_ids(&self, ids: &[u32]) -> bool {
        ids.iter().any(|&id| id == self.unknown.0 || self.fallback.contains(&Some(id)))
    }

    /// Gives `each` every token's bytes, and whether it is the unknown one, which is spelled as those.
    pub fn locate(&self, word: &str, mut each: impl FnMut(Range<usize>, bool)) {
        let mut tokens = Vec::new();
        self.tokens_backwards(word, &mut Vec::new(), |id, range| tokens.push((range, id == self.unknown.0)));
        tokens.into_iter().rev().for_each(|(range, unknown)| each(range, unknown));
    }

    #[inline]
    fn tokens_backwards(&self, word: &str, lattice: &mut Vec<Reached>, mut each: impl FnMut(u32, Range<usize>)) {
        lattice.clear();
        lattice.resize(word.len() + 1, Reached::default());
        for (at, c) in word.char_indices() {
            let (so_far, mut known) = (lattice[at].score, false);
            let mut offer = |id: u32, len: usize, score: f64| {
                let (node, score) = (&mut lattice[at + len], score + so_far);
                if node.len == 0 || score > node.score {
                    *node = Reached { score, id, len: len as u32 };
                }
            };
            self.trie.prefixes(&word.as_bytes()[at..], |id, len| {
                known |= len == c.len_utf8();
                offer(id, len, self.scores[id as usize]);
            });
            if !known {
                offer(self.unknown.0, c.len_utf8(), self.unknown.1);
            }
        }
        let mut at = word.len();
        while at > 0 {
            let end = at;
            while at > 0 && lattice[at].id == self.unknown.0 {
                at -= lattice[at].len as usize;
            }
            if at == end {
                at -= lattice[end].len as usize;
                each(lattice[end].id, at..end);
                continue;
            }
            // Unknown characters are fused, and the crate then looks the run up as a whole.
            let run = &word.as_bytes()[at..end];
            let bytes = || run.iter().rev().map(|&byte| *self.fallback.get(usize::from(byte))?);
            match self.id(run) {
                None if bytes().all(|id| id.is_some()) => bytes().flatten().for_each(|id| each(id, at..end)),
                found => each(found.unwrap_or(self.unknown.0), at..end),
            }
        }
    }
}
