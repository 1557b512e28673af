//! The object that `decode_stream` returns.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyInt, PyString};

use super::work::run;
use super::{inputs, outputs};
use crate::decode::{Decoding, Stream};
use crate::error::{Error, Result};

/// Turns ids into text as they arrive.
#[pyclass(frozen, module = "tokpool._native")]
pub struct DecodeStream {
    stream: Mutex<Stream>,
    /// Copies of the stream's own, with which most steps need no lock.
    idle: AtomicBool,
    decoding: Arc<Decoding>,
    skip_special_tokens: bool,
}

impl DecodeStream {
    pub fn new(
        decoding: Arc<Decoding>,
        prompt_ids: &Bound<PyAny>,
        skip_special_tokens: bool,
    ) -> PyResult<Option<Self>> {
        let Some(mut stream) = decoding.stream(skip_special_tokens) else { return Ok(None) };
        let ids = inputs::ids(prompt_ids).map_err(|error| error.at("prompt_ids"))?;
        run(prompt_ids.py(), ids.len(), || stream.skip(&ids))?;
        Ok(Some(Self { idle: stream.is_idle().into(), stream: stream.into(), decoding, skip_special_tokens }))
    }

    fn advance<'py>(
        &self,
        py: Python<'py>,
        change: impl FnOnce(&mut Stream) -> Result<&str>,
    ) -> PyResult<Bound<'py, PyString>> {
        let mut stream = self.stream.lock_py_attached(py).unwrap_or_else(|poisoned| poisoned.into_inner());
        let text = change(&mut stream).map(|text| PyString::new(py, text));
        self.idle.store(stream.is_idle(), Relaxed);
        Ok(text?)
    }
}

#[pymethods]
impl DecodeStream {
    /// Takes one id or several, and returns the text that they complete, which may be "".
    fn step<'py>(&self, id_or_ids: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyString>> {
        let (py, placed) = (id_or_ids.py(), |error: Error| error.at("id_or_ids"));
        let step = |ids: &[u32]| self.advance(py, |stream| stream.step(ids));
        if id_or_ids.is_instance_of::<PyInt>() {
            let id = inputs::id(id_or_ids).map_err(placed)?;
            let text = self.decoding.ascii_text(id, self.skip_special_tokens).filter(|_| self.idle.load(Relaxed));
            return text.map_or_else(|| step(&[id]), |text| outputs::ascii(py, text));
        }
        let listed = inputs::listed(id_or_ids);
        match listed.len() {
            Ok(_) => step(&inputs::ids(&listed).map_err(placed)?),
            Err(_) => step(&[inputs::id(&listed).map_err(placed)?]),
        }
    }

    /// Only a stream that was given stop strings can stop.
    #[getter]
    fn stopped(&self) -> Option<&str> {
        None
    }

    /// Returns what is still held back: the replacement for an unfinished character, or "".
    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        self.advance(py, |stream| Ok(stream.finish()))
    }
}
