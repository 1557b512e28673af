//! The native base class of every tokpool tokenizer, which serves the usual calls by itself.
//!
//! Each `_try_*` method returns `None` where the call needs transformers' own code, or where the
//! tokenizer has changed since Python last armed the handle.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyRange, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, intern};
use tokenizers::ModelWrapper;

use super::arguments::{Arguments, attribute, each_argument, flag, optional};
use super::engine::Engine;
use super::inputs::{self, Held};
use super::rows::{self, Rows};
use super::{BRIEF, run};
use crate::{Batch, Column, Error, Input, Item};

/// Counts the changes to a tokenizer. Calls only read it.
#[pyclass(frozen, module = "tokpool._native")]
#[derive(Default)]
pub struct Epoch(AtomicU64);

#[pymethods]
impl Epoch {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn advance(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    fn read(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

struct Armed {
    engine: Engine,
    /// The tokenizer's own `__dict__`, read on every call.
    attributes: Py<PyDict>,
    /// A view with that same `__dict__`, for look-ups.
    reader: Py<PyAny>,
    epoch: Py<Epoch>,
    seen: u64,
    class_version: u32,
    /// Whether no class or attribute overrides a step of encoding, and of decoding.
    plain: (bool, bool),
    /// Rows longer than this may earn transformers' warning.
    warn_above: usize,
    /// Whether transformers has had its chance to warn that BPE text is not cleaned up.
    clean_up_noted: AtomicBool,
}

#[pyclass(frozen, subclass, module = "tokpool._native")]
pub struct Handle(ArcSwapOption<Armed>);

/// Changes whenever the object's class is replaced, or it or a base is modified. Zero is unknown.
fn class_version(object: &Bound<Handle>) -> u32 {
    // SAFETY: an object keeps its class alive, and CPython itself reads this field atomically.
    unsafe {
        let tag = &raw mut (*pyo3::ffi::Py_TYPE(object.as_ptr())).tp_version_tag;
        std::sync::atomic::AtomicU32::from_ptr(tag).load(Ordering::Relaxed)
    }
}

/// The finished batch, its items, and whether the input was a batch.
type Encoded = (Batch, Vec<Item<Held>>, bool);

impl Armed {
    fn holds(&self, handle: &Bound<Handle>) -> bool {
        self.epoch.get().read() == self.seen && self.class_version != 0 && class_version(handle) == self.class_version
    }

    fn encode<'py>(&self, handle: &Bound<'py, Handle>, arguments: &mut Arguments<'py>) -> PyResult<Option<Encoded>> {
        let py = handle.py();
        let options = arguments.options(self.attributes.bind(py), &self.engine.snapshot);
        // Checked after the attributes are read, so that they belong to this snapshot.
        let options = options.filter(|_| self.plain.0 && self.holds(handle));
        let Some((options, (items, batched))) = options.and_then(|options| Some((options, arguments.items()?))) else {
            return Ok(None);
        };
        let batch = self.engine.batch(py, &items, options)?;
        if arguments.max_length.is_none() && !arguments.quiet {
            self.warn_if_long(handle, (0..batch.len()).map(|row| batch.row_len(row)))?;
        }
        Ok(Some((batch, items, batched)))
    }

    /// `encode(text)`, with at most `add_special_tokens`. Going through a batch would double the
    /// time of a short call.
    fn encode_whole<'py>(
        &self,
        handle: &Bound<'py, Handle>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> Option<PyResult<Bound<'py, PyList>>> {
        let (py, snapshot) = (handle.py(), &*self.engine.snapshot);
        let string = args.get_borrowed_item(0).ok().filter(|_| args.len() == 1)?.cast::<PyString>().ok()?;
        let add = match kwargs.len() {
            0 => true,
            1 => flag(&attribute(kwargs, intern!(py, "add_special_tokens"))?)?,
            _ => return None,
        };
        let split = flag(&attribute(self.attributes.bind(py), intern!(py, "split_special_tokens"))?)?;
        let text = inputs::text(&string).ok().filter(|_| self.holds(handle) && snapshot.fast.is_ok())?;
        let effort = if text.len() < BRIEF / 8 {
            0
        } else {
            snapshot.effort(&[Item { first: Input::Text(text), second: None }], BRIEF)
        };
        let ids = run(py, effort, || snapshot.encode_whole(text, add, split).transpose()).transpose()?;
        Some(ids.and_then(|ids| self.warn_if_long(handle, [ids.len()]).and_then(|()| self.engine.ints.list(py, &ids))))
    }

    fn warn_if_long(&self, handle: &Bound<Handle>, lengths: impl IntoIterator<Item = usize>) -> PyResult<()> {
        let (py, Some(len)) = (handle.py(), lengths.into_iter().find(|&len| len > self.warn_above)) else {
            return Ok(());
        };
        let ids = PyRange::new(py, 0, len as isize)?;
        handle.call_method1(intern!(py, "_eventual_warn_about_too_long_sequence"), (ids, py.None(), true)).map(drop)
    }

    /// Whether the decoder's text is final, with no clean-up of spaces to follow.
    fn skips_clean_up(&self, py: Python, asked: Option<bool>, nested: bool) -> Option<bool> {
        let read = |name| flag(&attribute(self.attributes.bind(py), name)?);
        if !asked.or_else(|| read(intern!(py, "clean_up_tokenization_spaces")))? {
            return Some(true);
        }
        let forced = read(intern!(py, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"))?;
        let ignored = !forced && matches!(self.engine.snapshot.vocabulary.model, ModelWrapper::BPE(_));
        let noted = &self.clean_up_noted;
        Some(ignored && (nested || noted.load(Ordering::Relaxed) || noted.swap(true, Ordering::Relaxed)))
    }
}

/// One row's value, or a list of every row's.
fn per_row<'py>(
    py: Python<'py>,
    rows: Option<usize>,
    value: impl Fn(usize) -> PyResult<Bound<'py, PyList>>,
) -> PyResult<Bound<'py, PyAny>> {
    match rows {
        None => value(0).map(Bound::into_any),
        Some(count) => (0..count).map(value).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py),
    }
}

/// A `BatchEncoding`'s data, its rows, its number of sequences, and `return_tensors`.
type Called<'py> = (Bound<'py, PyDict>, Rows, usize, Option<Bound<'py, PyAny>>);

#[pymethods]
impl Handle {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<PyTuple>, _kwargs: Option<&Bound<PyDict>>) -> Self {
        Self(ArcSwapOption::empty())
    }

