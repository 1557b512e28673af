//! A finished batch as Python lists, arrays and, on demand, `Encoding`s.

use std::sync::atomic::AtomicUsize;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyIndexError, PyKeyError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyList, PyTuple};

use super::engine::Engine;
use super::inputs::{self, Held};
use super::{BRIEF, run};
use crate::{Batch, Column, Item, Run, parallel};

#[pyclass(frozen, module = "tokpool._native")]
pub struct Rows {
    engine: Engine,
    pub batch: Batch,
    items: Vec<Item<Held>>,
    overflow_spent: AtomicUsize,
}

fn extend<T: From<u32> + Clone>(values: &mut Vec<T>, run: Run) {
    match run {
        Run::Values(ids) => values.extend(ids.iter().map(|&id| T::from(id))),
        Run::Repeat { value, count } => values.resize(values.len() + count, value.into()),
    }
}

pub fn list<'py>(
    py: Python<'py>,
    engine: &Engine,
    batch: &Batch,
    row: usize,
    column: Column,
) -> PyResult<Bound<'py, PyList>> {
    if let Some(ids) = batch.bare_ids(&engine.snapshot, row).filter(|_| column == Column::Ids) {
        return engine.ints.list(py, ids);
    }
    let mut values = Vec::with_capacity(batch.row_len(row));
    batch.runs(&engine.snapshot, row, column, |run| extend(&mut values, run))?;
    engine.ints.list(py, &values)
}

fn array<'py>(py: Python<'py>, shape: &[usize], values: &[i64]) -> PyResult<Bound<'py, PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = EMPTY.import(py, "numpy", "empty")?.call1((PyTuple::new(py, shape)?, pyo3::intern!(py, "int64")))?;
    PyBuffer::get(&array)?.copy_from_slice(py, values)?;
    Ok(array)
}

impl Rows {
    pub fn new(engine: Engine, batch: Batch, items: Vec<Item<Held>>) -> Self {
        Self { engine, batch, items, overflow_spent: AtomicUsize::new(0) }
    }

    pub fn list<'py>(&self, py: Python<'py>, row: usize, column: Column) -> PyResult<Bound<'py, PyList>> {
        list(py, &self.engine, &self.batch, row, column)
    }

    pub fn offset_list<'py>(&self, py: Python<'py>, row: usize) -> PyResult<Bound<'py, PyList>> {
        let int = |value| self.engine.ints.get(py, value);
        PyList::new(py, self.batch.offsets(row).map(|(start, end)| (int(start), int(end))))
    }

    /// The length that all rows have, if they make a non-empty matrix.
    pub fn width(&self) -> Option<usize> {
        let width = self.batch.row_len(0);
        (width > 0 && (1..self.batch.len()).all(|row| self.batch.row_len(row) == width)).then_some(width)
    }

    pub fn array<'py>(&self, py: Python<'py>, width: usize, column: Column) -> PyResult<Bound<'py, PyAny>> {
        let mut values = Vec::with_capacity(self.batch.len() * width);
        for row in 0..self.batch.len() {
            self.batch.runs(&self.engine.snapshot, row, column, |run| extend(&mut values, run))?;
        }
        array(py, &[self.batch.len(), width], &values)
    }

    pub fn offset_array<'py>(&self, py: Python<'py>, width: usize) -> PyResult<Bound<'py, PyAny>> {
        let offsets = (0..self.batch.len()).flat_map(|row| self.batch.offsets(row));
        let values: Vec<i64> = offsets.flat_map(|(start, end)| [start as i64, end as i64]).collect();
        array(py, &[self.batch.len(), width, 2], &values)
    }

    fn checked(&self, row: usize) -> PyResult<usize> {
        if row < self.batch.len() { Ok(row) } else { Err(PyIndexError::new_err(row)) }
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.batch.len()
    }

    /// A row's values under the name that `tokenizers.Encoding` has for them.
    fn column<'py>(&self, py: Python<'py>, row: usize, name: &str) -> PyResult<Bound<'py, PyList>> {
        let column = match name {
            "ids" => Column::Ids,
            "type_ids" => Column::TypeIds,
            "attention_mask" => Column::AttentionMask,
            "special_tokens_mask" => Column::SpecialTokensMask,
            _ => return Err(PyKeyError::new_err(name.to_owned())),
        };
        self.list(py, self.checked(row)?, column)
    }

    fn is_truncated(&self, row: usize) -> PyResult<bool> {
        Ok(self.batch.is_truncated(self.checked(row)?))
    }

    pub fn n_sequences(&self, row: usize) -> PyResult<usize> {
        Ok(self.batch.n_sequences(&self.engine.snapshot, self.checked(row)?)?)
    }

    /// The pickled state of each row's `Encoding`, without overflow windows.
    fn states<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        let (snapshot, items) = (&*self.engine.snapshot, inputs::borrow(py, &self.items)?);
        let effort = snapshot.effort(&items, BRIEF).saturating_mul(20);
        let state = |row: usize| Ok(serde_json::to_vec(&snapshot.encoding(&self.batch, row, &items[row])?)?);
        let states: Vec<Vec<u8>> = run(py, effort, || parallel::map(items.len(), effort, state).into_iter().collect())?;
        Ok(states.into_iter().map(|state| PyBytes::new(py, &state)).collect())
    }

    fn overflowing_state<'py>(&self, py: Python<'py>, row: usize) -> PyResult<Bound<'py, PyBytes>> {
        let item = self.items[self.checked(row)?].try_map(|_, held| held.input(py))?;
        let encoding = || self.engine.snapshot.overflowing(&self.batch, row, &item, &self.overflow_spent);
        Ok(PyBytes::new(py, &run(py, BRIEF, || Ok(serde_json::to_vec(&encoding()?)?))?))
    }
}
