//! What this thread is doing with which tokenizer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use pyo3::prelude::*;

use super::isolation::Private;

#[derive(Clone)]
pub enum Frame {
    /// It changes the tokenizer that all threads see, under the lock.
    Write,
    /// It runs a method on a state of its own.
    Isolated(Rc<Private>),
}

struct Entry {
    tokenizer: usize,
    frame: Frame,
}

thread_local! {
    static ENTRIES: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
    /// Their number, which is cheaper to read.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// The innermost frame of this tokenizer.
#[inline]
pub fn current(tokenizer: &Bound<PyAny>) -> Option<Frame> {
    if DEPTH.get() == 0 {
        return None;
    }
    let is_its = |entry: &&Entry| entry.tokenizer == tokenizer.as_ptr().addr();
    ENTRIES.with_borrow(|entries| entries.iter().rfind(is_its).map(|entry| entry.frame.clone()))
}

#[inline]
pub fn private(tokenizer: &Bound<PyAny>) -> Option<Rc<Private>> {
    match current(tokenizer)? {
        Frame::Isolated(private) => Some(private),
        Frame::Write => None,
    }
}

pub fn inside<R>(tokenizer: &Bound<PyAny>, frame: Frame, run: impl FnOnce() -> R) -> R {
    struct Leave(usize);
    impl Drop for Leave {
        fn drop(&mut self) {
            DEPTH.set(DEPTH.get() - 1);
            // Greenlets may leave out of order. The frame is dropped outside the borrow, since that runs Python code.
            let position = |entries: &[Entry]| entries.iter().rposition(|entry| entry.tokenizer == self.0);
            drop(ENTRIES.with_borrow_mut(|entries| position(entries).map(|at| entries.remove(at))));
        }
    }
    let tokenizer = tokenizer.as_ptr().addr();
    ENTRIES.with_borrow_mut(|entries| entries.push(Entry { tokenizer, frame }));
    DEPTH.set(DEPTH.get() + 1);
    let _leave = Leave(tokenizer);
    run()
}
