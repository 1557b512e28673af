//! One row of a result: its kept tokens among special tokens and padding.

use std::ops::Range;

use tokenizers::{PaddingDirection, PaddingParams};

use super::template::{Layout, Source, Trim};
use crate::memory;
use crate::tokens::{Aligned, Item, Tokens};
use crate::vocabulary::Vocabulary;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Ids,
    TypeIds,
    AttentionMask,
    SpecialTokensMask,
}

pub enum Run<'a> {
    Values(&'a [u32]),
    Repeat { value: u32, count: usize },
}

pub struct Row<'a> {
    pub tokens: &'a Item<Tokens>,
    /// The part of each sequence that is in this row.
    pub kept: [Range<usize>; 2],
    pub layout: &'a Layout,
    pub padding: Option<&'a PaddingParams>,
    /// A shorter row is padded to this.
    pub width: usize,
}

/// A stretch of a row.
enum Segment<'a> {
    Padding { params: &'a PaddingParams, count: usize },
    Special { id: &'a u32, token: &'a str, type_id: u32 },
    Text { which: usize, kept: Range<usize>, type_id: u32 },
}

impl<'a> Row<'a> {
    /// Of the first `slots` slots of the layout.
    fn len_of(&self, slots: usize) -> usize {
        let len = |source: &Source| if let Source::Sequence(which) = source { self.kept[*which].len() } else { 1 };
        self.layout.slots[..slots].iter().map(|slot| len(&slot.source)).sum()
    }

    pub fn unpadded_len(&self) -> usize {
        self.len_of(self.layout.slots.len())
    }

    pub fn padded_len(&self) -> usize {
        self.unpadded_len().max(self.width)
    }

    /// The padding before and after.
    fn margins(&self) -> [usize; 2] {
        let missing = self.width.saturating_sub(self.unpadded_len());
        match self.padding {
            Some(PaddingParams { direction: PaddingDirection::Left, .. }) => [missing, 0],
            _ => [0, missing],
        }
    }

