//! The bytes that each of a model's ids stands for.

use crate::bytes::unspell;
use crate::fast::Alphabet;
use crate::vocabulary::Vocabulary;

pub struct Spellings {
    bytes: Vec<u8>,
    starts: Vec<u32>,
}

impl Spellings {
    /// An id with no token, or with one from outside the alphabet, has no bytes.
    pub fn new(vocabulary: &Vocabulary, alphabet: Alphabet) -> Self {
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        for id in 0..vocabulary.id_limit() as u32 {
            let token = vocabulary.token(id).unwrap_or_default();
            match alphabet {
                Alphabet::Bytes => _ = unspell(token, &mut bytes),
                Alphabet::Chars => bytes.extend(token.as_bytes()),
            }
            starts.push(bytes.len() as u32);
        }
        Self { bytes, starts }
    }

    #[inline]
    pub fn of(&self, id: u32) -> &[u8] {
        &self.bytes[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }

    /// The ids that have bytes.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u32)> {
        (0..self.starts.len() as u32 - 1).map(|id| (self.of(id), id)).filter(|(bytes, _)| !bytes.is_empty())
    }
}
