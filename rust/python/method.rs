//! Takes each call of a tokenizer's method to where it runs: native code, a view, or under the lock.

use std::cell::Cell;
use std::sync::OnceLock;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyString, PySuper, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::calls::{self, Call, NATIVES};
use super::exit;
use super::frames::{self, Frame};
use super::handle::{Handle, holding, write_lock};
use super::state::{Fallback, Role};

/// Where a method runs when native code does not serve it.
#[pyclass(frozen, eq, from_py_object, module = "tokpool._native", rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// On a view.
    Call,
    /// `apply_chat_template`: the same, by code of the Python package that counts its own slow calls.
    Chat,
    /// The same as `Call`, but inside a write it needs none.
    LookUp,
    /// Under the lock, or inside a call, on that call's view.
    Write,
    /// Under the lock even inside a call.
    LastingWrite,
    /// `__setattr__`: a lasting write, which for a plain attribute is one store.
    Assignment,
}

/// Stands in a tokenizer's class for the method of that name further up, which it looks up at each call.
#[pyclass(frozen, subclass, module = "tokpool._native")]
pub struct Dispatcher {
    name: Py<PyString>,
    place: Place,
    /// Whether it is the getter of a property.
    getter: bool,
    /// Called in the method's place, with the bound method, the tokenizer and the arguments.
    around: Option<Py<PyAny>>,
    /// Its index in `NATIVES`.
    native: Option<usize>,
    owner: OnceLock<Py<PyType>>,
}

type Outcome<'py> = PyResult<Bound<'py, PyAny>>;

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(name: Bound<PyString>, place: Place, getter: bool, around: Option<Py<PyAny>>) -> Self {
        let native = NATIVES.iter().position(|native| name == native.name);
        Self { name: name.unbind(), place, getter, around, native, owner: OnceLock::new() }
    }

    #[getter]
    fn get_owner(&self) -> Option<&Py<PyType>> {
        self.owner.get()
    }

    #[setter]
    fn set_owner(&self, owner: Py<PyType>) {
        _ = self.owner.set(owner);
    }

    fn __get__<'py>(
        slf: Bound<'py, Self>,
        instance: Option<Bound<'py, PyAny>>,
        class: Option<Bound<'py, PyAny>>,
    ) -> Outcome<'py> {
        static METHOD: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let (py, this) = (slf.py(), slf.get());
        match (instance, class.zip(this.owner.get())) {
            (Some(instance), _) => METHOD.import(py, "types", "MethodType")?.call1((slf, instance)),
            // vLLM tells by this function's identity whether a class renders chats itself. It is safe to call as it is.
            (None, Some((class, owner))) if this.place == Place::Chat => {
                PySuper::new(owner.bind(py), &class)?.getattr(&this.name)
            }
            (None, _) => Ok(slf.into_any()),
        }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> Outcome<'py> {
        let Some((first, rest)) = args.as_slice().split_first() else {
            return Err(PyTypeError::new_err(format!("{}() needs a tokenizer as its first argument", self.name)));
        };
        exit::guard_thread();
        let tokenizer = first.cast::<Handle>()?;
        let lasting = matches!(self.place, Place::LastingWrite | Place::Assignment);
        let result = match frames::current(tokenizer) {
            Some(Frame::Call(view)) if !lasting => self.dispatch(view.bind(args.py()).cast()?, rest, kwargs),
            Some(Frame::Write) if matches!(self.place, Place::Call | Place::Chat) => {
                self.on_new_view(tokenizer, rest, kwargs)
            }
            Some(Frame::Write) => self.inherited(tokenizer, rest, kwargs),
            _ => self.dispatch(tokenizer, rest, kwargs),
        };
        result.map_err(|error| without_panic(args.py(), error))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(self.owner.get())
    }
}

