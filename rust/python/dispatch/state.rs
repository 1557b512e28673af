//! What calls read, and the checks that tell a call whether it is still current. `_state/shared.py` describes them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFrozenSet, PyInt, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::bindings::Bindings;
use super::shim::shim;
use crate::freshness::{Counter, Freshness};
use crate::python::calls::NATIVES;
use crate::python::counts::Counts;
use crate::python::engine::Engine;

#[pyclass(frozen, module = "tokpool._native")]
pub struct Version(Counter);

#[pymethods]
impl Version {
    #[new]
    fn new() -> Self {
        Self(Counter::default())
    }

    pub fn advance(&self) {
        self.0.advance();
    }
}

/// All that follows from a tokenizer's backend and class at one moment.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Plan {
    /// The `SharedBackend`, the `Snapshot` and the `CodeCheck` of the Python package. The other fields come from them.
    #[pyo3(get)]
    pub shared: Py<PyAny>,
    #[pyo3(get)]
    pub snapshot: Py<PyAny>,
    #[pyo3(get)]
    code_check: Py<PyAny>,
    /// Why, for each of `native_methods()` that may not be served natively.
    #[pyo3(get)]
    pub reasons: Py<PyDict>,
    /// A bit for each of the others.
    pub served: u32,
    /// For what the Python package works out once for each state.
    #[pyo3(get)]
    memo: Py<PyDict>,
    #[pyo3(get)]
    pub engine: Py<Engine>,
    /// Of the vocabulary, with the added tokens.
    pub size: u32,
    pub version: Py<Version>,
    pub counts: Py<Counts>,
    pub bindings: Py<Bindings>,
    pub written_whole: Py<PyFrozenSet>,
    pub written_by_users: Py<PyFrozenSet>,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(
        shared: Bound<PyAny>,
        snapshot: Bound<PyAny>,
        code_check: Bound<PyAny>,
        reasons: Bound<PyDict>,
    ) -> PyResult<Self> {
        let (py, mut served) = (shared.py(), 0);
        for (index, native) in NATIVES.iter().enumerate() {
            served |= u32::from(reasons.is_empty() || !reasons.contains(native.name)?) << index;
        }
        Ok(Self {
            engine: snapshot.getattr(intern!(py, "engine"))?.extract()?,
            size: snapshot.getattr(intern!(py, "size"))?.extract()?,
            version: shared.getattr(intern!(py, "version"))?.extract()?,
            counts: shared.getattr(intern!(py, "counts"))?.extract()?,
            bindings: code_check.getattr(intern!(py, "bindings"))?.extract()?,
            written_whole: code_check.getattr(intern!(py, "written_whole"))?.extract()?,
            written_by_users: code_check.getattr(intern!(py, "written_by_users"))?.extract()?,
            shared: shared.unbind(),
            snapshot: snapshot.unbind(),
            code_check: code_check.unbind(),
            reasons: reasons.unbind(),
            served,
            memo: PyDict::new(py).unbind(),
        })
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        [&self.shared, &self.snapshot, &self.code_check, self.bindings.as_any(), self.memo.as_any()]
            .into_iter()
            .try_for_each(|it| visit.call(it))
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
    /// `attributes` is the tokenizer's own `__dict__`, or a method's.
    Live,
    /// A write is under way, and `attributes` is a copy from before it.
    BeforeWrite,
}

pub struct State {
    pub plan: Py<Plan>,
    pub attributes: Py<PyDict>,
    pub role: Role,
    /// The number of attributes.
    size: usize,
    /// No result of up to this many tokens gets a warning. Threads without a GIL would fight over the attribute's count.
    quiet_length: AtomicUsize,
    freshness: Freshness,
}

impl State {
    pub fn new(plan: Py<Plan>, attributes: Bound<PyDict>, role: Role) -> Self {
        let (size, quiet_length) = (attributes.len(), quiet_length(&attributes).into());
        Self { plan, size, quiet_length, attributes: attributes.unbind(), role, freshness: Freshness::default() }
    }

    #[inline]
    pub fn may_be_too_long(&self, tokens: usize) -> bool {
        tokens > self.quiet_length.load(Relaxed)
    }

    /// What other threads read while this one's tokenizer is written.
    pub fn before_write(&self, py: Python) -> PyResult<Self> {
        let copy = Self::new(self.plan.clone_ref(py), copy_attributes(self.attributes.bind(py))?, Role::BeforeWrite);
        Ok(Self { freshness: self.freshness.renewed(), ..copy })
    }

    pub fn retire(&self) {
        self.freshness.retire();
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.freshness.is_retired()
    }

    #[inline]
    pub fn is_current(&self, tokenizer: &Bound<PyAny>, scope: Scope) -> PyResult<bool> {
        let (py, plan) = (tokenizer.py(), self.plan.get());
        if self.is_retired() || self.attributes.bind(py).len() != self.size || !plan.bindings.get().hold_for(tokenizer)
        {
            return Ok(false);
        }
        self.freshness.matches(&plan.version.get().0, || self.compare(tokenizer, scope))
    }

    /// Whether it was found to match a backend that nobody else held, and still does.
    pub fn is_settled(&self) -> bool {
        self.freshness.matches(&self.plan.get().version.get().0, || Err(())).is_ok()
    }

    #[cold]
    fn compare(&self, tokenizer: &Bound<PyAny>, scope: Scope) -> PyResult<(bool, bool)> {
        let py = tokenizer.py();
        self.quiet_length.store(quiet_length(self.attributes.bind(py)), Relaxed);
        match self.role {
            // Whoever holds the backend must see its own edit, which this state may lack.
            Role::BeforeWrite => Ok((false, false)),
            Role::Live => shim(py)?.compare.call1(py, (tokenizer, &self.plan, scope as u8))?.extract(py),
        }
    }
}

fn quiet_length(attributes: &Bound<PyDict>) -> usize {
    let limit = attributes.get_item(intern!(attributes.py(), "model_max_length")).ok().flatten();
    let limit = limit.and_then(|limit| limit.cast_exact::<PyInt>().ok()?.extract::<u128>().ok());
    limit.map_or(0, |limit| limit.try_into().unwrap_or(usize::MAX))
}

/// The attributes that transformers changes in place.
pub fn token_stores(py: Python<'_>) -> [&Bound<'_, PyString>; 2] {
    [intern!(py, "_special_tokens_map"), intern!(py, "_extra_special_tokens")]
}

/// With those copied too.
pub fn copy_attributes<'py>(attributes: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let (py, copy) = (attributes.py(), attributes.copy()?);
    for name in token_stores(py) {
        if let Some(container) = copy.get_item(name)? {
            copy.set_item(name, container.call_method0(intern!(py, "copy"))?)?;
        }
    }
    Ok(copy)
}
