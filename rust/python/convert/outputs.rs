//! Lists, tuples and arrays of results. PyO3's own constructors panic when memory runs out.

use std::mem::MaybeUninit;
use std::slice::from_raw_parts_mut;
use std::sync::Mutex;

use pyo3::buffer::{Element, PyBuffer};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple, PyType};
use pyo3::{ffi, intern};

use super::ints::Ints;
use crate::memory::prefetch;
use crate::python::work;
use crate::utf8;

pub type Object<'py> = Bound<'py, PyAny>;

/// Items that are added to a list before other threads may run.
const RUN: usize = 4096;
/// Up to this many, a plain loop is faster than one of vectors.
const FEW_IDS: usize = 32;
/// Bytes from which a string is decoded here.
const LONG_TEXT: usize = 1 << 13;

/// A list of known length that is being filled. It is kept from the collector, through which other code
/// could reach it. Freeing it copes with empty slots.
pub struct NewList<'py> {
    list: Bound<'py, PyList>,
    /// Those that are still empty.
    slots: &'py mut [*mut ffi::PyObject],
}

impl<'py> NewList<'py> {
    #[inline]
    pub fn new(py: Python<'py>, len: usize) -> PyResult<Self> {
        // SAFETY: a null is checked for. The new list is ours alone, and has `len` slots for as long as that is so.
        unsafe {
            let list = Bound::from_owned_ptr_or_err(py, ffi::PyList_New(len as isize))?.cast_into_unchecked();
            ffi::PyObject_GC_UnTrack(list.as_ptr().cast());
            let items = (*list.as_ptr().cast::<ffi::PyListObject>()).ob_item;
            Ok(Self { list, slots: if len == 0 { &mut [] } else { from_raw_parts_mut(items, len) } })
        }
    }

    /// Adds `count` of the objects.
    #[inline(always)]
    fn extend(&mut self, count: usize, objects: impl Iterator<Item = PyResult<Object<'py>>>) -> PyResult<()> {
        let (slots, mut filled) = (self.slots.split_off_mut(..count).expect("the list has room"), 0);
        for (slot, object) in slots.iter_mut().zip(objects) {
            (*slot, filled) = (object?.into_ptr(), filled + 1);
        }
        assert_eq!(filled, count);
        if count < RUN { Ok(()) } else { work::give_way(self.list.py(), RUN) }
    }

    #[inline]
    pub fn add_ids(&mut self, ints: Ints, ids: &[u32]) -> PyResult<()> {
        let py = self.list.py();
        if ids.len() <= FEW_IDS {
            // The next garbage collection would read these one cache miss at a time.
            let fetched = |&id| ints.get(py, id).inspect(|int| prefetch(int.as_ptr()));
            return self.extend(ids.len(), ids.iter().map(fetched));
        }
        for ids in ids.chunks(RUN) {
            match ints.get_all(py, ids) {
                Some(objects) => self.extend(ids.len(), objects.map(Ok))?,
                None => self.extend(ids.len(), ids.iter().map(|&id| ints.get(py, id)))?,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn add_repeated(&mut self, ints: Ints, value: u32, count: usize) -> PyResult<()> {
        let py = self.list.py();
        for count in (0..count).step_by(RUN).map(|done| RUN.min(count - done)) {
            match ints.repeated(py, value) {
                Some(objects) => self.extend(count, objects.map(Ok))?,
                None => self.extend(count, std::iter::repeat_with(|| ints.get(py, value)))?,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn add<T>(
        &mut self,
        mut values: impl ExactSizeIterator<Item = T>,
        mut each: impl FnMut(T) -> PyResult<Object<'py>>,
    ) -> PyResult<()> {
        while values.len() > 0 {
            self.extend(values.len().min(RUN), values.by_ref().map(&mut each))?;
        }
        Ok(())
    }

    #[inline]
    pub fn finish(self) -> PyResult<Bound<'py, PyList>> {
        assert!(self.slots.is_empty());
        // SAFETY: `new` untracked it, and each slot has been set.
        unsafe { ffi::PyObject_GC_Track(self.list.as_ptr().cast()) };
        work::give_way(self.list.py(), 8 + self.list.len() % RUN)?;
        Ok(self.list)
    }
}

/// A list of `each` of the values.
#[inline]
pub fn list<'py, T>(
    py: Python<'py>,
    values: impl ExactSizeIterator<Item = T>,
    each: impl FnMut(T) -> PyResult<Object<'py>>,
) -> PyResult<Bound<'py, PyList>> {
    let mut list = NewList::new(py, values.len())?;
    list.add(values, each)?;
    list.finish()
}

pub fn optional_ids<'py>(py: Python<'py>, ints: Ints, values: &[Option<u32>]) -> PyResult<Object<'py>> {
    Ok(list(py, values.iter(), |value| value.map_or_else(|| Ok(py.None().into_bound(py)), |id| ints.get(py, id)))?
        .into_any())
}

pub fn offsets<'py>(py: Python<'py>, ints: Ints, values: &[(u32, u32)]) -> PyResult<Object<'py>> {
    // Making a tuple for each token, and the collections that this sets off, took a third of the call. So those of
    // usual offsets are kept, 4 MB at most. Threads without a GIL would fight over their counts.
    const STARTS: u32 = if cfg!(Py_GIL_DISABLED) { 0 } else { 4096 };
    const LENGTHS: u32 = 16;
    static KEPT: Mutex<Vec<Option<Py<PyAny>>>> = Mutex::new(Vec::new());
    let mut kept = KEPT.try_lock().ok();
    kept.iter_mut().for_each(|kept| kept.resize_with((STARTS * LENGTHS) as usize, || None));
    let new_pair = |start: u32, end: u32| {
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
    let pair = |&(start, end): &(u32, u32)| {
        let (length, kept) = (end.wrapping_sub(start), kept.as_mut());
        let usual = kept.filter(|_| length < LENGTHS);
        match usual.and_then(|kept| kept.get_mut(start as usize * LENGTHS as usize + length as usize)) {
            Some(Some(pair)) => Ok(pair.bind(py).clone()),
            Some(empty) => new_pair(start, end).inspect(|pair| *empty = Some(pair.clone().unbind())),
            None => new_pair(start, end),
        }
    };
    Ok(list(py, values.iter(), pair)?.into_any())
}

