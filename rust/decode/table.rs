//! Every token's bytes in one flat table.

use std::sync::Arc;

use foldhash::HashMap;

use super::rules::{Fragment, Rules};
use crate::bytes::lossy;
use crate::error::Result;
use crate::lexicon::Lexicon;
use crate::memory::{self, HugeSlice};

/// A fragment of up to 15 bytes followed by its length, or one of the markers below in that place.
/// A whole cell is copied in one move, and the text then cut back.
type Cell = [u8; 16];

const MISSING: u8 = 16;
/// The first byte is the fallback byte.
const FALLBACK: u8 = 17;
/// The first four bytes are an index into `Cells::long`.
const LONG: u8 = 18;

/// The fragments of the model's own tokens, by id.
struct Cells {
    cells: HugeSlice<Cell>,
    long: Vec<Vec<u8>>,
}

impl Cells {
    fn set(&mut self, id: u32, fragment: Fragment) {
        let (bytes, marker) = match fragment {
            Fragment::Fallback(byte) => (vec![byte], Some(FALLBACK)),
            Fragment::Bytes(bytes) if bytes.len() < 16 => (bytes, None),
            Fragment::Bytes(bytes) => {
                self.long.push(bytes);
                ((self.long.len() as u32 - 1).to_le_bytes().into(), Some(LONG))
            }
        };
        let cell = &mut self.cells[id as usize];
        cell[..bytes.len()].copy_from_slice(&bytes);
        cell[15] = marker.unwrap_or(bytes.len() as u8);
    }
}

pub enum Stored<'a> {
    Short(&'a Cell, usize),
    Long(&'a [u8]),
    Fallback(u8),
}

impl Fragment {
    pub fn stored(&self) -> Stored<'_> {
        match self {
            Self::Bytes(bytes) => Stored::Long(bytes),
            Self::Fallback(byte) => Stored::Fallback(*byte),
        }
    }
}

/// A token that is added, or that has the spelling of an added one.
struct Listed {
    shown: String,
    fragment: Fragment,
}

pub struct Table {
    pub rules: Arc<Rules>,
    lexicon: Arc<Lexicon>,
    model: Arc<Cells>,
    /// Each with whether it is special.
    listed: HashMap<u32, (Arc<Listed>, bool)>,
    /// A bit for each of the model's ids that is listed.
    shadowed: Vec<u64>,
}

impl Table {
    pub fn new(rules: Rules, lexicon: Arc<Lexicon>) -> Result<Self> {
        let vocabulary = &lexicon.vocabulary;
        let mut model = Cells { cells: HugeSlice::zeroed(vocabulary.id_limit()), long: Vec::new() };
        model.cells.iter_mut().for_each(|cell| cell[15] = MISSING);
        let tokens = Vec::from_iter(vocabulary.iter());
        // A few at a time, so that the allocator can reuse the strings that the decoder makes.
        for tokens in tokens.chunks(64) {
            let fragments = rules.later(tokens.iter().map(|&(token, _)| token.to_owned()))?;
            fragments.zip(tokens).for_each(|(fragment, &(_, id))| model.set(id, fragment));
        }
        let (rules, model) = (Arc::new(rules), Arc::new(model));
        Self { rules, lexicon: lexicon.clone(), model, listed: HashMap::default(), shadowed: Vec::new() }
            .with_tokens(lexicon)
    }

    pub fn with_tokens(&self, lexicon: Arc<Lexicon>) -> Result<Self> {
        let vocabulary = &lexicon.vocabulary;
        // The crate skips by spelling, so a second id of a special token is skipped too.
        let specials = lexicon.added.iter().filter(|added| added.token.special);
        let twins =
            specials.filter_map(|added| vocabulary.id(&added.token.content)).chain(vocabulary.aliases.iter().copied());
        let twins = twins.filter_map(|id| Some((id, lexicon.token(id)?)));
        let mut listed = HashMap::with_capacity_and_hasher(lexicon.added.len(), Default::default());
        let mut shadowed = vec![0; self.model.cells.len().div_ceil(64)];
        for (id, shown) in lexicon.added.iter().map(|added| (added.id, added.shown.as_str())).chain(twins) {
            let token = match self.listed.get(&id) {
                Some((token, _)) if token.shown == shown => token.clone(),
                _ => Arc::new(Listed { shown: shown.into(), fragment: self.rules.fragment(shown, false)? }),
            };
            listed.insert(id, (token, lexicon.is_special(shown)));
            if let Some(bits) = shadowed.get_mut(id as usize / 64) {
                *bits |= 1 << (id % 64);
            }
        }
        Ok(Self { rules: self.rules.clone(), model: self.model.clone(), listed, shadowed, lexicon: lexicon.clone() })
    }