    /// The one place that lays a row out. Every column is read from these.
    #[inline(always)]
    fn segments(&self, mut each: impl FnMut(Segment<'a>)) {
        let [before, after] = self.margins();
        let padding = |count| self.padding.filter(|_| count > 0).map(|params| Segment::Padding { params, count });
        padding(before).into_iter().for_each(&mut each);
        for slot in &self.layout.slots {
            each(match &slot.source {
                Source::Special { id, token } => Segment::Special { id, token, type_id: slot.type_id },
                &Source::Sequence(which) => {
                    Segment::Text { which, kept: self.kept[which].clone(), type_id: slot.type_id }
                }
            });
        }
        padding(after).into_iter().for_each(each);
    }

    /// Calls `emit` with runs that add up to `padded_len` values.
    #[inline(always)]
    pub fn runs(&self, column: Column, mut emit: impl FnMut(Run<'a>)) {
        self.segments(|segment| {
            let repeat = |value, count| Run::Repeat { value, count };
            emit(match (segment, column) {
                (Segment::Padding { params, count }, Column::Ids) => repeat(params.pad_id, count),
                (Segment::Padding { params, count }, Column::TypeIds) => repeat(params.pad_type_id, count),
                (Segment::Padding { count, .. }, _) => repeat(u32::from(column == Column::SpecialTokensMask), count),
                (Segment::Special { id, .. }, Column::Ids) => Run::Values(std::slice::from_ref(id)),
                (Segment::Special { type_id, .. }, Column::TypeIds) => repeat(type_id, 1),
                (Segment::Special { .. }, _) => repeat(1, 1),
                (Segment::Text { which, kept, .. }, Column::Ids) => Run::Values(&self.tokens.get(which).ids()[kept]),
                (Segment::Text { kept, type_id, .. }, Column::TypeIds) => repeat(type_id, kept.len()),
                (Segment::Text { kept, .. }, _) => repeat(u32::from(column == Column::AttentionMask), kept.len()),
            });
        });
    }

    pub fn column(&self, column: Column) -> Vec<u32> {
        let mut values = self.reserved();
        self.runs(column, |run| match run {
            Run::Values(ids) => values.extend_from_slice(ids),
            Run::Repeat { value, count } => values.resize(values.len() + count, value),
        });
        values
    }

    pub fn n_sequences(&self) -> usize {
        self.layout.sequences.len().max(1)
    }

    /// The positions that the crate counts to each sequence id.
    pub fn sequences(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let before = self.margins()[0];
        let position = move |slots| before + self.len_of(slots);
        self.layout.sequences.iter().map(move |(&id, slots)| (id, position(slots.start)..position(slots.end)))
    }

    /// The crate counts the whole row to a sequence that has no range.
    pub fn sequence_ids(&self) -> Vec<Option<u32>> {
        let mut ids = self.reserved();
        ids.resize(self.padded_len(), None);
        for id in 0..self.n_sequences() {
            let range = self.sequences().find(|sequence| sequence.0 == id).map_or(0..ids.len(), |sequence| sequence.1);
            ids[range].fill(Some(id as u32));
        }
        ids
    }

    /// This and the next two need aligned tokens.
    pub fn words(&self) -> Vec<Option<u32>> {
        let mut words = self.reserved();
        self.segments(|segment| match segment {
            Segment::Padding { count, .. } => words.resize(words.len() + count, None),
            Segment::Special { .. } => words.push(None),
            Segment::Text { which, kept, .. } => {
                words.extend(self.aligned(which).words[kept].iter().copied().map(Some))
            }
        });
        words
    }

    /// The tokens that may not be spelled as their ids are in the model's vocabulary.
    pub fn own_spellings(&self) -> Vec<Option<&'a str>> {
        let mut tokens = self.reserved();
        self.segments(|segment| match segment {
            Segment::Padding { params, count } => tokens.resize(tokens.len() + count, Some(params.pad_token.as_str())),
            Segment::Special { token, .. } => tokens.push(Some(token)),
            Segment::Text { which, kept, .. } => tokens.extend(kept.map(|at| self.aligned(which).spelling(at))),
        });
        tokens
    }

    pub fn offsets(&self, vocabulary: &Vocabulary) -> Vec<(u32, u32)> {
        let mut offsets = self.reserved();
        self.segments(|segment| match segment {
            Segment::Padding { count, .. } => offsets.resize(offsets.len() + count, (0, 0)),
            Segment::Special { .. } => offsets.push((0, 0)),
            Segment::Text { which, kept, .. } => {
                let (aligned, start) = (self.aligned(which), offsets.len());
                offsets.extend_from_slice(&aligned.offsets[kept.clone()]);
                for trim in &self.layout.trims {
                    for (offset, at) in offsets[start..].iter_mut().zip(kept.clone()) {
                        let first = at == kept.start && !trim.preceded[which];
                        *offset = trimmed(*offset, spelling(aligned, at, vocabulary), first, trim);
                    }
                }
            }
        });
        offsets
    }

    fn aligned(&self, which: usize) -> &'a Aligned {
        self.tokens.get(which).aligned().expect("the caller asked for aligned tokens")
    }

    fn reserved<T>(&self) -> Vec<T> {
        let mut values = Vec::new();
        memory::reserve(&mut values, self.padded_len());
        values
    }
}

pub fn spelling<'a>(aligned: &'a Aligned, index: usize, vocabulary: &'a Vocabulary) -> &'a str {
    aligned.spelling(index).or_else(|| vocabulary.token(aligned.ids[index])).unwrap_or_default()
}

/// A token's offsets without the spaces at its ends.
fn trimmed((start, end): (u32, u32), token: &str, first: bool, trim: &Trim) -> (u32, u32) {
    let blank = |c: &char| *c == 'Ġ' || c.is_whitespace();
    let leading = token.chars().take_while(blank).count() as u32;
    let trailing = token.chars().rev().take_while(blank).count() as u32;
    let spared = leading == 1 && trim.add_prefix_space && (first || start == 0);
    let start = if spared || leading == 0 { start } else { end.min(start + leading) };
    (start, if trailing > 0 && end >= trailing { start.max(end - trailing) } else { end })
}
