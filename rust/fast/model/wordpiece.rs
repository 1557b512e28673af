//! WordPiece: the longest token at each point, or the unknown token for the whole word.

use tokenizers::Model;
use tokenizers::models::wordpiece::WordPiece as General;

use super::trie::Trie;
use crate::fast::Verdict;

pub struct WordPiece {
    first: Trie,
    later: Trie,
    unknown: u32,
    most_chars: usize,
}

impl WordPiece {
    pub fn new(model: &General) -> Verdict<Self> {
        let vocab = model.get_vocab();
        let tokens = || vocab.iter().map(|(token, &id)| (token.as_str(), id));
        let later =
            tokens().filter_map(|(token, id)| Some((token.strip_prefix(&model.continuing_subword_prefix)?, id)));
        Ok(Self {
            unknown: model.token_to_id(&model.unk_token).ok_or("the unknown token is not in the vocabulary")?,
            first: Trie::new(tokens())?,
            later: Trie::new(later)?,
            most_chars: model.max_input_chars_per_word,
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
