//! Offsets and word ids for byte-level tokens, which tile their text and so need only their lengths.

use tokenizers::{Encoding, Model, ModelWrapper};

use super::split::Place;
use super::{Encoder, Kind, POOL, Work};
use crate::bytes::starts_char;

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Full,
    /// The tokens' strings are left empty.
    Blank,
}

/// Id, spelling, offsets, word and type id, from which the crate collects an `Encoding`.
type Token = (u32, String, (usize, usize), Option<u32>, u32);

/// Follows the text token by token, counting characters.
struct Walk<'a> {
    text: &'a str,
    byte: usize,
    chars: usize,
    /// The text from `byte` to here is ASCII.
    ascii_end: usize,
    word: u32,
    tokens: Vec<Token>,
}

impl Walk<'_> {
    /// A token with part of a character is given all of it.
    fn push(&mut self, id: u32, len: usize, spelled: String, word: Option<u32>) -> Option<()> {
        let bytes = self.text.as_bytes().get(self.byte..self.byte + len)?;
        let start = self.chars - usize::from(!starts_char(*bytes.first()?));
        // The loop's end is hard to predict, so it is left to tokens that may need it.
        self.chars += match self.byte + len <= self.ascii_end {
            true => len,
            false => {
                let later = &self.text.as_bytes()[self.byte + len..];
                self.ascii_end = self.byte + len + later.iter().take_while(|byte| byte.is_ascii()).count();
                bytes.iter().filter(|&&byte| starts_char(byte)).count()
            }
        };
        self.byte += len;
        self.tokens.push((id, spelled, (start, self.chars), word.or(Some(self.word)), 0));
        Some(())
    }
}

impl Encoder {
    pub fn traces(&self) -> bool {
        self.splitter.is_verbatim() && self.words.model.token_lengths().is_some()
    }

    /// `None` where tokens do not tile the text: it was normalized, or a byte has no token.
    pub fn trace(
        &self,
        text: &str,
        word: Option<u32>,
        split_special_tokens: bool,
        spelling: Spelling,
        model: &ModelWrapper,
    ) -> Option<Encoding> {
        let lengths = self.words.model.token_lengths().filter(|_| self.traces())?;
        let spelled = spelling == Spelling::Full;
        let mut walk =
            Walk { text, byte: 0, chars: 0, ascii_end: 0, word: 0, tokens: Vec::with_capacity(text.len() / 3) };
        let (mut ids, mut tiled) = (Vec::new(), true);
        let found = POOL.with(|scratch| {
            let Work { normalized, split, model: buffers, .. } = &mut scratch.work;
            self.pieces(text, Place::Start, split_special_tokens, normalized, |piece, _| {
                tiled &= piece.start == Some(walk.byte);
                match piece.kind {
                    _ if !tiled => {}
                    Kind::Token(id) => {
                        let token = if spelled { piece.text.to_owned() } else { String::new() };
                        tiled &= walk.push(id, piece.text.len(), token, word).is_some();
                        walk.word += 1;
                    }
                    Kind::Text(place) => self.splitter.split(piece.text, place, split, |block, spans| {
                        ids.clear();
                        self.words.encode(block, spans, buffers, &mut ids);
                        let (base, mut ids) = (walk.byte, ids.iter());
                        for span in spans {
                            while tiled && walk.byte < base + span.end as usize {
                                let spell = |id| spelled.then(|| model.id_to_token(id)).flatten().unwrap_or_default();
                                let push = |&id: &u32| walk.push(id, lengths[id as usize] as usize, spell(id), word);
                                tiled = ids.next().and_then(push).is_some();
                            }
                            walk.word += 1;
                        }
                    }),
                }
            })
        });
        (found.is_ok() && tiled && walk.byte == text.len()).then(|| walk.tokens.into_iter().collect())
    }
}
