//! Whose chat turns a call may reuse.

use std::hash::{BuildHasher, RandomState};

use once_cell::race::OnceBox;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::config::{CHAT_CACHE, EVERYWHERE, NOWHERE};
use crate::encode::Scope;

/// It is made for the first scope, so that other programs never look.
static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// The `ContextVar` that holds the current scope's number.
#[pyfunction]
pub fn scope_variable(py: Python<'_>) -> PyResult<&Py<PyAny>> {
    VARIABLE
        .get_or_try_init(py, || Ok(py.import("contextvars")?.call_method1("ContextVar", ("cache_scope",))?.unbind()))
}

/// Clients may choose keys, so the hash is SipHash with a secret.
#[pyfunction]
pub fn scope_number(key: &[u8]) -> u64 {
    static HASHER: OnceBox<RandomState> = OnceBox::new();
    HASHER.get_or_init(Box::default).hash_one(key)
}

#[inline]
pub fn current(py: Python) -> Option<Scope> {
    match CHAT_CACHE.get() {
        NOWHERE => None,
        setting => VARIABLE
            .get(py)
            .and_then(|variable| entered(variable.bind(py)))
            .or((setting == EVERYWHERE).then_some(Scope(0))),
    }
}

fn entered(variable: &Bound<PyAny>) -> Option<Scope> {
    let py = variable.py();
    let number = variable.call_method1(intern!(py, "get"), (py.None(),)).ok()?;
    number.extract::<Option<u64>>().ok()?.map(Scope)
}
