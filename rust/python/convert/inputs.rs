//! Texts and ids out of Python objects, with errors that say which one is wrong.

use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyTuple, string::PyStringData};
use pyo3::{IntoPyObjectExt, ffi};
use tokenizers::{Encoding, PaddingDirection, TruncationDirection, TruncationStrategy};

use crate::encode::Input;
use crate::error::{Error, Result, contain};
use crate::memory;
use crate::python::work;
use crate::text::Text;
use crate::tokens::Item;

/// What all stages of a call keep for one item, beside its ids.
const BYTES_PER_ITEM: usize = 600;

/// An input that keeps its strings alive, so that it can be read without the GIL and again later.
pub enum Held {
    Text(Py<PyString>),
    Words(Vec<Py<PyString>>),
    Encoded(Box<Encoding>),
}

impl Held {
    pub fn input<'a>(&'a self, py: Python<'a>) -> PyResult<Input<'a>> {
        Ok(match self {
            Self::Text(string) => Input::Text(text(string.bind(py))?),
            Self::Words(words) => Input::Words(words.iter().map(|word| text(word.bind(py))).collect::<PyResult<_>>()?),
            Self::Encoded(encoding) => Input::Encoded(encoding),
        })
    }

    pub fn object<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Text(string) => string.into_bound_py_any(py),
            Self::Words(words) => words.into_bound_py_any(py),
            Self::Encoded(_) => Ok(py.None().into_bound(py)),
        }
    }

    pub fn new(object: &Bound<PyAny>, words: bool) -> Result<Self> {
        let string = |object: &Bound<PyAny>| match object.cast::<PyString>() {
            Ok(string) if string.is_exact_instance_of::<PyString>() => Ok(string.clone().unbind()),
            // An instance of a subclass could refer to its own encoding, in a cycle that the collector cannot see.
            Ok(string) => (object.py().get_type::<PyString>().call_method1("__str__", (string,)))
                .and_then(|exact| Ok(exact.cast_into::<PyString>()?.unbind()))
                .map_err(|error| Error::Memory(error.to_string())),
            Err(_) => Err(expected("a str", object)),
        };
        if !words {
            return string(object).map(Self::Text);
        }
        admit(object)?;
        let words =
            all_elements(object).ok_or_else(|| expected("a list of str, as is_split_into_words=True", object))?;
        let word = |(index, word)| string(word).map_err(|error| error.at(format!("word {index}")));
        words.iter().enumerate().map(word).collect::<Result<_>>().map(Self::Words)
    }
}

pub fn text<'a>(string: &'a Bound<PyString>) -> PyResult<Text<'a>> {
    // SAFETY: PyO3 reads a C bit field here, whose layout the tests check on each platform. A str
    // that we hold a reference to is never written, so the slice stays valid without the GIL.
    Ok(match unsafe { string.data() }? {
        PyStringData::Ucs1(units) => Text::Latin1(units),
        PyStringData::Ucs2(units) => Text::Ucs2(units),
        PyStringData::Ucs4(units) => Text::Ucs4(units),
    })
}

pub fn borrow<'a>(py: Python<'a>, items: &'a [Item<Held>]) -> PyResult<Vec<Item<Input<'a>>>> {
    let each =
        |(index, item): (usize, &'a Item<Held>)| pace(py, index).and_then(|()| item.try_map(|_, held| held.input(py)));
    items.iter().enumerate().map(each).collect()
}

pub fn batch<T>(object: &Bound<PyAny>, read: impl Fn(&Bound<PyAny>) -> Result<T>) -> Result<Vec<T>> {
    admit(object)?;
    let items = all_elements(object).ok_or_else(|| expected("a list", object))?;
    items
        .iter()
        .enumerate()
        .map(|(index, item)| read(item).map_err(|error| error.at(format!("batch item {index}"))))
        .collect()
}

pub fn encoded(object: &Bound<PyAny>) -> Result<Item<Held>> {
    let states: Vec<Bound<PyBytes>> = object.extract().map_err(|_| expected("a list of bytes", object))?;
    let item = Item { first: &states[0], second: states.get(1) };
    item.try_map(|_, state| Ok(Held::Encoded(serde_json::from_slice(state.as_bytes())?)))
}

/// One entry of a batch: a sequence, or a pair of them.
pub fn item(object: &Bound<PyAny>, words: bool) -> Result<Item<Held>> {
    let is_pair = |two: &[Bound<PyAny>]| two.len() == 2 && !(words && two[0].is_instance_of::<PyString>());
    match all_elements(object) {
        Some(two) if is_pair(&two) => pair(&two[0], Some(&two[1]), words),
        _ => pair(object, None, words),
    }
}

fn pair(first: &Bound<PyAny>, second: Option<&Bound<PyAny>>, words: bool) -> Result<Item<Held>> {
    let held = |which: usize, object: &&Bound<PyAny>| {
        Held::new(object, words).map_err(|error| error.at(["text", "text_pair"][which]))
    };
    Item { first, second }.try_map(held)
}

pub fn is_list(object: &Bound<PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

/// A NumPy array or a torch tensor as lists, and anything else as it is.
pub fn listed<'py>(object: &Bound<'py, PyAny>) -> Bound<'py, PyAny> {
    let plain = is_list(object) || object.is_instance_of::<PyString>() || object.is_instance_of::<PyInt>();
    let array = !plain && object.get_type().name().is_ok_and(|name| name == "ndarray" || name == "Tensor");
    array.then(|| object.call_method0("tolist").ok()).flatten().unwrap_or_else(|| object.clone())
}