    fn _class_version(slf: &Bound<Self>) -> u32 {
        class_version(slf)
    }

    /// `seen` is the epoch and the class version from before the rest was worked out.
    fn _arm(
        &self,
        engine: &Engine,
        reader: Bound<PyAny>,
        epoch: Py<Epoch>,
        seen: (u64, u32),
        plain: (bool, bool),
        warn_above: usize,
    ) -> PyResult<()> {
        let (attributes, reader) = (reader.getattr("__dict__")?.cast_into()?.unbind(), reader.unbind());
        let (engine, (seen, class_version), clean_up_noted) = (engine.clone(), seen, AtomicBool::new(false));
        let armed = Armed { engine, attributes, reader, epoch, seen, class_version, plain, warn_above, clean_up_noted };
        self.0.store(Some(Arc::new(armed)));
        Ok(())
    }

    /// What `_arm` was last told, if that still holds.
    fn _plain(slf: &Bound<Self>) -> Option<(bool, bool)> {
        slf.get().0.load().as_ref().filter(|armed| armed.holds(slf)).map(|armed| armed.plain)
    }

    fn _reader(slf: &Bound<Self>) -> Option<Py<PyAny>> {
        slf.get().0.load().as_ref().filter(|armed| armed.holds(slf)).map(|armed| armed.reader.clone_ref(slf.py()))
    }

