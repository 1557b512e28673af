//! Finds the parts of a chat that `sanitize_control_tokens` would change, which are few.

use aho_corasick::AhoCorasick;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::chat::MOST_NESTING;
use crate::python::convert::outputs::Object;

#[pyclass(frozen, module = "tokpool._native")]
pub struct Controls(AhoCorasick);

impl Controls {
    fn is_plain(&self, value: &Object, depth: usize) -> bool {
        if let Ok(text) = value.cast_exact::<PyString>() {
            text.to_str().is_ok_and(|text| !self.0.is_match(text))
        } else if depth == MOST_NESTING {
            false
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            dict.values().iter().all(|value| self.is_plain(&value, depth + 1))
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            list.iter().all(|item| self.is_plain(&item, depth + 1))
        } else {
            value.is_none()
                || value.is_exact_instance_of::<PyBool>()
                || value.is_exact_instance_of::<PyInt>()
                || value.is_exact_instance_of::<PyFloat>()
        }
    }
}

#[pymethods]
impl Controls {
    #[new]
    fn new(texts: Vec<String>) -> PyResult<Self> {
        AhoCorasick::new(texts).map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// Whether it is made of lists, dicts, numbers and strings, and none of those holds one of the texts.
    fn are_absent(&self, value: &Object) -> bool {
        self.is_plain(value, 0)
    }
}
