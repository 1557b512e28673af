//! A snapshot as Python sees it.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tokenizers::{AddedToken, Model, PaddingParams, PaddingStrategy, TruncationParams};

use super::arguments::{padding_side, truncation_side, truncation_strategy};
use super::inputs::{self, Held};
use super::ints::Ints;
use super::rows::Rows;
use super::stream::DecodeStream;
use super::{BRIEF, run};
use crate::{AddedSpec, Batch, Item, Options, Parts, Snapshot};

#[pyclass(frozen, module = "tokpool._native")]
#[derive(Clone)]
pub struct Engine {
    pub snapshot: Arc<Snapshot>,
    pub ints: Ints,
}

/// Id, content, shown, single_word, lstrip, rstrip, normalized, special.
type AddedTuple = (u32, String, String, bool, bool, bool, bool, bool);

fn added_specs(added: Vec<AddedTuple>) -> Vec<AddedSpec> {
    let spec = |(id, content, shown, single_word, lstrip, rstrip, normalized, special)| AddedSpec {
        id,
        token: AddedToken { content, single_word, lstrip, rstrip, normalized, special },
        shown,
    };
    added.into_iter().map(spec).collect()
}

/// `base` with the parts that `given` names replaced by their JSON.
fn parts(mut base: Parts, given: &Bound<PyDict>) -> PyResult<Parts> {
    let Parts { normalizer, pre_tokenizer, post_processor, decoder } = &mut base;
    let names = ["normalizer", "pre_tokenizer", "post_processor", "decoder"];
    for (name, part) in names.into_iter().zip([normalizer, pre_tokenizer, post_processor, decoder]) {
        if let Some(json) = given.get_item(name)? {
            *part = json.cast::<PyBytes>()?.as_bytes().into();
        }
    }
    Ok(base)
}

/// `tokenizers.Tokenizer.truncation` and `.padding`, whose values the caller has checked.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Truncation {
    max_length: usize,
    stride: usize,
    strategy: String,
    direction: String,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Padding {
    length: Option<usize>,
    pad_to_multiple_of: Option<usize>,
    pad_id: u32,
    pad_type_id: u32,
    pad_token: String,
    direction: String,
}

impl Truncation {
    fn params(self) -> Option<TruncationParams> {
        let (strategy, direction) = (truncation_strategy(&self.strategy)?, truncation_side(&self.direction)?);
        Some(TruncationParams { max_length: self.max_length, stride: self.stride, strategy, direction })
    }
}

impl Padding {
    fn params(self) -> Option<PaddingParams> {
        let Self { length, pad_to_multiple_of, pad_id, pad_type_id, pad_token, direction } = self;
        let (strategy, direction) =
            (length.map_or(PaddingStrategy::BatchLongest, PaddingStrategy::Fixed), padding_side(&direction)?);
        Some(PaddingParams { strategy, direction, pad_to_multiple_of, pad_id, pad_type_id, pad_token })
    }
}

impl Engine {
    pub fn batch(&self, py: Python, items: &[Item<Held>], options: Options) -> PyResult<Batch> {
        let (snapshot, items) = (&*self.snapshot, inputs::borrow(py, items)?);
        run(py, snapshot.effort(&items, BRIEF), || snapshot.encode(&items, options))
    }

    pub fn texts(&self, py: Python, batch: &[Vec<u32>], skip_special_tokens: bool) -> PyResult<Vec<String>> {
        let snapshot = &*self.snapshot;
        let effort = batch.iter().map(Vec::len).sum::<usize>() * if snapshot.decoding.has_table() { 1 } else { 50 };
        run(py, effort, || batch.iter().map(|ids| snapshot.decode(ids, skip_special_tokens)).collect())
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python, model: &[u8], given: &Bound<PyDict>, added: Vec<AddedTuple>) -> PyResult<Self> {
        let null = || Arc::from(&b"null"[..]);
        let empty = Parts { normalizer: null(), pre_tokenizer: null(), post_processor: null(), decoder: null() };
        let (parts, added) = (parts(empty, given)?, added_specs(added));
        let snapshot = run(py, BRIEF, || Snapshot::new(model, parts, added))?;
        let ints = Ints::covering(py, snapshot.vocabulary.id_limit + snapshot.added.specs.len());
        Ok(Self { snapshot: Arc::new(snapshot), ints })
    }

    /// Stays attached, so that no fork can come while it holds the regex compiler's global lock.
    fn changed(&self, given: &Bound<PyDict>, added: Option<Vec<AddedTuple>>) -> PyResult<Self> {
        let snapshot = self.snapshot.changed(parts(self.snapshot.parts.clone(), given)?, added.map(added_specs))?;
        Ok(Self { snapshot: Arc::new(snapshot), ints: self.ints })
    }

    fn model_json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let model = &self.snapshot.vocabulary.model;
        Ok(PyBytes::new(py, &run(py, BRIEF, || Ok(serde_json::to_vec(model)?))?))
    }

    fn model_size(&self) -> usize {
        self.snapshot.vocabulary.model.get_vocab_size()
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.snapshot.token_to_id(token)
    }

    fn id_to_token(&self, id: &Bound<PyAny>) -> PyResult<Option<String>> {
        Ok(self.snapshot.id_to_token(inputs::id(id).map_err(|error| error.at("ids"))?))
    }

    fn num_special_tokens_to_add(&self, is_pair: bool) -> usize {
        self.snapshot.template.added(is_pair)
    }

    /// `kind` says what a sequence is: "text", "words", or "encoded" for a list of `Encoding` states.
    fn encode(
        &self,
        items: &Bound<PyAny>,
        kind: &str,
        add_special_tokens: bool,
        split_special_tokens: bool,
        truncation: Option<Truncation>,
        padding: Option<Padding>,
    ) -> PyResult<Rows> {
        let py = items.py();
        let items = inputs::batch(items, |item| {
            if kind == "encoded" { inputs::encoded(item) } else { inputs::item(item, kind == "words") }
        })?;
        let options = Options {
            add_special_tokens,
            split_special_tokens,
            truncation: truncation.and_then(Truncation::params),
            padding: padding.and_then(Padding::params),
            offsets: false,
        };
        Ok(Rows::new(self.clone(), self.batch(py, &items, options)?, items))
    }

    fn decode(&self, ids: &Bound<PyAny>, skip_special_tokens: bool) -> PyResult<String> {
        let batch = [inputs::ids(ids).map_err(|error| error.at("token_ids"))?];
        Ok(self.texts(ids.py(), &batch, skip_special_tokens)?.swap_remove(0))
    }

    fn stream(&self, prompt_ids: &Bound<PyAny>, skip_special_tokens: bool) -> PyResult<Option<DecodeStream>> {
        DecodeStream::new(self.snapshot.clone(), prompt_ids, skip_special_tokens)
    }

    /// Whether the fast path is taken, what it runs or why not, whether decoding uses the table,
    /// and the bytes of the word cache, in the chat cache and of its capacity.
    fn info(&self) -> (bool, String, bool, usize, usize, usize) {
        let info = self.snapshot.info();
        let (fast, reason) = (info.fast.is_ok(), info.fast.unwrap_or_else(|why| why));
        (fast, reason, info.decodes_by_table, info.word_cache_bytes, info.chat_cache_bytes, info.chat_cache_capacity)
    }
}
