//! Ready-made Python ints, so that a list of ids allocates nothing but itself.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyInt, PyList};

/// At 32 bytes an int, the table never passes 20 MB. Larger values are made as needed.
const MOST: usize = 1 << 19;
/// Enough for most offsets, whatever the vocabulary.
const LEAST: usize = 1 << 14;

/// One table for the process, which grows to the largest vocabulary and is never freed.
#[derive(Clone, Copy)]
pub struct Ints(&'static [Py<PyInt>]);

impl Ints {
    pub fn covering(py: Python, count: usize) -> Self {
        static TABLE: Mutex<&[Py<PyInt>]> = Mutex::new(&[]);
        let mut table = TABLE.lock_py_attached(py).unwrap_or_else(|poisoned| poisoned.into_inner());
        // Steps this coarse keep the outgrown tables small beside the ints themselves.
        let count = count.next_multiple_of(LEAST * 2).clamp(LEAST, MOST);
        if table.len() < count {
            let fresh = (table.len()..count).map(|value| shareable(PyInt::new(py, value)));
            *table = table.iter().map(|int| int.clone_ref(py)).chain(fresh).collect::<Vec<_>>().leak();
        }
        Self(*table)
    }

    #[inline(always)]
    pub fn get<'py>(self, py: Python<'py>, value: usize) -> Bound<'py, PyInt> {
        self.0.get(value).map_or_else(|| PyInt::new(py, value), |int| int.bind(py).clone())
    }

    pub fn list<'py>(self, py: Python<'py>, values: &[u32]) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, values.iter().map(|&value| self.get(py, value as usize)))
    }
}

/// Without a GIL, threads would fight over the reference counts of common tokens.
fn shareable(int: Bound<PyInt>) -> Py<PyInt> {
    #[cfg(Py_GIL_DISABLED)]
    {
        unsafe extern "C" {
            /// The function behind the `Py_SET_REFCNT` macro, part of the stable ABI.
            fn _Py_SetRefcnt(object: *mut pyo3::ffi::PyObject, count: pyo3::ffi::Py_ssize_t);
        }
        // SAFETY: the int is either new and ours alone, or immortal, which the call leaves as it is.
        // CPython documents that a count above `u32::MAX` makes an object immortal.
        unsafe { _Py_SetRefcnt(int.as_ptr(), isize::MAX) };
    }
    int.unbind()
}
