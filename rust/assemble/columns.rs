//! A row's ids, masks and type ids, described as runs that the caller writes where it wants them.

use tokenizers::PaddingDirection;

use super::template::Source;
use crate::{Batch, Result, Snapshot};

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

impl Batch {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// With padding.
    pub fn row_len(&self, index: usize) -> usize {
        self.rows[index].len.max(self.width)
    }

    pub fn is_truncated(&self, index: usize) -> bool {
        let row = &self.rows[index];
        row.tokens.iter().zip(&row.kept).any(|(tokens, kept)| kept.len() < tokens.ids().len())
    }

    /// The padding before and after a row.
    fn margins(&self, index: usize) -> (usize, usize) {
        let missing = self.row_len(index) - self.rows[index].len;
        let left = self.options.padding.as_ref().is_some_and(|pad| matches!(pad.direction, PaddingDirection::Left));
        if left { (missing, 0) } else { (0, missing) }
    }

    /// A row's offsets, if the call asked for them.
    pub fn offsets(&self, index: usize) -> impl ExactSizeIterator<Item = (usize, usize)> {
        let (offsets, (before, _)) = (&self.rows[index].offsets, self.margins(index));
        (0..self.row_len(index)).map(move |at| offsets.get(at.wrapping_sub(before)).copied().unwrap_or((0, 0)))
    }

    pub fn n_sequences(&self, snapshot: &Snapshot, index: usize) -> Result<usize> {
        let pair = self.rows[index].tokens.second.is_some();
        Ok(snapshot.template.layout(pair, self.options.add_special_tokens)?.n_sequences)
    }

    /// A row's ids, if they are one text's and nothing else.
    pub fn bare_ids(&self, snapshot: &Snapshot, index: usize) -> Option<&[u32]> {
        let row = &self.rows[index];
        let layout = snapshot.template.layout(row.tokens.second.is_some(), self.options.add_special_tokens).ok()?;
        let bare = matches!(layout.pieces[..], [(Source::Sequence(0), _)]) && row.len >= self.width;
        bare.then(|| &row.tokens.first.ids()[row.kept[0].clone()])
    }

    /// Calls `emit` with runs that add up to `row_len(index)` values.
    pub fn runs(&self, snapshot: &Snapshot, index: usize, column: Column, mut emit: impl FnMut(Run)) -> Result<()> {
        let (row, (before, after)) = (&self.rows[index], self.margins(index));
        let layout = snapshot.template.layout(row.tokens.second.is_some(), self.options.add_special_tokens)?;
        let pad = self.options.padding.as_ref().map_or(0, |padding| match column {
            Column::Ids => padding.pad_id,
            Column::TypeIds => padding.pad_type_id,
            Column::AttentionMask => 0,
            Column::SpecialTokensMask => 1,
        });
        emit(Run::Repeat { value: pad, count: before });
        for (source, type_id) in &layout.pieces {
            let ids = match (source, &row.tokens.second) {
                (Source::Special(id), _) => std::slice::from_ref(id),
                (Source::Sequence(1), Some(second)) => &second.ids()[row.kept[1].clone()],
                (Source::Sequence(_), _) => &row.tokens.first.ids()[row.kept[0].clone()],
            };
            let repeat = |value| Run::Repeat { value, count: ids.len() };
            emit(match column {
                Column::Ids => Run::Values(ids),
                Column::TypeIds => repeat(*type_id),
                Column::AttentionMask => repeat(1),
                Column::SpecialTokensMask => repeat(u32::from(matches!(source, Source::Special(_)))),
            });
        }
        emit(Run::Repeat { value: pad, count: after });
        Ok(())
    }
}
