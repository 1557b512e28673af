//! The object that `decode_stream` returns.

use std::sync::{Arc, Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyInt, PyString};

use super::{inputs, run};
use crate::{Snapshot, Stream};

/// Turns ids into text as they arrive.
#[pyclass(frozen, module = "tokpool._native")]
pub struct DecodeStream(Mutex<Stream>);

impl DecodeStream {
    pub fn new(
        snapshot: Arc<Snapshot>,
        prompt_ids: &Bound<PyAny>,
        skip_special_tokens: bool,
    ) -> PyResult<Option<Self>> {
        let Some(mut stream) = Stream::new(snapshot, skip_special_tokens) else { return Ok(None) };
        let ids = inputs::ids(prompt_ids).map_err(|error| error.at("prompt_ids"))?;
        run(prompt_ids.py(), ids.len(), || stream.skip(&ids))?;
        Ok(Some(Self(Mutex::new(stream))))
    }

    fn lock(&self, py: Python) -> MutexGuard<'_, Stream> {
        self.0.lock_py_attached(py).unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

#[pymethods]
impl DecodeStream {
    /// Takes one id or several, and returns the text that they complete, which may be "".
    fn step<'py>(&self, id_or_ids: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyString>> {
        let (py, placed) = (id_or_ids.py(), |error: crate::Error| error.at("id_or_ids"));
        let step = |ids: &[u32]| PyString::from_bytes(py, self.lock(py).step(ids)?);
        if id_or_ids.is_instance_of::<PyInt>() {
            return step(&[inputs::id(id_or_ids).map_err(placed)?]);
        }
        let listed = inputs::listed(id_or_ids);
        match listed.len() {
            Ok(_) => step(&inputs::ids(&listed).map_err(placed)?),
            Err(_) => step(&[inputs::id(&listed).map_err(placed)?]),
        }
    }

    /// Returns what is still held back: the replacement for an unfinished character, or "".
    fn finish<'py>(&self, py: Python<'py>) -> Bound<'py, PyString> {
        PyString::new(py, self.lock(py).finish())
    }
}
