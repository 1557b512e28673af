//! The tokens that BPE starts from: one for each byte or character.

use foldhash::HashMap;

use crate::fast::{Alphabet, Verdict};
use crate::vocabulary::Vocabulary;

pub enum Symbols {
    /// A byte without a token is dropped, and its neighbours may then merge.
    Bytes {
        ids: Box<[Option<u32>; 256]>,
    },
    Chars {
        ids: HashMap<char, u32>,
        otherwise: Otherwise,
    },
}

/// What stands for a character without a token.
pub enum Otherwise {
    Fallback(Vec<Option<u32>>),
    Unknown { id: u32, fuse: bool },
}

impl Symbols {
    /// The symbols, and whether all text has its own.
    pub fn new(vocabulary: &Vocabulary, alphabet: Alphabet, bytes: &[Vec<u8>]) -> Verdict<(Self, bool)> {
        let mut in_utf8 = (0..=0xf4u8).filter(|byte| !matches!(byte, 0xc0 | 0xc1));
        if alphabet == Alphabet::Bytes {
            let mut ids = Box::new([None; 256]);
            for (token, id) in bytes.iter().zip(0..).filter(|(token, _)| token.len() == 1) {
                ids[usize::from(token[0])] = Some(id);
            }
            let complete = in_utf8.all(|byte| ids[usize::from(byte)].is_some());
            if !complete && (vocabulary.flag("byte_fallback") || !vocabulary.settings["unk_token"].is_null()) {
                return Err("some bytes have no token and are not simply dropped".into());
            }
            return Ok((Self::Bytes { ids }, complete));
        }
        let ids: HashMap<char, u32> =
            vocabulary.iter().filter_map(|(token, id)| Some((token.parse().ok()?, id))).collect();
        let fallback = super::fallback_ids(vocabulary);
        let covered =
            |byte: u8| fallback[usize::from(byte)].is_some() || (byte.is_ascii() && ids.contains_key(&byte.into()));
        let otherwise = match vocabulary.settings["unk_token"].as_str().and_then(|token| vocabulary.id(token)) {
            _ if vocabulary.flag("byte_fallback") && in_utf8.all(covered) => Otherwise::Fallback(fallback),
            Some(id) if !vocabulary.flag("byte_fallback") => {
                Otherwise::Unknown { id, fuse: vocabulary.flag("fuse_unk") }
            }
            _ => return Err("BPE has neither all fallback bytes nor just an unknown token".into()),
        };
        let complete = matches!(otherwise, Otherwise::Fallback(_));
        Ok((Self::Chars { ids, otherwise }, complete))
    }

    /// Tokens whose spelling is not the text they stand for.
    pub fn stand_ins(&self) -> Vec<u32> {
        match self {
            Self::Bytes { .. } => Vec::new(),
            Self::Chars { otherwise: Otherwise::Fallback(ids), .. } => ids.iter().flatten().copied().collect(),
            Self::Chars { otherwise: Otherwise::Unknown { id, .. }, .. } => vec![*id],
        }
    }

    /// `text` must be valid UTF-8 unless the symbols are bytes.
    pub fn push(&self, text: &[u8], out: &mut Vec<u32>) {
        let from_bytes = |ids: &[Option<u32>], text: &[u8], out: &mut Vec<u32>| {
            out.extend(text.iter().filter_map(|&byte| ids[usize::from(byte)]));
        };
        let (ids, otherwise) = match self {
            Self::Bytes { ids, .. } => return from_bytes(&ids[..], text, out),
            Self::Chars { ids, otherwise } => (ids, otherwise),
        };
        let mut after_unknown = false;
        for c in text.utf8_chunks().flat_map(|chunk| chunk.valid().chars()) {
            let found = ids.get(&c);
            match (found, otherwise) {
                (Some(&id), _) => out.push(id),
                (None, Otherwise::Fallback(bytes)) => from_bytes(bytes, c.encode_utf8(&mut [0; 4]).as_bytes(), out),
                (None, Otherwise::Unknown { id, fuse }) => out.extend((!(*fuse && after_unknown)).then_some(id)),
            }
            after_unknown = found.is_none();
        }
    }
}
