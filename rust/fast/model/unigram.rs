//! Unigram: the segmentation with the best sum of scores, with ties broken as in the crate.

use super::trie::Trie;
use crate::fast::Verdict;
use crate::vocabulary::Vocabulary;

/// SentencePiece scores an unknown character this far below the worst token.
const UNKNOWN_PENALTY: f64 = 10.0;

/// The best way to reach a byte position: its score and its last token.
#[derive(Clone, Copy, Default)]
pub struct Node {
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
    pub fn new(vocabulary: &Vocabulary) -> Verdict<Self> {
        let scores = vocabulary.scores.clone();
        let worst = scores.iter().copied().fold(f64::INFINITY, f64::min);
        let unknown = vocabulary.settings["unk_id"].as_u64().ok_or("Unigram has no unknown token")? as u32;
        let fallback = if vocabulary.flag("byte_fallback") { super::fallback_ids(vocabulary) } else { Vec::new() };
        Ok(Self { trie: Trie::new(vocabulary.iter())?, scores, unknown: (unknown, worst - UNKNOWN_PENALTY), fallback })
    }

    fn id(&self, token: &[u8]) -> Option<u32> {
        let mut found = None;
        self.trie.prefixes(token, |id, len| found = (len == token.len()).then_some(id));
        found
    }

    pub fn encode(&self, word: &str, lattice: &mut Vec<Node>, out: &mut Vec<u32>) {
        lattice.clear();
        lattice.resize(word.len() + 1, Node::default());
        for (at, c) in word.char_indices() {
            let (so_far, mut known) = (lattice[at].score, false);
            let mut offer = |id: u32, len: usize, score: f64| {
                let (node, score) = (&mut lattice[at + len], score + so_far);
                if node.len == 0 || score > node.score {
                    *node = Node { score, id, len: len as u32 };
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
        let (start, mut at) = (out.len(), word.len());
        while at > 0 {
            let end = at;
            while at > 0 && lattice[at].id == self.unknown.0 {
                at -= lattice[at].len as usize;
            }
            if at < end {
                self.push_unknown_reversed(&word.as_bytes()[at..end], out);
            } else {
                out.push(lattice[at].id);
                at -= lattice[at].len as usize;
            }
        }
        out[start..].reverse();
    }

    /// Unknown characters are fused, and the crate then looks the run up as a whole.
    fn push_unknown_reversed(&self, run: &[u8], out: &mut Vec<u32>) {
        let bytes = || run.iter().rev().map(|&byte| *self.fallback.get(usize::from(byte))?);
        match self.id(run) {
            None if bytes().all(|id| id.is_some()) => out.extend(bytes().flatten()),
            found => out.push(found.unwrap_or(self.unknown.0)),
        }
    }
}
