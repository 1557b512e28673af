//! Finds stretches of a text in its ids.

use foldhash::HashMap;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::chat::{self, Reply, Stretch};
use crate::decode::Spelled;
use crate::python::convert::inputs;
use crate::python::convert::outputs::Object;
use crate::python::engine::Engine;

type Spans = Vec<(usize, usize)>;

/// `ids` are a list or an array of int32. `spelling` is an engine with a decoding table, or a dict of bytes by id.
fn in_tokens(text: &str, spans: &Spans, ids: &Object, spelling: &Object) -> PyResult<Option<Spans>> {
    let ids = match ids.is_instance_of::<PyList>() {
        true => inputs::ids(ids)?,
        false => bytemuck::cast_vec(PyBuffer::<i32>::get(ids)?.to_vec(ids.py())?),
    };
    let mut spelled = Spelled::new(text, ids.len());
    if let Ok(engine) = spelling.cast::<Engine>() {
        return Ok(spelled.push_ids(&engine.get().pipeline.decoding, &ids).and_then(|()| spelled.token_spans(spans)));
    }
    for id in ids {
        if spelled.push(spelling.get_item(id)?.cast::<PyBytes>()?.as_bytes()).is_none() {
            return Ok(None);
        }
    }
    Ok(spelled.token_spans(spans))
}

/// For each stretch of characters, in order, the stretch of `ids` that overlaps it. `None` unless they spell `text`.
#[pyfunction]
pub fn token_spans(text: &str, spans: Spans, ids: &Object, spelling: &Object) -> PyResult<Option<Spans>> {
    let (mut chars, mut bytes) = (0, 0);
    let mut byte_of = |char: usize| {
        let (ahead, tail) = (char.checked_sub(std::mem::replace(&mut chars, char))?, &text[bytes..]);
        bytes += tail.char_indices().nth(ahead).map_or(tail.len(), |(at, _)| at);
        Some(bytes)
    };
    let spans: Option<Vec<_>> = spans.iter().map(|&(start, end)| Some((byte_of(start)?, byte_of(end)?))).collect();
    spans.map_or(Ok(None), |spans| in_tokens(text, &spans, ids, spelling))
}

/// Of a native render.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Trace {
    #[pyo3(get)]
    pub text: Py<PyAny>,
    pub utf8: String,
    pub trace: chat::Trace,
}

/// The replies of all chats of one shape.
#[pyclass(frozen, module = "tokpool._native")]
pub struct Layout(Vec<Reply>);

#[pymethods]
impl Layout {
    #[new]
    fn new(replies: Vec<Reply>) -> Self {
        Self(replies)
    }
}

#[pymethods]
impl Trace {
    /// How many the template got.
    #[getter]
    fn messages(&self) -> usize {
        self.trace.messages()
    }

    #[getter]
    fn shape(&self) -> Option<&[u8]> {
        self.trace.shape.as_deref()
    }

    fn stretches(&self) -> HashMap<usize, Stretch> {
        self.trace.in_characters(&self.utf8)
    }

    /// In `ids`. `None` if the text has other margins, or they do not spell it.
    fn replies(&self, layout: &Layout, ids: &Object, spelling: &Object) -> PyResult<Option<Spans>> {
        let Some(spans) = self.trace.replies(&self.utf8, &layout.0) else { return Ok(None) };
        in_tokens(&self.utf8, &spans, ids, spelling)
    }
}
