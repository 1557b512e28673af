//! A copy of a chat or its tools that later edits do not reach. `copy.deepcopy` would take longer than encoding the
//! chat, and would copy images too.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::python::convert::outputs::Object;

/// What lies deeper is shared, which bounds the stack.
const DEEPEST: usize = 100;

/// Each container that has been met, which keeps its address taken, with its copy.
type Copies<'py> = HashMap<usize, [Object<'py>; 2]>;

/// Copies the dicts, lists and tuples in a value, and shares all else.
#[pyfunction]
pub fn copy_containers<'py>(value: &Object<'py>) -> PyResult<Object<'py>> {
    copied(value, &mut Copies::default(), 0)
}

fn is_container(value: &Object) -> bool {
    value.is_exact_instance_of::<PyDict>()
        || value.is_exact_instance_of::<PyList>()
        || value.is_exact_instance_of::<PyTuple>()
}

fn copied<'py>(value: &Object<'py>, copies: &mut Copies<'py>, depth: usize) -> PyResult<Object<'py>> {
    if !is_container(value) || depth == DEEPEST {
        return Ok(value.clone());
    }
    let address = value.as_ptr().addr();
    if let Some([_, copy]) = copies.get(&address) {
        return Ok(copy.clone());
    }
    // A dict or a list is noted before its items are, since one of them may lead back to it.
    if let Ok(dict) = value.cast::<PyDict>() {
        let copy = dict.copy()?;
        copies.insert(address, [value.clone(), copy.clone().into_any()]);
        for (key, item) in Vec::from_iter(copy.iter().filter(|(_, item)| is_container(item))) {
            copy.set_item(key, copied(&item, copies, depth + 1)?)?;
        }
        return Ok(copy.into_any());
    }
    let copy = PyList::empty(value.py());
    if value.is_instance_of::<PyList>() {
        copies.insert(address, [value.clone(), copy.clone().into_any()]);
    }
    for item in value.try_iter()? {
        copy.append(copied(&item?, copies, depth + 1)?)?;
    }
    let copy = if value.is_instance_of::<PyList>() { copy.into_any() } else { copy.to_tuple().into_any() };
    copies.insert(address, [value.clone(), copy.clone()]);
    Ok(copy)
}
