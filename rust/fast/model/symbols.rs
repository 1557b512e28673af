//! The tokens that BPE starts from: one for each byte or character.

use foldhash::HashMap;

use super::spellings::Spellings;
use crate::fast::Alphabet;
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
    /// The symbols, and whether all text has its own. `None` unless a missing byte is simply dropped, and a
    /// missing character becomes either fallback bytes or the unknown token.
    pub fn new(vocabulary: &Vocabulary, alphabet: Alphabet, spellings: &Spellings) -> Option<(Self, bool)> {
        let mut in_utf8 = (0..=0xf4u8).filter(|byte| !matches!(byte, 0xc0 | 0xc1));
        if alphabet == Alphabet::Bytes {
            let mut ids = Box::new([None; 256]);
            for (token, id) in spellings.iter().filter(|(token, _)| token.len() == 1) {
                ids[usize::from(token[0])] = Some(id);
            }
            let complete = in_utf8.all(|byte| ids[usize::from(byte)].is_some());
            if !complete && (vocabulary.flag("byte_fallback") || !vocabulary.settings["unk_token"].is_null()) {
                return None;
            }
            return Some((Self::Bytes { ids }, complete));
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
            _ => return None,
        };
        let complete = matches!(otherwise, Otherwise::Fallback(_));
        Some((Self::Chars { ids, otherwise }, complete))
    }

    /// Tokens whose spelling is not the text they stand for.
    pub fn fallback_ids(&self) -> Vec<u32> {
        match self {
            Self::Bytes { .. } => Vec::new(),
            Self::Chars { otherwise: Otherwise::Fallback(ids), .. } => ids.iter().flatten().copied().collect(),
            Self::Chars { otherwise: Otherwise::Unknown { id, .. }, .. } => vec![*id],
        }
    }

    pub fn has_own(&self, c: char) -> bool {
        matches!(self, Self::Chars { ids, .. } if ids.contains_key(&c))
    }

    /// `text` must be valid UTF-8 unless the symbols are bytes.
    pub fn push(&self, text: &[u8], out: &mut Vec<u32>) {
        match self {
            Self::Bytes { ids } => out.extend(text.iter().filter_map(|&byte| ids[usize::from(byte)])),
            Self::Chars { .. } => {
                text.utf8_chunks().for_each(|chunk| self.each_of_chars(chunk.valid(), |id, _| out.extend(id)))
            }
        }
    }

    /// Gives `each` every symbol, or `None` for one that is fused with the last, and its length.
    #[inline]
    pub fn each_of_chars(&self, text: &str, mut each: impl FnMut(Option<u32>, usize)) {
        let (Self::Chars { ids, otherwise }, mut after_unknown) = (self, false) else { return };
        for c in text.chars() {
            let found = ids.get(&c);
            match (found, otherwise) {
                (Some(&id), _) => each(Some(id), c.len_utf8()),
                (None, Otherwise::Fallback(bytes)) => {
                    c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| each(bytes[usize::from(byte)], 1))
                }
                (None, &Otherwise::Unknown { id, fuse }) => {
                    each((!(fuse && after_unknown)).then_some(id), c.len_utf8())
                }
            }
            after_unknown = found.is_none();
        }
    }
}
