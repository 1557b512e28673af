//! The native part of `encode_arrow`.

use std::cell::Cell;

use pyo3::buffer::{Element, PyBuffer};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arguments::Arguments;
use super::{Call, Fallback};
use crate::encode::column;
use crate::error::Error;
use crate::python::convert::outputs::Object;
use crate::python::dispatch::handle::{self, Handle};
use crate::python::dispatch::state::Scope;
use crate::python::work;

fn values<T: Element>(buffer: &PyBuffer<T>) -> &[T] {
    assert!(buffer.is_c_contiguous());
    if buffer.item_count() == 0 {
        return &[];
    }
    // SAFETY: the buffer keeps that many aligned values alive, and Arrow's are never written. A copy would
    // hold the GIL, and double the memory of a call.
    unsafe { std::slice::from_raw_parts(buffer.buf_ptr().cast(), buffer.item_count()) }
}

/// Owns 32-bit numbers that Arrow reads in place.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Numbers(Vec<u32>);

#[pymethods]
impl Numbers {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn address(&self) -> usize {
        self.0.as_ptr().expose_provenance()
    }
}

/// The ids that `tokenizer(texts, **options)` gives, as the offsets and ids of each chunk, or `None` if transformers'
/// code must give them. `place` turns the index of a row into words for an error.
#[pyfunction]
pub fn encode_column<'py>(
    tokenizer: &Bound<'py, Handle>,
    bytes: PyBuffer<u8>,
    offsets: PyBuffer<i64>,
    options: &Bound<'py, PyDict>,
    place: &Object<'py>,
) -> PyResult<Option<Vec<(Numbers, Numbers)>>> {
    let py = tokenizer.py();
    if handle::is_inside(tokenizer) {
        return Ok(None);
    }
    let Some(state) = handle::current(tokenizer, Scope::Everything)?.clone() else { return Ok(None) };
    let (plan, fallback) = (state.plan.get(), &Cell::new(Fallback::Arguments));
    let call = Call { tokenizer, state: &state, args: &[], kwargs: Some(options), fallback, raised: Cell::new(None) };
    let options = Arguments::of_call(&call).and_then(|mut arguments| arguments.options(&call));
    let is_served = !plan.reasons.bind(py).contains("__call__")? && !state.is_retired();
    let Some(options) = options.filter(|_| is_served) else { return Ok(None) };

    let (pipeline, bytes, offsets) = (&call.engine().pipeline, values(&bytes), values(&offsets));
    let chunks = match work::run(py, usize::MAX, || Ok(column::chunks(pipeline, bytes, offsets, &options)))? {
        Ok(chunks) => chunks,
        Err((row, error)) => return Err(error.at(place.call1((row,))?).into()),
    };
    let count: usize = chunks.iter().map(|chunk| chunk.ids.len()).sum();
    let largest_id = pipeline.lexicon.added.last().map_or(0, |added| added.id as usize);
    if count.max(largest_id).max(pipeline.lexicon.vocabulary.id_limit()) > i32::MAX as usize {
        return Err(Error::Value("a text has more ids, or larger ones, than a list of int32 can hold".into()).into());
    }
    call.counts().count_encoded(offsets.len() - 1, count);
    Ok(Some(chunks.into_iter().map(|chunk| (Numbers(chunk.offsets), Numbers(chunk.ids))).collect()))
}
