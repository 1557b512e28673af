//! Ready-made Python ints, so that a list of ids allocates nothing but itself.
//!
//! They lie in one array and are immortal, as CPython's own small ints are. An id's object is then
//! found by arithmetic, where a table of pointers cost a tenth of a call in cache misses, and threads
//! without a GIL do not fight over the counts of common tokens.

use std::hint::select_unpredictable;
use std::sync::Mutex;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyInt;

use crate::memory::prefetch;

/// Room for an object header, a size and one digit.
type Cell = [u64; size_of::<ffi::PyObject>().div_ceil(8) + 2];

/// Larger values are made as needed. The array's 16 MB are touched only as far as it is filled.
const MOST: usize = 1 << 19;
/// Enough for most offsets.
const LEAST: usize = 1 << 15;
/// CPython has one object for each value below this, and programs may compare them with `is`.
const SMALL: usize = 257;

/// The builds whose reference counts `immortalize` knows. Elsewhere every int is made as needed.
const KNOWN: bool = cfg!(all(
    target_pointer_width = "64",
    target_endian = "little",
    not(Py_3_15),
    not(py_sys_config = "Py_TRACE_REFS"),
    not(py_sys_config = "Py_REF_DEBUG"),
    not(tokpool_without = "ints")
));

/// One array for the process, which is filled up to the largest vocabulary and never freed.
#[derive(Clone, Copy)]
pub struct Ints {
    address: usize,
    filled: usize,
    small: &'static [Py<PyInt>; SMALL],
}

impl Ints {
    pub fn covering(py: Python, count: usize) -> Self {
        static INTS: Mutex<Option<Ints>> = Mutex::new(None);
        let mut ints = INTS.lock_py_attached(py).unwrap_or_else(|poisoned| poisoned.into_inner());
        let ints = ints.get_or_insert_with(|| Self {
            address: bytemuck::zeroed_vec::<Cell>(MOST).leak().as_mut_ptr().expose_provenance(),
            filled: 0,
            small: Box::leak(Box::new(std::array::from_fn(|value| PyInt::new(py, value).unbind()))),
        });
        // SAFETY: `object` and `int` are static types, and these fields never change.
        let [object, header, digit] = unsafe {
            [ffi::PyBaseObject_Type.tp_basicsize, ffi::PyLong_Type.tp_basicsize, ffi::PyLong_Type.tp_itemsize]
        }
        .map(|size| size as usize);
        let same_header = object == size_of::<ffi::PyObject>();
        while KNOWN
            && same_header
            && digit == 4
            && header + digit <= size_of::<Cell>()
            && ints.filled < count.clamp(LEAST, MOST)
        {
            let (int, cell) = (PyInt::new(py, ints.filled.max(SMALL)), ints.cell(ints.filled));
            // SAFETY: the value has one digit, so its object fits the cell, which lies in the array and
            // is in nobody's `filled` range yet. An int points to nothing but its static type.
            unsafe {
                cell.cast::<u8>().copy_from(int.as_ptr().cast(), header + digit);
                immortalize(cell);
            }
            ints.filled += 1;
        }
        *ints
    }

    #[inline(always)]
    fn cell(self, value: usize) -> *mut ffi::PyObject {
        std::ptr::with_exposed_provenance_mut(self.address + value * size_of::<Cell>())
    }

    #[inline(always)]
    pub fn get<'py>(self, py: Python<'py>, value: u32) -> PyResult<Bound<'py, PyAny>> {
        let value = value as usize;
        if value >= self.filled {
            // SAFETY: it returns a new reference, or null with an exception set.
            return unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyLong_FromSize_t(value)) };
        }
        let int = select_unpredictable(value < SMALL, self.small[value.min(SMALL - 1)].as_ptr(), self.cell(value));
        // SAFETY: either pointer is an int's, and an immortal object needs no reference of our own. Before 3.12
        // CPython's small ints are mortal, so they get one; for the others a stand-in does, which saves a branch.
        unsafe {
            #[cfg(not(Py_3_12))]
            ffi::Py_INCREF(select_unpredictable(value < SMALL, int, self.cell(value % 16)));
            Ok(Bound::from_owned_ptr(py, int))
        }
    }

    /// The next garbage collection reads a short list's ints, one cache miss at a time.
    #[inline]
    pub fn prefetch(self, values: &[u32]) {
        if values.len() <= 32 {
            values.iter().for_each(|&value| prefetch(self.cell(value as usize)));
        }
    }
}

/// Does what the `Py_SET_REFCNT` macro does, which PyO3 does not offer.
///
/// # Safety
/// The build is `KNOWN`, and no other thread can be using the object's count.
unsafe fn immortalize(object: *mut ffi::PyObject) {
    #[cfg(Py_GIL_DISABLED)]
    // SAFETY: the caller has the object to itself. No owner and a full local count mean immortal.
    unsafe {
        (*object).ob_tid = 0;
        (*object).ob_ref_local = u32::MAX.into();
        (*object).ob_ref_shared = 0.into();
    }
    #[cfg(not(Py_GIL_DISABLED))]
    // SAFETY: the count is an object's first word. From 3.12 on, bit 31 of it means immortal. 3.11
    // keeps counting, but 2^62 releases would take centuries.
    unsafe {
        *object.cast::<i64>() = if cfg!(Py_3_12) { 3 << 30 } else { 1 << 62 };
    }
}
