//! The native base class of every tokpool tokenizer. It holds the state, and replaces it under the lock.
//!
//! The lock is taken and released here, where no signal handler runs, so Ctrl-C cannot leave it held.

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::exit;
use super::frames::{self, Frame};
use super::state::{Published, Role, Scope, State, copy_attributes};

/// One reentrant lock for all tokenizers, so that a fork can wait for every write in progress.
#[pyfunction]
pub fn write_lock(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static LOCK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(LOCK.get_or_try_init(py, || py.import("_thread")?.call_method0("RLock").map(Bound::unbind))?.bind(py))
}

pub fn holding<R>(lock: &Bound<PyAny>, run: impl FnOnce() -> PyResult<R>) -> PyResult<R> {
    struct Release<'a, 'py>(&'a Bound<'py, PyAny>);
    impl Drop for Release<'_, '_> {
        fn drop(&mut self) {
            _ = self.0.call_method0(intern!(self.0.py(), "release"));
        }
    }
    exit::guard_thread();
    lock.call_method0(intern!(lock.py(), "acquire"))?;
    let _release = Release(lock);
    run()
}

/// `with lock: return function(*args)`, with no moment at which a signal could leave the lock held.
#[pyfunction]
#[pyo3(signature = (lock, function, *args))]
pub fn locked<'py>(
    lock: &Bound<PyAny>,
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    holding(lock, || function.call1(args))
}

/// A tokenizer has no state until it is first written.
#[pyclass(frozen, subclass, module = "tokpool._native")]
pub struct Handle(ArcSwapOption<State>);

pub type Loaded = Guard<Option<Arc<State>>>;

fn own_attributes<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<Bound<'py, PyDict>> {
    Ok(tokenizer.getattr(intern!(tokenizer.py(), "__dict__"))?.cast_into()?)
}

impl Handle {
    /// The state as it is, current or not.
    #[inline]
    pub fn load(&self) -> Loaded {
        self.0.load()
    }

    /// A state that was current at some moment during this function. Not for a view, or a thread that is writing.
    #[inline]
    pub fn current(tokenizer: &Bound<Self>, scope: Scope) -> PyResult<Loaded> {
        let loaded = tokenizer.get().load();
        match &*loaded {
            Some(state) if !state.is_current(tokenizer, scope)? => Self::renew(tokenizer, state, scope),
            _ => Ok(loaded),
        }
    }

    #[cold]
    fn renew(tokenizer: &Bound<Self>, stale: &Arc<State>, scope: Scope) -> PyResult<Loaded> {
        if tokenizer.get().load().as_ref().is_some_and(|state| !Arc::ptr_eq(state, stale)) {
            return Self::current(tokenizer, scope);
        }
        holding(write_lock(tokenizer.py())?, || {
            frames::inside(tokenizer, Frame::Write, || Self::publish(tokenizer))?;
            Ok(tokenizer.get().load())
        })
    }

    /// What the Python package makes of the backend and the class now.
    fn read(tokenizer: &Bound<Self>) -> PyResult<Py<Published>> {
        let py = tokenizer.py();
        let earlier = tokenizer.get().load().as_ref().map(|state| state.published.clone_ref(py));
        Ok(tokenizer.call_method1(intern!(py, "_read_state"), (earlier,))?.extract()?)
    }

    fn publish(tokenizer: &Bound<Self>) -> PyResult<()> {
        let state = State::new(Self::read(tokenizer)?, own_attributes(tokenizer)?, Role::Live);
        tokenizer.get().replace(state);
        Ok(())
    }

    fn replace(&self, state: State) {
        if let Some(earlier) = self.0.swap(Some(Arc::new(state))) {
            earlier.retire();
        }
    }

