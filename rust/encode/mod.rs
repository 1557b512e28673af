//! One call: every item encoded and truncated, and the batch's width settled.

pub mod sequence;

use std::ops::Range;
use std::sync::Arc;

use tokenizers::{PaddingParams, PaddingStrategy, TruncationParams};

use crate::assemble::truncate;
use crate::config::MAX_PADDED_TOKENS;
use crate::encode::sequence::{Enough, Input, Tokens};
use crate::fast::Spelling;
use crate::{Error, Result, Snapshot, general, parallel};

/// What transformers writes into the shared backend before each call.
#[derive(Clone, Default)]
pub struct Options {
    pub add_special_tokens: bool,
    pub split_special_tokens: bool,
    pub truncation: Option<TruncationParams>,
    pub padding: Option<PaddingParams>,
    pub offsets: bool,
}

pub struct Item<S> {
    pub first: S,
    pub second: Option<S>,
}

impl<S> Item<S> {
    pub fn iter(&self) -> impl Iterator<Item = &S> {
        std::iter::once(&self.first).chain(&self.second)
    }

    pub fn map<'a, T>(&'a self, each: impl Fn(&'a S) -> T) -> Item<T> {
        Item { first: each(&self.first), second: self.second.as_ref().map(each) }
    }

    pub fn try_map<'a, T, E>(
        &'a self,
        mut each: impl FnMut(usize, &'a S) -> std::result::Result<T, E>,
    ) -> std::result::Result<Item<T>, E> {
        Ok(Item { first: each(0, &self.first)?, second: self.second.as_ref().map(|s| each(1, s)).transpose()? })
    }
}

pub struct Row {
    pub tokens: Item<Tokens>,
    /// The part of each sequence that truncation keeps.
    pub kept: [Range<usize>; 2],
    /// With special tokens, without padding.
    pub len: usize,
    /// Of all `len` tokens, if the call asked for them.
    pub offsets: Vec<(usize, usize)>,
}

pub struct Batch {
    pub options: Options,
    pub(crate) rows: Vec<Row>,
    /// Shorter rows are padded to this.
    pub(crate) width: usize,
}

/// A batch of texts of at most `SHORT` characters is encoded `GROUP` at a time.
const SHORT: usize = 1024;
const GROUP: usize = 8;

impl Snapshot {
    /// An estimate of the work, in characters of English on the fast path. Counting stops at `cap`.
    pub fn effort(&self, items: &[Item<Input>], cap: usize) -> usize {
        let texts = || items.iter().flat_map(Item::iter).flat_map(Input::texts);
        let chars = texts().map(|text| text.len() + 16).sum::<usize>();
        match &*self.fast {
            Err(_) => chars.saturating_mul(100),
            Ok(_) if chars >= cap => chars,
            Ok(_) => chars + 6 * texts().map(|text| text.count_non_ascii()).sum::<usize>(),
        }
    }

    pub fn encode(&self, items: &[Item<Input>], options: Options) -> Result<Batch> {
        if let Some(truncation) = &options.truncation {
            truncate::check_stride(truncation, self.template.added(false))?;
        }
        let effort = if items.len() > 1 { self.effort(items, 16 * parallel::EFFORT_PER_THREAD) } else { 0 };
        let short =
            |item: &Item<Input>| matches!(item, Item { first: Input::Text(text), second: None } if text.len() <= SHORT);
        let size = if self.fast.is_ok() && !options.offsets && items.iter().all(short) { GROUP } else { 1 };
        let groups = parallel::map(items.len().div_ceil(size), effort, |group| {
            let (first, items) = (group * size, &items[group * size..items.len().min((group + 1) * size)]);
            let mut ready = self.grouped(items, &options).into_iter().flatten();
            let mut rows = Vec::with_capacity(items.len());
            for (item, index) in items.iter().zip(first..) {
                rows.push(self.row(item, ready.next(), &options).map_err(|error| (index, error))?);
            }
            Ok(rows)
        });
        let mut rows = Vec::with_capacity(items.len());
        for group in groups {
            let placed = |(index, error): (usize, Error)| {
                if items.len() > 1 { error.at(format!("batch item {index}")) } else { error }
            };
            rows.extend(group.map_err(placed)?);
        }
        let width = options.padding.as_ref().map_or(Ok(0), |padding| width(&rows, padding))?;
        Ok(Batch { options, rows, width })
    }

