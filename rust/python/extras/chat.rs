//! A lowered chat template as Python sees it.

use std::sync::OnceLock;

use bumpalo::Bump;
use pyo3::prelude::*;
use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::spans::Trace;
use crate::chat::{self, Budget, Entries, Few, Limits, MOST_NESTING, Program, Request, Value};
use crate::error::{Error, contain};
use crate::parallel::effort;
use crate::python::convert::inputs;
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
    /// Of all lists and tuples.
    items: usize,
    /// CPython would keep its own UTF-8 of a string for as long as that lives.
    utf8: Vec<u8>,
    /// What a signal handler raised meanwhile.
    interrupt: Option<PyErr>,
}

impl<'a> Copier<'a> {
    fn checked<T>(&mut self, result: PyResult<T>) -> Option<T> {
        result.map_err(|error| self.interrupt = Some(error)).ok()
    }

    fn text(&mut self, string: &Bound<PyString>) -> Option<Value<'a>> {
        let text = inputs::text(string).ok().filter(|text| text.len() <= Limits::LEAST.bytes)?;
        self.budget.text(text.to_utf8(&mut self.utf8).ok()?).map(Value::Str)
    }

    fn value(&mut self, object: &Object, depth: usize) -> Option<Value<'a>> {
        self.values += 1;
        if self.values.is_multiple_of(1024) {
            self.checked(work::give_way(object.py(), 4096))?;
        }
        if let Ok(text) = object.cast_exact::<PyString>() {
            return self.text(text);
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
            self.text(text)?
        } else {
            Value::Float(object.cast_exact::<PyFloat>().ok()?.value())
        })
    }

    fn all<'py>(&mut self, objects: impl Iterator<Item = Object<'py>>, depth: usize) -> Option<&'a [Value<'a>]> {
        let mut values = Few::new();
        for object in objects {
            self.budget.reserve(8)?;
            values.push(self.value(&object, depth + 1)?);
        }
        self.items += values.len();
        self.budget.copied(&values)
    }

    fn pairs(&mut self, dict: &Bound<PyDict>, depth: usize) -> Option<Entries<'a>> {
        let mut pairs = Few::new();
        // All are taken at once, since another thread may change the dict.
        let mut objects = Few::new();
        with_critical_section(dict, || dict.iter().for_each(|pair| objects.push(pair)));
        for (key, value) in &objects {
            let key = self.value(key, depth + 1).filter(|key| matches!(key, Value::Str(_) | Value::Int(_)))?;
            pairs.push((key, self.value(value, depth + 1)?));
        }
        self.budget.copied(&pairs)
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
        let budget = Budget::new(&arena, Limits::LEAST);
        let mut copier =
            Copier { budget, takes_subclasses: prepare, values: 0, items: 0, utf8: Vec::new(), interrupt: None };
        let copied =
            contain(
                || Ok((|| Some((copier.value(messages, 0)?, copier.pairs(given, 0)?, copier.pairs(times, 0)?)))()),
            )?;
        let Some((messages, given, times)) = copied else {
            return copier.interrupt.map_or(Ok(None), Err);
        };
        let (bytes, interrupt) = (copier.budget.bytes_used(), OnceLock::new());
        let may_go_on = || work::check_signals().map_err(|error| interrupt.set(error)).is_ok();
        let limits = Limits { may_go_on: &may_go_on, ..Limits::for_input(copier.items, bytes) };
        let render = |limits| chat::render(&self.0, Request { messages, prepare, trace, given, times, bytes }, limits);
        // What a template costs shows only as it runs, so a small chat is first tried with a brief budget.
        let mut rendered = None;
        if effort::rendering(copier.values) < effort::BRIEF {
            rendered = work::run(py, 0, || Ok(render(Limits { steps: effort::BRIEF, ..limits })))?;
        }
        if rendered.is_none() {
            rendered = work::run(py, effort::BRIEF, || Ok(render(limits)))?;
        }
        if let Some(error) = interrupt.into_inner() {
            return Err(error);
        }
        let Some(chat::Rendered { text, generations, trace }) = rendered else { return Ok(None) };
        let string = outputs::string(py, &text)?;
        let trace = trace.map(|trace| Trace { text: string.clone().unbind(), utf8: text, trace });
        Ok(Some((string, generations, trace)))
    }
}
