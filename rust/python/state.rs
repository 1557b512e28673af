//! What calls read, and the checks that tell a call whether it is still current.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFrozenSet, PyString, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::engine::Engine;

/// Tells all tokenizers that share a backend about it. Calls only read this.
#[pyclass(frozen, module = "tokpool._native")]
#[derive(Default)]
pub struct Changes {
    epoch: AtomicU64,
    /// How often the backend was handed out, and how many of those are known to have left no edit unread.
    /// Neither goes back, so a slow thread cannot settle a later fetch by an earlier one's number.
    fetches: AtomicU64,
    settled: AtomicU64,
    /// By method and reason. It is locked only while attached and for no Python code, so no fork finds it held.
    slow_calls: Mutex<BTreeMap<String, u64>>,
}

#[pymethods]
impl Changes {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Outdates every state that was published before.
    fn advance(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    fn note_fetch(&self) {
        self.fetches.fetch_add(1, SeqCst);
    }

    /// The number of the last fetch, or zero if that is settled.
    pub fn fetches(&self) -> u64 {
        let last = self.fetches.load(SeqCst);
        if last > self.settled.load(SeqCst) { last } else { 0 }
    }

    fn count_slow_call(&self, method: &str, reason: &str) {
        if let Ok(mut calls) = self.slow_calls.lock() {
            *calls.entry([method, ": ", reason].concat()).or_default() += 1;
        }
    }

    fn slow_calls(&self) -> BTreeMap<String, u64> {
        self.slow_calls.lock().map(|calls| calls.clone()).unwrap_or_default()
    }

    /// Forgets the fetches up to `seen`.
    fn settle(&self, seen: u64) {
        self.settled.fetch_max(seen, SeqCst);
    }
}

/// What a class and its bases hold under the names that native calls depend on.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Overrides {
    class: Py<PyType>,
    mro: Py<PyAny>,
    entries: Vec<ClassEntry>,
    /// CPython's version of the class when the entries last held. It stops counting, and gives 0, for a
    /// class that has been written about a thousand times.
    tag: AtomicU32,
    /// The names that are not transformers' own.
    #[pyo3(get)]
    overridden: Py<PyFrozenSet>,
    /// The attributes whose assignment is more than one store.
    pub guarded: Py<PyFrozenSet>,
}

#[derive(FromPyObject)]
struct ClassEntry {
    #[pyo3(attribute)]
    namespace: Py<PyAny>,
    #[pyo3(attribute)]
    present: Vec<(Py<PyString>, Py<PyAny>)>,
    #[pyo3(attribute)]
    absent: Vec<Py<PyString>>,
}

fn class_tag(object: &Bound<PyAny>) -> u32 {
    // SAFETY: an object keeps its class alive, and CPython itself reads this field atomically.
    unsafe { AtomicU32::from_ptr(&raw mut (*object.get_type_ptr()).tp_version_tag).load(Relaxed) }
}

#[pymethods]
impl Overrides {
    #[new]
    fn new(
        pooled: Bound<PyType>,
        entries: Vec<ClassEntry>,
        overridden: Py<PyFrozenSet>,
        guarded: Py<PyFrozenSet>,
    ) -> Self {
        Self {
            mro: pooled.mro().into_any().unbind(),
            class: pooled.unbind(),
            entries,
            tag: AtomicU32::new(0),
            overridden,
            guarded,
        }
    }

    /// Whether this still describes the tokenizer's class.
    #[inline]
    pub fn hold(&self, tokenizer: &Bound<PyAny>) -> bool {
        let tag = class_tag(tokenizer);
        (tag != 0 && tag == self.tag.load(Relaxed)) || self.hold_by_entries(tokenizer, tag)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.class)?;
        self.entries.iter().flat_map(|entry| &entry.present).try_for_each(|(_, value)| visit.call(value))
    }
}

impl Overrides {
    #[cold]
    fn hold_by_entries(&self, tokenizer: &Bound<PyAny>, tag: u32) -> bool {
        let (py, class) = (tokenizer.py(), tokenizer.get_type());
        let holds = |entry: &ClassEntry| {
            let namespace = entry.namespace.bind(py);
            entry.present.iter().all(|(name, value)| namespace.get_item(name).is_ok_and(|now| now.is(value)))
                && entry.absent.iter().all(|name| namespace.contains(name).is_ok_and(|found| !found))
        };
        let held = class.is(&self.class) && class.mro().is(&self.mro) && self.entries.iter().all(holds);
        if held && tag != 0 {
            self.tag.store(tag, Relaxed);
        }
        held
    }
}

