//! A fixed number of reusable values, lent without waiting.
//!
//! Thread-locals would be simpler, but their memory would follow the number of threads. A shared
//! queue would make every call write its head.

use std::cell::Cell;
use std::sync::TryLockError;

use crate::sync::{Mutex, MutexGuard};

/// Calls beyond this many at once allocate their own buffers.
const SLOTS: usize = if cfg!(loom) { 2 } else { 32 };

/// Two cache lines, since x86 prefetches them in pairs.
#[repr(align(128))]
struct Berth<T>(Mutex<Option<T>>);

pub struct Pool<T>([Berth<T>; SLOTS]);

pub trait Reusable: Default {
    /// Frees what is too large to keep between calls.
    fn trim(&mut self);
}

impl<T> Berth<T> {
    fn claim(&self) -> Option<MutexGuard<'_, Option<T>>> {
        match self.0.try_lock() {
            Ok(value) => Some(value),
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(poisoned)) => {
                // Work that failed may have left the value in any state.
                let mut value = poisoned.into_inner();
                *value = None;
                #[cfg(not(loom))]
                self.0.clear_poison();
                Some(value)
            }
        }
    }
}

impl<T: Reusable> Default for Pool<T> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Berth(Mutex::new(None))))
    }
}

impl<T: Reusable> Pool<T> {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self([const { Berth(Mutex::new(None)) }; SLOTS])
    }

    /// `try_lock` is a single compare-and-swap that claims a slot; no thread ever waits on one.
    /// A slot that a fork left claimed is passed over for good.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // A thread moves on only when it finds its slot taken, so few slots are used and they stay warm.
        thread_local!(static HOME: Cell<usize> = const { Cell::new(0) });
        let claim = |at: usize| self.0[at % SLOTS].claim().inspect(|_| HOME.set(at % SLOTS));
        let home = HOME.get();
        let Some(mut slot) = (home..home + SLOTS).find_map(claim) else {
            return work(&mut T::default());
        };
        let lent = Lent(slot.get_or_insert_default());
        work(lent.0)
    }
}

/// Trims even after work that ran out of memory.
struct Lent<'a, T: Reusable>(&'a mut T);

impl<T: Reusable> Drop for Lent<'_, T> {
    fn drop(&mut self) {
        self.0.trim();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// How often it has been lent, and how often trimmed.
    #[derive(Default)]
    struct Counted(usize, usize);

    impl Reusable for Counted {
        fn trim(&mut self) {
            self.1 += 1;
        }
    }

    #[test]
    fn a_value_is_reused_and_trimmed_after_each_use() {
        let pool = Pool::<Counted>::new();
        (0..5).for_each(|_| pool.with(|value| value.0 += 1));
        assert_eq!(pool.with(|value| (value.0, value.1)), (5, 5));
    }

    #[test]
    fn no_value_is_lent_twice_and_no_caller_waits_when_all_are_out() {
        let (pool, all_inside) = (Pool::<Counted>::new(), Barrier::new(2 * SLOTS));
        let borrow = || pool.with(|value| (all_inside.wait(), std::ptr::from_mut(value).addr()).1);
        let addresses: std::collections::BTreeSet<usize> = std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..2 * SLOTS).map(|_| scope.spawn(borrow)));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(addresses.len(), 2 * SLOTS);
    }

    #[test]
    fn failed_work_neither_loses_a_slot_nor_passes_on_its_value() {
        let pool = Pool::<Counted>::new();
        for _ in 0..2 * SLOTS {
            let fail = |value: &mut Counted| {
                value.0 = 99;
                std::panic::resume_unwind(Box::new(()))
            };
            assert!(std::panic::catch_unwind(|| pool.with(fail)).is_err());
        }
        pool.with(|value| value.0 += 1);
        assert_eq!(pool.with(|value| value.0), 1);
    }
}
