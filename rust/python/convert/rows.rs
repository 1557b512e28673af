//! A finished batch as Python reads it: lists, arrays and, on demand, alignments.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokenizers::Encoding;

use super::inputs::Held;
use super::ints::Ints;
use super::outputs::{self, NewList, Object};
use super::strings;
use crate::assemble::{Column, Row, Run};
use crate::chat;
use crate::encode::{self, Batch, Input};
use crate::error::{Result, contain};
use crate::pipeline::Pipeline;
use crate::python::counts::Counts;
use crate::python::engine::Engine;
use crate::python::work;
use crate::tokens::Item;
use crate::vocabulary::Vocabulary;

#[pyclass(frozen, module = "tokpool._native")]
pub struct Rows {
    pub engine: Py<Engine>,
    pub batch: Batch,
    /// The inputs, from which alignments are made if they are read.
    pub items: Vec<Item<Held>>,
}

#[inline(always)]
pub fn column<'py>(py: Python<'py>, ints: Ints, row: &Row, column: Column) -> PyResult<Object<'py>> {
    let (mut list, mut added) = (NewList::new(py, row.padded_len())?, Ok(()));
    row.runs(column, |run| match run {
        _ if added.is_err() => {}
        Run::Values(ids) => added = list.add_ids(ints, ids),
        Run::Repeat { value, count } => added = list.add_repeated(ints, value, count),
    });
    added?;
    Ok(list.finish()?.into_any())
}

impl Rows {
    pub fn count_in(&self, counts: &Counts) {
        let tokens = (0..self.batch.rows()).map(|index| self.row(index).unpadded_len());
        counts.count_encoded(self.items.len(), tokens.sum());
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.engine.get().pipeline
    }

    fn vocabulary(&self) -> &Vocabulary {
        &self.pipeline().lexicon.vocabulary
    }

    pub fn ints(&self) -> Ints {
        self.engine.get().ints
    }

    pub fn row(&self, index: usize) -> Row<'_> {
        self.batch.row(self.pipeline(), index)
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
            encode::effort(self.pipeline(), std::slice::from_ref(&given), true)
        };
        work::run(py, encoding + self.row(index).padded_len(), || read(&given))
    }

    fn aligned<'a, T: Send>(&'a self, py: Python, index: usize, read: impl FnOnce(Row<'a>) -> T + Send) -> PyResult<T> {
        self.with_input(py, index, |given| self.batch.aligned_row(self.pipeline(), index, given).map(read))
    }

    pub fn offsets<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Object<'py>> {
        outputs::offsets(py, self.ints(), &self.aligned(py, index, |row| row.offsets(self.vocabulary()))?)
    }

    pub fn tokens<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Object<'py>> {
        let (ids, own) = self.aligned(py, index, |row| (row.column(Column::Ids), row.own_spellings()))?;
        let strings = &self.engine.get().strings;
        strings.prefetch(&ids);
        let token = |(&id, own): (&u32, Option<&str>)| match own {
            Some(token) => outputs::string(py, token),
            None => strings.get(py, self.vocabulary(), id),
        };
        Ok(outputs::list(py, ids.iter().zip(own), token)?.into_any())
    }

    /// The length that all rows have, if they make a non-empty matrix.
    pub fn width(&self) -> Option<usize> {
        let width = self.row(0).padded_len();
        (width > 0 && (1..self.batch.rows()).all(|index| self.row(index).padded_len() == width)).then_some(width)
    }

    pub fn column_array<'py>(&self, py: Python<'py>, width: usize, column: Column) -> PyResult<Object<'py>> {
        outputs::array::<i64>(py, &[self.batch.rows(), width], |values| {
            for (index, mut rest) in values.chunks_mut(width).enumerate() {
                self.row(index).runs(column, |run| {
                    let mut next = |count| rest.split_off_mut(..count).expect("the runs add up to the width");
                    match run {
                        Run::Values(ids) => {
                            next(ids.len()).iter_mut().zip(ids).for_each(|(value, &id)| _ = value.write(id.into()))
                        }
                        Run::Repeat { value, count } => next(count).fill(MaybeUninit::new(value.into())),
                    }
                });
            }
        })
    }

    /// The call must have asked for aligned tokens.
    pub fn offset_array<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Object<'py>> {
        outputs::array::<i64>(py, &[self.batch.rows(), width, 2], |values| {
            let offsets = (0..self.batch.rows()).flat_map(|index| self.row(index).offsets(self.vocabulary()));
            values
                .iter_mut()
                .zip(offsets.flat_map(<[u32; 2]>::from))
                .for_each(|(value, offset)| _ = value.write(offset.into()));
        })
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.batch.rows()
    }

    #[pyo3(name = "count_in")]
    fn count_in_python(&self, counts: &Counts) {
        self.count_in(counts);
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
        strings::kept(&self.unspelled, || rows.aligned(py, self.index, |row| row.encoding(rows.vocabulary(), false)))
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

    fn assistant_mask<'py>(&self, py: Python<'py>, generations: Vec<(usize, usize)>) -> PyResult<Object<'py>> {
        let rows = self.rows.get();
        let mask =
            rows.aligned(py, self.index, |row| chat::assistant_mask(&row.offsets(rows.vocabulary()), &generations))?;
        Ok(outputs::list(py, mask.iter(), |&value| rows.ints().get(py, value))?.into_any())
    }

    /// The pickled state of the `Encoding`, from which alone the tokenizers package builds one.
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let rows = self.rows.get();
        let encoding =
            rows.with_input(py, self.index, |given| rows.batch.encoding(rows.pipeline(), self.index, given))?;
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
        let ids = contain(|| Ok(self.rows.get().row(self.index).sequence_ids()))?;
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
