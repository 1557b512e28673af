//! A lowered chat template as Python sees it.

use bumpalo::Bump;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::spans::Trace;
use crate::chat::{self, Budget, Entries, MOST_NESTING, Program, Request, Value};
use crate::error::Error;
use crate::parallel::effort;
use crate::python::convert::outputs::{self, Object};
use crate::python::work;

#[pyclass(frozen, module = "tokpool._native")]
pub struct ChatTemplate(Program);

/// A copy of plain data, so that it can be read without the GIL. `None` for any other type.
struct Copier<'a> {
    budget: Budget<'a>,
    /// Whether a subclass of `str` counts as its text, as it does once transformers has prepared it.
    takes_subclasses: bool,
    values: usize,
    /// What a signal handler raised meanwhile.
    interrupt: Option<PyErr>,
}

impl<'a> Copier<'a> {
    fn checked<T>(&mut self, result: PyResult<T>) -> Option<T> {
        result.map_err(|error| self.interrupt = Some(error)).ok()
    }

    fn value(&mut self, object: &Object, depth: usize) -> Option<Value<'a>> {
        self.values += 1;
        if self.values.is_multiple_of(1024) {
            self.checked(work::give_way(object.py(), 4096))?;
        }
        if let Ok(text) = object.cast_exact::<PyString>() {
            return self.budget.text(text.to_str().ok()?).map(Value::Str);
        }
        if depth == MOST_NESTING {
            return None;
        }
        Some(if let Ok(dict) = object.cast_exact::<PyDict>() {
            Value::Dict(self.pairs(dict, depth)?)
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            Value::List(self.all(list.iter(), depth)?)
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            Value::Tuple(self.all(tuple.iter(), depth)?)
        } else if object.is_none() {
            Value::None
        } else if let Ok(truth) = object.cast_exact::<PyBool>() {
            Value::Bool(truth.is_true())
        } else if object.is_exact_instance_of::<PyInt>() {
            match object.extract() {
                Ok(number) => Value::Int(number),
                Err(_) => {
                    // Python refuses to print more digits, which matters only if the template does.
                    (object.call_method0("bit_length").ok()?.extract::<usize>().ok()? < 2000).then_some(())?;
                    let digits = self.checked(object.str())?;
                    Value::Big(self.budget.text(digits.to_str().ok()?)?)
                }
            }
        } else if let (Ok(text), true) = (object.cast::<PyString>(), self.takes_subclasses) {
            Value::Str(self.budget.text(text.to_str().ok()?)?)
        } else {
            Value::Float(object.cast_exact::<PyFloat>().ok()?.value())
        })
    }

    fn all<'py>(&mut self, objects: impl Iterator<Item = Object<'py>>, depth: usize) -> Option<&'a [Value<'a>]> {
        let values: Vec<_> =
            objects.map(|object| self.budget.reserve(32).and(self.value(&object, depth + 1))).collect::<Option<_>>()?;
        self.budget.slice(values.into_iter().map(Some))
    }

    fn pairs(&mut self, dict: &Bound<PyDict>, depth: usize) -> Option<Entries<'a>> {
        let mut pairs = Vec::with_capacity(dict.len());
        // Of a copy, since another thread may change the dict.
        for (key, value) in dict.copy().ok()? {
            let key = self.value(&key, depth + 1).filter(|key| matches!(key, Value::Str(_) | Value::Int(_)))?;
            pairs.push((key, self.value(&value, depth + 1)?));
        }
        self.budget.slice(pairs.into_iter().map(Some))
    }
}

type Rendered<'py> = (Object<'py>, Vec<(usize, usize)>, Option<Trace>);

#[pymethods]
impl ChatTemplate {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        Ok(Self(chat::with_stack(|| serde_json::from_str(json)).map_err(Error::from)?))
    }

    /// The text, its generation blocks and its trace, or `None` if transformers must render it.
    fn render<'py>(
        &self,
        messages: &Object<'py>,
        given: &Bound<PyDict>,
        times: &Bound<PyDict>,
        prepare: bool,
        trace: bool,
    ) -> PyResult<Option<Rendered<'py>>> {
        let (py, arena) = (messages.py(), Bump::with_capacity(1 << 14));
        let mut copier =
            Copier { budget: Budget::new(&arena, chat::STEPS), takes_subclasses: prepare, values: 0, interrupt: None };
        let copied = (|| Some((copier.value(messages, 0)?, copier.pairs(given, 0)?, copier.pairs(times, 0)?)))();
        let Some((messages, given, times)) = copied else {
            return copier.interrupt.map_or(Ok(None), Err);
        };
        let render = |steps| chat::render(&self.0, Request { messages, prepare, trace, given, times }, steps);
        // What a template costs shows only as it runs, so a small chat is first tried with a brief budget.
        let mut rendered = None;
        if effort::rendering(copier.values) < effort::BRIEF {
            rendered = work::run(py, 0, || Ok(render(effort::BRIEF)))?;
        }
        if rendered.is_none() {
            rendered = work::run(py, effort::BRIEF, || Ok(render(chat::STEPS)))?;
        }
        let Some(chat::Rendered { text, generations, trace }) = rendered else { return Ok(None) };
        let string = outputs::string(py, &text)?;
        let trace = trace.map(|trace| Trace { text: string.clone().unbind(), utf8: text, trace });
        Ok(Some((string, generations, trace)))
    }
}
