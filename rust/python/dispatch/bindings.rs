//! Tells whether some classes and modules still hold what they held under some names.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

#[pyclass(frozen, module = "tokpool._native")]
pub struct Bindings {
    /// The first is the tokenizer's.
    classes: Vec<Class>,
    /// Of those classes and their bases.
    in_classes: Vec<Namespace>,
    elsewhere: Vec<Namespace>,
}

struct Class {
    class: Py<PyType>,
    mro: Py<PyAny>,
    /// CPython's version of the class when `in_classes` last held. It stops counting, and gives 0, for a
    /// class that has been written about a thousand times.
    tag: AtomicU32,
}

/// A mapping, the names in it with their values, and the names that it lacks.
#[derive(FromPyObject)]
struct Namespace(Py<PyAny>, Vec<(Py<PyString>, Py<PyAny>)>, Vec<Py<PyString>>);

impl Namespace {
    fn holds(&self, py: Python) -> bool {
        let (mapping, Self(_, present, absent)) = (self.0.bind(py), self);
        present.iter().all(|(name, value)| mapping.get_item(name).is_ok_and(|now| now.is(value)))
            && absent.iter().all(|name| mapping.contains(name).is_ok_and(|found| !found))
    }
}

impl Class {
    #[inline]
    fn current_tag(&self) -> u32 {
        let class = self.class.as_ptr().cast::<pyo3::ffi::PyTypeObject>();
        // SAFETY: `self` keeps the class alive, and CPython itself reads this field atomically.
        unsafe { AtomicU32::from_ptr(&raw mut (*class).tp_version_tag).load(Relaxed) }
    }
}

impl Bindings {
    /// The part of `hold` that is quick enough for every call.
    #[inline]
    pub fn classes_hold(&self, tokenizer: &Bound<PyAny>) -> bool {
        self.classes[0].class.as_ptr() == tokenizer.get_type_ptr().cast() && self.all_classes_hold(tokenizer.py())
    }

    #[inline]
    fn all_classes_hold(&self, py: Python) -> bool {
        let unwritten = |class: &Class| class.current_tag() != 0 && class.current_tag() == class.tag.load(Relaxed);
        self.classes.iter().all(unwritten) || self.hold_name_by_name(py)
    }

    #[cold]
    fn hold_name_by_name(&self, py: Python) -> bool {
        // A class gets its next tag at a look-up.
        let tags = Vec::from_iter(self.classes.iter().map(|class| {
            _ = class.class.getattr(py, intern!(py, "__new__"));
            class.current_tag()
        }));
        let held = self.classes.iter().all(|class| class.class.bind(py).mro().is(&class.mro))
            && self.in_classes.iter().all(|namespace| namespace.holds(py));
        if held {
            self.classes.iter().zip(tags).for_each(|(class, tag)| class.tag.store(tag, Relaxed));
        }
        held
    }
}

#[pymethods]
impl Bindings {
    #[new]
    fn new(classes: Vec<Bound<PyType>>, in_classes: Vec<Namespace>, elsewhere: Vec<Namespace>) -> Self {
        let watched =
            |class: Bound<PyType>| Class { mro: class.mro().into_any().unbind(), class: class.unbind(), tag: 0.into() };
        Self { classes: classes.into_iter().map(watched).collect(), in_classes, elsewhere }
    }

    fn hold(&self, py: Python) -> bool {
        self.all_classes_hold(py) && self.elsewhere.iter().all(|namespace| namespace.holds(py))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.classes.iter().try_for_each(|class| visit.call(&class.class).and_then(|()| visit.call(&class.mro)))?;
        for Namespace(mapping, present, _) in self.in_classes.iter().chain(&self.elsewhere) {
            visit.call(mapping)?;
            present.iter().try_for_each(|(_, value)| visit.call(value))?;
        }
        Ok(())
    }
}
