//! The native base class of every tokpool tokenizer. It holds the state, and replaces it under the lock.
//!
//! It has functions and no methods, whose names a user's subclass could have too.

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::frames::{self, Frame};
use super::lock::{holding, write_lock};
use super::shim::shim;
use super::state::{Plan, Role, Scope, State, copy_attributes};
use crate::python::convert::outputs::Object;

/// A tokenizer has no state until it has a backend.
#[pyclass(frozen, subclass, module = "tokpool._native")]
pub struct Handle(ArcSwapOption<State>);

pub type Loaded = Guard<Option<Arc<State>>>;

#[pymethods]
impl Handle {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<PyTuple>, _kwargs: Option<&Bound<PyDict>>) -> Self {
        Self(ArcSwapOption::empty())
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.load().iter().try_for_each(|state| visit.call(&state.attributes).and_then(|()| visit.call(&state.plan)))
    }
}

impl Handle {
    /// The state as it is, current or not.
    #[inline]
    pub fn load(&self) -> Loaded {
        self.0.load()
    }

    fn replace(&self, state: Option<State>) {
        if let Some(earlier) = self.0.swap(state.map(Arc::new)) {
            earlier.retire();
        }
    }
}

/// Its `__dict__`.
#[inline]
pub fn own_attributes<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<Bound<'py, PyDict>> {
    let py = tokenizer.py();
    match tokenizer.get().load().as_ref().filter(|state| state.role == Role::Live) {
        Some(state) => Ok(state.attributes.bind(py).clone()),
        None => Ok(shim(py)?.get_attributes.bind(py).call1((tokenizer,))?.cast_into()?),
    }
}

/// A state that was current at some moment during this function. Not for a thread that is writing.
pub fn current(tokenizer: &Bound<Handle>, scope: Scope) -> PyResult<Loaded> {
    let if_current = || {
        let loaded = tokenizer.get().load();
        let is_current = loaded.as_ref().map_or(Ok(false), |state| state.is_current(tokenizer, scope));
        is_current.map(|is_current| is_current.then_some(loaded))
    };
    // A write may have replaced the state during the first look, with one that needs no waiting.
    for _ in 0..2 {
        if let Some(loaded) = if_current()? {
            return Ok(loaded);
        }
    }
    holding(write_lock(tokenizer.py())?, || {
        frames::inside(tokenizer, Frame::Write, || publish(tokenizer, false))?;
        Ok(tokenizer.get().load())
    })
}

/// What the Python package makes of the backend and the class now.
fn read(tokenizer: &Bound<Handle>, has_written: bool) -> PyResult<Option<Py<Plan>>> {
    let py = tokenizer.py();
    Ok(shim(py)?.read_plan.call1(py, (tokenizer, has_written))?.extract(py)?)
}

fn publish(tokenizer: &Bound<Handle>, has_written: bool) -> PyResult<()> {
    let (plan, attributes) = (read(tokenizer, has_written)?, own_attributes(tokenizer)?);
    tokenizer.get().replace(plan.map(|plan| State::new(plan, attributes, Role::Live)));
    Ok(())
}

/// Makes what `change` does appear to other threads all at once.
pub fn writing<R>(tokenizer: &Bound<Handle>, change: impl FnOnce() -> PyResult<R>) -> PyResult<R> {
    let (py, handle) = (tokenizer.py(), tokenizer.get());
    if is_writing(tokenizer) {
        return change();
    }
    holding(write_lock(py)?, || {
        let earlier =
            current(tokenizer, Scope::Everything)?.as_ref().map(|state| state.before_write(py)).transpose()?;
        let _ending = earlier.as_ref().map(|state| Ending(handle, state.plan.clone_ref(py)));
        handle.replace(earlier);
        frames::inside(tokenizer, Frame::Write, || {
            let changed = change();
            publish(tokenizer, true).and(changed)
        })
    })
}

/// Tells shallow copies of a write, and leaves one that could not be published to the next call.
struct Ending<'a>(&'a Handle, Py<Plan>);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.1.get().version.get().advance();
        self.0.load().iter().filter(|state| state.role == Role::BeforeWrite).for_each(|state| state.retire());
    }
}

#[pyfunction]
#[pyo3(signature = (tokenizer, change, *args))]
pub fn write<'py>(
    tokenizer: &Bound<Handle>,
    change: &Object<'py>,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Object<'py>> {
    writing(tokenizer, || change.call1(args))
}

#[pyfunction]
pub fn is_writing(tokenizer: &Bound<Handle>) -> bool {
    matches!(frames::current(tokenizer), Some(Frame::Write))
}

/// Whether this thread is in one of the tokenizer's methods.
#[pyfunction]
pub fn is_inside(tokenizer: &Bound<Handle>) -> bool {
    frames::current(tokenizer).is_some()
}

fn not_initialized() -> PyErr {
    PyAttributeError::new_err("the tokenizer has not been initialized")
}

/// The current plan, without the changes of a method that is running.
#[pyfunction]
pub fn common_plan(tokenizer: &Bound<Handle>) -> PyResult<Py<Plan>> {
    if is_writing(tokenizer) {
        return read(tokenizer, true)?.ok_or_else(not_initialized);
    }
    let loaded = current(tokenizer, Scope::Everything)?;
    Ok(loaded.as_ref().ok_or_else(not_initialized)?.plan.clone_ref(tokenizer.py()))
}

/// The same, a copy of the attributes that go with it, and whether someone may hold the backend.
#[pyfunction]
pub fn capture_common<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<(Py<Plan>, Bound<'py, PyDict>, bool)> {
    let py = tokenizer.py();
    while !is_writing(tokenizer) {
        let loaded = current(tokenizer, Scope::Everything)?;
        let state = loaded.as_ref().ok_or_else(not_initialized)?;
        let attributes = copy_attributes(state.attributes.bind(py))?;
        if !state.is_retired() {
            return Ok((state.plan.clone_ref(py), attributes, !state.is_settled()));
        }
    }
    Ok((common_plan(tokenizer)?, copy_attributes(&own_attributes(tokenizer)?)?, true))
}
