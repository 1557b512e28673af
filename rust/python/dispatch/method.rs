//! Takes each call of a tokenizer's method to where it runs: native code, in isolation, or under the lock.

use std::cell::Cell;
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PySuper, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::frames::{self, Frame};
use super::handle::{self, Handle};
use super::isolation::{Private, isolated};
use super::lock::{holding, write_lock};
use super::shim::shim;
use super::state::{Plan, Role, Scope, State};
use crate::error::Error;
use crate::python::calls::{Call, Fallback, NATIVES, Served};
use crate::python::convert::outputs::Object;
use crate::python::exit;

/// Where a method runs when native code does not serve it. `_shim/routes.py` says which method takes which.
#[pyclass(frozen, eq, from_py_object, module = "tokpool._native", rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// In isolation.
    Method,
    /// The same, and what transformers' own code writes ends with it.
    Call,
    /// `apply_chat_template`: a call, once code of the Python package has declined it.
    Chat,
    /// Under the lock, unless users' code takes part.
    Write,
    /// `__setattr__` or `__delattr__`: a write, which for a plain attribute is one store.
    Assignment,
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
            Some(Frame::Write) => self.inherited(tokenizer, arguments),
            Some(Frame::Isolated(private)) => self.dispatch_inside(&private, tokenizer, arguments),
        };
        result.map_err(|error| without_panic(tokenizer.py(), error))
    }

    #[inline]
    fn dispatch<'py>(&self, tokenizer: &Bound<'py, Handle>, arguments: Arguments<'_, 'py>) -> Outcome<'py> {
        let fallback = Cell::new(Fallback::NoNativeForm);
        while let Some(index) = self.native {
            let (scope, mut loaded) = (NATIVES[index].scope, tokenizer.get().load());
            if !loaded.as_ref().map_or(Ok(true), |state| state.is_current(tokenizer, scope))? {
                loaded = handle::current(tokenizer, scope)?;
            }
            let Some(state) = loaded.as_deref() else { break };
            if let Some(result) = natively(index, tokenizer, state, arguments, &fallback)? {
                return Ok(result);
            }
            // A call also declines when a write began while it read the attributes.
            if !state.is_retired() {
                break;
            }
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
        // Without a state, its `__dict__` may have been filled from another's.
        if !loaded.as_ref().is_some_and(|state| state.plan.get().bindings.get().hold_for(tokenizer)) {
            loaded = handle::current(tokenizer, Scope::Everything)?;
        }
        let Some(state) = loaded.as_ref() else { return inherited() };
        let plan = state.plan.clone_ref(py);
        let (mut is_users, mut is_one_store) = (plan.get().written_by_users.bind(py).contains(&self.name)?, false);
        if let (Route::Assignment, [name, value @ ..]) = (self.route, arguments.positional) {
            is_users |= plan.get().written_by_users.bind(py).contains(name)?;
            let is_plain = !plan.get().written_whole.bind(py).contains(name)?;
            is_one_store = is_plain && !value.is_empty() && state.attributes.bind(py).contains(name)?;
        }
        // A state that lingers refers to the attributes, which would then seem to be in someone's hands.
        drop(loaded);
        match self.route {
            Route::Call | Route::Chat => {
                if let Some(result) = self.chat_natively(tokenizer, arguments)? {
                    return Ok(result);
                }
                self.count_slow_call(py, plan.get(), why)?;
                settled(isolated(tokenizer, &self.name, true, inherited)?)
            }
            Route::Assignment if is_users => {
                isolated(tokenizer, &self.name, false, || self.serve(tokenizer, arguments))
            }
            Route::Assignment if is_one_store => holding(write_lock(py)?, inherited),
            Route::Write | Route::Assignment if !is_users => handle::writing(tokenizer, inherited),
            _ => isolated(tokenizer, &self.name, false, inherited),
        }
    }

    /// For a thread that is in another method of this tokenizer.
    fn dispatch_inside<'py>(
        &self,
        private: &Private,
        tokenizer: &Bound<'py, Handle>,
        arguments: Arguments<'_, 'py>,
    ) -> Outcome<'py> {
        let (py, inherited) = (tokenizer.py(), || self.inherited(tokenizer, arguments));
        match self.route {
            Route::Method | Route::Write => return inherited(),
            Route::Assignment => {
                let (isolation, given) = (private.isolation(tokenizer)?, PyTuple::new(py, arguments.positional)?);
                return shim(py)?.assign.bind(py).call1((isolation, self.bound(tokenizer)?, given));
            }
            Route::Call | Route::Chat => {}
        }
        let fallback = Cell::new(Fallback::NoNativeForm);
        if let Some(index) = self.native {
            let state = State::new(private.plan(tokenizer)?, private.attributes.bind(py).clone(), Role::Live);
            if let Some(result) = natively(index, tokenizer, &state, arguments, &fallback)? {
                return Ok(result);
            }
        }
        if let Some(result) = self.chat_natively(tokenizer, arguments)? {
            return Ok(result);
        }
        if private.is_in_call.get() {
            return private.call(tokenizer, inherited);
        }
        self.count_slow_call(py, private.plan(tokenizer)?.get(), fallback.get())?;
        settled(private.call(tokenizer, inherited)?)
    }

    fn chat_natively<'py>(&self, tokenizer: &Bound<'py, Handle>, arguments: Arguments<'_, 'py>) -> Served<'py> {
        if self.route != Route::Chat {
            return Ok(None);
        }
        let (py, positional) = (tokenizer.py(), PyTuple::new(tokenizer.py(), arguments.positional)?);
        let result = shim(py)?.apply_chat_template.bind(py).call1((tokenizer, positional, arguments.named))?;
        Ok(Some(result).filter(|result| !result.is_none()))
    }

    fn count_slow_call(&self, py: Python, plan: &Plan, why: Fallback) -> PyResult<()> {
        let (method, counts) = (self.name.to_str(py)?, plan.counts.get());
        match why {
            _ if self.route == Route::Chat || ["__repr__", "_encode_without_added_tokens"].contains(&method) => {}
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

    /// The method that this wraps, or the property's value.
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

fn settled(result: Object) -> Outcome {
    let py = result.py();
    if result.get_type().is(&shim(py)?.batch_encoding) {
        shim(py)?.settle_encodings.call1(py, (&result,))?;
    }
    Ok(result)
}

/// `None` where the call needs transformers' own code.
#[inline]
fn natively<'py>(
    index: usize,
    tokenizer: &Bound<'py, Handle>,
    state: &State,
    Arguments { positional: args, named: kwargs }: Arguments<'_, 'py>,
    fallback: &Cell<Fallback>,
) -> Served<'py> {
    if state.plan.get().served >> index & 1 == 0 {
        fallback.set(Fallback::RuledOut);
        return Ok(None);
    }
    fallback.set(Fallback::Arguments);
    let call = Call { tokenizer, state, args, kwargs, fallback, raised: Cell::new(None) };
    let result = (NATIVES[index].serve)(&call)?;
    call.raised.take().map_or(Ok(result), Err)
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
