//! Tells whether some classes and modules still hold what they held under some names.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyDict, PyString, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

/// How often all bindings have been revoked.
static REVOKED: AtomicU64 = AtomicU64::new(0);

#[pyclass(frozen, module = "tokpool._native")]
pub struct Bindings {
    /// The first is the tokenizer's.
    classes: Vec<Class>,
    /// Of those classes and their bases.
    in_classes: Vec<Namespace>,
    /// Each is a dict.
    elsewhere: Vec<Namespace>,
    /// The version of those dicts when they last held, and whether CPython keeps one.
    version: AtomicU64,
    is_watched: bool,
    revoked: u64,
}

struct Class {
    class: Py<PyType>,
    mro: Py<PyAny>,
    /// When `in_classes` last held.
    version: AtomicU32,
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

/// CPython's own. It stops counting, and gives 0, for a class that has been written about a thousand times.
#[inline]
pub fn version_of_class(class: &Bound<PyType>) -> u32 {
    // SAFETY: the class is alive, and CPython itself reads this field atomically.
    unsafe { AtomicU32::from_ptr(&raw mut (*class.as_type_ptr()).tp_version_tag).load(Relaxed) }
}

/// A number that grows with each write to some dicts. Looking each name up instead would double a short call.
#[cfg(not(Py_3_12))]
mod dicts {
    use super::*;

    pub fn watch(_: &Bound<PyDict>) -> bool {
        true
    }

    #[inline]
    pub fn version(watched: &[Namespace]) -> u64 {
        // SAFETY: `Bindings::new` has found each to be a dict, and the GIL guards the field.
        let of = |each: &Namespace| unsafe { (*each.0.as_ptr().cast::<pyo3::ffi::PyDictObject>()).ma_version_tag };
        watched.iter().map(of).sum()
    }
}

#[cfg(Py_3_12)]
mod dicts {
    use std::ffi::c_int;

    use pyo3::ffi::PyObject;
    use pyo3::sync::PyOnceLock;

    use super::*;

    static WRITES: AtomicU64 = AtomicU64::new(0);

    type Watcher = extern "C" fn(c_int, *mut PyObject, *mut PyObject, *mut PyObject) -> c_int;
    unsafe extern "C" {
        fn PyDict_AddWatcher(watcher: Watcher) -> c_int;
        fn PyDict_Watch(watcher: c_int, dict: *mut PyObject) -> c_int;
    }

    extern "C" fn count(_: c_int, _: *mut PyObject, _: *mut PyObject, _: *mut PyObject) -> c_int {
        WRITES.fetch_add(1, SeqCst);
        0
    }

    /// False if other libraries have taken all of CPython's watchers.
    pub fn watch(dict: &Bound<PyDict>) -> bool {
        static WATCHER: PyOnceLock<c_int> = PyOnceLock::new();
        // SAFETY: the thread is attached, and the dict alive. A failure only sets an exception.
        unsafe {
            let watcher = *WATCHER.get_or_init(dict.py(), || PyDict_AddWatcher(count));
            if watcher >= 0 {
                PyDict_Watch(watcher, dict.as_ptr());
            }
            PyErr::take(dict.py()).is_none() && watcher >= 0
        }
    }

    #[inline]
    pub fn version(_: &[Namespace]) -> u64 {
        WRITES.load(SeqCst)
    }
}

impl Bindings {
    #[inline]
    pub fn hold_for(&self, tokenizer: &Bound<PyAny>) -> bool {
        self.classes[0].class.as_ptr() == tokenizer.get_type_ptr().cast() && self.hold(tokenizer.py())
    }

    #[cold]
    fn hold_in_classes(&self, py: Python) -> bool {
        // A class gets its next version at a look-up.
        let versions = Vec::from_iter(self.classes.iter().map(|class| {
            _ = class.class.getattr(py, intern!(py, "__new__"));
            version_of_class(class.class.bind(py))
        }));
        let held = self.classes.iter().all(|class| class.class.bind(py).mro().is(&class.mro))
            && self.in_classes.iter().all(|namespace| namespace.holds(py));
        if held {
            self.classes.iter().zip(versions).for_each(|(class, version)| class.version.store(version, Relaxed));
        }
        held
    }

    #[cold]
    fn hold_elsewhere(&self, py: Python) -> bool {
        let version = dicts::version(&self.elsewhere);
        // A watcher is told just before the write, under the dict's lock.
        let held = self.elsewhere.iter().all(|each| with_critical_section(each.0.bind(py), || each.holds(py)));
        if held && self.is_watched {
            self.version.store(version, Relaxed);
        }
        held
    }
}

#[pymethods]
impl Bindings {
    #[new]
    fn new(
        py: Python,
        classes: Vec<Bound<PyType>>,
        in_classes: Vec<Namespace>,
        elsewhere: Vec<Namespace>,
    ) -> PyResult<Self> {
        let mut is_watched = true;
        for namespace in &elsewhere {
            is_watched &= dicts::watch(namespace.0.bind(py).cast::<PyDict>()?);
        }
        let watched = |class: Bound<PyType>| Class {
            mro: class.mro().into_any().unbind(),
            class: class.unbind(),
            version: 0.into(),
        };
        let classes = classes.into_iter().map(watched).collect();
        Ok(Self { classes, in_classes, elsewhere, version: u64::MAX.into(), is_watched, revoked: REVOKED.load(SeqCst) })
    }

    #[inline]
    fn hold(&self, py: Python) -> bool {
        let is_unwritten = |class: &Class| {
            let version = version_of_class(class.class.bind(py));
            version != 0 && version == class.version.load(Relaxed)
        };
        self.revoked == REVOKED.load(SeqCst)
            && (self.classes.iter().all(is_unwritten) || self.hold_in_classes(py))
            && (dicts::version(&self.elsewhere) == self.version.load(Relaxed) || self.hold_elsewhere(py))
    }

    /// For edits inside a function, such as of its defaults, which bind no name anew.
    #[staticmethod]
    fn revoke_all() {
        REVOKED.fetch_add(1, SeqCst);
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
