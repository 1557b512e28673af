//! Every token's bytes in one flat table.

use std::sync::Arc;

use foldhash::HashMap;
use tokenizers::Model;

use super::rules::{Piece, Rules};
use crate::added::Added;
use crate::vocabulary::Vocabulary;
use crate::{Result, Snapshot, memory};

/// A piece of up to 15 bytes followed by its length, or one of the markers below in that place.
/// A whole slot is copied in one move, and the text then cut back.
type Slot = [u8; 16];

const MISSING: u8 = 16;
/// The first byte is the fallback byte.
const FALLBACK: u8 = 17;
/// The first four bytes are an index into `Pieces::long`.
const LONG: u8 = 18;

pub struct Pieces {
    slots: memory::Table<Slot>,
    long: Vec<Vec<u8>>,
}

pub enum Stored<'a> {
    Short(&'a Slot, usize),
    Long(&'a [u8]),
    Fallback(u8),
}

impl Pieces {
    pub fn new(rules: &Rules, tokens: impl Iterator<Item = Option<String>>) -> Result<Self> {
        let (known, tokens): (Vec<bool>, Vec<String>) = tokens.map(|t| (t.is_some(), t.unwrap_or_default())).unzip();
        let (mut slots, mut long) = (memory::Table::<Slot>::zeroed(tokens.len()), Vec::new());
        for ((piece, known), slot) in rules.later(tokens.into_iter())?.zip(known).zip(slots.iter_mut()) {
            let (bytes, marker) = match piece {
                _ if !known => (Vec::new(), Some(MISSING)),
                Piece::Fallback(byte) => (vec![byte], Some(FALLBACK)),
                Piece::Bytes(bytes) if bytes.len() < 16 => (bytes, None),
                Piece::Bytes(bytes) => {
                    long.push(bytes);
                    ((long.len() as u32 - 1).to_le_bytes().into(), Some(LONG))
                }
            };
            slot[..bytes.len()].copy_from_slice(&bytes);
            slot[15] = marker.unwrap_or(bytes.len() as u8);
        }
        Ok(Self { slots, long })
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Option<Stored<'_>> {
        match self.slots.get(index)? {
            slot @ [.., len @ 0..=15] => Some(Stored::Short(slot, usize::from(*len))),
            &[a, b, c, d, .., LONG] => Some(Stored::Long(&self.long[u32::from_le_bytes([a, b, c, d]) as usize])),
            &[byte, .., FALLBACK] => Some(Stored::Fallback(byte)),
            _ => None,
        }
    }
}

pub struct Table {
    pub rules: Arc<Rules>,
    model: Arc<Pieces>,
    added: Pieces,
    /// An added token's index in `added`, and whether it is special.
    added_ids: HashMap<u32, (usize, bool)>,
    /// A bit for each of the model's ids that is also an added token.
    shadowed: Vec<u64>,
}

impl Table {
    pub fn new(rules: Arc<Rules>, model: Arc<Pieces>, vocabulary: &Vocabulary, added: &Added) -> Result<Self> {
        // The crate skips by spelling, so a second id of a special token is skipped too.
        let specials = added.specs.iter().filter(|spec| spec.token.special);
        let others = specials
            .filter_map(|spec| vocabulary.model.token_to_id(&spec.token.content))
            .chain(vocabulary.aliases.iter().copied());
        let others =
            others.filter(|&id| added.get(id).is_none()).filter_map(|id| Some((id, vocabulary.model.id_to_token(id)?)));
        let tokens = Vec::from_iter(added.specs.iter().map(|spec| (spec.id, spec.shown.clone())).chain(others));
        let mut shadowed = vec![0; model.slots.len().div_ceil(64)];
        let mut added_ids = HashMap::default();
        for (index, (id, shown)) in tokens.iter().enumerate() {
            added_ids.insert(*id, (index, added.is_special(shown)));
            if let Some(bits) = shadowed.get_mut(*id as usize / 64) {
                *bits |= 1 << (id % 64);
            }
        }
        let added = Pieces::new(&rules, tokens.into_iter().map(|(_, shown)| Some(shown)))?;
        Ok(Self { rules, model, added, added_ids, shadowed })
    }

    pub fn with_added(&self, vocabulary: &Vocabulary, added: &Added) -> Result<Self> {
        Self::new(self.rules.clone(), self.model.clone(), vocabulary, added)
    }

    /// `None` for an id that decoding passes over.
    #[inline(always)]
    pub fn get(&self, id: u32, skip_special_tokens: bool) -> Option<Stored<'_>> {
        if self.shadowed.get(id as usize / 64).is_some_and(|bits| bits >> (id % 64) & 1 == 0) {
            return self.model.get(id as usize);
        }
        let &(index, special) = self.added_ids.get(&id)?;
        if special && skip_special_tokens { None } else { self.added.get(index) }
    }

    /// The piece of a known `id` at the start of the text.
    pub fn first(&self, snapshot: &Snapshot, id: u32) -> Result<Piece> {
        let token = snapshot.id_to_token(id).unwrap_or_default();
        Ok(self.rules.pieces(vec![token])?.next().expect("each step keeps the number of tokens"))
    }

    pub fn decode(&self, snapshot: &Snapshot, mut ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        let (mut bytes, mut run) = (Vec::with_capacity(ids.len() * 5 + 16), Vec::new());
        if self.rules.first_differs
            && let Some(at) = ids.iter().position(|&id| self.get(id, skip_special_tokens).is_some())
        {
            match self.first(snapshot, ids[at])? {
                Piece::Bytes(piece) => bytes.extend(piece),
                Piece::Fallback(byte) => run.push(byte),
            }
            ids = &ids[at + 1..];
        }
        for ids in ids.chunks(256) {
            ids.iter().filter_map(|&id| self.model.slots.get(id as usize)).for_each(|slot| memory::prefetch(slot));
            for piece in ids.iter().filter_map(|&id| self.get(id, skip_special_tokens)) {
                if !run.is_empty() && !matches!(piece, Stored::Fallback(_)) {
                    end_run(&mut run, &mut bytes);
                }
                match piece {
                    Stored::Short(slot, len) => {
                        bytes.extend_from_slice(slot);
                        bytes.truncate(bytes.len() - slot.len() + len);
                    }
                    Stored::Long(piece) => bytes.extend_from_slice(piece),
                    Stored::Fallback(byte) => run.push(byte),
                }
            }
        }
        end_run(&mut run, &mut bytes);
        let mut text = match simdutf8::basic::from_utf8(&bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => String::from_utf8_lossy(&bytes).into_owned(),
        };
        let (stripped, most) = self.rules.strip;
        text.drain(..text.chars().take(most).take_while(|&c| c == stripped).count() * stripped.len_utf8());
        Ok(text)
    }
}

/// One bad byte turns a whole run of fallback bytes into replacement characters.
fn end_run(run: &mut Vec<u8>, bytes: &mut Vec<u8>) {
    match std::str::from_utf8(run) {
        Ok(_) => bytes.extend(&*run),
        Err(_) => bytes.extend("\u{fffd}".repeat(run.len()).as_bytes()),
    }
    run.clear();
}
