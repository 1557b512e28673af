//! Takes each call of a tokenizer's method to where it runs: native code, a view, a session, or under the lock.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PySuper, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::frames::{self, Frame};
use super::handle::{self, Handle};
use super::lock::{holding, write_lock};
use super::shim::shim;
use super::state::{Plan, Role, Scope};
use crate::error::Error;
use crate::python::calls::{Call, Fallback, NATIVES};
use crate::python::convert::outputs::Object;
use crate::python::exit;

/// Where a method runs when native code does not serve it. `_methods.py` says which method takes which.
#[pyclass(frozen, eq, from_py_object, module = "tokpool._native", rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// On a view.
    Call,
    /// `apply_chat_template`: the same, once code of the Python package has declined it.
    Chat,
    /// The same as `Call`, but inside a write it needs none.
    LookUp,
    /// Under the lock, even inside a call.
    Write,
    /// `__setattr__`: a write, which for a plain attribute is one store.
    Assignment,
    /// On the tokenizer itself, or inside a call, on that call's view.
    Session,
}

/// Serves the method of that name for one generated class. It looks up the inherited one at each call.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Dispatcher {
    name: Py<PyString>,
    route: Route,
    /// Whether it is the getter of a property.
    getter: bool,
    /// Called in the method's place, with the bound method, the tokenizer and the arguments.
    around: Option<Py<PyAny>>,
    /// Its index in `NATIVES`.
    native: Option<usize>,
    owner: OnceLock<Py<PyType>>,
}

type Outcome<'py> = PyResult<Object<'py>>;

#[derive(Clone, Copy)]
struct Arguments<'a, 'py> {
    positional: &'a [Object<'py>],
    named: Option<&'a Bound<'py, PyDict>>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(name: Bound<PyString>, route: Route, getter: bool, around: Option<Py<PyAny>>) -> Self {
        let native = NATIVES.iter().position(|native| name == native.name);
        Self { name: name.unbind(), route, getter, around, native, owner: OnceLock::new() }
    }

    fn belong_to(&self, owner: Py<PyType>) {
        _ = self.owner.set(owner);
    }

    #[pyo3(signature = (tokenizer, positional, named, /))]
    fn call<'py>(
        &self,
        tokenizer: &Bound<'py, Handle>,
        positional: &Bound<'py, PyTuple>,
        named: &Bound<'py, PyDict>,
    ) -> Outcome<'py> {
        self.serve(
            tokenizer,
            Arguments { positional: positional.as_slice(), named: (!named.is_empty()).then_some(named) },
        )
    }

    /// For a property.
    #[pyo3(signature = (tokenizer, /))]
    fn get<'py>(&self, tokenizer: &Bound<'py, Handle>) -> Outcome<'py> {
        self.serve(tokenizer, Arguments { positional: &[], named: None })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Outcome<'py> {
        shim(py)?.reduce_dispatcher.bind(py).call1((self.owner.get(), &self.name))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(self.owner.get())
    }
}

