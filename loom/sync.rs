//! loom's primitives under the names of `rust/sync.rs`, with a switch that weakens one kind of ordering.

use std::cell::Cell;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

pub use loom::sync::atomic::AtomicBool;
pub use loom::sync::{Mutex, MutexGuard};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weakened {
    Nothing,
    AcquireFence,
    ReleaseFence,
    Loads,
    Stores,
}

// loom runs all threads of a model on the test's own.
std::thread_local!(pub static WEAKENED: Cell<Weakened> = const { Cell::new(Weakened::Nothing) });

pub fn fence(order: Ordering) {
    if !matches!((WEAKENED.get(), order), (Weakened::AcquireFence, Acquire) | (Weakened::ReleaseFence, Release)) {
        loom::sync::atomic::fence(order);
    }
}

pub struct AtomicU64(loom::sync::atomic::AtomicU64);

impl AtomicU64 {
    pub fn new(value: u64) -> Self {
        Self(loom::sync::atomic::AtomicU64::new(value))
    }

    pub fn load(&self, order: Ordering) -> u64 {
        self.0.load(if WEAKENED.get() == Weakened::Loads { Relaxed } else { order })
    }

    pub fn store(&self, value: u64, order: Ordering) {
        self.0.store(value, if WEAKENED.get() == Weakened::Stores { Relaxed } else { order });
    }
}

impl std::ops::Deref for AtomicU64 {
    type Target = loom::sync::atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