    /// The ids of several single texts. After an error they are left to `row`, which names the culprit.
    fn grouped(&self, items: &[Item<Input>], options: &Options) -> Option<impl Iterator<Item = Tokens> + use<>> {
        let fast = self.fast.as_ref().as_ref().ok().filter(|_| items.len() > 1)?;
        let texts = Vec::from_iter(items.iter().flat_map(|item| item.first.texts()).copied());
        let (ids, ends) = fast.encode_group(&texts, options.split_special_tokens).ok()?;
        let (ids, mut start) = (Arc::new(ids), 0);
        Some(ends.into_iter().map(move |end| Tokens::Part(ids.clone(), std::mem::replace(&mut start, end)..end)))
    }

    fn row(&self, item: &Item<Input>, ready: Option<Tokens>, options: &Options) -> Result<Row> {
        let pair = item.second.is_some();
        let truncation = self.template.room(options, pair);
        let named = |which: usize| move |error: Error| error.at(["text", "text_pair"][which]);
        item.try_map(|which, input| input.admit().map_err(named(which)))?;
        // Where the package stops makes no difference to the plain ids of one text.
        let plain = !pair && self.fast.is_ok() && truncation.as_ref().is_some_and(|room| room.stride == 0);
        let stop = |which| general::stop(options.truncation.as_ref(), which).filter(|_| options.offsets || !plain);
        let encode = |enough| {
            item.try_map(|which, input| {
                let split = options.split_special_tokens;
                let aligned =
                    |spelling| Ok(Tokens::Aligned(Box::new(self.aligned(input, split, spelling, stop(which))?)));
                let tokens = match stop(which) {
                    _ if options.offsets => aligned(self.spelling()),
                    Some(_) => aligned(Spelling::Full),
                    None => self.tokens(input, split, enough),
                };
                tokens.map_err(named(which))
            })
        };
        let enough = truncation.as_ref().map(|room| Enough { count: room.max_length, drop: room.direction });
        let ready = ready.filter(|_| stop(0).is_none());
        let mut tokens = ready.map_or_else(|| encode(enough), |first| Ok(Item { first, second: None }))?;
        let overlong = |tokens: &Tokens| matches!((tokens, enough), (Tokens::Ids(ids), Some(e)) if ids.len() > e.count);
        if pair && tokens.iter().all(overlong) {
            // The longer of the two gets the odd token, so their true lengths matter.
            tokens = encode(None)?;
        }
        let kept = truncate::kept(&tokens.map(|tokens| tokens.ids().len()), truncation.as_ref())?;
        let len = self.template.layout(pair, options.add_special_tokens)?.len(&kept);
        let mut row = Row { tokens, kept, len, offsets: Vec::new() };
        if options.offsets {
            row.offsets = self.offsets(item, &row, options)?;
            if self.spelling() == Spelling::Blank {
                row.tokens = row.tokens.map(|tokens| Tokens::Ids(tokens.ids().to_vec()));
            }
        }
        Ok(row)
    }

    /// Spelling out tokens costs more than finding their offsets, so it is left out where possible.
    fn spelling(&self) -> Spelling {
        let traceable = self.fast.as_ref().as_ref().is_ok_and(|fast| fast.traces());
        if traceable && !self.template.trims_offsets { Spelling::Blank } else { Spelling::Full }
    }
}

fn width(rows: &[Row], padding: &PaddingParams) -> Result<usize> {
    let (asked, length) = match padding.strategy {
        PaddingStrategy::Fixed(length) => ("max_length", length),
        PaddingStrategy::BatchLongest => ("the longest row", rows.iter().map(|row| row.len).max().unwrap_or(0)),
    };
    let multiple = padding.pad_to_multiple_of.unwrap_or(1).max(1);
    let width = length.checked_next_multiple_of(multiple).unwrap_or(usize::MAX);
    MAX_PADDED_TOKENS.admit(width.saturating_mul(rows.len()), || {
        let rounded = if width == length { String::new() } else { format!(" with pad_to_multiple_of={multiple}") };
        format!("padding {} row(s) to {width} tokens ({asked}{rounded})", rows.len())
    })?;
    Ok(width)
}