    pub fn prefetch(&self, id: u32) {
        memory::prefetch(self.model.cells.as_ptr().wrapping_add(id as usize));
    }

    /// `None` for an id that decoding passes over.
    #[inline(always)]
    pub fn get(&self, id: u32, skip_special_tokens: bool) -> Option<Stored<'_>> {
        if self.shadowed.get(id as usize / 64).is_some_and(|bits| bits >> (id % 64) & 1 == 0) {
            return match self.model.cells.get(id as usize)? {
                cell @ [.., len @ 0..=15] => Some(Stored::Short(cell, usize::from(*len))),
                &[a, b, c, d, .., LONG] => {
                    Some(Stored::Long(&self.model.long[u32::from_le_bytes([a, b, c, d]) as usize]))
                }
                &[byte, .., FALLBACK] => Some(Stored::Fallback(byte)),
                _ => None,
            };
        }
        let (token, special) = self.listed.get(&id)?;
        if *special && skip_special_tokens { None } else { Some(token.fragment.stored()) }
    }

    /// The fragment of a known `id` at the start of the text.
    pub fn first(&self, id: u32) -> Result<Fragment> {
        self.rules.fragment(self.lexicon.token(id).unwrap_or_default(), true)
    }

    pub fn decode(&self, mut ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        let (mut bytes, mut run) = (Vec::new(), Vec::new());
        memory::reserve(&mut bytes, ids.len() * 5 + 16);
        if self.rules.first_differs
            && let Some(at) = ids.iter().position(|&id| self.get(id, skip_special_tokens).is_some())
        {
            match self.first(ids[at])? {
                Fragment::Bytes(fragment) => bytes.extend(fragment),
                Fragment::Fallback(byte) => run.push(byte),
            }
            ids = &ids[at + 1..];
        }
        for ids in ids.chunks(256) {
            ids.iter().filter_map(|&id| self.model.cells.get(id as usize)).for_each(|cell| memory::prefetch(cell));
            for stored in ids.iter().filter_map(|&id| self.get(id, skip_special_tokens)) {
                if !run.is_empty() && !matches!(stored, Stored::Fallback(_)) {
                    end_run(&mut run, &mut bytes);
                }
                match stored {
                    Stored::Short(cell, len) => {
                        memory::reserve(&mut bytes, cell.len());
                        bytes.extend_from_slice(cell);
                        bytes.truncate(bytes.len() - cell.len() + len);
                    }
                    Stored::Long(fragment) => {
                        memory::reserve(&mut bytes, fragment.len());
                        bytes.extend_from_slice(fragment);
                    }
                    Stored::Fallback(byte) => run.push(byte),
                }
            }
        }
        end_run(&mut run, &mut bytes);
        let mut text = lossy(&bytes);
        let (stripped, most) = self.rules.strip;
        text.drain(..text.chars().take(most).take_while(|&c| c == stripped).count() * stripped.len_utf8());
        Ok(text)
    }
}

/// One bad byte turns a whole run of fallback bytes into replacement characters.
fn end_run(run: &mut Vec<u8>, bytes: &mut Vec<u8>) {
    memory::reserve(bytes, 3 * run.len());
    match std::str::from_utf8(run) {
        Ok(_) => bytes.extend(&*run),
        Err(_) => run.iter().for_each(|_| bytes.extend("\u{fffd}".as_bytes())),
    }
    run.clear();
}
