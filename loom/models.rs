//! Runs tokpool's own files under loom, through every order of their threads that the memory model allows.

#![cfg(test)]
#![allow(dead_code, reason = "the files have more than the models need")]

/// loom's has no `const` form.
macro_rules! thread_local {
    (static $name:ident: $kind:ty = const $value:block) => {
        loom::thread_local!(static LOCAL: $kind = $value);
        const $name: crate::Local = crate::Local(&LOCAL);
    };
}

#[path = "../rust/fast/cache/entry.rs"]
mod entry;
#[path = "../rust/freshness.rs"]
mod freshness;
#[path = "../rust/parallel/pool.rs"]
mod pool;
mod sync;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use entry::Entry;
use freshness::{Counter, Freshness};
use loom::cell::UnsafeCell;
use loom::thread;
use sync::{AtomicBool, AtomicU64, WEAKENED, Weakened};

struct Local(&'static loom::thread::LocalKey<Cell<usize>>);

impl Local {
    fn get(&self) -> usize {
        self.0.with(Cell::get)
    }

    fn set(&self, value: usize) {
        self.0.with(|cell| cell.set(value));
    }
}

/// A reader beside writers that each replace the word in its slot.
fn a_slot_is_read_while_it_is_overwritten(writers: u64) {
    let ids = |word: u64| [word as u32; 3];
    let slot = Arc::new(Entry::<1, 2> { key: [AtomicU64::new(0)], value: [AtomicU64::new(0), AtomicU64::new(0)] });
    slot.write(&[1], &ids(1));
    let threads = Vec::from_iter((2..2 + writers).map(|word| {
        let slot = slot.clone();
        thread::spawn(move || slot.write(&[word], &ids(word)))
    }));
    let check = move |word| {
        let mut found = [0; 4];
        assert!(slot.read(&[word], &mut found).is_none_or(|len| found[..len] == ids(word)), "another word's ids");
    };
    let read = check.clone();
    let reader = thread::spawn(move || (1..=2).for_each(read));
    threads.into_iter().chain([reader]).for_each(|thread| thread.join().unwrap());
    (1..2 + writers).for_each(check);
}

fn explore(model: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    // LOOM_MAX_PREEMPTIONS asks for a longer search.
    builder.preemption_bound.get_or_insert(2);
    builder.check(model);
}

#[test]
fn a_word_never_gets_another_words_ids() {
    explore(|| a_slot_is_read_while_it_is_overwritten(1));
    explore(|| a_slot_is_read_while_it_is_overwritten(2));
}

macro_rules! caught {
    ($($test:ident: $weakened:ident),*) => {$(
        #[test]
        #[should_panic(expected = "another word's ids")]
        fn $test() {
            WEAKENED.set(Weakened::$weakened);
            explore(|| a_slot_is_read_while_it_is_overwritten(1));
        }
    )*};
}

caught!(
    a_missing_acquire_fence_is_caught: AcquireFence,
    a_missing_release_fence_is_caught: ReleaseFence,
    a_relaxed_load_is_caught: Loads,
    a_relaxed_store_is_caught: Stores
);

/// loom fails any two accesses to its cell of which neither happens before the other.
#[derive(Default)]
struct Buffer(UnsafeCell<()>);

impl pool::Reusable for Buffer {
    fn trim(&mut self) {
        self.0.with_mut(|_| ());
    }
}

#[test]
fn a_pooled_value_passes_from_thread_to_thread_with_no_race() {
    explore(|| {
        let pool = Arc::new(pool::Pool::<Buffer>::default());
        let threads = [pool.clone(), pool.clone(), pool].map(|pool| {
            thread::spawn(move || {
                pool.with(|buffer| {
                    buffer.0.with_mut(|_| ());
                    thread::yield_now();
                })
            })
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// The flags stand for Python objects, whose writes are released and whose reads acquire.
#[test]
fn a_state_is_never_taken_for_current_after_an_edit() {
    explore(|| {
        let flag = || AtomicBool::new(false);
        let shared = Arc::new((Freshness::default(), Counter::default(), flag(), flag(), flag()));
        let is_current = |(state, version, held, edited, _): &(Freshness, Counter, AtomicBool, AtomicBool, _)| {
            let compare = || {
                let settled = !held.load(Acquire);
                Ok::<_, ()>((!edited.load(Acquire), settled))
            };
            state.matches(version, compare) == Ok(true)
        };
        let threads = [false, true].map(|edits| {
            let shared = shared.clone();
            thread::spawn(move || {
                let (state, version, held, edited, attribute) = &*shared;
                if edits {
                    held.store(true, Release);
                    version.advance();
                    edited.store(true, Release);
                    held.store(false, Release);
                    assert!(!is_current(&shared));
                    state.retire();
                    attribute.store(true, Release);
                } else {
                    is_current(&shared);
                    assert!(!attribute.load(Acquire) || state.is_retired());
                }
            })
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(!is_current(&shared));
    });
}
