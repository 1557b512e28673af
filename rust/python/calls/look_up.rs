//! Tokens, ids and special tokens.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString};
use pyo3::{IntoPyObjectExt, intern};

use super::{Call, Fallback, Served, flag, word};
use crate::parallel::effort;
use crate::python::convert::inputs;
use crate::python::convert::outputs::{self, Object};
use crate::python::dispatch::shim::shim;
use crate::python::work;

impl<'py> Call<'_, 'py> {
    /// The one argument, which is named `name`.
    #[inline]
    fn only_argument(&self, name: &str) -> Option<Object<'py>> {
        let mut only = None;
        self.each_argument(&[name], |given, value| (given == name).then(|| only = Some(value)))?;
        only
    }

    fn has_no_arguments(&self) -> bool {
        self.each_argument(&[], |_, _| None).is_some()
    }

    /// The names of the special tokens, which a class or an instance may extend.
    fn special_names(&self) -> Option<Object<'py>> {
        let name = intern!(self.py(), "SPECIAL_TOKENS_ATTRIBUTES");
        self.attribute(name).or_else(|| self.tokenizer.get_type().getattr(name).ok())
    }

    /// The inner `None` is a token that is not set.
    fn special_token(&self, name: &Object<'py>) -> Option<Option<Bound<'py, PyString>>> {
        let tokens = self.attribute(intern!(self.py(), "_special_tokens_map"))?;
        match tokens.cast::<PyDict>().ok()?.get_item(name).ok()? {
            Some(token) if !token.is_none() => self.checked(token.str()).map(Some),
            _ => Some(None),
        }
    }

    /// What transformers gives for a token that is not set, unless it would also log that.
    fn unset_token(&self) -> Option<Object<'py>> {
        (flag(&self.attribute(intern!(self.py(), "verbose"))?) == Some(false))
            .then(|| self.py().None().into_bound(self.py()))
    }

    /// A token's id, or the unknown token's.
    #[inline]
    fn id_of(&self, token: &Object<'py>) -> Option<Object<'py>> {
        let engine = self.engine();
        let id = match engine.pipeline.lexicon.id(word(token)?) {
            Some(id) => id,
            None => match self.special_token(intern!(self.py(), "unk_token"))? {
                Some(unknown) => engine.pipeline.lexicon.id(unknown.to_str().ok()?)?,
                None => return self.unset_token(),
            },
        };
        engine.ints.get(self.py(), id).ok()
    }

    fn ids_of(&self, tokens: &Object<'py>) -> Option<Object<'py>> {
        let tokens = self.checked(inputs::elements(tokens))?.filter(|_| inputs::is_list(tokens))?;
        let (py, engine) = (self.py(), self.engine());
        let mut spelled = Vec::with_capacity(tokens.len());
        tokens.iter().try_for_each(|token| word(token).map(|token| spelled.push(token)))?;
        let ids = engine.pipeline.lexicon.ids(&spelled);
        let mut declined = false;
        let list = outputs::list(py, tokens.iter().zip(ids), |(token, id)| match id {
            Some(id) => engine.ints.get(py, id),
            None => Ok(self.id_of(token).unwrap_or_else(|| {
                declined = true;
                token.clone()
            })),
        });
        self.checked(list).filter(|_| !declined).map(Bound::into_any)
    }

    fn all_special_tokens(&self) -> Option<Object<'py>> {
        let all = PyDict::new(self.py());
        for name in self.special_names()?.try_iter().ok()? {
            if let Some(token) = self.special_token(&name.ok()?)? {
                all.set_item(token, true).ok()?;
            }
        }
        for token in self.attribute(intern!(self.py(), "_extra_special_tokens"))?.try_iter().ok()? {
            all.set_item(self.checked(token.and_then(|token| token.str()))?, true).ok()?;
        }
        Some(all.keys().into_any())
    }

    pub(super) fn special_tokens_map(&self) -> Option<Bound<'py, PyDict>> {
        let map = PyDict::new(self.py());
        for name in self.special_names()?.try_iter().ok()? {
            let name = name.ok()?;
            if let Some(token) = self.special_token(&name)? {
                map.set_item(name, token).ok()?;
            }
        }
        Some(map)
    }

    /// A result that depends on the attributes counts only if no write began meanwhile.
    fn settled(&self, result: Option<Object<'py>>) -> Served<'py> {
        Ok(result.filter(|_| !self.state.is_retired()))
    }
}

