//! The native base class of every tokpool tokenizer. It holds the state, and replaces it under the lock.
//!
//! It has functions and no methods, whose names a user's subclass could have too.

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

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

fn own_attributes<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<Bound<'py, PyDict>> {
    Ok(shim(tokenizer.py())?.get_attributes.bind(tokenizer.py()).call1((tokenizer,))?.cast_into()?)
}

/// A state that was current at some moment during this function. Not for a view, or a thread that is writing.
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
        frames::inside(tokenizer, Frame::Write, || publish(tokenizer))?;
        Ok(tokenizer.get().load())
    })
}

/// What the Python package makes of the backend and the class now.
fn read(tokenizer: &Bound<Handle>) -> PyResult<Option<Py<Plan>>> {
    let py = tokenizer.py();
    let earlier = tokenizer.get().load().as_ref().map(|state| state.plan.clone_ref(py));
    Ok(shim(py)?.read_plan.call1(py, (tokenizer, earlier))?.extract(py)?)
}

fn publish(tokenizer: &Bound<Handle>) -> PyResult<()> {
    let (plan, attributes) = (read(tokenizer)?, own_attributes(tokenizer)?);
    tokenizer.get().replace(plan.map(|plan| State::new(plan, attributes, Role::Live)));
    Ok(())
}

/// Makes what `change` does appear to other threads all at once.
pub fn writing<R>(tokenizer: &Bound<Handle>, change: impl FnOnce() -> PyResult<R>) -> PyResult<R> {
    let (py, handle) = (tokenizer.py(), tokenizer.get());
    if is_writing(tokenizer) {
        return change();
    }
    let session = session(tokenizer, false)?;
    session.iter().try_for_each(|session| shim(py)?.publish.call1(py, (session,)).map(drop))?;
    let changed = holding(write_lock(py)?, || {
        let earlier =
            current(tokenizer, Scope::Everything)?.as_ref().map(|state| state.before_write(py)).transpose()?;
        let _ending = earlier.as_ref().map(|state| Ending(handle, state.plan.clone_ref(py)));
        handle.replace(earlier);
        frames::inside(tokenizer, Frame::Write, || {
            let changed = change();
            publish(tokenizer).and(changed)
        })
    });
    session.iter().try_for_each(|session| shim(py)?.catch_up.call1(py, (session,)).map(drop))?;
    changed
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
    is_view(tokenizer) || frames::current(tokenizer).is_some()
}

#[pyfunction]
pub fn is_view(tokenizer: &Bound<Handle>) -> bool {
    tokenizer.get().load().as_ref().is_some_and(|state| state.role == Role::View)
}

/// The `Session` of the method that this thread is in. One is made only when it is `needed`.
#[pyfunction]
#[pyo3(signature = (tokenizer, needed = false))]
pub fn session(tokenizer: &Bound<Handle>, needed: bool) -> PyResult<Option<Py<PyAny>>> {
    let (py, Some(Frame::Session(session))) = (tokenizer.py(), frames::current(tokenizer)) else { return Ok(None) };
    if needed && session.get().is_none() {
        _ = session.set(shim(py)?.session.call1(py, (tokenizer,))?);
    }
    Ok(session.get().map(|session| session.clone_ref(py)))
}

/// The view that this thread's call runs on, if any. Its native calls end here, since the caller may
/// go on to edit its backend.
#[pyfunction]
pub fn enter_view<'py>(tokenizer: &Bound<'py, Handle>) -> Option<Bound<'py, Handle>> {
    let view = match frames::current(tokenizer) {
        Some(Frame::Call(view)) => view.into_bound(tokenizer.py()).cast_into().ok()?,
        _ => is_view(tokenizer).then(|| tokenizer.clone())?,
    };
    Handle::load(view.get()).iter().for_each(|state| state.retire());
    Some(view)
}

/// The current state without the attributes, as other threads see it.
#[pyfunction]
pub fn common_state(tokenizer: &Bound<Handle>) -> PyResult<Py<Plan>> {
    let of = |loaded: Loaded| loaded.as_ref().map(|state| state.plan.clone_ref(tokenizer.py()));
    let found = match () {
        () if is_writing(tokenizer) => read(tokenizer)?,
        () if is_view(tokenizer) => of(tokenizer.get().load()),
        () => of(current(tokenizer, Scope::Everything)?),
    };
    found.ok_or_else(|| PyAttributeError::new_err("the tokenizer has not been initialized"))
}

/// The same as this thread sees it.
#[pyfunction]
pub fn plan(tokenizer: &Bound<Handle>) -> PyResult<Py<Plan>> {
    if session(tokenizer, false)?.is_some() { Ok(capture(tokenizer)?.0) } else { common_state(tokenizer) }
}

/// The same, and a private copy of the attributes that go with it.
#[pyfunction]
pub fn capture<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<(Py<Plan>, Bound<'py, PyDict>)> {
    let py = tokenizer.py();
    while !is_writing(tokenizer) && !is_view(tokenizer) {
        let Some(state) = &*current(tokenizer, Scope::Everything)? else { break };
        let attributes = copy_attributes(state.attributes.bind(py))?;
        if state.is_retired() {
            continue;
        }
        let plan = match session(tokenizer, false)? {
            Some(session) => shim(py)?.overlay.call1(py, (session, &state.plan, &attributes))?.extract(py)?,
            None => state.plan.clone_ref(py),
        };
        return Ok((plan, attributes));
    }
    Ok((common_state(tokenizer)?, copy_attributes(&own_attributes(tokenizer)?)?))
}

/// A copy for one call, whose writes go nowhere.
#[pyfunction]
pub fn view<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<Bound<'py, Handle>> {
    let py = tokenizer.py();
    let (plan, attributes) = capture(tokenizer)?;
    let new = py.get_type::<Handle>().call_method1(intern!(py, "__new__"), (tokenizer.get_type(),))?;
    shim(py)?.set_attributes.call1(py, (&new, &attributes))?;
    let view = new.cast_into::<Handle>()?;
    view.get().replace(Some(State::new(plan, attributes, Role::View)));
    Ok(view)
}
