//! What `tokpool.info` reports of the calls so far. Shallow copies of a tokenizer share it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;

/// Without a GIL, threads count apart, so that they do not take a cache line from each other.
const TALLIES: usize = if cfg!(Py_GIL_DISABLED) { 32 } else { 1 };

#[derive(Default)]
#[repr(align(128))]
struct Tally {
    texts_encoded: AtomicU64,
    tokens_encoded: AtomicU64,
    tokens_decoded: AtomicU64,
}

/// The thread must be attached. Where there is a GIL, that makes two plain moves exact.
#[inline]
pub fn add(counter: &AtomicU64, amount: usize) {
    if cfg!(Py_GIL_DISABLED) {
        counter.fetch_add(amount as u64, Relaxed);
    } else {
        counter.store(counter.load(Relaxed) + amount as u64, Relaxed);
    }
}

#[pyclass(frozen, module = "tokpool._native")]
#[derive(Default)]
pub struct Counts {
    /// By method and reason. It is locked only while attached and for no Python code, so no fork finds it held.
    slow_calls: Mutex<BTreeMap<String, u64>>,
    tallies: Box<[Tally; TALLIES]>,
}

impl Counts {
    #[inline]
    fn own_tally(&self) -> &Tally {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed));
        &self.tallies[if TALLIES > 1 { INDEX.with(|index| index % self.tallies.len()) } else { 0 }]
    }
}

#[pymethods]
impl Counts {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    pub fn count_slow_call(&self, method: &str, reason: &str) {
        if let Ok(mut calls) = self.slow_calls.lock() {
            *calls.entry([method, ": ", reason].concat()).or_default() += 1;
        }
    }

    #[inline]
    pub fn count_encoded(&self, texts: usize, tokens: usize) {
        let tally = self.own_tally();
        add(&tally.texts_encoded, texts);
        add(&tally.tokens_encoded, tokens);
    }

    #[inline]
    pub fn count_decoded(&self, tokens: usize) {
        add(&self.own_tally().tokens_decoded, tokens);
    }

    fn totals(&self) -> BTreeMap<&str, u64> {
        let total = |of: fn(&Tally) -> &AtomicU64| self.tallies.iter().map(|tally| of(tally).load(Relaxed)).sum();
        BTreeMap::from([
            ("texts_encoded", total(|tally| &tally.texts_encoded)),
            ("tokens_encoded", total(|tally| &tally.tokens_encoded)),
            ("tokens_decoded", total(|tally| &tally.tokens_decoded)),
        ])
    }

    fn slow_calls(&self) -> BTreeMap<String, u64> {
        self.slow_calls.lock().map(|calls| calls.clone()).unwrap_or_default()
    }
}
