//! Runs a method on a state of its own. The Python package's `_isolation` has the rule, and all but the quick cases.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::frames::{self, Frame};
use super::handle::{self, Handle};
use super::shim::shim;
use super::state::{Plan, copy_attributes, token_stores};
use crate::python::convert::outputs::Object;

/// What the outermost method of one thread sees of a tokenizer.
pub struct Private {
    method: Py<PyString>,
    /// These three are as they were when the method began.
    plan: Py<Plan>,
    initial: Py<PyDict>,
    backend_was_held: bool,
    pub attributes: Py<PyDict>,
    pub is_in_call: Cell<bool>,
    /// Made once the method fetches the backend or assigns something.
    isolation: OnceCell<Py<PyAny>>,
}

impl Private {
    pub fn isolation<'py>(&self, tokenizer: &Bound<'py, Handle>) -> PyResult<&Object<'py>> {
        let py = tokenizer.py();
        if self.isolation.get().is_none() {
            let fields = (tokenizer, &self.method, &self.plan, &self.initial, &self.attributes, self.backend_was_held);
            _ = self.isolation.set(shim(py)?.isolation.call1(py, fields)?);
        }
        Ok(self.isolation.get().expect("it has been set").bind(py))
    }

    /// With the method's own changes.
    pub fn plan(&self, tokenizer: &Bound<Handle>) -> PyResult<Py<Plan>> {
        let py = tokenizer.py();
        let is_common =
            tokenizer.get().load().as_ref().is_some_and(|state| state.plan.is(&self.plan) && state.is_settled());
        if is_common && self.isolation.get().is_none() && self.plan.get().bindings.get().hold_for(tokenizer) {
            return Ok(self.plan.clone_ref(py));
        }
        Ok(shim(py)?.private_plan.bind(py).call1((self.isolation(tokenizer)?,))?.extract()?)
    }

    /// Runs one of transformers' calls inside another method. What their code writes ends with it.
    pub fn call<'py>(
        &self,
        tokenizer: &Bound<'py, Handle>,
        run: impl FnOnce() -> PyResult<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let (py, shim) = (tokenizer.py(), shim(tokenizer.py())?);
        let outer = self.isolation.get().map(|isolation| shim.begin_call.call1(py, (isolation,))).transpose()?;
        let was_in_call = self.is_in_call.replace(true);
        let result = run();
        self.is_in_call.set(was_in_call);
        if let Some(isolation) = self.isolation.get() {
            to_its_end(|| shim.end_call.call1(py, (isolation, &outer)))?;
        }
        result
    }

    /// These are changed in place, which nothing reports.
    fn has_other_tokens(&self, py: Python) -> PyResult<bool> {
        for name in token_stores(py) {
            let [before, after] = [&self.initial, &self.attributes].map(|each| each.bind(py).get_item(name));
            if let (Some(before), Some(after)) = (before?, after?)
                && before.ne(after)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// What the method has changed is passed on even if it raises.
pub fn isolated<'py>(
    tokenizer: &Bound<'py, Handle>,
    method: &Py<PyString>,
    is_call: bool,
    run: impl FnOnce() -> PyResult<Object<'py>>,
) -> PyResult<Object<'py>> {
    let py = tokenizer.py();
    let (plan, initial, backend_was_held) = handle::capture_common(tokenizer)?;
    let private = Rc::new(Private {
        method: method.clone_ref(py),
        plan,
        attributes: copy_attributes(&initial)?.unbind(),
        initial: initial.unbind(),
        backend_was_held,
        is_in_call: is_call.into(),
        isolation: OnceCell::new(),
    });
    let result = frames::inside(tokenizer, Frame::Isolated(private.clone()), run);
    if private.isolation.get().is_none() && !private.has_other_tokens(py)? {
        return result;
    }
    let finish = shim(py)?.finish.bind(py);
    let finished = to_its_end(|| finish.call1((private.isolation(tokenizer)?, result.as_ref().ok())))?;
    result.and(Ok(finished))
}

/// If Ctrl-C cuts the step short, it is run again before the interrupt goes on.
fn to_its_end<R>(step: impl Fn() -> PyResult<R>) -> PyResult<R> {
    step().inspect_err(|_| drop(step()))
}

/// The `Isolation` of the method that this thread is in.
#[pyfunction]
pub fn isolation<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<Option<Object<'py>>> {
    frames::private(tokenizer).map(|private| private.isolation(tokenizer).cloned()).transpose()
}

/// Whether this thread is in one of transformers' calls, or in an override of one.
#[pyfunction]
pub fn is_in_call(tokenizer: &Bound<Handle>) -> bool {
    frames::private(tokenizer).is_some_and(|private| private.is_in_call.get())
}

/// The plan as this thread sees it.
#[pyfunction]
pub fn plan(tokenizer: &Bound<Handle>) -> PyResult<Py<Plan>> {
    frames::private(tokenizer).map_or_else(|| handle::common_plan(tokenizer), |private| private.plan(tokenizer))
}

/// The same, and a copy of the attributes that go with it.
#[pyfunction]
pub fn capture<'py>(tokenizer: &Bound<'py, Handle>) -> PyResult<(Py<Plan>, Bound<'py, PyDict>)> {
    match frames::private(tokenizer) {
        Some(private) => Ok((private.plan(tokenizer)?, copy_attributes(private.attributes.bind(tokenizer.py()))?)),
        None => handle::capture_common(tokenizer).map(|(plan, attributes, _)| (plan, attributes)),
    }
}
