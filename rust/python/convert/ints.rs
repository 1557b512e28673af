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

/// Room for an object header, a size and one digit.
type Cell = [u64; size_of::<ffi::PyObject>().div_ceil(8) + 2];

/// Larger values are made as needed. The array's 16 MB are touched only as far as it is filled.
const MOST: usize = 1 << 19;
/// Enough for most offsets.
const LEAST: usize = 1 << 15;
/// CPython has one object for each value below this, and programs may compare them with `is`.
const SMALL: usize = 257;

/// The builds whose reference counts `immortalize` knows. Others take ordinary ints from a table.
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
    /// Of CPython's own array of them, from 0 on.
    small: usize,
    /// In the array's place, where there is a GIL. Without one, threads would fight over the counts.
    table: &'static [Py<PyInt>],
}

impl Ints {
    pub fn covering(py: Python, count: usize) -> Self {
        static INTS: Mutex<Option<Ints>> = Mutex::new(None);
        let mut ints = INTS.lock_py_attached(py).unwrap_or_else(|poisoned| poisoned.into_inner());
        let ints = ints.get_or_insert_with(|| Self {
            address: Box::leak(Box::<[Cell]>::new_uninit_slice(MOST)).as_mut_ptr().expose_provenance(),
            filled: 0,
            small: PyInt::new(py, 0).as_ptr().expose_provenance(),
            table: &[],
        });
        // SAFETY: `object` and `int` are static types, and these fields never change.
        let [object, header, digit] = unsafe {
            [ffi::PyBaseObject_Type.tp_basicsize, ffi::PyLong_Type.tp_basicsize, ffi::PyLong_Type.tp_itemsize]
        }
        .map(|size| size as usize);
        let same_header = object == size_of::<ffi::PyObject>();
        let in_an_array = PyInt::new(py, SMALL - 1).as_ptr() == ints.cell(SMALL as u32 - 1);
        let known = KNOWN && same_header && digit == 4 && header + digit <= size_of::<Cell>() && in_an_array;
        while known && ints.filled < count.clamp(LEAST, MOST) {
            let (int, cell) = (PyInt::new(py, ints.filled), ints.cell(ints.filled as u32));
            // SAFETY: the value has one digit, so its object fits the cell, which lies in the array and
            // is in nobody's `filled` range yet. An int points to nothing but its static type. CPython's small
            // ints are mortal only in 3.11, where the GIL guards their counts.
            unsafe {
                if ints.filled >= SMALL {
                    cell.cast::<u8>().copy_from(int.as_ptr().cast(), header + digit);
                }
                if ints.filled >= SMALL || cfg!(not(Py_3_12)) {
                    immortalize(cell);
                }
            }
            ints.filled += 1;
        }
        if !KNOWN && cfg!(not(Py_GIL_DISABLED)) && ints.table.len() < count.clamp(LEAST, MOST) {
            let values = 0..count.clamp(LEAST, MOST).next_power_of_two();
            ints.table = Vec::from_iter(values.map(|value| PyInt::new(py, value).unbind())).leak();
        }
        *ints
    }

    #[inline(always)]
    fn cell(self, value: u32) -> *mut ffi::PyObject {
        let array = select_unpredictable(value < SMALL as u32, self.small, self.address);
        std::ptr::with_exposed_provenance_mut(array + value as usize * size_of::<Cell>())
    }

    #[inline(always)]
    pub fn get<'py>(self, py: Python<'py>, value: u32) -> PyResult<Bound<'py, PyAny>> {
        if !KNOWN && let Some(int) = self.table.get(value as usize) {
            return Ok(int.bind(py).clone().into_any());
        }
        // SAFETY: a filled cell is an immortal int, which needs no reference of our own. The function returns a
        // new reference, or null with an exception set.
        unsafe {
            let int =
                if (value as usize) < self.filled { self.cell(value) } else { ffi::PyLong_FromSize_t(value as usize) };
            Bound::from_owned_ptr_or_err(py, int)
        }
    }

    /// The values' objects, if all of them are ready-made. This loop compiles to SIMD instructions.
    #[inline(always)]
    pub fn get_all<'py>(self, py: Python<'py>, values: &[u32]) -> Option<impl Iterator<Item = Bound<'py, PyAny>>> {
        // SAFETY: as in `get`.
        let int = move |&value| unsafe { Bound::from_owned_ptr_or_opt(py, self.cell(value)).unwrap_unchecked() };
        values.iter().fold(true, |all, &value| all & (value < self.filled as u32)).then(|| values.iter().map(int))
    }

    /// A value's object over and over, if it is ready-made.
    #[inline(always)]
    pub fn repeated<'py>(self, py: Python<'py>, value: u32) -> Option<impl Iterator<Item = Bound<'py, PyAny>>> {
        // SAFETY: as in `get`.
        let int = move || unsafe { Bound::from_owned_ptr_or_opt(py, self.cell(value)).unwrap_unchecked() };
        (value < self.filled as u32).then(|| std::iter::repeat_with(int))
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
    // SAFETY: the count is an object's first word. From 3.12 on that also holds the marks of an immortal object, which
    // differ between releases, so it is taken from one. 3.11 keeps counting, but 2^62 releases would take centuries.
    unsafe {
        *object.cast::<i64>() = if cfg!(Py_3_12) { *ffi::Py_None().cast::<i64>() } else { 1 << 62 };
    }
}
