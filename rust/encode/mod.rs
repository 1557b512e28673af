//! One call: every item encoded and truncated, and the batch's width settled.

mod batch;
pub mod column;
pub mod package_stop;
mod sequence;

use std::sync::Arc;

use tokenizers::{PaddingParams, TruncationParams};

use crate::assemble::{Layout, Row, truncate};
use crate::error::{Error, Result};
use crate::fast::Quota;
pub use crate::fast::Scope;
use crate::parallel::{self, effort};
use crate::pipeline::Pipeline;
use crate::tokens::{Item, Tokens};
pub use batch::Batch;
use batch::Encoded;
pub use sequence::{Input, aligned, tokens};

/// What transformers writes into the shared backend before each call.
#[derive(Clone, Default)]
pub struct Options {
    pub add_special_tokens: bool,
    pub split_special_tokens: bool,
    pub truncation: Option<TruncationParams>,
    pub padding: Option<PaddingParams>,
    /// Whether offsets, word ids or spellings are wanted at once.
    pub aligned: bool,
    /// Whether overflow windows are wanted at once.
    pub overflow: bool,
    /// Whose chat turns may be reused.
    pub scope: Option<Scope>,
}

impl Options {
    fn room(&self, pipeline: &Pipeline, pair: bool) -> Option<TruncationParams> {
        pipeline.template.room(self.truncation.as_ref(), pair, self.add_special_tokens)
    }
}

/// A batch of texts of at most `SHORT` characters is encoded `GROUP` at a time.
const SHORT: usize = 1024;
const GROUP: usize = 8;

pub fn effort(pipeline: &Pipeline, items: &[Item<Input>], aligned: bool) -> usize {
    let fast = pipeline.fast.is_ok() && !(aligned && pipeline.general.is_some());
    let texts = items.iter().flat_map(Item::iter).flat_map(Input::texts);
    let plain = texts.map(|&text| effort::encoding(text, fast)).sum();
    if aligned { effort::aligning(plain) } else { plain }
}

pub fn batch(pipeline: &Pipeline, items: &[Item<Input>], options: Options) -> Result<Batch> {
    if let Some(truncation) = &options.truncation {
        truncate::check_stride(truncation, pipeline.template.added(false))?;
    }
    if let [only] = items {
        return Batch::new(pipeline, vec![item(pipeline, only, &options)?], options);
    }
    let short = |text: &Input| matches!(text, Input::Text(text) if text.len() <= SHORT);
    let plain = !options.aligned && !package_stop::applies(options.truncation.as_ref());
    let grouped = plain && pipeline.fast.is_ok() && items.iter().flat_map(Item::iter).all(short);
    let size = if grouped { GROUP } else { 1 };
    let groups = parallel::map(items.len().div_ceil(size), effort(pipeline, items, options.aligned), |group| {
        let (first, items) = (group * size, &items[group * size..items.len().min((group + 1) * size)]);
        // After an error they are left to `item`, which names the culprit.
        if grouped && let Ok(encoded) = group_of(pipeline, items, &options) {
            return Ok(encoded);
        }
        let one =
            |(given, index)| item(pipeline, given, &options).map_err(|error| error.at(format!("batch item {index}")));
        items.iter().zip(first..).map(one).collect::<Result<Vec<_>>>()
    });
    let mut encoded = Vec::with_capacity(items.len());
    for group in groups {
        encoded.extend(group?);
    }
    Batch::new(pipeline, encoded, options)
}

/// One text with no truncation or padding: the commonest call, at the least cost.
pub struct Whole<'a> {
    tokens: Item<Tokens>,
    layout: &'a Layout,
}

impl Whole<'_> {
    #[inline]
    pub fn row(&self) -> Row<'_> {
        let Self { tokens, layout } = self;
        Row { kept: [0..tokens.first.ids().len(), 0..0], tokens, layout, padding: None, width: 0 }
    }
}

#[inline(always)]
pub fn whole<'a>(pipeline: &'a Pipeline, text: &Input, options: &Options) -> Result<Whole<'a>> {
    let layout = pipeline.template.layout(false, options.add_special_tokens)?;
    let first = text.admit().and_then(|()| tokens(pipeline, text, options.split_special_tokens, None, options.scope));
    Ok(Whole { tokens: Item { first: first.map_err(|error| error.at("text"))?, second: None }, layout })
}

fn group_of(pipeline: &Pipeline, items: &[Item<Input>], options: &Options) -> Result<Vec<Encoded>> {
    let fast = pipeline.fast.as_ref().map_err(|why| Error::Value(why.clone()))?;
    let inputs = items.iter().flat_map(Item::iter);
    let mut texts = Vec::with_capacity(2 * items.len());
    for input in inputs {
        input.admit()?;
        texts.extend_from_slice(input.texts());
    }
    let (ids, ends) = fast.encode_group(&texts, options.split_special_tokens)?;
    let (ids, mut ends, mut start) = (Arc::new(ids), ends.into_iter(), 0);
    let mut next = || {
        let end = ends.next().expect("each text has an end");
        Tokens::Shared(ids.clone(), std::mem::replace(&mut start, end)..end)
    };
    let each = |given: &Item<Input>| {
        truncated(pipeline, Item { first: next(), second: given.second.as_ref().map(|_| next()) }, options)
    };
    items.iter().map(each).collect()
}

fn item(pipeline: &Pipeline, given: &Item<Input>, options: &Options) -> Result<Encoded> {
    let (pair, split) = (given.second.is_some(), options.split_special_tokens);
    let room = options.room(pipeline, pair);
    let named = |which: usize| move |error: Error| error.at(["text", "text_pair"][which]);
    given.try_map(|which, input| input.admit().map_err(named(which)))?;
    let must_align = options.aligned || package_stop::is_needed_now(pipeline, options, pair);
    let encode = |quota| {
        given.try_map(|which, input| {
            let encoded = match must_align {
                true => aligned(pipeline, input, split, package_stop::of(options.truncation.as_ref(), which))
                    .map(|aligned| Tokens::Aligned(Box::new(aligned))),
                false => tokens(pipeline, input, split, quota, options.scope),
            };
            encoded.map_err(named(which))
        })
    };
    let quota =
        room.filter(|_| !options.overflow).map(|room| Quota { tokens: room.max_length, dropped: room.direction });
    let mut encoded = encode(quota)?;
    let stopped =
        |tokens: &Tokens| matches!((tokens, quota), (Tokens::Ids(ids), Some(quota)) if ids.len() > quota.tokens);
    if pair && encoded.iter().all(stopped) {
        // The longer of the two gets the odd token, so their true lengths matter.
        encoded = encode(None)?;
    }
    truncated(pipeline, encoded, options)
}

fn truncated(pipeline: &Pipeline, tokens: Item<Tokens>, options: &Options) -> Result<Encoded> {
    let pair = tokens.second.is_some();
    pipeline.template.layout(pair, options.add_special_tokens)?;
    let kept = truncate::kept(&tokens.map(|tokens| tokens.ids().len()), options.room(pipeline, pair).as_ref())?;
    Ok(Encoded { tokens, kept, realigned: Default::default() })
}
