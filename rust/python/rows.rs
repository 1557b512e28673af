//! A finished batch as Python reads it: lists, arrays and, on demand, alignments.

use std::sync::OnceLock;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokenizers::Encoding;

use super::engine::Engine;
use super::inputs::Held;
use super::ints::Ints;
use super::outputs::{self, Object};
use super::work;
use crate::assemble::{Column, Row, Run};
use crate::encode::{self, Batch, Input};
use crate::error::{Result, contain};
use crate::memory;
use crate::snapshot::Snapshot;
use crate::tokens::Item;
use crate::vocabulary::Vocabulary;

#[pyclass(frozen, module = "tokpool._native")]
pub struct Rows {
    pub engine: Py<Engine>,
    pub batch: Batch,
    /// The inputs, from which alignments are made if they are read.
    pub items: Vec<Item<Held>>,
}

#[inline]
pub fn column<'py>(py: Python<'py>, ints: Ints, row: &Row, column: Column) -> PyResult<Object<'py>> {
    let (mut runs, mut last) = (0, None);
    row.runs(column, |run| (runs, last) = (runs + 1, Some(run)));
    match last {
        Some(Run::Values(ids)) if runs == 1 => outputs::ids(py, ints, ids),
        _ => outputs::ids(py, ints, &contain(|| Ok(row.column(column)))?),
    }
}

impl Rows {
    pub fn snapshot(&self) -> &Snapshot {
        &self.engine.get().snapshot
    }

    fn vocabulary(&self) -> &Vocabulary {
        &self.snapshot().lexicon.vocabulary
    }

    pub fn ints(&self) -> Ints {
        self.engine.get().ints
    }

    pub fn row(&self, index: usize) -> Row<'_> {
        self.batch.row(self.snapshot(), index)
    }

    /// Runs `read` with the input of a row, to align it if that has not been done.
    fn with_input<T: Send>(
        &self,
        py: Python,
        index: usize,
        read: impl FnOnce(&Item<Input>) -> Result<T> + Send,
    ) -> PyResult<T> {
        let given = self.items[self.batch.item_of(index)].try_map(|_, held| held.input(py))?;
        let encoding = if self.batch.is_aligned(index) {
            0
        } else {
            encode::effort(self.snapshot(), std::slice::from_ref(&given), true)
        };
        work::run(py, encoding + self.row(index).padded_len(), || read(&given))
    }

    fn aligned<'a, T: Send>(&'a self, py: Python, index: usize, read: impl FnOnce(Row<'a>) -> T + Send) -> PyResult<T> {
        self.with_input(py, index, |given| self.batch.aligned_row(self.snapshot(), index, given).map(read))
    }

    pub fn offsets<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Object<'py>> {
        outputs::offsets(py, self.ints(), &self.aligned(py, index, |row| row.offsets(self.vocabulary()))?)
    }

    pub fn tokens<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Object<'py>> {
        outputs::strings(py, &self.aligned(py, index, |row| row.spellings(self.vocabulary()))?)
    }

    /// The length that all rows have, if they make a non-empty matrix.
    pub fn width(&self) -> Option<usize> {
        let width = self.row(0).padded_len();
        (width > 0 && (1..self.batch.rows()).all(|index| self.row(index).padded_len() == width)).then_some(width)
    }

    /// An array of `shape`, whose values `append` gives row by row.
    fn array<'py>(
        &self,
        py: Python<'py>,
        shape: &[usize],
        append: impl Fn(Row, &mut Vec<i64>) + Sync,
    ) -> PyResult<Object<'py>> {
        let count = shape.iter().product();
        let values = work::run(py, count / 8, || {
            let mut values = Vec::new();
            memory::reserve(&mut values, count);
            (0..self.batch.rows()).for_each(|index| append(self.row(index), &mut values));
            Ok(values)
        })?;
        outputs::array(py, shape, &values)
    }

    pub fn column_array<'py>(&self, py: Python<'py>, width: usize, column: Column) -> PyResult<Object<'py>> {
        self.array(py, &[self.batch.rows(), width], |row, values| row.runs(column, |run| run.append_to(values)))
    }

    /// The call must have asked for aligned tokens.
    pub fn offset_array<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Object<'py>> {
        self.array(py, &[self.batch.rows(), width, 2], |row, values| {
            values.extend(
                row.offsets(self.vocabulary()).into_iter().flat_map(|(start, end)| [start, end].map(i64::from)),
            );
        })
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.batch.rows()
    }

    fn __getitem__(slf: Py<Self>, index: isize) -> PyResult<RowReader> {
        let count = slf.get().batch.rows();
        match if index < 0 { count.checked_add_signed(index) } else { Some(index as usize) } {
            Some(index) if index < count => Ok(RowReader { rows: slf, index, unspelled: OnceLock::new() }),
            _ => Err(PyIndexError::new_err("list index out of range")),
        }
    }
}

