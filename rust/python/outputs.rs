//! Lists, tuples and arrays of results. PyO3's own constructors panic when memory runs out.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple};
use pyo3::{ffi, intern};

use super::ints::Ints;

pub type Object<'py> = Bound<'py, PyAny>;

/// A list of `each` of the values.
#[inline]
pub fn list<'py, T>(
    py: Python<'py>,
    values: impl ExactSizeIterator<Item = T>,
    mut each: impl FnMut(T) -> PyResult<Object<'py>>,
) -> PyResult<Bound<'py, PyList>> {
    let len = values.len();
    // SAFETY: the new list is ours alone, and a null is checked for. It is kept from the collector, through
    // which other code could reach it, until each slot is set, once and in range. Freeing it copes with empty slots.
    unsafe {
        let list = Bound::from_owned_ptr_or_err(py, ffi::PyList_New(len as isize))?;
        ffi::PyObject_GC_UnTrack(list.as_ptr().cast());
        let mut filled = 0;
        for value in values.take(len) {
            ffi::PyList_SET_ITEM(list.as_ptr(), filled, each(value)?.into_ptr());
            filled += 1;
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

pub fn array<'py>(py: Python<'py>, shape: &[usize], values: &[i64]) -> PyResult<Object<'py>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = EMPTY.import(py, "numpy", "empty")?.call1((PyTuple::new(py, shape)?, intern!(py, "int64")))?;
    PyBuffer::get(&array)?.copy_from_slice(py, values)?;
    Ok(array)
}
