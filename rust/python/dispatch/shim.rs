//! Every call from native code back into the Python package, which hands these over once, on import.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Shim {
    /// A tokenizer's `__dict__`, without handing its backend out.
    pub get_attributes: Py<PyAny>,
    /// What a tokenizer's backend and class are now, as a `Plan`. The lock is held.
    pub read_plan: Py<PyAny>,
    /// Whether a `Plan` still matches the backend, and whether it will until the version moves.
    pub compare: Py<PyAny>,
    pub added_tokens_of: Py<PyAny>,
    /// The native form of that method, or `None`.
    pub apply_chat_template: Py<PyAny>,
    /// For libraries that pickle a method's function with its closure.
    pub reduce_dispatcher: Py<PyAny>,

    /// `Isolation`, and its methods.
    pub isolation: Py<PyType>,
    pub assign: Py<PyAny>,
    pub store: Py<PyAny>,
    pub private_plan: Py<PyAny>,
    pub begin_call: Py<PyAny>,
    pub end_call: Py<PyAny>,
    pub finish: Py<PyAny>,

    /// The classes of a result and of its `encodings`.
    pub batch_encoding: Py<PyType>,
    pub encodings: Py<PyType>,
    /// Turns a result's arrays and lists into the tensors that were asked for.
    pub to_tensors: Py<PyAny>,
    /// Gives a result from transformers' own code the same kind of `encodings`.
    pub settle_encodings: Py<PyAny>,
}

static SHIM: PyOnceLock<Shim> = PyOnceLock::new();

#[pyfunction]
pub fn connect(py: Python, shim: Shim) {
    _ = SHIM.set(py, shim);
}

#[inline]
pub fn shim(py: Python<'_>) -> PyResult<&Shim> {
    SHIM.get(py).ok_or_else(|| PyRuntimeError::new_err("tokpool._shim.tokenizer has not been imported"))
}
