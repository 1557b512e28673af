//! Runs the core, with the GIL released unless the work is brief.

use pyo3::intern;
use pyo3::marker::Ungil;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::{Result, contain};
use crate::parallel::{self, effort};

#[inline]
pub fn run<T: Send>(py: Python, effort: usize, work: impl FnOnce() -> Result<T> + Ungil + Send) -> PyResult<T> {
    if effort < effort::BRIEF {
        return Ok(contain(work)?);
    }
    if effort >= 2 * effort::PER_THREAD {
        read_environment(py)?;
    }
    Ok(py.detach(|| contain(work))?)
}

pub fn read_environment(py: Python) -> PyResult<()> {
    static GETENV: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let value = GETENV.import(py, "os", "getenv")?.call1((intern!(py, "TOKENIZERS_PARALLELISM"),))?;
    parallel::follow_environment(value.extract().unwrap_or_default());
    Ok(())
}