#[inline]
pub fn string<'py>(py: Python<'py>, text: &str) -> PyResult<Object<'py>> {
    if text.len() >= LONG_TEXT {
        long_string(py, text)
    } else {
        Ok(PyString::from_bytes(py, text.as_bytes())?.into_any())
    }
}

/// CPython's decoder copies what it has each time that it meets a wider character.
fn long_string<'py>(py: Python<'py>, text: &str) -> PyResult<Object<'py>> {
    let (len, largest_byte) = utf8::measure(text);
    let widest = match largest_byte {
        ..0x80 => return Ok(ascii(py, text.as_bytes())?.into_any()),
        0x80..0xc4 => 0xff,
        0xc4..0xf0 => 0xffff,
        0xf0.. => 0x10_ffff,
    };
    // SAFETY: a null is checked for. The new string is ours alone, and has `len` units of the narrowest width that
    // holds its characters, as CPython requires. `decode` writes all of them.
    unsafe {
        let string = Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_New(len as isize, widest))?;
        let units = ffi::PyUnicode_DATA(string.as_ptr());
        match widest {
            0xff => utf8::decode(text, from_raw_parts_mut(units.cast(), len), |code| code as u8),
            0xffff => utf8::decode(text, from_raw_parts_mut(units.cast(), len), |code| code as u16),
            _ => utf8::decode(text, from_raw_parts_mut(units.cast(), len), |code| code),
        }
        Ok(string)
    }
}

/// The same for text that is known to be ASCII, which need not be decoded.
#[inline]
pub fn ascii<'py>(py: Python<'py>, text: &[u8]) -> PyResult<Bound<'py, PyString>> {
    if text.len() <= 1 {
        return PyString::from_bytes(py, text);
    }
    // SAFETY: a null is checked for. The new string is ours alone, and has one byte for each character.
    unsafe {
        let string = Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_New(text.len() as isize, 0x7f))?;
        ffi::PyUnicode_1BYTE_DATA(string.as_ptr()).copy_from_nonoverlapping(text.as_ptr(), text.len());
        Ok(string.cast_into_unchecked())
    }
}

pub fn strings<'py>(py: Python<'py>, texts: &[impl AsRef<str>]) -> PyResult<Object<'py>> {
    Ok(list(py, texts.iter(), |text| string(py, text.as_ref()))?.into_any())
}

/// An array of int32 or int64, which `fill` must write whole.
pub fn array<'py, T: Element + Send>(
    py: Python<'py>,
    shape: &[usize],
    fill: impl FnOnce(&mut [MaybeUninit<T>]) + Send,
) -> PyResult<Object<'py>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = EMPTY.import(py, "numpy", "empty")?.call1((
        PyTuple::new(py, shape)?,
        if size_of::<T>() == 4 { intern!(py, "int32") } else { intern!(py, "int64") },
    ))?;
    let buffer = PyBuffer::<T>::get(&array)?;
    assert!(buffer.is_c_contiguous() && !buffer.readonly());
    // SAFETY: the buffer keeps that many aligned values alive, and nothing else has seen the array yet. Filling
    // it in place halves the memory, and needs no GIL.
    let values = unsafe { from_raw_parts_mut(buffer.buf_ptr().cast(), buffer.item_count()) };
    work::run(py, values.len() / 16, || {
        fill(values);
        Ok(())
    })?;
    Ok(array)
}

/// `class.__new__(class)`, without the checks of a call from Python, which cost a short `__call__` 5%.
#[inline]
pub fn blank<'py>(class: &Bound<'py, PyType>) -> PyResult<Object<'py>> {
    let py = class.py();
    // SAFETY: this is how `type.__call__` uses a class's own slot. A null is checked for.
    unsafe {
        let new = (*class.as_type_ptr()).tp_new.expect("the class can have instances");
        Bound::from_owned_ptr_or_err(py, new(class.as_type_ptr(), PyTuple::empty(py).as_ptr(), std::ptr::null_mut()))
    }
}
