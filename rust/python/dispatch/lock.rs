//! Python's locks, taken and released where no signal handler runs, so that Ctrl-C cannot leave one held.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::python::exit;

/// One reentrant lock for all tokenizers, so that a fork can wait for every write in progress.
#[pyfunction]
pub fn write_lock(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static LOCK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(LOCK.get_or_try_init(py, || py.import("_thread")?.call_method0("RLock").map(Bound::unbind))?.bind(py))
}

pub fn holding<R>(lock: &Bound<PyAny>, run: impl FnOnce() -> PyResult<R>) -> PyResult<R> {
    struct Release<'a, 'py>(&'a Bound<'py, PyAny>);
    impl Drop for Release<'_, '_> {
        fn drop(&mut self) {
            _ = self.0.call_method0(intern!(self.0.py(), "release"));
        }
    }
    exit::guard_thread();
    lock.call_method0(intern!(lock.py(), "acquire"))?;
    let _release = Release(lock);
    run()
}

/// `with lock: return function(*args)`, with no moment at which a signal could leave the lock held.
#[pyfunction]
#[pyo3(signature = (lock, function, *args))]
pub fn locked<'py>(
    lock: &Bound<PyAny>,
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    holding(lock, || function.call1(args))
}
