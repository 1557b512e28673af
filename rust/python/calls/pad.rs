//! `pad` for a batch of lists of ints, which is what data collators give it.

use std::mem::MaybeUninit;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString};
use tokenizers::{PaddingDirection, PaddingStrategy};

use super::arguments::Arguments;
use super::encode::{batch_encoding, settled_options};
use super::{Call, Served, word};
use crate::python::convert::inputs;
use crate::python::convert::outputs::{self, Object};
use crate::python::dispatch::shim::shim;

type List<'py> = Bound<'py, PyList>;

/// A larger result is left to Python, which lets other threads run and copes with a lack of memory.
const MOST_IDS: usize = 1 << 21;

/// How much each row lacks, and on which side.
struct Gaps {
    lengths: Vec<usize>,
    width: usize,
    side: PaddingDirection,
}

pub fn pad<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let py = call.py();
    let Some((given, mut arguments)) = Arguments::of_pad(call) else { return Ok(None) };
    let Some(padding) = settled_options(call, &mut arguments).and_then(|options| options.padding) else {
        return Ok(None);
    };
    let Some(data) = columns(&given)? else { return Ok(None) };
    let Some(ids) = data.get_item(intern!(py, "input_ids"))?.as_ref().and_then(rows) else { return Ok(None) };
    let lengths = Vec::from_iter(ids.iter().map(|row| row.len()));
    let first = ids.iter().find_map(|row| row.get_item(0).ok());
    let width = match padding.strategy {
        PaddingStrategy::Fixed(width) => width,
        PaddingStrategy::BatchLongest => lengths.iter().copied().max().unwrap_or(0),
    };
    let width = width.checked_next_multiple_of(padding.pad_to_multiple_of.unwrap_or(1));
    let Some(width) = width.filter(|&width| lengths.iter().all(|&len| len <= width)) else { return Ok(None) };
    if !first.is_some_and(|id| id.is_exact_instance_of::<PyInt>()) || width.saturating_mul(lengths.len()) > MOST_IDS {
        return Ok(None);
    }

    let (gaps, as_array) = (Gaps { lengths, width, side: padding.direction }, arguments.tensors.is_some());
    let (mask, wants_mask) = (intern!(py, "attention_mask"), arguments.attention_mask == Some(true));
    let padded = PyDict::new(py);
    for (key, column) in &data {
        let filler = match word(&key) {
            _ if column.len()? != gaps.lengths.len() => return Ok(None),
            Some("input_ids") => Some(padding.pad_id),
            Some("token_type_ids") => Some(padding.pad_type_id),
            Some("special_tokens_mask") => Some(1),
            Some("attention_mask") if wants_mask => Some(0),
            Some("attention_mask") => return Ok(None),
            _ => None,
        };
        let column = match (filler, rows(&column)) {
            (None, _) => Some(column),
            (Some(filler), Some(rows)) if as_array => gaps.array(&rows, filler)?,
            (Some(filler), Some(rows)) => Some(gaps.lists(py, rows, filler)?),
            (Some(_), None) => None,
        };
        let Some(column) = column else { return Ok(None) };
        padded.set_item(key, column)?;
    }
    if wants_mask && !data.contains(mask)? {
        padded.set_item(mask, gaps.mask(py, as_array)?)?;
    }
    batch_encoding(padded, None, arguments.tensors.as_ref()).map(Some)
}

/// A new list for each key, from a list of examples or from a mapping of lists.
fn columns<'py>(given: &Object<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
    let (py, data) = (given.py(), PyDict::new(given.py()));
    let batch_encoding = &shim(py)?.batch_encoding;
    let as_dict = |mapping: Object<'py>| {
        let is_result = mapping.get_type().is(batch_encoding);
        (if is_result { mapping.getattr(intern!(py, "data")).ok()? } else { mapping }).cast_into_exact::<PyDict>().ok()
    };
    if let Some(mapping) = as_dict(given.clone()) {
        for (key, column) in mapping.copy()? {
            let Ok(column) = column.cast_exact::<PyList>() else { return Ok(None) };
            data.set_item(key, column.get_slice(0, usize::MAX))?;
        }
        return Ok(Some(data));
    }
    let examples = inputs::elements(given)?.filter(|_| inputs::is_list(given)).unwrap_or_default();
    let Some(examples) = examples.into_iter().map(as_dict).collect::<Option<Vec<_>>>() else { return Ok(None) };
    for key in examples.iter().take(1).flat_map(|first| first.keys()) {
        let values = examples.iter().map(|example| example.get_item(&key)).collect::<PyResult<Option<Vec<_>>>>()?;
        let Some(values) = values.filter(|_| key.is_exact_instance_of::<PyString>()) else { return Ok(None) };
        data.set_item(key, outputs::list(py, values.into_iter(), Ok)?)?;
    }
    Ok(Some(data))
}

fn rows<'py>(column: &Object<'py>) -> Option<Vec<List<'py>>> {
    column.cast::<PyList>().ok()?.iter().map(|row| row.cast_into_exact().ok()).collect()
}

impl Gaps {
    /// Where a row of that length lies in a padded one.
    fn place(&self, len: usize) -> std::ops::Range<usize> {
        match self.side {
            PaddingDirection::Right => 0..len,
            PaddingDirection::Left => self.width - len..self.width,
        }
    }

    /// As in transformers, a row that lacks nothing is the caller's own list.
    fn lists<'py>(&self, py: Python<'py>, rows: Vec<List<'py>>, filler: u32) -> PyResult<Object<'py>> {
        let filler = PyList::new(py, [filler])?;
        let padded = |(row, &len): (List<'py>, &usize)| {
            let gap = filler.as_sequence().repeat(self.width - len)?;
            match self.side {
                _ if len == self.width => Ok(row.into_any()),
                PaddingDirection::Right => row.add(gap),
                PaddingDirection::Left => gap.add(row),
            }
        };
        Ok(outputs::list(py, rows.into_iter().zip(&self.lengths), padded)?.into_any())
    }

    /// `None` unless the rows hold plain ints, as many as the ids.
    fn array<'py>(&self, rows: &[List<'py>], filler: u32) -> PyResult<Option<Object<'py>>> {
        let (py, mut values) = (rows[0].py(), vec![i64::from(filler); self.width * rows.len()]);
        for ((row, &len), padded) in rows.iter().zip(&self.lengths).zip(values.chunks_mut(self.width)) {
            let mut slots = padded[self.place(len)].iter_mut();
            for item in row {
                let value = item.cast_exact::<PyInt>().ok().and_then(|int| int.extract().ok());
                let Some((slot, value)) = slots.next().zip(value) else { return Ok(None) };
                *slot = value;
            }
            if slots.len() > 0 {
                return Ok(None);
            }
        }
        let fill = |out: &mut [MaybeUninit<i64>]| out.iter_mut().zip(values).for_each(|(slot, id)| _ = slot.write(id));
        outputs::array(py, &[rows.len(), self.width], fill).map(Some)
    }

    fn mask<'py>(&self, py: Python<'py>, as_array: bool) -> PyResult<Object<'py>> {
        if !as_array {
            let one = PyList::new(py, [1])?;
            let ones = self.lengths.iter().map(|&len| Ok(one.as_sequence().repeat(len)?.cast_into()?));
            return self.lists(py, ones.collect::<PyResult<_>>()?, 0);
        }
        outputs::array::<i64>(py, &[self.lengths.len(), self.width], |out| {
            for (row, &len) in out.chunks_mut(self.width).zip(&self.lengths) {
                row.fill(MaybeUninit::new(0));
                row[self.place(len)].fill(MaybeUninit::new(1));
            }
        })
    }
}
