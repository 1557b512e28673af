//! The result of one call, from which its rows are read.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokenizers::{Encoding, PaddingParams, PaddingStrategy};

use super::{Input, Options};
use crate::assemble::{self, Row, truncate};
use crate::config::{MAX_OVERFLOW_TOKENS, MAX_PADDED_TOKENS};
use crate::error::Result;
use crate::pipeline::Pipeline;
use crate::tokens::{Item, Tokens};

/// One item's tokens.
pub struct Encoded {
    pub tokens: Item<Tokens>,
    /// The part of each sequence that truncation keeps.
    pub kept: [Range<usize>; 2],
    /// The same item with alignments, once they have been asked for.
    pub realigned: OnceLock<Box<Encoded>>,
}

impl Encoded {
    fn is_cut(&self, which: usize) -> bool {
        (which == 0 || self.tokens.second.is_some()) && self.kept[which].len() < self.tokens.get(which).ids().len()
    }

    /// How many windows cover each sequence.
    fn windows(&self, stride: usize) -> impl Iterator<Item = usize> {
        let count =
            move |(tokens, kept): (&Tokens, &Range<usize>)| truncate::windows(tokens.ids().len(), kept.len(), stride);
        self.tokens.iter().zip(&self.kept).map(count)
    }
}

/// Which item a row is from, and which overflow window of it. Window 0 is what truncation keeps.
#[derive(Clone, Copy)]
struct Origin {
    item: usize,
    window: usize,
}

pub struct Batch {
    pub options: Options,
    items: Vec<Encoded>,
    /// Empty while each item is one row.
    origins: Vec<Origin>,
    /// Shorter rows are padded to this.
    width: usize,
    /// The tokens in all overflow windows built so far.
    overflow_spent: AtomicUsize,
}

impl Batch {
    pub(super) fn new(pipeline: &Pipeline, items: Vec<Encoded>, options: Options) -> Result<Self> {
        let mut batch = Self { options, items, origins: Vec::new(), width: 0, overflow_spent: AtomicUsize::new(0) };
        if let Some(padding) = &batch.options.padding {
            batch.width = batch.padded_width(pipeline, padding)?;
        }
        Ok(batch)
    }

    fn padded_width(&self, pipeline: &Pipeline, padding: &PaddingParams) -> Result<usize> {
        let lengths = (0..self.rows()).map(|index| self.row(pipeline, index).unpadded_len());
        let (asked, length) = match padding.strategy {
            PaddingStrategy::Fixed(length) => ("max_length", length),
            PaddingStrategy::BatchLongest => ("the longest row", lengths.max().unwrap_or(0)),
        };
        let multiple = padding.pad_to_multiple_of.unwrap_or(1).max(1);
        let width = length.checked_next_multiple_of(multiple).unwrap_or(usize::MAX);
        MAX_PADDED_TOKENS.admit(width.saturating_mul(self.rows()), || {
            let rounded = if width == length { String::new() } else { format!(" with pad_to_multiple_of={multiple}") };
            format!("padding {} row(s) to {width} tokens ({asked}{rounded})", self.rows())
        })?;
        Ok(width)
    }

    /// Makes each overflow window a row, or returns false if only the crate can lay them out.
    pub fn unfold_windows(&mut self, pipeline: &Pipeline) -> Result<bool> {
        let mut origins = Vec::new();
        for (item, encoded) in self.items.iter().enumerate() {
            let (pair, add) = (encoded.tokens.second.is_some(), self.options.add_special_tokens);
            let known = |which| !encoded.is_cut(which) || pipeline.template.overflow_layout(pair, add, which).is_some();
            if (encoded.is_cut(0) && encoded.is_cut(1)) || !known(0) || !known(1) {
                return Ok(false);
            }
            let windows = self.admit_windows(&self.row_of(pipeline, encoded, 0), encoded, item)?;
            origins.extend((0..windows).map(|window| Origin { item, window }));
        }
        self.origins = origins;
        self.overflow_spent = AtomicUsize::new(0);
        Ok(true)
    }

