//! A pipeline as Python sees it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyList, PyString};
use tokenizers::{AddedToken, PaddingParams, PaddingStrategy, TruncationParams};

use crate::decode;
use crate::encode::{self, Batch, Options};
use crate::lexicon::Added;
use crate::parallel::effort::{self, BRIEF};
use crate::pipeline::{Additions, Parts, Pipeline};
use crate::python::convert::inputs::{self, Held, padding_side, truncation_side, truncation_strategy};
use crate::python::convert::ints::Ints;
use crate::python::convert::outputs::{self, Object};
use crate::python::convert::rows::Rows;
use crate::python::convert::strings::{Strings, kept};
use crate::python::scope;
use crate::python::work::run;
use crate::tokens::Item;

#[pyclass(frozen, module = "tokpool._native")]
pub struct Engine {
    pub pipeline: Pipeline,
    pub ints: Ints,
    pub strings: Arc<Strings>,
    added_vocab: OnceLock<Py<PyDict>>,
    /// Whether transformers has had its chance to warn that BPE text is not cleaned up.
    pub clean_up_noted: AtomicBool,
}

/// The Python package's `Added`.
#[derive(FromPyObject)]
struct AddedFields {
    id: u32,
    content: String,
    shown: String,
    pattern: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: bool,
    acts_special: bool,
}

fn added_tokens(added: Vec<AddedFields>) -> Vec<Added> {
    let token = |AddedFields { id, content, shown, pattern, single_word, lstrip, rstrip, normalized, acts_special }| {
        let token = AddedToken { content, single_word, lstrip, rstrip, normalized, special: acts_special };
        Added { id, token, shown, pattern }
    };
    added.into_iter().map(token).collect()
}

