//! The engine in the place of tiktoken's.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use tokenizers::AddedToken;

use crate::chat::is_space;
use crate::encode::{self, Input};
use crate::lexicon::Added;
use crate::parallel;
use crate::pipeline::{Parts, Pipeline};
use crate::python::convert::inputs;
use crate::python::convert::outputs::{NewList, Object};
use crate::python::counts::Counts;
use crate::python::engine::Engine;
use crate::python::{scope, work};
use crate::tokens::{Item, Tokens};
use crate::vocabulary::Vocabulary;

/// `pre_tokenizer` is that part's JSON.
#[pyfunction]
pub fn engine_of_ranks(ranks: &Bound<PyDict>, pre_tokenizer: &[u8], specials: Vec<(String, u32)>) -> PyResult<Engine> {
    let (py, owned) =
        (ranks.py(), ranks.iter().map(|(token, rank)| Ok((token.cast_into::<PyBytes>()?, rank.extract()?))));
    let owned: Vec<(_, u32)> = owned.collect::<PyResult<_>>()?;
    let tokens = Vec::from_iter(owned.iter().map(|(token, rank)| (token.as_bytes(), *rank)));
    let parts = Parts { pre_tokenizer: pre_tokenizer.into(), ..Parts::default() };
    let special = |(content, id): (String, u32)| Added {
        id,
        token: AddedToken::from(&content, true),
        shown: content,
        pattern: String::new(),
    };
    let added = specials.into_iter().map(special).collect();
    let pipeline = work::run(py, usize::MAX, || Pipeline::of(Vocabulary::of_ranks(tokens)?, parts, added))?;
    Ok(Engine::of(py, pipeline, Arc::default()))
}

/// The ids of a text, each plus `shift`. As in tiktoken, one call uses one thread.
#[pyfunction]
pub fn encode_ranked<'py>(
    engine: &Engine,
    counts: &Counts,
    text: &Bound<'py, PyString>,
    with_specials: bool,
    shift: u32,
) -> PyResult<Object<'py>> {
    let (py, pipeline) = (text.py(), &engine.pipeline);
    let given = [Item { first: Input::Text(inputs::text(text)?), second: None }];
    let scope = scope::current(py)?;
    let ids = work::run(py, encode::effort(pipeline, &given, false), || {
        given[0].first.admit()?;
        let mut ids = match parallel::alone(|| encode::tokens(pipeline, &given[0].first, !with_specials, None, scope))?
        {
            Tokens::Ids(ids) => ids,
            other => other.ids().to_vec(),
        };
        ids.iter_mut().for_each(|id| *id += shift);
        Ok(ids)
    })?;
    counts.count_encoded(1, ids.len());
    let mut list = NewList::new(py, ids.len())?;
    list.add_ids(engine.ints, &ids)?;
    Ok(list.finish()?.into_any())
}

/// False if the text has no run of more than `longest` characters that are all white space, or none of which is.
#[pyfunction]
pub fn may_have_run(text: &Bound<PyString>, longest: usize) -> PyResult<bool> {
    // Such a run would cover one of these windows whole.
    let (text, window) = (inputs::text(text)?, longest.div_ceil(2).max(1));
    let is_blank = |at| text.char_at(at).is_some_and(is_space);
    let is_uniform = |start: usize| (start..start + window).all(|at| is_blank(at) == is_blank(start));
    Ok(text.len() > longest && (0..text.len() / window).any(|index| is_uniform(index * window)))
}