    fn _try_encode<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, armed) = (slf.py(), slf.get().0.load());
        let Some(armed) = armed.as_ref().filter(|armed| armed.plain.0) else { return Ok(None) };
        if let Some(ids) = armed.encode_whole(slf, args, kwargs) {
            return ids.map(|ids| Some(ids.into_any()));
        }
        let Some(mut arguments) = Arguments::parse(args, kwargs).filter(|arguments| arguments.tensors.is_none()) else {
            return Ok(None);
        };
        let Some((batch, _, batched)) = armed.encode(slf, &mut arguments)? else { return Ok(None) };
        per_row(py, batched.then_some(batch.len()), |row| rows::list(py, &armed.engine, &batch, row, Column::Ids))
            .map(Some)
    }

    fn _try_call<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Option<Called<'py>>> {
        let (py, armed) = (slf.py(), slf.get().0.load());
        let (Some(armed), Some(mut arguments)) = (armed.as_ref(), Arguments::parse(args, kwargs)) else {
            return Ok(None);
        };
        let Some(()) = arguments.settle_masks(armed.attributes.bind(py)) else { return Ok(None) };
        let Some((batch, items, batched)) = armed.encode(slf, &mut arguments)? else { return Ok(None) };
        let (count, rows, data) = (batch.len(), Rows::new(armed.engine.clone(), batch, items), PyDict::new(py));
        let nested = (batched || arguments.tensors.is_some()).then_some(count);
        let matrix = arguments.tensors.as_ref().and_then(|_| rows.width());
        for (name, column, wanted) in [
            (intern!(py, "input_ids"), Column::Ids, true),
            (intern!(py, "token_type_ids"), Column::TypeIds, arguments.token_type_ids == Some(true)),
            (intern!(py, "attention_mask"), Column::AttentionMask, arguments.attention_mask == Some(true)),
            (intern!(py, "special_tokens_mask"), Column::SpecialTokensMask, arguments.special_tokens_mask),
        ] {
            if wanted {
                let lists = || per_row(py, nested, |row| rows.list(py, row, column));
                data.set_item(name, matrix.map_or_else(lists, |width| rows.array(py, width, column))?)?;
            }
        }
        if arguments.offsets {
            let lists = || per_row(py, nested, |row| rows.offset_list(py, row));
            data.set_item("offset_mapping", matrix.map_or_else(lists, |width| rows.offset_array(py, width))?)?;
        }
        if arguments.length {
            data.set_item("length", PyList::new(py, (0..count).map(|row| rows.batch.row_len(row)))?)?;
        }
        let n_sequences = rows.n_sequences(0)?;
        Ok(Some((data, rows, n_sequences, arguments.tensors)))
    }

    /// `decode`, or with `batch` set, `batch_decode`.
    fn _try_decode<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
        batch: bool,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, armed, first) = (slf.py(), slf.get().0.load(), if batch { "sequences" } else { "token_ids" });
        let (mut ids, mut skip, mut clean) = (None, false, None);
        let parsed = each_argument(&[first, "skip_special_tokens"], args, kwargs, |name, value| {
            match name {
                _ if name == first => ids = Some(inputs::listed(&value)),
                "skip_special_tokens" => skip = flag(&value)?,
                "clean_up_tokenization_spaces" => clean = optional(&value, flag)?,
                _ => return None,
            }
            Some(())
        });
        let (Some(armed), Some(ids), Some(())) = (armed.as_ref(), ids, parsed) else { return Ok(None) };
        let listed = inputs::is_list(&ids);
        let nested = listed && ids.get_item(0).is_ok_and(|first| inputs::is_list(&first));
        let usual = if batch { nested } else { listed || ids.is_instance_of::<PyInt>() };
        if !(usual && armed.plain.1 && armed.skips_clean_up(py, clean, nested) == Some(true) && armed.holds(slf)) {
            return Ok(None);
        }
        let rows = match (nested, listed) {
            (true, _) => inputs::batch(&ids, inputs::ids),
            (_, true) => inputs::ids(&ids).map(|ids| vec![ids]),
            _ => inputs::id(&ids).map(|id| vec![vec![id]]),
        };
        let texts = match rows {
            Ok(rows) => armed.engine.texts(py, &rows, skip)?,
            Err(error @ Error::Overflow(_)) => return Err(error.at(first).into()),
            // transformers converts some objects that are not ints yet.
            Err(_) => return Ok(None),
        };
        if nested { texts.into_bound_py_any(py) } else { Ok(PyString::new(py, &texts[0]).into_any()) }.map(Some)
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.0
            .load()
            .as_ref()
            .map_or(Ok(()), |armed| visit.call(&armed.attributes).and_then(|()| visit.call(&armed.reader)))
    }
}
