//! `encode`, `tokenize` and `__call__`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyRange, PyString};

use super::arguments::{Arguments, Given};
use super::{Call, Served, flag};
use crate::assemble::Column;
use crate::encode::{self, Input, Options};
use crate::parallel::effort;
use crate::python::convert::inputs;
use crate::python::convert::outputs::{self, Object};
use crate::python::convert::rows::{self, Rows};
use crate::python::dispatch::shim::shim;
use crate::python::{scope, work};

pub fn encode<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    if let Some((text, options)) = bare_text(call) {
        return encode_whole(call, text, &options).map(Some);
    }
    let Some(mut arguments) = Arguments::of_encode(call) else { return Ok(None) };
    let Some(options) = settled_options(call, &mut arguments) else { return Ok(None) };
    let Some((rows, batched)) = rows_of(call, &arguments, options, false)? else { return Ok(None) };
    if arguments.tensors.is_some() {
        return result_of(call.py(), rows, &arguments, batched)?.get_item(intern!(call.py(), "input_ids")).map(Some);
    }
    per_row(call.py(), &rows, batched, |index| rows::column(call.py(), rows.ints(), &rows.row(index), Column::Ids))
        .map(Some)
}

pub fn tokenize<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let Some(mut arguments) = Arguments::of_tokenize(call) else { return Ok(None) };
    let Some(options) = settled_options(call, &mut arguments) else { return Ok(None) };
    let Some((rows, _)) = rows_of(call, &arguments, options, false)? else { return Ok(None) };
    rows.tokens(call.py(), 0).map(Some)
}

/// `encode(text)`, with at most `add_special_tokens`. Going through a batch would double the time of a short call.
#[inline]
fn bare_text<'a, 'py>(call: &Call<'a, 'py>) -> Option<(&'a Bound<'py, PyString>, Options)> {
    let (py, [text]) = (call.py(), call.args) else { return None };
    let add_special_tokens = match call.kwargs.filter(|kwargs| !kwargs.is_empty()) {
        None => true,
        Some(kwargs) if kwargs.len() == 1 => flag(&kwargs.get_item(intern!(py, "add_special_tokens")).ok()??)?,
        Some(_) => return None,
    };
    let split_special_tokens = flag(&call.attribute(intern!(py, "split_special_tokens"))?)?;
    let options = Options {
        add_special_tokens,
        split_special_tokens,
        scope: call.checked(scope::current(py))?,
        ..Options::default()
    };
    (!call.state.is_retired()).then_some((text.cast().ok()?, options))
}

#[inline]
fn encode_whole<'py>(call: &Call<'_, 'py>, text: &Bound<'py, PyString>, options: &Options) -> PyResult<Object<'py>> {
    let (py, engine) = (call.py(), call.engine());
    let text = inputs::text(text)?;
    let effort = effort::encoding(text, engine.pipeline.fast.is_ok());
    let whole = work::run(py, effort, || encode::whole(&engine.pipeline, &Input::Text(text), options))?;
    let row = whole.row();
    let len = row.padded_len();
    call.counts().count_encoded(1, len);
    warn_if_long(call, len)?;
    rows::column(py, engine.ints, &row, Column::Ids)
}

pub fn settled_options<'py>(call: &Call<'_, 'py>, arguments: &mut Arguments<'py>) -> Option<Options> {
    arguments.options(call).filter(|_| !call.state.is_retired())
}

/// The rows of the texts or of the targets, and whether those were a batch.
fn rows_of<'py>(
    call: &Call<'_, 'py>,
    arguments: &Arguments<'py>,
    options: Options,
    target: bool,
) -> PyResult<Option<(Rows, bool)>> {
    let py = call.py();
    let Some(Given { items, batched }) = arguments.given(target)? else { return Ok(None) };
    let engine = call.state.plan.get().engine.clone_ref(py);
    let mut rows = Rows { batch: engine.get().batch(py, &items, options)?, engine, items };
    if arguments.overflow && !rows.batch.unfold_windows(&rows.engine.get().pipeline)? {
        return Ok(None);
    }
    rows.count_in(call.counts());
    if arguments.max_length.is_none() && !arguments.quiet {
        // transformers warns once, about the first row that is too long.
        let mut longest = 0;
        for index in 0..rows.batch.rows() {
            inputs::pace(py, index)?;
            let len = rows.row(index).padded_len();
            if len > longest && warn_if_long(call, len)? {
                break;
            }
            longest = longest.max(len);
        }
    }
    Ok(Some((rows, batched)))
}

