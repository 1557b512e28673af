//! Every token's bytes in one flat table.

use std::sync::Arc;

use foldhash::HashMap;

use super::rules::{Piece, Rules};
use crate::added::Added;
use crate::{Result, Snapshot};

/// Pieces up to this long are copied as one fixed-size move, which needs no call and no branch.
const MOVE: usize = 16;

#[derive(Clone, Copy)]
enum Entry {
    Missing,
    Fallback(u8),
    Short {
        start: u32,
        len: u8,
    },
    /// An index into `Pieces::long`.
    Long(u32),
}

#[derive(Default)]
pub struct Pieces {
    entries: Vec<Entry>,
    short: Vec<u8>,
    long: Vec<Vec<u8>>,
}

/// A piece as stored. `Bytes` may run on past `len`.
pub enum Stored<'a> {
    Bytes { padded: &'a [u8], len: usize },
    Fallback(u8),
}

impl Pieces {
    pub fn new(rules: &Rules, tokens: impl Iterator<Item = Option<String>>) -> Result<Self> {
        let (known, tokens): (Vec<bool>, Vec<String>) = tokens.map(|t| (t.is_some(), t.unwrap_or_default())).unzip();
        let mut pieces = Self::default();
        for (piece, known) in rules.later(tokens.into_iter())?.zip(known) {
            let entry = match piece {
                _ if !known => Entry::Missing,
                Piece::Fallback(byte) => Entry::Fallback(byte),
                Piece::Bytes(bytes) if bytes.len() <= MOVE => {
                    pieces.short.extend(&bytes);
                    Entry::Short { start: (pieces.short.len() - bytes.len()) as u32, len: bytes.len() as u8 }
                }
                Piece::Bytes(bytes) => {
                    pieces.long.push(bytes);
                    Entry::Long(pieces.long.len() as u32 - 1)
                }
            };
            pieces.entries.push(entry);
        }
        pieces.short.extend([0; MOVE]);
        Ok(pieces)
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Option<Stored<'_>> {
        Some(match *self.entries.get(index)? {
            Entry::Short { start, len } => Stored::Bytes { padded: &self.short[start as usize..], len: len.into() },
            Entry::Long(at) => Stored::Bytes { padded: &self.long[at as usize], len: self.long[at as usize].len() },
            Entry::Fallback(byte) => Stored::Fallback(byte),
            Entry::Missing => return None,
        })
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
    pub fn new(rules: Arc<Rules>, model: Arc<Pieces>, added: &Added) -> Result<Self> {
        let pieces = Pieces::new(&rules, added.specs.iter().map(|spec| Some(spec.shown.clone())))?;
        let mut shadowed = vec![0; model.entries.len().div_ceil(64)];
        let mut added_ids = HashMap::default();
        for (index, spec) in added.specs.iter().enumerate() {
            added_ids.insert(spec.id, (index, added.is_special(&spec.shown)));
            if let Some(bits) = shadowed.get_mut(spec.id as usize / 64) {
                *bits |= 1 << (spec.id % 64);
            }
        }
        Ok(Self { rules, model, added: pieces, added_ids, shadowed })
    }

    pub fn with_added(&self, added: &Added) -> Result<Self> {
        Self::new(self.rules.clone(), self.model.clone(), added)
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
        let (mut bytes, mut run) = (Vec::with_capacity(ids.len() * 5 + MOVE), Vec::new());
        if self.rules.first_differs
            && let Some(at) = ids.iter().position(|&id| self.get(id, skip_special_tokens).is_some())
        {
            match self.first(snapshot, ids[at])? {
                Piece::Bytes(piece) => bytes.extend(piece),
                Piece::Fallback(byte) => run.push(byte),
            }
            ids = &ids[at + 1..];
        }
        for piece in ids.iter().filter_map(|&id| self.get(id, skip_special_tokens)) {
            match piece {
                Stored::Fallback(byte) => run.push(byte),
                Stored::Bytes { padded, len } => {
                    if !run.is_empty() {
                        end_run(&mut run, &mut bytes);
                    }
                    let end = bytes.len() + len;
                    if len <= MOVE {
                        bytes.extend(&padded[..MOVE])
                    } else {
                        bytes.extend(padded)
                    }
                    bytes.truncate(end);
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
