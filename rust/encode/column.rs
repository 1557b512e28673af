//! A column of texts to chunks of ids, each in the two buffers that Arrow keeps them in.

use super::{Input, Options, SHORT};
use crate::assemble::{Column, Run, Source};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;
use crate::text::Text;
use crate::tokens::Item;
use crate::{memory, parallel};

/// The ids of some rows. Row `n` is `ids[offsets[n]..offsets[n + 1]]`.
pub struct Chunk {
    pub ids: Vec<u32>,
    pub offsets: Vec<u32>,
}

/// An error, with the index of its row.
type RowResult<T> = std::result::Result<T, (usize, Error)>;

/// Some scripts take several times as long as others, so a thread's share is cut into this many chunks.
const CHUNKS_PER_THREAD: usize = 4;
/// What a row costs beside its bytes.
const ROW_EFFORT: usize = 16;
/// Rows that go through one batch, whose text and ids stay in the CPU's cache.
const BATCH_ROWS: usize = 64;

/// Row `n` is `bytes[offsets[n]..offsets[n + 1]]`.
pub fn chunks(pipeline: &Pipeline, bytes: &[u8], offsets: &[i64], options: &Options) -> RowResult<Vec<Chunk>> {
    let text = |row: usize| bytes.get(offsets[row] as usize..offsets[row + 1] as usize);
    let rows = offsets.len().saturating_sub(1);
    if let Some(row) = (0..rows).find(|&row| text(row).is_none()) {
        return Err((row, Error::Value("its offsets lie outside the column's text".into())));
    }
    let size = |start: usize, end: usize| offsets[end].abs_diff(offsets[start]) as usize + ROW_EFFORT * (end - start);
    let (effort, threads) = (size(0, rows), parallel::limit());
    let share = if threads == 1 { effort } else { (effort / (CHUNKS_PER_THREAD * threads)).max(32 << 10) };
    let mut starts = vec![0];
    for row in 1..=rows {
        if row == rows || size(starts[starts.len() - 1], row) >= share {
            starts.push(row);
        }
    }
    let each = parallel::map(starts.len() - 1, effort, |index| {
        let (start, end) = (starts[index], starts[index + 1]);
        let mut chunk = Chunk::with_room(size(start, end) / 2, end - start);
        for first in (start..end).step_by(BATCH_ROWS) {
            let texts = (first..end.min(first + BATCH_ROWS)).filter_map(text);
            let items = Vec::from_iter(texts.map(|text| Item { first: Input::Text(Text::Utf8(text)), second: None }));
            chunk.add(pipeline, &items, options).map_err(|(row, error)| (first + row, error))?;
            pipeline.grow_cache();
        }
        chunk.ids.shrink_to_fit();
        Ok(chunk)
    });
    each.into_iter().collect()
}

impl Chunk {
    fn with_room(ids: usize, rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { ids: memory::huge_vec(ids), offsets }
    }

    /// Long texts are written straight into `ids`. Short ones gain more from sharing a batch.
    fn add(&mut self, pipeline: &Pipeline, items: &[Item<Input>], options: &Options) -> RowResult<()> {
        let bytes: usize = items.iter().flat_map(|item| item.first.texts()).map(|text| text.len()).sum();
        let are_short = bytes <= items.len() * SHORT / 2;
        if are_short && self.add_batch(pipeline, items, options).is_ok() {
            return Ok(());
        }
        let mut rows = items.iter().enumerate();
        rows.try_for_each(|(row, item)| self.add_row(pipeline, item, options).map_err(|error| (row, error)))
    }

    fn add_batch(&mut self, pipeline: &Pipeline, items: &[Item<Input>], options: &Options) -> Result<()> {
        let batch = super::batch(pipeline, items, options.clone())?;
        for row in (0..batch.rows()).map(|index| batch.row(pipeline, index)) {
            memory::reserve(&mut self.ids, row.padded_len());
            row.runs(Column::Ids, |run| match run {
                Run::Values(values) => self.ids.extend_from_slice(values),
                Run::Repeat { value, count } => self.ids.resize(self.ids.len() + count, value),
            });
            self.offsets.push(self.ids.len() as u32);
        }
        Ok(())
    }

    fn add_row(&mut self, pipeline: &Pipeline, item: &Item<Input>, options: &Options) -> Result<()> {
        let (Ok(fast), Input::Text(text), None) = (&pipeline.fast, &item.first, &options.truncation) else {
            return self.add_batch(pipeline, std::slice::from_ref(item), options);
        };
        item.first.admit()?;
        for slot in &pipeline.template.layout(false, options.add_special_tokens)?.slots {
            if let Source::Special { id, .. } = slot.source {
                memory::reserve(&mut self.ids, 1);
                self.ids.push(id);
            } else {
                fast.encode(*text, options.split_special_tokens, options.scope, &mut self.ids)?;
            }
        }
        self.offsets.push(self.ids.len() as u32);
        Ok(())
    }
}
