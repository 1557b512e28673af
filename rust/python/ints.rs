//! Ready-made Python ints, so that a list of ids allocates nothing but itself.
//!
//! They are made immortal. A list is then filled without touching them, which saves a cache miss
//! for each rare token, and threads without a GIL do not fight over the counts of common ones.

use std::sync::Mutex;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyInt, PyList};

use crate::memory::prefetch;

/// At 40 bytes an int, the table never passes 20 MB. Larger values are made as needed.
const MOST: usize = 1 << 19;
/// The table grows in steps of this size, which is also enough for most offsets.
const STEP: usize = 1 << 15;

/// The builds whose reference counts `immortalize` knows. Elsewhere the ints are counted as usual.
const IMMORTAL: bool = cfg!(all(target_pointer_width = "64", target_endian = "little", not(Py_3_15)));

/// One table for the process, which grows to the largest vocabulary and is never freed.
#[derive(Clone, Copy)]
pub struct Ints(&'static [Py<PyInt>]);

impl Ints {
    pub fn covering(py: Python, count: usize) -> Self {
        static TABLE: Mutex<&[Py<PyInt>]> = Mutex::new(&[]);
        let mut table = TABLE.lock_py_attached(py).unwrap_or_else(|poisoned| poisoned.into_inner());
        let count = count.next_multiple_of(STEP).clamp(STEP, MOST);
        if table.len() < count {
            let fresh = (table.len()..count).map(|value| immortalize(PyInt::new(py, value)));
            *table = table.iter().map(|int| int.clone_ref(py)).chain(fresh).collect::<Vec<_>>().leak();
        }
        Self(*table)
    }

    #[inline(always)]
    pub fn get<'py>(self, py: Python<'py>, value: usize) -> Bound<'py, PyInt> {
        match self.0.get(value) {
            // SAFETY: the pointer is an int's, and an immortal object needs no reference of our own.
            Some(int) if IMMORTAL => unsafe { Bound::from_owned_ptr(py, int.as_ptr()).cast_into_unchecked() },
            Some(int) => int.bind(py).clone(),
            None => PyInt::new(py, value),
        }
    }

    pub fn list<'py>(self, py: Python<'py>, values: &[u32]) -> PyResult<Bound<'py, PyList>> {
        // The next garbage collection reads a short list's ints, one cache miss at a time.
        if values.len() <= 32 {
            values.iter().filter_map(|&value| self.0.get(value as usize)).for_each(|int| prefetch(int.as_ptr()));
        }
        PyList::new(py, values.iter().map(|&value| self.get(py, value as usize)))
    }
}

/// Does what the `Py_SET_REFCNT` macro does, which PyO3 does not offer.
fn immortalize(int: Bound<PyInt>) -> Py<PyInt> {
    #[cfg(Py_GIL_DISABLED)]
    // SAFETY: the int is either new and ours alone, or already immortal, which the call leaves as it
    // is. CPython documents that a count above `u32::MAX` makes an object immortal.
    unsafe {
        unsafe extern "C" {
            fn _Py_SetRefcnt(object: *mut ffi::PyObject, count: ffi::Py_ssize_t);
        }
        _Py_SetRefcnt(int.as_ptr(), isize::MAX);
    }
    #[cfg(not(Py_GIL_DISABLED))]
    if IMMORTAL {
        // SAFETY: we hold the GIL, and the count is an object's first word. From 3.12 on, bit 31 of it
        // means immortal, and small ints have it already. 3.11 keeps counting, but 2^62 releases
        // would take centuries.
        unsafe {
            let count = int.as_ptr().cast::<i64>();
            match cfg!(Py_3_12) {
                true if ffi::Py_REFCNT(int.as_ptr()) == 1 => *count = 3 << 30,
                true => {}
                false => *count += 1 << 62,
            }
        }
    }
    int.unbind()
}