impl Dispatcher {
    #[inline]
    fn serve<'py>(&self, tokenizer: &Bound<'py, Handle>, arguments: Arguments<'_, 'py>) -> Outcome<'py> {
        exit::guard_thread();
        let result = match frames::current(tokenizer) {
            None => self.dispatch(tokenizer, arguments),
            Some(frame) => self.dispatch_inside(frame, tokenizer, arguments),
        };
        result.map_err(|error| without_panic(tokenizer.py(), error))
    }

    /// For a thread that is in another method of this tokenizer.
    fn dispatch_inside<'py>(
        &self,
        frame: Frame,
        tokenizer: &Bound<'py, Handle>,
        arguments: Arguments<'_, 'py>,
    ) -> Outcome<'py> {
        let py = tokenizer.py();
        match (frame, self.route) {
            (Frame::Write, Route::Call | Route::Chat) => on_view(tokenizer, |view| self.inherited(view, arguments)),
            (Frame::Write, _) | (Frame::Session(_), Route::Session) => self.inherited(tokenizer, arguments),
            (_, Route::Write) | (Frame::Call(_), Route::Assignment) => self.dispatch(tokenizer, arguments),
            (Frame::Call(view), _) => self.dispatch(view.bind(py).cast()?, arguments),
            (Frame::Session(_), Route::Assignment) => {
                let (name, value): (Object, Object) = PyTuple::new(py, arguments.positional)?.extract()?;
                let assign = shim(py)?.assign.bind(py);
                assign.call1((handle::session(tokenizer, true)?, self.bound(tokenizer)?, name, value))
            }
            (Frame::Session(session), _) if session.get().is_none() => self.dispatch(tokenizer, arguments),
            (Frame::Session(_), _) => on_view(tokenizer, |view| self.dispatch(view, arguments)),
        }
    }

    #[inline]
    fn dispatch<'py>(&self, tokenizer: &Bound<'py, Handle>, arguments: Arguments<'_, 'py>) -> Outcome<'py> {
        let fallback = Cell::new(Fallback::NoNativeForm);
        if let Some(index) = self.native
            && let Some(result) = natively(index, tokenizer, arguments, &fallback)?
        {
            return Ok(result);
        }
        self.fall_back(tokenizer, arguments, fallback.get())
    }

    fn fall_back<'py>(
        &self,
        tokenizer: &Bound<'py, Handle>,
        arguments: Arguments<'_, 'py>,
        why: Fallback,
    ) -> Outcome<'py> {
        let (py, inherited) = (tokenizer.py(), || self.inherited(tokenizer, arguments));
        let mut loaded = tokenizer.get().load();
        if loaded.is_none() {
            // Its `__dict__` may have been filled from another's.
            loaded = handle::current(tokenizer, Scope::Everything)?;
        }
        let Some((role, plan)) = loaded.as_ref().map(|state| (state.role, state.plan.clone_ref(py))) else {
            return inherited();
        };
        let is_one_store = self.route == Route::Assignment
            && arguments.positional.first().zip(loaded.as_ref()).is_some_and(|(name, state)| {
                state.attributes.bind(py).contains(name).unwrap_or(false)
                    && plan.get().bindings.get().classes_hold(tokenizer)
                    && !plan.get().written_whole.bind(py).contains(name).unwrap_or(true)
            });
        // A state that lingers refers to the attributes, which would then seem to be in someone's hands.
        drop(loaded);
        if self.route == Route::Chat {
            let positional = PyTuple::new(py, arguments.positional)?;
            let result = shim(py)?.apply_chat_template.bind(py).call1((tokenizer, positional, arguments.named))?;
            if !result.is_none() {
                return Ok(result);
            }
        }
        match self.route {
            _ if role == Role::View => inherited(),
            Route::Call | Route::Chat | Route::LookUp => {
                self.count_slow_call(py, plan.get(), why)?;
                on_view(tokenizer, |view| self.inherited(view, arguments))
            }
            Route::Assignment if is_one_store => holding(write_lock(py)?, inherited),
            Route::Write | Route::Assignment => handle::writing(tokenizer, inherited),
            Route::Session => in_session(tokenizer, inherited),
        }
    }

    fn count_slow_call(&self, py: Python, plan: &Plan, why: Fallback) -> PyResult<()> {
        let (method, counts) = (self.name.to_str(py)?, plan.counts.get());
        match why {
            _ if self.route == Route::Chat || method == "__repr__" => {}
            Fallback::NoNativeForm => counts.count_slow_call(method, "it has no native form"),
            Fallback::Arguments => counts.count_slow_call(method, "its arguments have no native form"),
            Fallback::RuledOut => {
                if let Some(reason) = plan.reasons.bind(py).get_item(&self.name)? {
                    counts.count_slow_call(method, reason.extract()?);
                }
            }
            Fallback::Uncounted => {}
        }
        Ok(())
    }

    /// The method that this stands in for, or the property's value.
    fn bound<'py>(&self, tokenizer: &Bound<'py, Handle>) -> Outcome<'py> {
        let owner = self.owner.get().ok_or_else(|| PyTypeError::new_err("the method belongs to no class"))?;
        PySuper::new(owner.bind(tokenizer.py()), tokenizer)?.getattr(&self.name)
    }

    fn inherited<'py>(&self, tokenizer: &Bound<'py, Handle>, arguments: Arguments<'_, 'py>) -> Outcome<'py> {
        let (py, found) = (tokenizer.py(), self.bound(tokenizer)?);
        match &self.around {
            _ if self.getter => Ok(found),
            Some(around) => {
                let all = Vec::from_iter([&found, tokenizer.as_any()].into_iter().chain(arguments.positional));
                around.bind(py).call(PyTuple::new(py, all)?, arguments.named)
            }
            None => found.call(PyTuple::new(py, arguments.positional)?, arguments.named),
        }
    }
}

