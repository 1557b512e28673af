//! WordPiece: the longest token at each point, or the unknown token for the whole word.

use super::trie::Trie;
use crate::vocabulary::Vocabulary;

pub struct WordPiece {
    first: Trie,
    later: Trie,
    unknown: u32,
    most_chars: usize,
    pub prefix_len: usize,
}

impl WordPiece {
    pub fn new(vocabulary: &Vocabulary) -> Option<Self> {
        let prefix = vocabulary.string("continuing_subword_prefix");
        Some(Self {
            prefix_len: prefix.len(),
            unknown: vocabulary.id(vocabulary.string("unk_token"))?,
            first: Trie::new(vocabulary.iter())?,
            later: Trie::new(vocabulary.iter().filter_map(|(token, id)| Some((token.strip_prefix(prefix)?, id))))?,
            most_chars: vocabulary.settings["max_input_chars_per_word"].as_u64().unwrap_or(0) as usize,
        })
    }

    pub fn encode(&self, word: &str, out: &mut Vec<u32>) {
        let start = out.len();
        if word.chars().count() > self.most_chars || self.pieces(word.as_bytes(), out).is_none() {
            out.truncate(start);
            out.push(self.unknown);
        }
    }

    fn pieces(&self, mut rest: &[u8], out: &mut Vec<u32>) -> Option<()> {
        let mut trie = &self.first;
        while !rest.is_empty() {
            let mut longest = None;
            trie.prefixes(rest, |id, len| longest = Some((id, len)));
            let (id, len) = longest?;
            out.push(id);
            (rest, trie) = (&rest[len..], &self.later);
        }
        Some(())
    }
}