    /// Makes what `change` does appear to other threads all at once.
    pub fn write<R>(tokenizer: &Bound<Self>, change: impl FnOnce() -> PyResult<R>) -> PyResult<R> {
        let (py, handle) = (tokenizer.py(), tokenizer.get());
        if let Some(Frame::Write) = frames::current(tokenizer) {
            return change();
        }
        holding(write_lock(py)?, || {
            if let Some(state) = &*Self::current(tokenizer, Scope::Everything)? {
                handle.replace(State::new(
                    state.published.clone_ref(py),
                    state.copy_attributes(py)?,
                    Role::BeforeWrite,
                ));
            }
            frames::inside(tokenizer, Frame::Write, || {
                let _unfinished = Unfinished(handle);
                let changed = change();
                Self::publish(tokenizer).and(changed)
            })
        })
    }

    /// A copy for one call, whose writes go nowhere.
    pub fn view<'py>(tokenizer: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        static SET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = tokenizer.py();
        let set =
            SET.get_or_try_init(py, || py.get_type::<PyAny>().getattr("__setattr__").map(Bound::unbind))?.bind(py);
        let (published, attributes) = Self::_capture(tokenizer)?;
        let view =
            py.get_type::<Self>().call_method1(intern!(py, "__new__"), (tokenizer.get_type(),))?.cast_into::<Self>()?;
        set.call1((&view, intern!(py, "__dict__"), &attributes))?;
        set.call1((&view, intern!(py, "_call_backend"), py.None()))?;
        view.get().replace(State::new(published, attributes, Role::View));
        Ok(view)
    }

    pub fn is_view(&self) -> bool {
        self.load().as_ref().is_some_and(|state| state.role == Role::View)
    }
}

/// Leaves a write that could not be published to the next call.
struct Unfinished<'a>(&'a Handle);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.load().iter().filter(|state| state.role == Role::BeforeWrite).for_each(|state| state.retire());
    }
}

#[pymethods]
impl Handle {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<PyTuple>, _kwargs: Option<&Bound<PyDict>>) -> Self {
        Self(ArcSwapOption::empty())
    }

    #[pyo3(signature = (change, *args))]
    fn _write<'py>(
        slf: &Bound<Self>,
        change: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Self::write(slf, || change.call1(args))
    }

    fn _is_writing(slf: &Bound<Self>) -> bool {
        matches!(frames::current(slf), Some(Frame::Write))
    }

    /// The view that this thread's call runs on, if any. Its native calls end here, since the caller may
    /// go on to edit its backend.
    fn _enter_view(slf: &Bound<Self>) -> PyResult<Option<Py<PyAny>>> {
        let view = match frames::current(slf) {
            Some(Frame::Call(view)) => view.into_bound(slf.py()).cast_into::<Self>()?,
            _ if slf.get().is_view() => slf.clone(),
            _ => return Ok(None),
        };
        view.get().load().iter().for_each(|state| state.retire());
        Ok(Some(view.into_any().unbind()))
    }

    /// The current state, without the attributes.
    fn _published(slf: &Bound<Self>) -> PyResult<Py<Published>> {
        if Self::_is_writing(slf) {
            return Self::read(slf);
        }
        let loaded = if slf.get().is_view() { slf.get().load() } else { Self::current(slf, Scope::Everything)? };
        match &*loaded {
            Some(state) => Ok(state.published.clone_ref(slf.py())),
            None => Err(pyo3::exceptions::PyAttributeError::new_err("the tokenizer has not been initialized")),
        }
    }

    /// The current state, and a private copy of the attributes that go with it.
    fn _capture<'py>(slf: &Bound<'py, Self>) -> PyResult<(Py<Published>, Bound<'py, PyDict>)> {
        while !Self::_is_writing(slf) && !slf.get().is_view() {
            let Some(state) = &*Self::current(slf, Scope::Everything)? else { break };
            let attributes = state.copy_attributes(slf.py())?;
            if !state.is_retired() {
                return Ok((state.published.clone_ref(slf.py()), attributes));
            }
        }
        Ok((Self::_published(slf)?, copy_attributes(&own_attributes(slf)?)?))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.load()
            .iter()
            .try_for_each(|state| visit.call(&state.attributes).and_then(|()| visit.call(&state.published)))
    }
}
