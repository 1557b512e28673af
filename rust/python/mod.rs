//! The `tokpool._native` module. The Python package is its only caller.

mod calls;
mod convert;
mod counts;
mod dispatch;
mod engine;
mod exit;
mod extras;
mod scope;
mod work;

use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::error::Error;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Value(message) => PyValueError::new_err(message),
            Error::Type(message) => PyTypeError::new_err(message),
            Error::Overflow(message) => PyOverflowError::new_err(message),
            Error::Memory(message) => PyMemoryError::new_err(message),
        }
    }
}

#[pymodule(gil_used = false)]
mod _native {
    use std::collections::BTreeMap;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        calls::{Numbers, encode_column, native_methods},
        convert::rows::{RowReader, Rows},
        counts::Counts,
        dispatch::attribute::Attribute,
        dispatch::bindings::Bindings,
        dispatch::handle::{Handle, capture_common, common_plan, is_inside, is_writing, write},
        dispatch::isolation::{capture, is_in_call, isolation, plan},
        dispatch::lock::{locked, write_lock},
        dispatch::method::{Dispatcher, Route, defer_counting},
        dispatch::shim::connect,
        dispatch::state::{Plan, Version},
        engine::Engine,
        extras::chat::ChatTemplate,
        extras::containers::copy_containers,
        extras::controls::Controls,
        extras::ranks::{encode_ranked, engine_of_ranks, may_have_run},
        extras::spans::{Layout, Trace, token_spans},
        extras::stream::{DecodeStream, new_stream},
        extras::syntax::parse_python,
        scope::{read_scopes_with, scope_number},
    };
    use super::{convert::inputs, work};
    use crate::encode::{Input, package_stop};
    use crate::{config, parallel};

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        // Panics become exceptions that carry their message and place. The hook is this library's alone.
        std::panic::set_hook(Box::new(crate::error::note_panic));
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        // Its stub would have to repeat the list.
        module.delattr("__all__")?;
        work::read_environment(module.py())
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
    fn native_templates() -> bool {
        config::NATIVE_TEMPLATES.get() != 0
    }

    #[pyfunction]
    fn batch_threads(py: Python) -> PyResult<usize> {
        work::read_environment(py)?;
        Ok(parallel::limit())
    }

    #[pyfunction]
    fn set_package_stops(stops: bool) {
        package_stop::set_installed(stops);
    }

    #[pyfunction]
    fn before_fork() {
        parallel::helpers::dismiss();
    }

    #[pyfunction]
    fn after_fork() {
        parallel::helpers::forget();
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
    fn checked_ids(ids: &Bound<PyAny>, argument: &str) -> PyResult<Vec<u32>> {
        Ok(inputs::ids(ids).map_err(|error| error.at(argument))?)
    }
}
