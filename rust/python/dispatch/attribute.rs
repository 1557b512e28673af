//! The descriptor through which a thread that is in a method reads and writes that method's own attributes.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::PyAttributeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

use super::bindings::version_of_class;
use super::frames;
use super::handle::{Handle, own_attributes};
use super::shim::shim;
use crate::python::convert::outputs::Object;

/// To other threads, and on the class, the name means what it would without this.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Attribute {
    name: Py<PyString>,
    /// The version of a class that was found to inherit no property of this name.
    plain_in: AtomicU32,
}

impl Attribute {
    fn inherited<'py>(&self, class: &Bound<'py, PyType>) -> PyResult<Option<Object<'py>>> {
        for base in class.mro() {
            let found = base.getattr(intern!(class.py(), "__dict__"))?.call_method1("get", (&self.name, &base))?;
            if !found.is(&base) && !found.is_instance_of::<Self>() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// One that has been patched onto a base class, and goes before the instance's value.
    fn property<'py>(&self, class: &Bound<'py, PyType>) -> PyResult<Option<Object<'py>>> {
        let version = version_of_class(class);
        if version != 0 && version == self.plain_in.load(Relaxed) {
            return Ok(None);
        }
        let found = self.inherited(class)?.filter(|found| found.get_type().hasattr("__set__").unwrap_or(false));
        if found.is_none() {
            self.plain_in.store(version, Relaxed);
        }
        Ok(found)
    }

    fn value<'py>(&self, tokenizer: &Bound<'py, Handle>) -> PyResult<Option<Object<'py>>> {
        match frames::private(tokenizer) {
            Some(private) => private.attributes.bind(tokenizer.py()).get_item(&self.name),
            None => own_attributes(tokenizer)?.get_item(&self.name),
        }
    }

    /// `None` deletes it.
    fn write(&self, tokenizer: &Bound<Handle>, value: Option<&Object>) -> PyResult<()> {
        let py = tokenizer.py();
        match (frames::private(tokenizer), value) {
            (Some(private), _) => {
                let arguments = [private.isolation(tokenizer)?, self.name.bind(py).as_any()].into_iter().chain(value);
                shim(py)?.store.call1(py, PyTuple::new(py, Vec::from_iter(arguments))?).map(drop)
            }
            (None, Some(value)) => own_attributes(tokenizer)?.set_item(&self.name, value),
            (None, None) => own_attributes(tokenizer)?.del_item(&self.name),
        }
    }

    fn missing(&self, class: &Bound<PyType>) -> PyErr {
        let class = class.name().map(|name| name.to_string()).unwrap_or_default();
        PyAttributeError::new_err(format!("{class} has no attribute {}", self.name))
    }
}

#[pymethods]
impl Attribute {
    #[new]
    fn new(name: Py<PyString>) -> Self {
        Self { name, plain_in: 0.into() }
    }

    fn __get__<'py>(&self, instance: &Object<'py>, class: &Object<'py>) -> PyResult<Object<'py>> {
        let backend_name = intern!(class.py(), "_tokenizer");
        let class = class.cast::<PyType>().map_or_else(|_| instance.get_type(), Bound::clone);
        if let Ok(tokenizer) = instance.cast::<Handle>()
            && self.property(&class)?.is_none()
            && let Some(value) = self.value(tokenizer)?
        {
            // The constructor may have kept the backend under another name.
            let backend =
                frames::private(tokenizer).map(|private| private.attributes.bind(class.py()).get_item(backend_name));
            let is_backend = backend.transpose()?.flatten().is_some_and(|backend| backend.is(&value));
            return if is_backend { tokenizer.getattr(backend_name) } else { Ok(value) };
        }
        let found = self.inherited(&class)?.ok_or_else(|| self.missing(&class))?;
        match found.get_type().getattr_opt(intern!(class.py(), "__get__"))? {
            Some(bind) => bind.call1((found, instance, class)),
            None => Ok(found),
        }
    }

    fn __set__(&self, tokenizer: &Bound<Handle>, value: &Object) -> PyResult<()> {
        match self.property(&tokenizer.get_type())? {
            Some(property) => property.call_method1("__set__", (tokenizer, value)).map(drop),
            None => self.write(tokenizer, Some(value)),
        }
    }

    fn __delete__(&self, tokenizer: &Bound<Handle>) -> PyResult<()> {
        self.value(tokenizer)?.ok_or_else(|| self.missing(&tokenizer.get_type()))?;
        self.write(tokenizer, None)
    }

    /// For libraries that pickle a class whole.
    fn __getnewargs__(&self) -> (&Py<PyString>,) {
        (&self.name,)
    }
}