/// `None` unless it is a list, a tuple or an array.
pub fn elements<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
    let object = listed(object);
    if !is_list(&object) {
        return Ok(None);
    }
    let mut elements = Vec::with_capacity(object.len()?);
    if let Ok(list) = object.cast_exact::<PyList>() {
        for element in list {
            pace(object.py(), elements.len())?;
            elements.push(element);
        }
        return Ok(Some(elements));
    }
    for element in object.try_iter()? {
        pace(object.py(), elements.len())?;
        elements.push(element?);
    }
    Ok(Some(elements))
}

/// The same at one go.
fn all_elements<'py>(object: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let object = listed(object);
    is_list(&object).then(|| object.try_iter().ok()?.collect::<PyResult<_>>().ok())?
}

/// Gives way now and then in a loop over a batch.
#[inline]
pub fn pace(py: Python, index: usize) -> PyResult<()> {
    if index % 1024 == 1023 { work::give_way(py, 2048) } else { Ok(()) }
}

/// Refuses a batch, or a list of words, that there is no memory to take in.
pub fn admit(object: &Bound<PyAny>) -> Result<()> {
    if !is_list(object) {
        return Ok(());
    }
    contain(|| {
        memory::claim(object.len().unwrap_or(0), BYTES_PER_ITEM);
        Ok(())
    })
}

pub fn ids(object: &Bound<PyAny>) -> Result<Vec<u32>> {
    ids_by(object, id)
}

/// Of an id or any iterable of them. The outer error is the iterator's own.
pub fn one_or_more_ids(object: &Bound<PyAny>) -> PyResult<Result<Vec<u32>>> {
    let object = listed(object);
    Ok(match object.try_iter() {
        Err(_) => id(&object).map(|id| vec![id]),
        Ok(_) if object.hasattr("__getitem__")? => ids(&object),
        Ok(each) => ids(PyList::new(object.py(), each.collect::<PyResult<Vec<_>>>()?)?.as_any()),
    })
}

/// The same as `ids`, but for arrays of one id, which transformers takes for rows.
pub fn scalar_ids(object: &Bound<PyAny>) -> Result<Vec<u32>> {
    ids_by(object, |element| {
        let scalar = || element.getattr("ndim").is_ok_and(|ndim| ndim.eq(0).unwrap_or(false));
        if element.is_instance_of::<PyInt>() || scalar() { id(element) } else { Err(expected("an int", element)) }
    })
}

#[inline]
fn ids_by(object: &Bound<PyAny>, id: impl Fn(&Bound<PyAny>) -> Result<u32>) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    let push = |ids: &mut Vec<u32>, object: Bound<PyAny>| {
        ids.push(id(&object).map_err(|error| error.at(format!("position {}", ids.len())))?);
        Ok(())
    };
    let unusable = || expected("a sequence of ints", object);
    if let Ok(list) = object.cast::<PyList>() {
        contain(|| {
            memory::reserve(&mut ids, list.len());
            Ok(())
        })?;
        plain_ids(list, &mut ids);
        list.iter().skip(ids.len()).try_for_each(|id| push(&mut ids, id))
    } else if object.is_instance_of::<PyString>()
        || object.is_instance_of::<PyDict>()
        || !object.hasattr("__getitem__").unwrap_or(false)
    {
        Err(unusable())
    } else {
        listed(object)
            .try_iter()
            .map_err(|_| unusable())?
            .try_for_each(|id| push(&mut ids, id.map_err(|_| unusable())?))
    }?;
    Ok(ids)
}

/// Appends the ids up to the first that is not a plain int in range. PyO3's iterator, which takes a reference
/// to each, makes decoding a quarter slower.
#[inline]
fn plain_ids(list: &Bound<PyList>, ids: &mut Vec<u32>) {
    with_critical_section(list, || {
        // SAFETY: nothing in here runs Python code or lets go of the list, so it keeps its length and its items.
        // Reading an exact int cannot fail but by overflow, which gives -1 and sets no exception.
        let id = |index| unsafe {
            let item = ffi::PyList_GET_ITEM(list.as_ptr(), index as isize);
            let value = (ffi::PyLong_CheckExact(item) != 0).then(|| ffi::PyLong_AsLongAndOverflow(item, &mut 0))?;
            u32::try_from(value).ok()
        };
        ids.extend((0..list.len()).map_while(id));
    });
}

#[inline]
pub fn id(object: &Bound<PyAny>) -> Result<u32> {
    object.extract().map_err(|_: PyErr| match object.call_method0("__index__") {
        Ok(value) => Error::Overflow(format!("{value} is out of range for a token id (0 to {})", u32::MAX)),
        Err(_) => expected("an int", object),
    })
}

pub fn truncation_strategy(name: &str) -> Option<TruncationStrategy> {
    use TruncationStrategy::*;
    [LongestFirst, OnlyFirst, OnlySecond].into_iter().find(|strategy| strategy.as_ref() == name)
}

pub fn truncation_side(name: &str) -> Option<TruncationDirection> {
    [TruncationDirection::Right, TruncationDirection::Left].into_iter().find(|side| side.as_ref() == name)
}

pub fn padding_side(name: &str) -> Option<PaddingDirection> {
    [PaddingDirection::Right, PaddingDirection::Left].into_iter().find(|side| side.as_ref() == name)
}

#[cold]
fn expected(what: &str, object: &Bound<PyAny>) -> Error {
    let name = object.get_type().name().map_or_else(|_| "another type".into(), |name| name.to_string());
    Error::Type(format!("expected {what}, got {name}"))
}