#[inline]
fn warn_if_long(call: &Call, len: usize) -> PyResult<bool> {
    let py = call.py();
    if !call.state.may_be_too_long(len) {
        return Ok(false);
    }
    let Some(limit) = call.attribute(intern!(py, "model_max_length")) else { return Ok(false) };
    if !call.engine().ints.get(py, len as u32)?.gt(limit)? {
        return Ok(false);
    }
    let arguments = (PyRange::new(py, 0, len as isize)?, py.None(), true);
    call.tokenizer.call_method1(intern!(py, "_eventual_warn_about_too_long_sequence"), arguments)?;
    Ok(true)
}

/// One row's value, or a list of every row's.
fn per_row<'py>(
    py: Python<'py>,
    rows: &Rows,
    nested: bool,
    value: impl Fn(usize) -> PyResult<Object<'py>>,
) -> PyResult<Object<'py>> {
    if nested { outputs::list(py, 0..rows.batch.rows(), value).map(Bound::into_any) } else { value(0) }
}

pub fn call<'py>(call: &Call<'_, 'py>) -> Served<'py> {
    let py = call.py();
    let Some(mut arguments) = Arguments::of_call(call) else { return Ok(None) };
    let Some(options) = settled_options(call, &mut arguments) else { return Ok(None) };
    let result = |options, target| match rows_of(call, &arguments, options, target)? {
        Some((rows, batched)) => result_of(py, rows, &arguments, batched).map(Some),
        None => Ok(None),
    };
    if arguments.text.is_none() || arguments.target.is_none() {
        return result(options, arguments.text.is_none());
    }
    let (Some(inputs), Some(targets)) = (result(options.clone(), false)?, result(options, true)?) else {
        return Ok(None);
    };
    inputs.set_item(intern!(py, "labels"), targets.get_item(intern!(py, "input_ids"))?)?;
    Ok(Some(inputs))
}

fn result_of<'py>(py: Python<'py>, rows: Rows, arguments: &Arguments<'py>, batched: bool) -> PyResult<Object<'py>> {
    batch_encoding(data_of(py, &rows, arguments, batched)?, Some(rows), arguments.tensors.as_ref())
}

fn data_of<'py>(py: Python<'py>, rows: &Rows, arguments: &Arguments, batched: bool) -> PyResult<Bound<'py, PyDict>> {
    let (data, nested) = (PyDict::new(py), batched || arguments.tensors.is_some() || arguments.overflow);
    let matrix = arguments.tensors.as_ref().and_then(|_| rows.width());
    for (name, column, wanted) in [
        (intern!(py, "input_ids"), Column::Ids, true),
        (intern!(py, "token_type_ids"), Column::TypeIds, arguments.token_type_ids == Some(true)),
        (intern!(py, "attention_mask"), Column::AttentionMask, arguments.attention_mask == Some(true)),
        (intern!(py, "special_tokens_mask"), Column::SpecialTokensMask, arguments.special_tokens_mask),
    ] {
        let value = match matrix {
            _ if !wanted => continue,
            Some(width) => rows.column_array(py, width, column)?,
            None => per_row(py, rows, nested, |index| rows::column(py, rows.ints(), &rows.row(index), column))?,
        };
        data.set_item(name, value)?;
    }
    if arguments.offsets {
        let value = match matrix {
            Some(width) => rows.offset_array(py, width)?,
            None => per_row(py, rows, nested, |index| rows.offsets(py, index))?,
        };
        data.set_item(intern!(py, "offset_mapping"), value)?;
    }
    let each_row = |value: &dyn Fn(usize) -> usize| {
        outputs::list(py, 0..rows.batch.rows(), |index| rows.ints().get(py, value(index) as u32))
    };
    if arguments.length {
        data.set_item(intern!(py, "length"), each_row(&|index| rows.row(index).padded_len())?)?;
    }
    if arguments.overflow {
        data.set_item(intern!(py, "overflow_to_sample_mapping"), each_row(&|index| rows.batch.item_of(index))?)?;
    }
    Ok(data)
}

/// As `BatchEncoding(data, encodings)` makes it. That constructor costs as much as the rest of a short call.
pub fn batch_encoding<'py>(
    data: Bound<'py, PyDict>,
    rows: Option<Rows>,
    tensors: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let (py, n_sequences) = (data.py(), rows.as_ref().map(|rows| rows.row(0).n_sequences()));
    let types = shim(py)?;
    let encodings = rows.map(|rows| {
        let encodings = outputs::blank(types.encodings.bind(py))?;
        encodings.setattr(intern!(py, "rows"), rows).map(|()| encodings)
    });
    let result = outputs::blank(types.batch_encoding.bind(py))?;
    result.setattr(intern!(py, "data"), data)?;
    result.setattr(intern!(py, "_encodings"), encodings.transpose()?)?;
    result.setattr(intern!(py, "_n_sequences"), n_sequences)?;
    if let Some(tensors) = tensors {
        types.to_tensors.call1(py, (&result, tensors))?;
    }
    Ok(result)
}
