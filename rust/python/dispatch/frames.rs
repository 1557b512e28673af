//! What this thread is doing with which tokenizer.
//!
//! A method that is bound to the tokenizer itself, such as a spy, is found here to be inside a call.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use pyo3::prelude::*;

pub enum Frame {
    /// A call runs on this view.
    Call(Py<PyAny>),
    Write,
    /// A method runs on the tokenizer itself. It gets a `Session` once it fetches the backend or assigns something.
    Session(Rc<OnceCell<Py<PyAny>>>),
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
    ENTRIES.with_borrow(|entries| {
        Some(match &entries.iter().rfind(|entry| entry.tokenizer == tokenizer.as_ptr().addr())?.frame {
            Frame::Call(view) => Frame::Call(view.clone_ref(tokenizer.py())),
            Frame::Write => Frame::Write,
            Frame::Session(session) => Frame::Session(session.clone()),
        })
    })
}

pub fn inside<R>(tokenizer: &Bound<PyAny>, frame: Frame, run: impl FnOnce() -> R) -> R {
    struct Leave(usize);
    impl Drop for Leave {
        fn drop(&mut self) {
            DEPTH.set(DEPTH.get() - 1);
            // Greenlets may leave out of order. The view is dropped outside the borrow, since that runs Python code.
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
