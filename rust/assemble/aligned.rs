//! Whole `Encoding`s with tokens, offsets, word ids and overflow windows, built only on demand.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokenizers::{Encoding, truncate_encodings};

use super::{Source, template::set_second_type, truncate};
use crate::config::MAX_OVERFLOW_TOKENS;
use crate::encode::Row;
use crate::encode::sequence::Tokens;
use crate::fast::Spelling;
use crate::{Batch, Input, Item, Options, Result, Snapshot, general};

impl Snapshot {
    /// Row `index` of a batch, without its overflow windows. `item` is the input it was made from.
    pub fn encoding(&self, batch: &Batch, index: usize, item: &Item<Input>) -> Result<Encoding> {
        Ok(padded(self.processed(item, &batch.rows[index], &batch.options)?, batch))
    }

    /// The same with the windows. `spent` counts the tokens in all windows built for this batch.
    pub fn overflowing(
        &self,
        batch: &Batch,
        index: usize,
        item: &Item<Input>,
        spent: &AtomicUsize,
    ) -> Result<Encoding> {
        let (row, options) = (&batch.rows[index], &batch.options);
        let Some(params) = self.template.room(options, item.second.is_some()) else {
            return self.encoding(batch, index, item);
        };
        let whole = self.whole(item, row, options)?;
        let lengths = whole.map(|encoding| encoding.len());
        let kept = truncate::kept(&lengths, Some(&params))?;
        let counts = lengths.iter().zip(kept).map(|(&len, kept)| truncate::windows(len, kept.len(), params.stride));
        let (windows, width) = (counts.fold(1, usize::saturating_mul), batch.row_len(index));
        let tokens = windows.saturating_mul(width);
        MAX_OVERFLOW_TOKENS.admit(spent.load(Relaxed).saturating_add(tokens), || {
            format!("building {windows} overflow windows of {width} tokens for batch item {index} (max_length, stride)")
        })?;
        spent.fetch_add(tokens, Relaxed);
        let (first, mut second) = (whole.first.into_owned(), whole.second.map(Cow::into_owned));
        second.iter_mut().for_each(set_second_type);
        let (first, second) = truncate_encodings(first, second, &params)?;
        Ok(padded(self.template.process(Item { first, second }, options.add_special_tokens)?, batch))
    }

    /// The offsets of a row whose tokens are aligned, without padding.
    pub(crate) fn offsets(&self, item: &Item<Input>, row: &Row, options: &Options) -> Result<Vec<(usize, usize)>> {
        if self.template.trims_offsets {
            return Ok(self.processed(item, row, options)?.get_offsets().to_vec());
        }
        let (whole, mut offsets) = (self.whole(item, row, options)?, Vec::with_capacity(row.len));
        for (source, _) in &self.template.layout(item.second.is_some(), options.add_special_tokens)?.pieces {
            offsets.extend_from_slice(match (source, &whole.second) {
                (Source::Special(_), _) => &[(0, 0)],
                (Source::Sequence(1), Some(second)) => &second.get_offsets()[row.kept[1].clone()],
                (Source::Sequence(_), _) => &whole.first.get_offsets()[row.kept[0].clone()],
            });
        }
        Ok(offsets)
    }

    /// Truncated and post-processed, but not padded.
    fn processed(&self, item: &Item<Input>, row: &Row, options: &Options) -> Result<Encoding> {
        let whole = self.whole(item, row, options)?;
        // A row that stopped early counts from where it stopped, so its ranges do not apply.
        let room = self.template.room(options, item.second.is_some());
        let kept = truncate::kept(&whole.map(|encoding| encoding.len()), room.as_ref())?;
        let second = whole.second.map(|encoding| slice(&encoding, &kept[1]));
        self.template.process(Item { first: slice(&whole.first, &kept[0]), second }, options.add_special_tokens)
    }

    fn whole<'a>(&self, item: &Item<Input>, row: &'a Row, options: &Options) -> Result<Item<Cow<'a, Encoding>>> {
        row.tokens.try_map(|which, tokens| match tokens {
            Tokens::Aligned(encoding) => Ok(Cow::Borrowed(&**encoding)),
            Tokens::Ids(_) | Tokens::Part(..) => {
                let input = item.iter().nth(which).expect("the row was made from this item");
                let stop = general::stop(options.truncation.as_ref(), which);
                self.aligned(input, options.split_special_tokens, Spelling::Full, stop).map(Cow::Owned)
            }
        })
    }
}

fn slice(whole: &Encoding, range: &Range<usize>) -> Encoding {
    Encoding::new(
        whole.get_ids()[range.clone()].to_vec(),
        vec![0; range.len()],
        whole.get_tokens()[range.clone()].to_vec(),
        whole.get_word_ids()[range.clone()].to_vec(),
        whole.get_offsets()[range.clone()].to_vec(),
        vec![0; range.len()],
        vec![1; range.len()],
        Vec::new(),
        Default::default(),
    )
}

fn padded(mut encoding: Encoding, batch: &Batch) -> Encoding {
    if let Some(pad) = &batch.options.padding {
        encoding.pad(batch.width, pad.pad_id, pad.pad_type_id, &pad.pad_token, pad.direction);
    }
    encoding
}