fn on_view<'py>(tokenizer: &Bound<'py, Handle>, run: impl FnOnce(&Bound<'py, Handle>) -> Outcome<'py>) -> Outcome<'py> {
    let (py, view) = (tokenizer.py(), handle::view(tokenizer)?);
    let result = frames::inside(tokenizer, Frame::Call(view.clone().into_any().unbind()), || run(&view))?;
    if result.get_type().is(&shim(py)?.batch_encoding) {
        shim(py)?.settle_encodings.call1(py, (&result,))?;
    }
    Ok(result)
}

/// What the method has changed is published even if it raises.
fn in_session<'py>(tokenizer: &Bound<'py, Handle>, run: impl FnOnce() -> Outcome<'py>) -> Outcome<'py> {
    let (py, session) = (tokenizer.py(), Rc::new(OnceCell::new()));
    let result = frames::inside(tokenizer, Frame::Session(session.clone()), run);
    let Some(session) = session.get() else { return result };
    let finished = shim(py)?.finish.bind(py).call1((session, result.as_ref().ok()))?;
    result.and(Ok(finished))
}

/// `None` where the call needs transformers' own code.
#[inline]
fn natively<'py>(
    index: usize,
    tokenizer: &Bound<'py, Handle>,
    Arguments { positional: args, named: kwargs }: Arguments<'_, 'py>,
    fallback: &Cell<Fallback>,
) -> PyResult<Option<Object<'py>>> {
    let native = &NATIVES[index];
    loop {
        let mut loaded = tokenizer.get().load();
        let Some(state) = &*loaded else { return Ok(None) };
        if !state.is_current(tokenizer, native.scope)? {
            if state.role == Role::View {
                return Ok(None);
            }
            loaded = handle::current(tokenizer, native.scope)?;
        }
        fallback.set(Fallback::RuledOut);
        let Some(state) = loaded.as_deref().filter(|state| state.plan.get().served >> index & 1 == 1) else {
            return Ok(None);
        };
        fallback.set(Fallback::Arguments);
        let call = Call { tokenizer, state, args, kwargs, fallback, raised: Cell::new(None) };
        let result = (native.serve)(&call)?;
        if let Some(error) = call.raised.take() {
            return Err(error);
        }
        // A call also declines when a write began while it read the attributes.
        if result.is_some() || !state.is_retired() {
            return Ok(result);
        }
    }
}

/// Without a GIL, spares the threads that call through this object from fighting over its count. Only the collector
/// frees it then, as it does a class and its ordinary methods.
#[pyfunction]
pub fn defer_counting(_object: &Bound<PyAny>) {
    #[cfg(all(Py_GIL_DISABLED, Py_3_14))]
    {
        unsafe extern "C" {
            fn PyUnstable_Object_EnableDeferredRefcount(object: *mut pyo3::ffi::PyObject) -> std::ffi::c_int;
        }
        // SAFETY: it takes any live object, and never fails.
        unsafe { PyUnstable_Object_EnableDeferredRefcount(_object.as_ptr()) };
    }
}

/// A panic would slip past `except Exception`.
#[cold]
fn without_panic(py: Python, error: PyErr) -> PyErr {
    let name = error.get_type(py).getattr(intern!(py, "__name__"));
    if name.is_ok_and(|name| name.eq("PanicException").unwrap_or(false)) {
        return Error::of_panic(&error.value(py).to_string()).into();
    }
    error
}
