//! `decode` and `batch_decode`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::{Call, Fallback, Served, flag, optional};
use crate::error::Error;
use crate::python::convert::{inputs, outputs};
use crate::vocabulary::Kind;

pub fn decode<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    serve(call, "token_ids", false)
}

pub fn batch_decode<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    serve(call, "sequences", true)
}

fn serve<'py>(call: &Call<'_, 'py>, first: &str, batch: bool) -> Served<'py> {
    let (py, mut ids, mut skip, mut clean) = (call.py(), None, false, None);
    let positional = [first, "skip_special_tokens", "clean_up_tokenization_spaces"];
    let parsed = call.each_argument(&positional[..2 + usize::from(batch)], |name, value| {
        match name {
            _ if name == first => ids = Some(inputs::listed(&value)),
            "skip_special_tokens" => skip = flag(&value)?,
            "clean_up_tokenization_spaces" => clean = optional(&value, flag)?,
            "token_ids" | "self" => return None,
            // transformers accepts and ignores any other.
            _ => {}
        }
        Some(())
    });
    let (Some(ids), Some(())) = (ids, parsed) else { return Ok(None) };
    let listed = inputs::is_list(&ids);
    let first_element = if listed && ids.len()? > 0 { Some(inputs::listed(&ids.get_item(0)?)) } else { None };
    let nested = first_element.as_ref().is_some_and(inputs::is_list);
    // Releases of transformers differ on an empty batch.
    let usual = if batch { first_element.is_some() } else { listed || ids.is_instance_of::<PyInt>() };
    let Some(clean_up) = cleans_up(call, clean).filter(|_| usual && !call.state.is_retired()) else { return Ok(None) };
    static FLAT_BATCH_NOTED: AtomicBool = AtomicBool::new(false);
    if batch && !nested && !has_warned(call, &FLAT_BATCH_NOTED) {
        return Ok(None);
    }
    let rows = match (nested, listed) {
        (true, _) => inputs::batch(&ids, inputs::scalar_ids),
        (_, true) => inputs::scalar_ids(&ids).map(|ids| vec![ids]),
        _ => inputs::id(&ids).map(|id| vec![vec![id]]),
    };
    let texts = match rows {
        Ok(rows) => {
            call.counts().count_decoded(rows.iter().map(Vec::len).sum());
            call.engine().texts(py, &rows, skip, clean_up)?
        }
        Err(error @ (Error::Overflow(_) | Error::Memory(_))) => return Err(error.at(first).into()),
        // transformers converts some objects that are not ints yet.
        Err(_) => return Ok(None),
    };
    if nested || batch { outputs::strings(py, &texts) } else { outputs::string(py, &texts[0]) }.map(Some)
}

/// Whether spaces are cleaned up. Older releases of transformers lack the second attribute, and do it themselves.
fn cleans_up(call: &Call, asked: Option<bool>) -> Option<bool> {
    let (py, read) = (call.py(), |name| flag(&call.attribute(name)?));
    if !asked.or_else(|| read(intern!(py, "clean_up_tokenization_spaces")))? {
        return Some(false);
    }
    let forced = read(intern!(py, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"))?;
    if forced || call.engine().pipeline.lexicon.vocabulary.kind != Kind::Bpe {
        return Some(true);
    }
    has_warned(call, &call.engine().clean_up_noted).then_some(false)
}

/// The first such call goes to transformers, which logs a warning once.
fn has_warned(call: &Call, noted: &AtomicBool) -> bool {
    let earlier = noted.load(Relaxed) || noted.swap(true, Relaxed);
    if !earlier {
        call.fallback.set(Fallback::Uncounted);
    }
    earlier
}