/// All that follows from a tokenizer's backend and class at one moment.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Published {
    pub engine: Py<Engine>,
    /// The `Shared` and the `Reading` of the Python package.
    #[pyo3(get)]
    pub shared: Py<PyAny>,
    #[pyo3(get)]
    pub reading: Py<PyAny>,
    #[pyo3(get)]
    pub overrides: Py<Overrides>,
    /// A bit for each of `native_methods()` that may be served natively.
    #[pyo3(get)]
    pub served: u32,
    /// Why the others may not.
    #[pyo3(get)]
    hindrance: String,
    /// Of the vocabulary, with the added tokens.
    pub size: u32,
    pub changes: Py<Changes>,
    epoch: u64,
}

#[pymethods]
impl Published {
    #[new]
    fn new(
        shared: Bound<PyAny>,
        reading: Bound<PyAny>,
        overrides: Py<Overrides>,
        served: u32,
        hindrance: String,
    ) -> PyResult<Self> {
        let py = shared.py();
        let changes: Py<Changes> = shared.getattr(intern!(py, "changes"))?.extract()?;
        let (engine, epoch) = (reading.getattr(intern!(py, "engine"))?.extract()?, changes.get().epoch.load(SeqCst));
        let size = reading.getattr(intern!(py, "size"))?.extract()?;
        Ok(Self {
            engine,
            hindrance,
            size,
            shared: shared.unbind(),
            reading: reading.unbind(),
            overrides,
            served,
            changes,
            epoch,
        })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.shared)?;
        visit.call(&self.reading)?;
        visit.call(&self.overrides)
    }
}

/// Why a call was not served natively.
#[derive(Clone, Copy, PartialEq)]
pub enum Fallback {
    NoNativeForm,
    Overridden,
    Arguments,
    /// Only so that transformers can log a warning, which does not count as a slow call.
    ToWarn,
    /// It reads nothing that a write changes, so it needs no view.
    InPlace,
}

impl Published {
    pub fn count_slow_call(&self, method: &str, why: Fallback) {
        let reason = match why {
            Fallback::NoNativeForm => "it has no native form",
            Fallback::Arguments => "its arguments have no native form",
            Fallback::Overridden => &self.hindrance,
            Fallback::ToWarn | Fallback::InPlace => return,
        };
        self.changes.get().count_slow_call(method, reason);
    }
}

/// How much of the backend a call reads, and so must compare while someone else may edit it.
#[derive(Clone, Copy)]
pub enum Scope {
    Vocabulary,
    Decoding,
    Everything,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// `attributes` is the tokenizer's own `__dict__`.
    Live,
    /// A write is under way, and `attributes` is a copy from before it.
    BeforeWrite,
    /// It belongs to a view.
    View,
}

pub struct State {
    pub published: Py<Published>,
    pub attributes: Py<PyDict>,
    pub role: Role,
    /// The number of attributes, which gives away a method that was put straight into `__dict__`.
    size: usize,
    /// Set before a writer touches the attributes, or a view's call touches its backend.
    retired: AtomicBool,
}

impl State {
    pub fn new(published: Py<Published>, attributes: Bound<PyDict>, role: Role) -> Self {
        Self {
            published,
            size: attributes.len(),
            attributes: attributes.unbind(),
            role,
            retired: AtomicBool::new(false),
        }
    }

    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
    }

    /// What was read of the attributes before this gave false belongs to the snapshot.
    #[inline]
    pub fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    #[inline]
    pub fn is_current(&self, tokenizer: &Bound<PyAny>, scope: Scope) -> PyResult<bool> {
        let (py, published) = (tokenizer.py(), self.published.get());
        let changes = published.changes.get();
        if self.is_retired()
            || self.attributes.bind(py).len() != self.size
            || !published.overrides.get().hold(tokenizer)
        {
            return Ok(false);
        }
        match self.role {
            Role::View => Ok(true),
            // Whoever holds the backend must see its own edit, which this state may lack.
            Role::BeforeWrite => Ok(changes.fetches() == 0),
            Role::Live if changes.epoch.load(SeqCst) != published.epoch => Ok(false),
            Role::Live if changes.fetches() == 0 => Ok(true),
            Role::Live => {
                let arguments = (&published.reading, scope as u8);
                published.shared.bind(py).call_method1(intern!(py, "still_matches"), arguments)?.is_truthy()
            }
        }
    }

    /// The attributes, with the two containers that transformers changes in place copied too.
    pub fn copy_attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        copy_attributes(self.attributes.bind(py))
    }
}

pub fn copy_attributes<'py>(attributes: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let (py, copy) = (attributes.py(), attributes.copy()?);
    for name in [intern!(py, "_special_tokens_map"), intern!(py, "_extra_special_tokens")] {
        if let Some(container) = copy.get_item(name)? {
            copy.set_item(name, container.call_method0(intern!(py, "copy"))?)?;
        }
    }
    Ok(copy)
}
