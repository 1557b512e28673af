//! Whose chat turns a call may reuse.

use std::hash::{BuildHasher, RandomState};

use once_cell::race::OnceBox;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::config::{CHAT_CACHE, EVERYWHERE, NOWHERE};
use crate::encode::Scope;

/// Gives the current scope's number, or `None`. It is set for the first scope, so that other programs never ask.
static READER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

#[pyfunction]
pub fn read_scopes_with(reader: Bound<PyAny>) {
    READER.get_or_init(reader.py(), || reader.unbind());
}

/// Clients may choose keys, so the hash is SipHash with a secret.
#[pyfunction]
pub fn scope_number(key: &[u8]) -> u64 {
    static HASHER: OnceBox<RandomState> = OnceBox::new();
    HASHER.get_or_init(Box::default).hash_one(key)
}

#[inline]
pub fn current(py: Python) -> PyResult<Option<Scope>> {
    let setting = CHAT_CACHE.get();
    let entered: Option<u64> = match READER.get(py) {
        Some(reader) if setting != NOWHERE => reader.call0(py)?.extract(py)?,
        _ => None,
    };
    Ok(entered.or((setting == EVERYWHERE).then_some(0)).map(Scope))
}
