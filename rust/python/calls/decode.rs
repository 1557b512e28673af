//! `decode` and `batch_decode`.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::{Call, Served, flag, optional};
use crate::error::Error;
use crate::python::{inputs, outputs};
use crate::vocabulary::Kind;

pub fn decode<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    serve(call, "token_ids", false)
}

pub fn batch_decode<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    serve(call, "sequences", true)
}

fn serve<'py>(call: &Call<'_, 'py>, first: &str, batch: bool) -> Served<'py> {
    let (py, mut ids, mut skip, mut clean) = (call.py(), None, false, None);
    let parsed = call.each_argument(&[first, "skip_special_tokens"], |name, value| {
        match name {
            _ if name == first => ids = Some(inputs::listed(&value)),
            "skip_special_tokens" => skip = flag(&value)?,
            "clean_up_tokenization_spaces" => clean = optional(&value, flag)?,
            _ => return None,
        }
        Some(())
    });
    let (Some(ids), Some(())) = (ids, parsed) else { return Ok(None) };
    let listed = inputs::is_list(&ids);
    let nested = listed && ids.get_item(0).is_ok_and(|first| inputs::is_list(&first));
    let usual = if batch { nested } else { listed || ids.is_instance_of::<PyInt>() };
    if !usual || skips_clean_up(call, clean, nested) != Some(true) || call.state.is_retired() {
        return Ok(None);
    }
    let rows = match (nested, listed) {
        (true, _) => inputs::batch(&ids, inputs::scalar_ids),
        (_, true) => inputs::scalar_ids(&ids).map(|ids| vec![ids]),
        _ => inputs::id(&ids).map(|id| vec![vec![id]]),
    };
    let texts = match rows {
        Ok(rows) => call.engine().texts(py, &rows, skip)?,
        Err(error @ (Error::Overflow(_) | Error::Memory(_))) => return Err(error.at(first).into()),
        // transformers converts some objects that are not ints yet.
        Err(_) => return Ok(None),
    };
    if nested { outputs::strings(py, &texts) } else { outputs::string(py, &texts[0]) }.map(Some)
}

/// Whether the decoder's text is final, with no clean-up of spaces to follow.
fn skips_clean_up(call: &Call, asked: Option<bool>, nested: bool) -> Option<bool> {
    let (py, read) = (call.py(), |name| flag(&call.attribute(name)?));
    if !asked.or_else(|| read(intern!(py, "clean_up_tokenization_spaces")))? {
        return Some(true);
    }
    let forced = read(intern!(py, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"))?;
    let ignored = !forced && call.engine().snapshot.lexicon.vocabulary.kind == Kind::Bpe;
    let noted = &call.engine().clean_up_noted;
    Some(ignored && (nested || noted.load(Relaxed) || noted.swap(true, Relaxed)))
}