impl Dispatcher {
    #[inline]
    fn dispatch<'py>(
        &self,
        tokenizer: &Bound<'py, Handle>,
        args: &[Bound<'py, PyAny>],
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<'py> {
        let fallback = Cell::new(Fallback::NoNativeForm);
        if let Some(index) = self.native
            && let Some(result) = natively(index, tokenizer, args, kwargs, &fallback)?
        {
            return Ok(result);
        }
        let (py, inherited) = (tokenizer.py(), || self.inherited(tokenizer, args, kwargs));
        let Some(published) = (tokenizer.get().load().as_ref())
            .filter(|state| state.role != Role::View)
            .map(|state| state.published.clone_ref(py))
        else {
            return inherited();
        };
        let overrides = &published.get().overrides;
        let is_one_store = |name| {
            overrides.get().hold(tokenizer) && matches!(overrides.get().guarded.bind(py).contains(name), Ok(false))
        };
        match self.place {
            _ if fallback.get() == Fallback::InPlace => inherited(),
            Place::Chat => match rendered_text(tokenizer, args, kwargs)? {
                Some(text) => Ok(text),
                None => self.on_new_view(tokenizer, args, kwargs),
            },
            Place::Call | Place::LookUp => {
                published.get().count_slow_call(self.name.to_str(py)?, fallback.get());
                self.on_new_view(tokenizer, args, kwargs)
            }
            Place::Assignment if args.first().is_some_and(is_one_store) => holding(write_lock(py)?, inherited),
            Place::Write | Place::LastingWrite | Place::Assignment => Handle::write(tokenizer, inherited),
        }
    }

    fn on_new_view<'py>(
        &self,
        tokenizer: &Bound<'py, Handle>,
        args: &[Bound<'py, PyAny>],
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<'py> {
        let view = Handle::view(tokenizer)?;
        let frame = Frame::Call(view.clone().into_any().unbind());
        let result = frames::inside(tokenizer, frame, || self.inherited(&view, args, kwargs))?;
        calls::settle_encodings(&result)?;
        Ok(result)
    }

    /// Calls the method that this stands in for.
    fn inherited<'py>(
        &self,
        tokenizer: &Bound<'py, Handle>,
        args: &[Bound<'py, PyAny>],
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<'py> {
        let py = tokenizer.py();
        let owner = self.owner.get().ok_or_else(|| PyTypeError::new_err("the method belongs to no class"))?;
        let found = PySuper::new(owner.bind(py), tokenizer)?.getattr(&self.name)?;
        match &self.around {
            _ if self.getter => Ok(found),
            Some(around) => {
                let all = Vec::from_iter([&found, tokenizer.as_any()].into_iter().chain(args));
                around.bind(py).call(PyTuple::new(py, all)?, kwargs)
            }
            None => found.call(PyTuple::new(py, args)?, kwargs),
        }
    }
}

/// A chat as text needs no view, if it is rendered natively.
fn rendered_text<'py>(
    tokenizer: &Bound<'py, Handle>,
    args: &[Bound<'py, PyAny>],
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    static RENDER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = tokenizer.py();
    let tokenize = kwargs.map(|kwargs| kwargs.get_item(intern!(py, "tokenize"))).transpose()?.flatten();
    if !tokenize.is_some_and(|tokenize| tokenize.is(PyBool::new(py, false))) {
        return Ok(None);
    }
    let render = RENDER.import(py, "tokpool._methods", "text_without_view")?;
    let text = render.call1((tokenizer, PyTuple::new(py, args)?, kwargs))?;
    Ok((!text.is_none()).then_some(text))
}

/// `None` where the call needs transformers' own code.
#[inline]
fn natively<'py>(
    index: usize,
    tokenizer: &Bound<'py, Handle>,
    args: &[Bound<'py, PyAny>],
    kwargs: Option<&Bound<'py, PyDict>>,
    fallback: &Cell<Fallback>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let native = &NATIVES[index];
    loop {
        let mut loaded = tokenizer.get().load();
        let Some(state) = &*loaded else { return Ok(None) };
        if !state.is_current(tokenizer, native.scope)? {
            if state.role == Role::View {
                return Ok(None);
            }
            loaded = Handle::current(tokenizer, native.scope)?;
        }
        fallback.set(Fallback::Overridden);
        let Some(state) = loaded.as_deref().filter(|state| state.published.get().served >> index & 1 == 1) else {
            return Ok(None);
        };
        fallback.set(Fallback::Arguments);
        let result = (native.serve)(&Call { tokenizer, state, args, kwargs, fallback })?;
        // A call also declines when a write began while it read the attributes.
        if result.is_some() || !state.is_retired() {
            return Ok(result);
        }
    }
}

/// A panic of the tokenizers package would slip past `except Exception`.
#[cold]
fn without_panic(py: Python, error: PyErr) -> PyErr {
    if error.get_type(py).getattr(intern!(py, "__name__")).is_ok_and(|name| name.eq("PanicException").unwrap_or(false))
    {
        return PyValueError::new_err(format!("the tokenizer's pipeline cannot process this: {}", error.value(py)));
    }
    error
}
