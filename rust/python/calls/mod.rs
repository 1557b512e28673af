//! The methods that native code serves. Each gives `None` where the call needs transformers' own code.

mod arguments;
mod decode;
mod encode;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyString};

use super::engine::Engine;
use super::handle::Handle;
use super::outputs::Object;
use super::state::{Scope, State};
pub use encode::{set_result_types, settle_encodings};

pub type Served<'py> = PyResult<Option<Object<'py>>>;

pub struct Native {
    pub name: &'static str,
    pub scope: Scope,
    pub serve: for<'py> fn(&Call<'_, 'py>) -> Served<'py>,
}

pub static NATIVES: [Native; 4] = [
    Native { name: "encode", scope: Scope::Everything, serve: encode::encode },
    Native { name: "__call__", scope: Scope::Everything, serve: encode::call },
    Native { name: "decode", scope: Scope::Decoding, serve: decode::decode },
    Native { name: "batch_decode", scope: Scope::Decoding, serve: decode::batch_decode },
];

#[pyfunction]
pub fn native_methods() -> Vec<&'static str> {
    NATIVES.iter().map(|native| native.name).collect()
}

pub struct Call<'a, 'py> {
    pub tokenizer: &'a Bound<'py, Handle>,
    pub state: &'a State,
    pub args: &'a [Object<'py>],
    pub kwargs: Option<&'a Bound<'py, PyDict>>,
}

impl<'py> Call<'_, 'py> {
    fn py(&self) -> Python<'py> {
        self.tokenizer.py()
    }

    fn engine(&self) -> &Engine {
        self.state.published.get().engine.get()
    }

    fn attribute(&self, name: &Bound<'py, PyString>) -> Option<Object<'py>> {
        self.state.attributes.bind(self.py()).get_item(name).ok()?
    }

    /// Gives `set` each argument with its name, until it declines one. `names` are the positional ones'.
    #[inline]
    fn each_argument(&self, names: &[&str], mut set: impl FnMut(&str, Object<'py>) -> Option<()>) -> Option<()> {
        let positional = names.get(..self.args.len())?;
        for (name, value) in positional.iter().zip(self.args) {
            set(name, value.clone())?;
        }
        for (name, value) in self.kwargs.into_iter().flatten() {
            set(word(&name).filter(|name| !positional.contains(name))?, value)?;
        }
        Some(())
    }
}

fn flag(value: &Object) -> Option<bool> {
    Some(value.cast_exact::<PyBool>().ok()?.is_true())
}

fn size(value: &Object) -> Option<usize> {
    value.cast_exact::<PyInt>().ok()?.extract().ok()
}

fn word<'a>(value: &'a Object) -> Option<&'a str> {
    value.cast::<PyString>().ok()?.to_str().ok()
}

/// Python's `None` is the inner one.
fn optional<'py, T>(value: &Object<'py>, read: impl FnOnce(&Object<'py>) -> Option<T>) -> Option<Option<T>> {
    if value.is_none() { Some(None) } else { read(value).map(Some) }
}
