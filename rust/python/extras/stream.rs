//! The object that `decode_stream` returns.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyInt, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::decode::{Decoding, Stops, Stream};
use crate::error::Error;
use crate::python::convert::outputs::Object;
use crate::python::convert::{inputs, outputs};
use crate::python::counts::{self, Counts};
use crate::python::dispatch::state::Plan;
use crate::python::exit;
use crate::python::work::run;

/// Turns ids into text as they arrive.
#[pyclass(frozen, module = "tokpool")]
pub struct DecodeStream {
    progress: Mutex<Progress>,
    /// Takes the table's place: a function from an id, or from `None` at the end, to the new text.
    window: Option<Py<PyAny>>,
    stop_ids: Vec<u32>,
    include_stop: bool,
    consumed: AtomicU64,
    counts: Py<Counts>,
    /// Whether plain ASCII would go out as it is. With this and the rest, most steps need no lock.
    idle: AtomicBool,
    /// A bit for each ASCII character that starts a stop string.
    stop_starts: u128,
    decoding: Arc<Decoding>,
    skip_special_tokens: bool,
}

struct Progress {
    by_table: Option<Stream>,
    stops: Stops,
    stopped_at: Option<u32>,
}

impl Progress {
    fn has_stopped(&self) -> bool {
        self.stopped_at.is_some() || self.stops.found().is_some()
    }

    fn is_idle(&self) -> bool {
        self.by_table.as_ref().is_some_and(Stream::is_idle) && !self.stops.holds_text() && !self.has_stopped()
    }
}

impl DecodeStream {
    fn lock(&self, py: Python) -> MutexGuard<'_, Progress> {
        self.progress.lock_py_attached(py).unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Takes an id, or with `None`, the end.
    fn take(&self, py: Python, progress: &mut Progress, id: Option<u32>, out: &mut String) -> PyResult<()> {
        let Progress { by_table, stops, .. } = progress;
        match (by_table, id, &self.window) {
            (Some(stream), Some(id), _) => stops.push(stream.step(&[id])?, out),
            (Some(stream), None, _) => stops.push(stream.finish(), out),
            (None, _, Some(window)) => stops.push(window.bind(py).call1((id,))?.extract()?, out),
            (None, _, None) => unreachable!("a stream has one of the two"),
        }
        if id.is_none() {
            stops.flush(out);
        }
        Ok(())
    }

    fn advance<'py>(&self, py: Python<'py>, ids: &[u32], finish: bool) -> PyResult<Bound<'py, PyString>> {
        exit::guard_thread();
        let (mut progress, mut out) = (self.lock(py), String::new());
        self.idle.store(false, Relaxed);
        for &id in ids {
            if progress.has_stopped() {
                break;
            }
            self.count_id();
            let is_stop = self.stop_ids.contains(&id);
            if !is_stop || self.include_stop {
                self.take(py, &mut progress, Some(id), &mut out)?;
            }
            if is_stop {
                if !progress.has_stopped() {
                    self.take(py, &mut progress, None, &mut out)?;
                }
                progress.stopped_at = Some(id);
            }
        }
        if finish && !progress.has_stopped() {
            self.take(py, &mut progress, None, &mut out)?;
        }
        self.idle.store(progress.is_idle(), Relaxed);
        Ok(PyString::new(py, &out))
    }

    #[inline]
    fn count_id(&self) {
        counts::add(&self.consumed, 1);
        self.counts.get().count_decoded(1);
    }

    /// The text of a token that changes nothing in the stream.
    #[inline]
    fn plain_text(&self, id: u32) -> Option<&[u8]> {
        let text = self.decoding.ascii_text(id, self.skip_special_tokens)?;
        let may_stop = self.stop_starts != 0 && text.iter().any(|&byte| self.stop_starts >> (byte % 128) & 1 == 1);
        (!may_stop && !self.stop_ids.contains(&id) && self.idle.load(Relaxed)).then_some(text)
    }
}

/// `window` must be given unless the engine's `has_decoding_table`.
#[pyfunction]
pub fn new_stream(
    plan: &Plan,
    window: Option<Py<PyAny>>,
    prompt_ids: &Object,
    skip_special_tokens: bool,
    stop_strings: Vec<String>,
    stop_ids: &Object,
    include_stop: bool,
) -> PyResult<DecodeStream> {
    let (py, decoding) = (prompt_ids.py(), plan.engine.get().pipeline.decoding.clone());
    let mut by_table = decoding.stream(skip_special_tokens).filter(|_| window.is_none());
    if let Some(stream) = &mut by_table {
        let ids = inputs::ids(prompt_ids).map_err(|error| error.at("prompt_ids"))?;
        run(py, ids.len(), || stream.skip(&ids))?;
    }
    let starts = stop_strings.iter().filter_map(|stop| stop.bytes().next()).filter(u8::is_ascii);
    let stop_starts = starts.fold(0, |bits, byte| bits | 1 << byte);
    let progress = Progress { by_table, stops: Stops::new(stop_strings, include_stop), stopped_at: None };
    Ok(DecodeStream {
        idle: progress.is_idle().into(),
        progress: progress.into(),
        window,
        stop_ids: inputs::ids(stop_ids).map_err(|error| error.at("stop"))?,
        include_stop,
        consumed: 0.into(),
        counts: plan.counts.clone_ref(py),
        stop_starts,
        decoding,
        skip_special_tokens,
    })
}

#[pymethods]
impl DecodeStream {
    /// Takes one id or several, and returns the text that they complete, which may be "".
    fn step<'py>(&self, id_or_ids: &Object<'py>) -> PyResult<Bound<'py, PyString>> {
        let (py, placed) = (id_or_ids.py(), |error: Error| error.at("id_or_ids"));
        if !id_or_ids.is_instance_of::<PyInt>() {
            return self.advance(py, &inputs::one_or_more_ids(id_or_ids)?.map_err(placed)?, false);
        }
        let id = inputs::id(id_or_ids).map_err(placed)?;
        let Some(text) = self.plain_text(id) else { return self.advance(py, &[id], false) };
        self.count_id();
        outputs::ascii(py, text)
    }

    /// Returns what is still held back.
    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        self.advance(py, &[], true)
    }

    /// The string or the id at which it stopped, or `None`.
    #[getter]
    fn stopped<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let progress = self.lock(py);
        match progress.stopped_at {
            Some(id) => id.into_bound_py_any(py),
            None => progress.stops.found().into_bound_py_any(py),
        }
    }

    /// The number of ids that it has taken, up to and including the one that stopped it.
    #[getter]
    fn consumed(&self) -> u64 {
        self.consumed.load(Relaxed)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.window)
    }
}
