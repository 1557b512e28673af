//! A fixed number of reusable values, lent without waiting.
//!
//! Thread-locals would be simpler, but their memory would follow the number of threads. A shared
//! queue would make every call write its head.

use std::cell::Cell;
use std::sync::Mutex;

/// Calls beyond this many at once allocate their own buffers.
const SLOTS: usize = 32;

/// Two cache lines, since x86 prefetches them in pairs.
#[repr(align(128))]
struct Slot<T>(Mutex<Option<T>>);

pub struct Pool<T>([Slot<T>; SLOTS]);

pub trait Reusable: Default {
    /// Frees what is too large to keep between calls.
    fn trim(&mut self);
}

impl<T: Reusable> Pool<T> {
    pub const fn new() -> Self {
        Self([const { Slot(Mutex::new(None)) }; SLOTS])
    }

    /// `try_lock` is a single compare-and-swap that claims a slot; no thread ever waits on one.
    /// A slot that a fork or a panic left claimed is passed over for good.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // A thread moves on only when it finds its slot taken, so few slots are used and they stay warm.
        thread_local!(static HOME: Cell<usize> = const { Cell::new(0) });
        let claim = |at: usize| self.0[at % SLOTS].0.try_lock().ok().inspect(|_| HOME.set(at % SLOTS));
        let home = HOME.get();
        let Some(mut slot) = (home..home + SLOTS).find_map(claim) else {
            return work(&mut T::default());
        };
        let value = slot.get_or_insert_default();
        let result = work(value);
        value.trim();
        result
    }
}
