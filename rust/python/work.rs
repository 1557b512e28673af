//! Runs the core, with the GIL released unless the work is brief.

use std::cell::Cell;

use pyo3::intern;
use pyo3::marker::Ungil;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::{Result, contain};
use crate::parallel::{self, effort};
use crate::python::exit;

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
    exit::guard_thread();
    let get = |name| GETENV.import(py, "os", "getenv")?.call1((name,));
    let (parallelism, threads) = (get(intern!(py, "TOKENIZERS_PARALLELISM"))?, get(intern!(py, "RAYON_NUM_THREADS"))?);
    parallel::follow_environment(parallelism.extract().unwrap_or_default(), threads.extract().unwrap_or_default());
    Ok(())
}

/// For long work that has released the GIL. It raises for Ctrl-C.
pub fn check_signals() -> PyResult<()> {
    exit::guard_thread();
    Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))
}

/// Counts the small `steps` of a long loop that holds the GIL. Now and then it runs some Python code, which
/// is where the interpreter hands over to a waiting thread, and raises for Ctrl-C.
#[inline]
pub fn give_way(py: Python, steps: usize) -> PyResult<()> {
    const BETWEEN: usize = 1 << 13;
    thread_local!(static STEPS: Cell<usize> = const { Cell::new(0) });
    let steps = STEPS.get() + steps;
    STEPS.set(steps % BETWEEN);
    if steps < BETWEEN {
        return Ok(());
    }
    static NOTHING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    exit::guard_thread();
    NOTHING.get_or_try_init(py, || py.eval(c"lambda: None", None, None).map(Bound::unbind))?.call0(py).map(drop)
}
