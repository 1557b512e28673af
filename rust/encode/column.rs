//! A column of texts to a column of ids, each in the two buffers that Arrow keeps them in.

use super::{Input, Options};
use crate::assemble::{Column, Run};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;
use crate::text::Text;
use crate::tokens::Item;
use crate::{memory, parallel};

/// The ids of some rows, and where each row's end.
pub struct Block {
    pub ids: Vec<u32>,
    pub ends: Vec<usize>,
}

/// A block's text and ids stay in the CPU's cache.
const BLOCK_BYTES: usize = 32 << 10;
const BLOCK_ROWS: usize = 1024;

/// Row `n` is `bytes[offsets[n]..offsets[n + 1]]`. An error comes with the index of its row.
pub fn blocks(
    pipeline: &Pipeline,
    bytes: &[u8],
    offsets: &[i64],
    options: &Options,
) -> std::result::Result<Vec<Block>, (usize, Error)> {
    let (rows, mut starts) = (offsets.len().saturating_sub(1), vec![0]);
    for row in 1..=rows {
        let start = starts[starts.len() - 1];
        if row == rows || row - start == BLOCK_ROWS || offsets[row].abs_diff(offsets[start]) >= BLOCK_BYTES as u64 {
            starts.push(row);
        }
    }
    let effort = offsets.first().zip(offsets.last()).map_or(0, |(&first, &last)| last.abs_diff(first) as usize);
    pipeline.expect_corpus(effort);
    let each = parallel::map(starts.len() - 1, effort + 16 * rows, |index| {
        let (start, end) = (starts[index], starts[index + 1]);
        block(pipeline, bytes, &offsets[start..=end], options).map_err(|error| {
            let alone = |row| Some((row, block(pipeline, bytes, &offsets[row..=row + 1], options).err()?));
            (start..end).find_map(alone).unwrap_or((start, error))
        })
    });
    each.into_iter().collect()
}

fn block(pipeline: &Pipeline, bytes: &[u8], offsets: &[i64], options: &Options) -> Result<Block> {
    let item = |ends: &[i64]| {
        let text = bytes.get(ends[0] as usize..ends[1] as usize);
        let text = text.ok_or_else(|| Error::Value("its offsets lie outside the column's text".into()))?;
        Ok(Item { first: Input::Text(Text::Utf8(text)), second: None })
    };
    let items = offsets.windows(2).map(item).collect::<Result<Vec<_>>>()?;
    let batch = super::batch(pipeline, &items, options.clone())?;
    let rows = (0..batch.rows()).map(|index| batch.row(pipeline, index));
    let (mut ids, mut ends) = (Vec::new(), Vec::with_capacity(items.len()));
    memory::reserve(&mut ids, rows.clone().map(|row| row.padded_len()).sum());
    for row in rows {
        row.runs(Column::Ids, |run| match run {
            Run::Values(values) => ids.extend_from_slice(values),
            Run::Repeat { value, count } => ids.resize(ids.len() + count, value),
        });
        ends.push(ids.len());
    }
    Ok(Block { ids, ends })
}
