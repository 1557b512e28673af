//! Lists, tuples and arrays of results. PyO3's own constructors panic when memory runs out.

use std::mem::MaybeUninit;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple};
use pyo3::{ffi, intern};

use super::ints::Ints;
use super::work;

pub type Object<'py> = Bound<'py, PyAny>;

/// A list of `each` of the values.
#[inline]
pub fn list<'py, T>(
    py: Python<'py>,
    mut values: impl ExactSizeIterator<Item = T>,
    mut each: impl FnMut(T) -> PyResult<Object<'py>>,
) -> PyResult<Bound<'py, PyList>> {
    const RUN: usize = 4096;
    let len = values.len();
    // SAFETY: the new list is ours alone, and a null is checked for. It is kept from the collector, through
    // which other code could reach it, until each slot is set, once and in range. Freeing it copes with empty slots.
    unsafe {
        let list = Bound::from_owned_ptr_or_err(py, ffi::PyList_New(len as isize))?;
        ffi::PyObject_GC_UnTrack(list.as_ptr().cast());
        let mut filled = 0;
        for start in (0..len).step_by(RUN) {
            let count = RUN.min(len - start);
            for value in values.by_ref().take(count) {
                ffi::PyList_SET_ITEM(list.as_ptr(), filled, each(value)?.into_ptr());
                filled += 1;
            }
            work::give_way(py, 8 + count)?;
        }
        assert_eq!(filled as usize, len);
        ffi::PyObject_GC_Track(list.as_ptr().cast());
        Ok(list.cast_into_unchecked())
    }
}

#[inline]
pub fn ids<'py>(py: Python<'py>, ints: Ints, values: &[u32]) -> PyResult<Object<'py>> {
    ints.prefetch(values);
    Ok(list(py, values.iter(), |&value| ints.get(py, value))?.into_any())
}

pub fn optional_ids<'py>(py: Python<'py>, ints: Ints, values: &[Option<u32>]) -> PyResult<Object<'py>> {
    Ok(list(py, values.iter(), |value| value.map_or_else(|| Ok(py.None().into_bound(py)), |id| ints.get(py, id)))?
        .into_any())
}

pub fn offsets<'py>(py: Python<'py>, ints: Ints, values: &[(u32, u32)]) -> PyResult<Object<'py>> {
    let pair = |&(start, end): &(u32, u32)| {
        let (start, end) = (ints.get(py, start)?, ints.get(py, end)?);
        // SAFETY: as for a list. A tuple of ints is in no cycle, so the collector need never visit it.
        unsafe {
            let tuple = Bound::from_owned_ptr_or_err(py, ffi::PyTuple_New(2))?;
            ffi::PyTuple_SET_ITEM(tuple.as_ptr(), 0, start.into_ptr());
            ffi::PyTuple_SET_ITEM(tuple.as_ptr(), 1, end.into_ptr());
            ffi::PyObject_GC_UnTrack(tuple.as_ptr().cast());
            Ok(tuple)
        }
    };
    Ok(list(py, values.iter(), pair)?.into_any())
}

#[inline]
pub fn string<'py>(py: Python<'py>, text: &str) -> PyResult<Object<'py>> {
    Ok(PyString::from_bytes(py, text.as_bytes())?.into_any())
}

pub fn strings<'py>(py: Python<'py>, texts: &[impl AsRef<str>]) -> PyResult<Object<'py>> {
    Ok(list(py, texts.iter(), |text| string(py, text.as_ref()))?.into_any())
}

/// An array of int64, which `fill` must write whole.
pub fn array<'py>(
    py: Python<'py>,
    shape: &[usize],
    fill: impl FnOnce(&mut [MaybeUninit<i64>]) + Send,
) -> PyResult<Object<'py>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = EMPTY.import(py, "numpy", "empty")?.call1((PyTuple::new(py, shape)?, intern!(py, "int64")))?;
    let buffer = PyBuffer::<i64>::get(&array)?;
    assert!(buffer.is_c_contiguous() && !buffer.readonly());
    // SAFETY: the buffer keeps that many aligned values alive, and nothing else has seen the array yet. Filling
    // it in place halves the memory, and needs no GIL.
    let values = unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), buffer.item_count()) };
    work::run(py, values.len() / 16, || {
        fill(values);
        Ok(())
    })?;
    Ok(array)
}