/// `pad_token`, `pad_token_id` and their relatives.
pub fn getattr<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let read = || {
        let key = call.only_argument("key")?;
        let full = word(&key)?;
        let name = full.strip_suffix("_ids").unwrap_or(full);
        let name = name.strip_suffix("_id").unwrap_or(name);
        let (as_id, name_object) = (name.len() < full.len(), PyString::new(call.py(), name).into_any());
        if call.special_names()?.contains(&name_object).ok()? {
            return match call.special_token(&name_object)? {
                Some(token) if as_id => call.id_of(&token),
                Some(token) => Some(token.into_any()),
                None => call.unset_token(),
            };
        }
        if name != "extra_special_tokens" {
            call.fallback.set(Fallback::Uncounted);
            return None;
        }
        let extra = call.attribute(intern!(call.py(), "_extra_special_tokens"))?.try_iter().ok()?;
        let tokens =
            PyList::new(call.py(), call.checked(extra.map(|token| token?.str()).collect::<PyResult<Vec<_>>>())?)
                .ok()?;
        if as_id { call.ids_of(&tokens) } else { Some(tokens.into_any()) }
    };
    call.settled(read())
}

pub fn all_special_tokens<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.settled(call.all_special_tokens())
}

pub fn all_special_ids<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.settled(call.all_special_tokens().and_then(|tokens| call.ids_of(&tokens)))
}

pub fn special_tokens_map<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.settled(call.special_tokens_map().map(Bound::into_any))
}

pub fn tokens_to_ids<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let Some(tokens) = call.only_argument("tokens") else { return Ok(None) };
    call.settled(if tokens.is_instance_of::<PyString>() { call.id_of(&tokens) } else { call.ids_of(&tokens) })
}

pub fn token_to_id<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.settled(call.only_argument("token").and_then(|token| call.id_of(&token)))
}

pub fn ids_to_tokens<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let (py, engine, mut given, mut skip) = (call.py(), call.engine(), None, false);
    let parsed = call.each_argument(&["ids", "skip_special_tokens"], |name, value| {
        match name {
            "ids" => given = Some(value),
            "skip_special_tokens" => skip = flag(&value)?,
            _ => return None,
        }
        Some(())
    });
    let (Some(given), Some(())) = (given, parsed) else { return Ok(None) };
    if given.is_instance_of::<PyInt>() {
        return inputs::id(&given).ok().map(|id| engine.token(py, id)).transpose();
    }
    let listed = inputs::listed(&given);
    let Some(Ok(mut ids)) = inputs::is_list(&listed).then(|| inputs::scalar_ids(&listed)) else { return Ok(None) };
    if skip {
        // A subclass may have its own, as vLLM's does.
        let special = call.tokenizer.getattr(intern!(py, "all_special_ids"))?.extract::<Vec<Option<u32>>>();
        let Some(special) = special.ok().filter(|_| !call.state.is_retired()) else { return Ok(None) };
        let special = foldhash::HashSet::from_iter(special);
        ids.retain(|&id| !special.contains(&Some(id)));
    }
    engine.strings.prefetch(&ids);
    Ok(Some(outputs::list(py, ids.iter(), |&id| engine.token(py, id))?.into_any()))
}

pub fn id_to_token<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let id = call.only_argument("index").and_then(|index| inputs::id(&index).ok());
    id.map(|id| call.engine().token(call.py(), id)).transpose()
}

pub fn tokens_to_string<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let Some(given) = call.only_argument("tokens").filter(inputs::is_list) else { return Ok(None) };
    let objects = inputs::elements(&given)?.unwrap_or_default();
    let Some(tokens) = objects.iter().map(word).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let decoding = &call.engine().pipeline.decoding;
    let text = work::run(call.py(), effort::decoding(4 * tokens.len(), decoding.has_table()), || {
        decoding.join_known(&tokens)
    })?;
    outputs::string(call.py(), &text).map(Some)
}

pub fn len<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.has_no_arguments().then(|| call.engine().ints.get(call.py(), call.state.plan.get().size)).transpose()
}

pub fn vocab_size<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.engine().pipeline.lexicon.vocabulary.size().into_bound_py_any(call.py()).map(Some)
}

pub fn get_vocab<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.has_no_arguments().then(|| call.engine().get_vocab(call.py(), true).map(Bound::into_any)).transpose()
}

pub fn added_vocab<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    call.has_no_arguments().then(|| call.engine().added_vocab(call.py())?.copy().map(Bound::into_any)).transpose()
}

pub fn added_tokens_decoder<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let (py, plan) = (call.py(), call.state.plan.get());
    shim(py)?.added_tokens_of.bind(py).call1((&plan.shared, &plan.snapshot)).map(Some)
}

pub fn num_special_tokens_to_add<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let pair =
        if call.has_no_arguments() { Some(false) } else { call.only_argument("pair").and_then(|pair| flag(&pair)) };
    pair.map(|pair| call.engine().pipeline.template.added(pair).into_bound_py_any(call.py())).transpose()
}
