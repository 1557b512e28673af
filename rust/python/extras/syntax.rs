//! `ast.parse` for any number of threads.
//!
//! Python 3.11.7 and earlier count a tree's depth in one place for all threads. A garbage collection during a parse
//! can let another thread parse too, and the first then raises `SystemError`. From 3.12 on none runs inside C code.

use pyo3::prelude::*;

use crate::python::convert::outputs::Object;

/// No bytecode runs while the collector is off, so neither another thread nor a signal's handler finds it so.
#[pyfunction]
pub fn parse_python<'py>(text: &Object<'py>) -> PyResult<Object<'py>> {
    let py = text.py();
    let (gc, compile) = (py.import("gc")?, py.import("builtins")?.getattr("compile")?);
    let only_tree = py.import("ast")?.getattr("PyCF_ONLY_AST")?;
    let pauses = cfg!(not(Py_3_12)) && gc.call_method0("isenabled")?.is_truthy()?;
    if pauses {
        gc.call_method0("disable")?;
    }
    let tree = compile.call1((text, "<unknown>", "exec", only_tree));
    if pauses {
        gc.call_method0("enable")?;
    }
    tree
}
