//! The methods that native code serves. Each gives `None` where the call needs transformers' own code.

mod arguments;
mod column;
mod decode;
mod encode;
mod look_up;
mod pad;

use std::cell::Cell;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyString};

use super::convert::outputs::Object;
use super::counts::Counts;
use super::dispatch::handle::Handle;
use super::dispatch::state::{Scope, State};
use super::engine::Engine;
pub use column::{Numbers, encode_column};

pub type Served<'py> = PyResult<Option<Object<'py>>>;

pub struct Native {
    pub name: &'static str,
    pub scope: Scope,
    pub serve: for<'py> fn(&Call<'_, 'py>) -> Served<'py>,
}

const fn native(name: &'static str, scope: Scope, serve: for<'py> fn(&Call<'_, 'py>) -> Served<'py>) -> Native {
    Native { name, scope, serve }
}

pub static NATIVES: &[Native] = &[
    native("encode", Scope::Everything, encode::encode),
    native("__call__", Scope::Everything, encode::call),
    native("tokenize", Scope::Everything, encode::tokenize),
    native("num_special_tokens_to_add", Scope::Everything, look_up::num_special_tokens_to_add),
    native("pad", Scope::Vocabulary, pad::pad),
    native("decode", Scope::Decoding, decode::decode),
    native("batch_decode", Scope::Decoding, decode::batch_decode),
    native("convert_tokens_to_string", Scope::Decoding, look_up::tokens_to_string),
    native("convert_tokens_to_ids", Scope::Vocabulary, look_up::tokens_to_ids),
    native("_convert_token_to_id_with_added_voc", Scope::Vocabulary, look_up::token_to_id),
    native("convert_ids_to_tokens", Scope::Vocabulary, look_up::ids_to_tokens),
    native("_convert_id_to_token", Scope::Vocabulary, look_up::id_to_token),
    native("__getattr__", Scope::Vocabulary, look_up::getattr),
    native("all_special_tokens", Scope::Vocabulary, look_up::all_special_tokens),
    native("all_special_ids", Scope::Vocabulary, look_up::all_special_ids),
    native("special_tokens_map", Scope::Vocabulary, look_up::special_tokens_map),
    native("__len__", Scope::Vocabulary, look_up::len),
    native("vocab_size", Scope::Vocabulary, look_up::vocab_size),
    native("get_vocab", Scope::Vocabulary, look_up::get_vocab),
    native("vocab", Scope::Vocabulary, look_up::get_vocab),
    native("get_added_vocab", Scope::Vocabulary, look_up::added_vocab),
    native("added_tokens_encoder", Scope::Vocabulary, look_up::added_vocab),
    native("added_tokens_decoder", Scope::Vocabulary, look_up::added_tokens_decoder),
];

#[pyfunction]
pub fn native_methods() -> Vec<&'static str> {
    NATIVES.iter().map(|native| native.name).collect()
}

/// Why a call was not served natively.
#[derive(Clone, Copy)]
pub enum Fallback {
    NoNativeForm,
    /// For the reason that the state gives.
    RuledOut,
    Arguments,
    /// Only so that transformers can log a warning or name a missing attribute, which is no slow call.
    Uncounted,
}

pub struct Call<'a, 'py> {
    pub tokenizer: &'a Bound<'py, Handle>,
    pub state: &'a State,
    pub args: &'a [Object<'py>],
    pub kwargs: Option<&'a Bound<'py, PyDict>>,
    /// Why, if it is declined.
    pub fallback: &'a Cell<Fallback>,
    /// What Python code raised meanwhile, such as a signal's handler. The call then raises it too.
    pub raised: Cell<Option<PyErr>>,
}

impl<'py> Call<'_, 'py> {
    fn py(&self) -> Python<'py> {
        self.tokenizer.py()
    }

    fn engine(&self) -> &Engine {
        self.state.plan.get().engine.get()
    }

    /// For an operation that can run Python code, in a function that gives `None` to decline.
    fn checked<T>(&self, result: PyResult<T>) -> Option<T> {
        result.map_err(|error| self.raised.set(Some(error))).ok()
    }

    fn counts(&self) -> &Counts {
        self.state.plan.get().counts.get()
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