    /// Counts an item's windows against the limit, and returns their number.
    fn admit_windows(&self, row: &Row, encoded: &Encoded, item: usize) -> Result<usize> {
        let stride = self.options.truncation.as_ref().map_or(0, |truncation| truncation.stride);
        let (windows, width) = (encoded.windows(stride).fold(1, usize::saturating_mul), row.padded_len());
        if windows > 1 {
            let tokens = windows.saturating_mul(width);
            MAX_OVERFLOW_TOKENS.admit(self.overflow_spent.load(Relaxed).saturating_add(tokens), || {
                format!(
                    "building {windows} overflow windows of {width} tokens for batch item {item} (max_length, stride)"
                )
            })?;
            self.overflow_spent.fetch_add(tokens, Relaxed);
        }
        Ok(windows)
    }

    pub fn rows(&self) -> usize {
        self.items.len().max(self.origins.len())
    }

    fn origin(&self, index: usize) -> Origin {
        self.origins.get(index).copied().unwrap_or(Origin { item: index, window: 0 })
    }

    /// The index of the item that a row is from.
    pub fn item_of(&self, index: usize) -> usize {
        self.origin(index).item
    }

    /// Whether a row's `Encoding` has overflow windows.
    pub fn overflows(&self, index: usize) -> bool {
        let Origin { item, window } = self.origin(index);
        window == 0 && (self.items[item].is_cut(0) || self.items[item].is_cut(1))
    }

    /// A row whose tokens are aligned only if the call asked for that.
    #[inline]
    pub fn row<'a>(&'a self, pipeline: &'a Pipeline, index: usize) -> Row<'a> {
        let Origin { item, window } = self.origin(index);
        self.row_of(pipeline, &self.items[item], window)
    }

    /// Whether `aligned_row` has nothing left to encode.
    pub fn is_aligned(&self, index: usize) -> bool {
        let encoded = &self.items[self.item_of(index)];
        encoded.tokens.first.aligned().is_some() || encoded.realigned.get().is_some()
    }

    /// A row with aligned tokens. `given` is the input that it was made from.
    pub fn aligned_row<'a>(&'a self, pipeline: &'a Pipeline, index: usize, given: &Item<Input>) -> Result<Row<'a>> {
        Ok(self.row_of(pipeline, self.aligned_item(pipeline, index, given)?, self.origin(index).window))
    }

    /// A row's `Encoding` with its overflow windows.
    pub fn encoding(&self, pipeline: &Pipeline, index: usize, given: &Item<Input>) -> Result<Encoding> {
        let (row, vocabulary) = (self.aligned_row(pipeline, index, given)?, &pipeline.lexicon.vocabulary);
        let Some(room) = self.options.room(pipeline, given.second.is_some()).filter(|_| self.overflows(index)) else {
            return Ok(row.encoding(vocabulary, true));
        };
        let windows = self.admit_windows(&row, self.aligned_item(pipeline, index, given)?, self.item_of(index))?;
        let template = (&*pipeline.template, self.options.add_special_tokens);
        assemble::with_windows(&row, template, &room, vocabulary, windows * row.padded_len())
    }

    fn aligned_item(&self, pipeline: &Pipeline, index: usize, given: &Item<Input>) -> Result<&Encoded> {
        let encoded = &self.items[self.item_of(index)];
        if !self.is_aligned(index) {
            // Not `get_or_init`, in which other threads, or a forked child, would wait.
            let realigned = super::item(pipeline, given, &Options { aligned: true, ..self.options.clone() })?;
            _ = encoded.realigned.set(Box::new(realigned));
        }
        Ok(encoded.realigned.get().map_or(encoded, Box::as_ref))
    }

    #[inline(always)]
    fn row_of<'a>(&'a self, pipeline: &'a Pipeline, encoded: &'a Encoded, window: usize) -> Row<'a> {
        let (pair, add) = (encoded.tokens.second.is_some(), self.options.add_special_tokens);
        let (mut kept, mut layout) = (encoded.kept.clone(), pipeline.template.layout(pair, add).ok());
        if let (1.., Some(truncation)) = (window, &self.options.truncation) {
            let which = usize::from(encoded.is_cut(1));
            kept[which] =
                truncate::window(encoded.tokens.get(which).ids().len(), kept[which].len(), truncation, window);
            layout = pipeline.template.overflow_layout(pair, add, which);
        }
        let layout = layout.expect("it was checked when the row was made");
        Row { tokens: &encoded.tokens, kept, layout, padding: self.options.padding.as_ref(), width: self.width }
    }
}
