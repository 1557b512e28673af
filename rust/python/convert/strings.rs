//! The Python strings of a vocabulary, each made when it is first returned. Making one costs five times as
//! much as handing it out again.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::ints::Ints;
use super::outputs::{self, Object};
use crate::memory::prefetch;
use crate::python::work;
use crate::vocabulary::Vocabulary;

/// Nothing here waits: threads that miss at once each make the value, and one is kept.
#[derive(Default)]
pub struct Strings {
    by_id: OnceLock<Box<[OnceLock<Py<PyAny>>]>>,
    vocab: OnceLock<Py<PyDict>>,
}

pub fn kept<T>(place: &OnceLock<T>, make: impl FnOnce() -> PyResult<T>) -> PyResult<&T> {
    if place.get().is_none() {
        _ = place.set(make()?);
    }
    Ok(place.get().expect("it was just set"))
}

impl Strings {
    /// The model's token, or `None`.
    #[inline]
    pub fn get<'py>(&self, py: Python<'py>, vocabulary: &Vocabulary, id: u32) -> PyResult<Object<'py>> {
        let make =
            || vocabulary.token(id).map_or_else(|| Ok(py.None().into_bound(py)), |token| outputs::string(py, token));
        let by_id = kept(&self.by_id, || Ok((0..vocabulary.size()).map(|_| OnceLock::new()).collect()))?;
        match by_id.get(id as usize) {
            Some(place) => Ok(kept(place, || make().map(Bound::unbind))?.bind(py).clone()),
            None => make(),
        }
    }

    /// Each string is two cache misses away, which can overlap those of the others.
    pub fn prefetch(&self, ids: &[u32]) {
        let places = || ids.iter().take(2048).filter_map(|&id| self.by_id.get()?.get(id as usize));
        places().for_each(|place| prefetch(place));
        places().filter_map(OnceLock::get).for_each(|string| prefetch(string.as_ptr()));
    }

    /// A new dict of the model's tokens.
    pub fn vocab<'py>(&self, py: Python<'py>, vocabulary: &Vocabulary, ints: Ints) -> PyResult<Bound<'py, PyDict>> {
        let make = || {
            let vocab = PyDict::new(py);
            for (_, id) in vocabulary.iter() {
                work::give_way(py, 4)?;
                vocab.set_item(self.get(py, vocabulary, id)?, ints.get(py, id)?)?;
            }
            Ok(vocab.unbind())
        };
        kept(&self.vocab, make)?.bind(py).copy()
    }
}