/// It makes no UTF-8 of the string, which CPython would keep for as long as that lives.
fn is_token(given: &Object, token: Option<&str>) -> bool {
    let text = given.cast_exact::<PyString>().ok().and_then(|string| inputs::text(string).ok());
    text.zip(token).is_some_and(|(text, token)| (0..text.len()).map(|at| text.char_at(at)).eq(token.chars().map(Some)))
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
    pub fn of(py: Python, pipeline: Pipeline, strings: Arc<Strings>) -> Self {
        let ints = Ints::covering(py, pipeline.lexicon.vocabulary.id_limit() + pipeline.lexicon.added.len());
        Self { pipeline, ints, strings, added_vocab: OnceLock::new(), clean_up_noted: AtomicBool::new(false) }
    }

    /// A token as a str, or `None`.
    #[inline]
    pub fn token<'py>(&self, py: Python<'py>, id: u32) -> PyResult<Object<'py>> {
        match self.pipeline.lexicon.added_by_id(id) {
            Some(added) => outputs::string(py, &added.shown),
            None => self.strings.get(py, &self.pipeline.lexicon.vocabulary, id),
        }
    }

    /// The added tokens' ids by their content, in a dict that must not be handed out.
    pub fn added_vocab<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyDict>> {
        let entries = self.pipeline.lexicon.added.iter().map(|added| (&added.token.content, added.id));
        Ok(kept(&self.added_vocab, || entries.into_py_dict(py).map(Bound::unbind))?.bind(py))
    }

    pub fn batch(&self, py: Python, items: &[Item<Held>], options: Options) -> PyResult<Batch> {
        let pipeline = &self.pipeline;
        let items: &[_] = match items {
            [only] => &[only.try_map(|_, held| held.input(py))?],
            _ => &inputs::borrow(py, items)?,
        };
        let mut effort = encode::effort(pipeline, items, options.aligned);
        if let ([_], Some(truncation), false) = (items, &options.truncation, options.aligned || options.overflow) {
            effort = effort::stopping_early(effort, truncation.max_length);
        }
        run(py, effort, || encode::batch(pipeline, items, options))
    }

    pub fn texts(
        &self,
        py: Python,
        batch: &[Vec<u32>],
        skip_special_tokens: bool,
        clean_up: bool,
    ) -> PyResult<Vec<String>> {
        let decoding = &*self.pipeline.decoding;
        let effort = effort::decoding(batch.iter().map(Vec::len).sum(), decoding.has_table());
        let text = |ids: &Vec<u32>| {
            let text = decoding.decode(ids, skip_special_tokens)?;
            Ok(if clean_up { decode::cleaned_up(text) } else { text })
        };
        run(py, effort, || batch.iter().map(text).collect())
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python, model: &[u8], given: &Bound<PyDict>, added: Vec<AddedFields>) -> PyResult<Self> {
        let (parts, added) = (parts(Parts::default(), given)?, added_tokens(added));
        Ok(Self::of(py, run(py, usize::MAX, || Pipeline::new(model, parts, added))?, Arc::default()))
    }

    /// With the `given` parts, and with `added` beside its added tokens or in their place. It stays
    /// attached, so that no fork can come while it holds the regex compiler's global lock.
    fn changed(&self, given: &Bound<PyDict>, added: Vec<AddedFields>, in_their_place: bool) -> PyResult<Self> {
        let additions = if in_their_place { Additions::All } else { Additions::More }(added_tokens(added));
        Ok(Self::of(
            given.py(),
            self.pipeline.changed(parts(self.pipeline.parts.clone(), given)?, additions)?,
            self.strings.clone(),
        ))
    }

    fn model_json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &run(py, BRIEF, || self.pipeline.lexicon.vocabulary.json())?))
    }

    /// The model's merges, each as `pair` makes it of a tuple.
    fn merges<'py>(&self, pair: &Object<'py>) -> PyResult<Bound<'py, PyList>> {
        let (py, vocabulary) = (pair.py(), &self.pipeline.lexicon.vocabulary);
        let token = |id| self.strings.get(py, vocabulary, id);
        outputs::list(py, vocabulary.merges.iter(), |&[left, right]| pair.call1(((token(left)?, token(right)?),)))
    }

    /// Whether these are the model's merges, each of the type `pair`.
    fn has_merges(&self, merges: &Bound<PyList>, pair: &Object) -> bool {
        let vocabulary = &self.pipeline.lexicon.vocabulary;
        let is_same = |(given, ids): (Object, &[u32; 2])| {
            let has = |at: usize| given.get_item(at).is_ok_and(|token| is_token(&token, vocabulary.token(ids[at])));
            given.get_type().is(pair) && given.len().is_ok_and(|len| len == 2) && has(0) && has(1)
        };
        merges.len() == vocabulary.merges.len() && merges.iter().zip(&vocabulary.merges).all(is_same)
    }

    /// Whether this is `get_vocab(False)`, in the same order.
    fn has_vocab(&self, vocab: &Bound<PyDict>) -> PyResult<bool> {
        let vocabulary = &self.pipeline.lexicon.vocabulary;
        let is_same = |((given, given_id), (token, id)): ((Object, Object), (&str, u32))| {
            is_token(&given, Some(token)) && given_id.extract().is_ok_and(|given: u32| given == id)
        };
        Ok(vocab.len() == vocabulary.size() && vocab.copy()?.iter().zip(vocabulary.iter()).all(is_same))
    }

    fn shares_model(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pipeline.lexicon.vocabulary, &other.pipeline.lexicon.vocabulary)
    }

    fn model_size(&self) -> usize {
        self.pipeline.lexicon.vocabulary.size()
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.pipeline.lexicon.id(token)
    }

    fn id_to_token(&self, id: &Bound<PyAny>) -> PyResult<Option<&str>> {
        Ok(self.pipeline.lexicon.token(inputs::id(id).map_err(|error| error.at("ids"))?))
    }

    pub fn get_vocab<'py>(&self, py: Python<'py>, with_added_tokens: bool) -> PyResult<Bound<'py, PyDict>> {
        let vocab = self.strings.vocab(py, &self.pipeline.lexicon.vocabulary, self.ints)?;
        if with_added_tokens {
            // `update` would first make room for them all, by building the table again.
            self.added_vocab(py)?.iter().try_for_each(|(token, id)| vocab.set_item(token, id))?;
        }
        Ok(vocab)
    }

    fn num_special_tokens_to_add(&self, is_pair: bool) -> usize {
        self.pipeline.template.added(is_pair)
    }

    /// `kind` says what a sequence is: "text", "words", or "encoded" for a list of `Encoding` states.
    fn encode(
        slf: Py<Self>,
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
            scope: scope::current(py)?,
            ..Options::default()
        };
        Ok(Rows { batch: slf.get().batch(py, &items, options)?, engine: slf, items })
    }

    fn decode<'py>(&self, ids: &Object<'py>, skip_special_tokens: bool) -> PyResult<Object<'py>> {
        let batch = [inputs::ids(ids).map_err(|error| error.at("token_ids"))?];
        outputs::string(ids.py(), &self.texts(ids.py(), &batch, skip_special_tokens, false)?[0])
    }

    #[getter]
    fn has_decoding_table(&self) -> bool {
        self.pipeline.decoding.has_table()
    }

    /// What each token adds to the middle of a text, or `None` if that depends on its neighbours.
    fn token_bytes<'py>(&self, py: Python<'py>, ids: Vec<u32>) -> Option<Vec<Bound<'py, PyBytes>>> {
        ids.into_iter().map(|id| self.pipeline.decoding.with_bytes(id, |bytes| PyBytes::new(py, bytes))).collect()
    }

    /// Why the fast path is not taken, or "".
    #[getter]
    fn slow_reason(&self) -> &str {
        self.pipeline.fast.as_ref().err().map_or("", String::as_str)
    }

    /// The entries of `tokpool.info` that the pipeline decides.
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (info, entries) = (self.pipeline.info(), PyDict::new(py));
        entries.set_item("path", if info.fast.is_ok() { "fast" } else { "general" })?;
        entries.set_item("reason", info.fast.unwrap_or_else(|why| why))?;
        entries.set_item("word_cache_bytes", info.word_cache_bytes)?;
        entries.set_item("chat_cache_bytes", info.chat_cache_bytes)?;
        entries.set_item("chat_cache_capacity", info.chat_cache_capacity)?;
        entries.set_item("turns_reused", info.turns_reused)?;
        Ok(entries)
    }
}
