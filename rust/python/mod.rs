//! The `tokpool._native` module. The Python package is its only caller.

mod arguments;
mod engine;
mod handle;
mod inputs;
mod ints;
mod rows;
mod stream;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::marker::Ungil;
use pyo3::prelude::*;

use crate::error::{Error, Result, contain};

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Value(message) => PyValueError::new_err(message),
            Error::Type(message) => PyTypeError::new_err(message),
            Error::Overflow(message) => PyOverflowError::new_err(message),
        }
    }
}

/// Work below this, about 20 µs, keeps the GIL. Handing it over costs as much, and getting it back
/// from a busy thread takes a whole switch interval of 5 ms.
const BRIEF: usize = 4096;

/// Runs work of the given `Snapshot::effort`.
fn run<T: Send>(py: Python, effort: usize, work: impl FnOnce() -> Result<T> + Ungil + Send) -> PyResult<T> {
    if effort < BRIEF {
        return Ok(contain(work)?);
    }
    crate::parallel::read_environment();
    Ok(py.detach(|| contain(work))?)
}

#[pymodule(gil_used = false)]
mod _native {
    use std::collections::BTreeMap;
    use std::sync::atomic::Ordering::Relaxed;

    use pyo3::prelude::*;

    use super::inputs;
    #[pymodule_export]
    use super::{
        engine::Engine,
        handle::{Epoch, Handle},
        rows::Rows,
        stream::DecodeStream,
    };
    use crate::{Input, config, general, parallel};

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        // Panics become exceptions that carry their message. The hook is this library's alone.
        std::panic::set_hook(Box::new(|_| {}));
        Ok(())
    }

    #[pyfunction]
    fn settings() -> BTreeMap<&'static str, usize> {
        config::ALL.iter().map(|setting| (setting.name, setting.get())).collect()
    }

    #[pyfunction]
    fn set_setting(name: &str, value: usize) {
        config::ALL.iter().filter(|setting| setting.name == name).for_each(|setting| setting.set(value));
    }

    #[pyfunction]
    fn batch_threads() -> usize {
        parallel::read_environment();
        parallel::limit()
    }

    #[pyfunction]
    fn set_package_stops(stops: bool) {
        general::PACKAGE_STOPS.store(stops, Relaxed);
    }

    #[pyfunction]
    fn before_fork() {
        parallel::helpers::dismiss();
    }

    #[pyfunction]
    fn after_fork() {
        parallel::after_fork();
    }

    /// Each item as a list of one or two sequences, refused where the engine would refuse it.
    #[pyfunction]
    fn checked_items<'py>(items: &Bound<'py, PyAny>, words: bool) -> PyResult<Vec<Vec<Bound<'py, PyAny>>>> {
        let (py, items) = (items.py(), inputs::batch(items, |item| inputs::item(item, words))?);
        for (index, item) in inputs::borrow(py, &items)?.iter().enumerate() {
            let check =
                |input: &Input| input.admit().and_then(|()| input.texts().iter().try_for_each(|text| text.validate()));
            item.iter().try_for_each(check).map_err(|error| error.at(format!("batch item {index}")))?;
        }
        items.iter().map(|item| item.iter().map(|held| held.object(py)).collect()).collect()
    }

    #[pyfunction]
    fn checked_ids(ids: &Bound<PyAny>) -> PyResult<Vec<u32>> {
        Ok(inputs::ids(ids).map_err(|error| error.at("token_ids"))?)
    }
}