/// Answers as a row's `tokenizers.Encoding` would, without building one in Python.
#[pyclass(frozen, module = "tokpool._native")]
pub struct RowReader {
    rows: Py<Rows>,
    index: usize,
    unspelled: OnceLock<Encoding>,
}

impl RowReader {
    fn column<'py>(&self, py: Python<'py>, which: Column) -> PyResult<Object<'py>> {
        column(py, self.rows.get().ints(), &self.rows.get().row(self.index), which)
    }

    fn unspelled(&self, py: Python) -> PyResult<&Encoding> {
        let rows = self.rows.get();
        if self.unspelled.get().is_none() {
            _ = self.unspelled.set(rows.aligned(py, self.index, |row| row.encoding(rows.vocabulary(), false))?);
        }
        Ok(self.unspelled.get().expect("it was just set"))
    }
}

#[pymethods]
impl RowReader {
    fn __len__(&self) -> usize {
        self.rows.get().row(self.index).padded_len()
    }

    /// Whether the `Encoding` has overflow windows.
    fn overflows(&self) -> bool {
        self.rows.get().batch.overflows(self.index)
    }

    /// The pickled state of the `Encoding`, from which alone the tokenizers package builds one.
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let rows = self.rows.get();
        let encoding =
            rows.with_input(py, self.index, |given| rows.batch.encoding(rows.snapshot(), self.index, given))?;
        let effort = 20 * encoding.len() * (1 + encoding.get_overflowing().len());
        Ok(PyBytes::new(py, &work::run(py, effort, move || Ok(serde_json::to_vec(&encoding)?))?))
    }

    #[getter]
    fn ids<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.column(py, Column::Ids)
    }

    #[getter]
    fn type_ids<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.column(py, Column::TypeIds)
    }

    #[getter]
    fn attention_mask<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.column(py, Column::AttentionMask)
    }

    #[getter]
    fn special_tokens_mask<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.column(py, Column::SpecialTokensMask)
    }

    #[getter]
    fn n_sequences(&self) -> usize {
        self.rows.get().row(self.index).n_sequences()
    }

    #[getter]
    fn offsets<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.rows.get().offsets(py, self.index)
    }

    #[getter]
    fn tokens<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.rows.get().tokens(py, self.index)
    }

    #[getter]
    fn word_ids<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let rows = self.rows.get();
        outputs::optional_ids(py, rows.ints(), &rows.aligned(py, self.index, |row| row.words())?)
    }

    #[getter]
    fn sequence_ids<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let encoding = self.unspelled(py)?;
        let ids = contain(|| Ok(Vec::from_iter(encoding.get_sequence_ids().into_iter().map(|id| Some(id? as u32)))))?;
        outputs::optional_ids(py, self.rows.get().ints(), &ids)
    }

    #[pyo3(signature = (word_index, sequence_index = 0))]
    fn word_to_tokens(&self, py: Python, word_index: u32, sequence_index: usize) -> PyResult<Option<(usize, usize)>> {
        Ok(self.unspelled(py)?.word_to_tokens(word_index, sequence_index))
    }

    #[pyo3(signature = (word_index, sequence_index = 0))]
    fn word_to_chars(&self, py: Python, word_index: u32, sequence_index: usize) -> PyResult<Option<(usize, usize)>> {
        Ok(self.unspelled(py)?.word_to_chars(word_index, sequence_index))
    }

    fn token_to_sequence(&self, py: Python, token_index: usize) -> PyResult<Option<usize>> {
        Ok(self.unspelled(py)?.token_to_sequence(token_index))
    }

    fn token_to_chars(&self, py: Python, token_index: usize) -> PyResult<Option<(usize, usize)>> {
        Ok(self.unspelled(py)?.token_to_chars(token_index).map(|(_, offsets)| offsets))
    }

    fn token_to_word(&self, py: Python, token_index: usize) -> PyResult<Option<u32>> {
        Ok(self.unspelled(py)?.token_to_word(token_index).map(|(_, word)| word))
    }

    #[pyo3(signature = (char_pos, sequence_index = 0))]
    fn char_to_token(&self, py: Python, char_pos: usize, sequence_index: usize) -> PyResult<Option<usize>> {
        Ok(self.unspelled(py)?.char_to_token(char_pos, sequence_index))
    }

    #[pyo3(signature = (char_pos, sequence_index = 0))]
    fn char_to_word(&self, py: Python, char_pos: usize, sequence_index: usize) -> PyResult<Option<u32>> {
        Ok(self.unspelled(py)?.char_to_word(char_pos, sequence_index))
    }
}
