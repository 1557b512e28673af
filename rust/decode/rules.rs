//! The decoders whose output is the tokens' own fragments laid end to end.

use tokenizers::{Decoder, DecoderWrapper};

use crate::bytes::unspell;
use crate::error::{Result, contain};

#[derive(Default)]
pub struct Rules {
    /// Steps that rewrite each token alone.
    steps: Vec<DecoderWrapper>,
    /// Without a decoder, tokens are joined by spaces.
    spaced: bool,
    byte_level: bool,
    pub byte_fallback: bool,
    /// Whether the first token is written differently from the rest.
    pub first_differs: bool,
    /// The character stripped from the start of the whole text, and how many of it at most.
    pub strip: (char, usize),
}

pub enum Fragment {
    Bytes(Vec<u8>),
    /// A token such as `<0xE2>`.
    Fallback(u8),
}

impl Rules {
    pub fn of(decoder: Option<&DecoderWrapper>) -> Option<Self> {
        use DecoderWrapper::*;
        let mut rest = match decoder {
            None => return Some(Self { spaced: true, first_differs: true, ..Self::default() }),
            Some(Sequence(sequence)) => sequence.get_decoders(),
            Some(single) => std::slice::from_ref(single),
        };
        let mut rules = Self::default();
        while let [step @ (Replace(_) | Metaspace(_) | WordPiece(_)), later @ ..] = rest {
            rules.first_differs |= !matches!(step, Replace(_));
            rules.steps.push(step.clone());
            rest = later;
        }
        if let [ByteFallback(_), later @ ..] = rest {
            (rules.byte_fallback, rest) = (true, later);
        }
        match rest {
            [] | [Fuse(_)] => {}
            [Fuse(_), Strip(strip)] if strip.stop == 0 => rules.strip = (strip.content, strip.start),
            [ByteLevel(_)] if !rules.byte_fallback => rules.byte_level = true,
            _ => return None,
        }
        Some(rules)
    }

    /// Whether all that the decoder does is to read each character as a byte.
    pub fn only_unspells(&self) -> bool {
        self.byte_level && self.steps.is_empty()
    }

    /// The fragments of `tokens` where none of them is the first.
    pub fn later(&self, tokens: impl Iterator<Item = String>) -> Result<impl Iterator<Item = Fragment>> {
        Ok(self.fragments(std::iter::once(String::new()).chain(tokens).collect())?.skip(1))
    }

    pub fn fragment(&self, token: &str, first: bool) -> Result<Fragment> {
        let tokens = (!first).then(String::new).into_iter().chain([token.to_owned()]);
        Ok(self.fragments(tokens.collect())?.last().expect("each step keeps the number of tokens"))
    }

    fn fragments(&self, tokens: Vec<String>) -> Result<impl Iterator<Item = Fragment>> {
        let tokens = contain(|| Ok(self.steps.iter().try_fold(tokens, |tokens, step| step.decode_chain(tokens))?))?;
        Ok(tokens.into_iter().enumerate().map(|(index, token)| {
            let byte = || u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok();
            match (self.byte_fallback && token.len() == 6).then(byte).flatten() {
                Some(byte) => Fragment::Fallback(byte),
                None if self.byte_level => {
                    let mut bytes = Vec::with_capacity(token.len());
                    Fragment::Bytes(if unspell(&token, &mut bytes) { bytes } else { token.into_bytes() })
                }
                None if self.spaced && index > 0 => Fragment::Bytes(format!(" {token}").into_bytes()),
                None => Fragment::Bytes(token.into_bytes()),
            }
        }))
    }
}
