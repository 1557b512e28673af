//! The usual arguments of `__call__` and `encode`, read as transformers reads them.
//!
//! Every function here gives `None` for anything else, and wherever transformers would warn or
//! raise. The call then runs transformers' own code, so this file need not know those cases.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyString, PyTuple};
use tokenizers::{PaddingDirection, PaddingParams, PaddingStrategy};
use tokenizers::{TruncationDirection, TruncationParams, TruncationStrategy};

use super::inputs::{self, Held};
use crate::{Item, Options, Snapshot};

/// transformers takes a `model_max_length` above this for no limit.
const UNLIMITED: i128 = 10i128.pow(20);

#[derive(Clone, Copy, Default, PartialEq)]
enum Pad {
    #[default]
    False,
    True,
    Never,
    Longest,
    MaxLength,
}

#[derive(Default)]
pub struct Arguments<'py> {
    text: Option<Bound<'py, PyAny>>,
    text_pair: Option<Bound<'py, PyAny>>,
    add_special_tokens: Option<bool>,
    split_special_tokens: Option<bool>,
    is_split_into_words: bool,
    padding: Pad,
    padding_side: Option<PaddingDirection>,
    pad_to_multiple_of: Option<usize>,
    /// The inner `None` is truncation switched off, which differs from not being mentioned.
    truncation: Option<Option<TruncationStrategy>>,
    pub max_length: Option<usize>,
    stride: usize,
    pub quiet: bool,
    pub tensors: Option<Bound<'py, PyAny>>,
    pub token_type_ids: Option<bool>,
    pub attention_mask: Option<bool>,
    pub special_tokens_mask: bool,
    pub offsets: bool,
    pub length: bool,
}

pub fn flag(value: &Bound<PyAny>) -> Option<bool> {
    Some(value.cast_exact::<PyBool>().ok()?.is_true())
}

fn size(value: &Bound<PyAny>) -> Option<usize> {
    value.cast_exact::<PyInt>().ok()?.extract().ok()
}

pub fn word<'a>(value: &'a Bound<PyAny>) -> Option<&'a str> {
    value.cast::<PyString>().ok()?.to_str().ok()
}

pub fn optional<'py, T>(
    value: &Bound<'py, PyAny>,
    read: impl FnOnce(&Bound<'py, PyAny>) -> Option<T>,
) -> Option<Option<T>> {
    if value.is_none() { Some(None) } else { read(value).map(Some) }
}

pub fn attribute<'py>(attributes: &Bound<'py, PyDict>, name: &Bound<'py, PyString>) -> Option<Bound<'py, PyAny>> {
    attributes.get_item(name).ok()?
}

pub fn truncation_strategy(name: &str) -> Option<TruncationStrategy> {
    use TruncationStrategy::*;
    [LongestFirst, OnlyFirst, OnlySecond].into_iter().find(|strategy| strategy.as_ref() == name)
}

pub fn truncation_side(name: &str) -> Option<TruncationDirection> {
    [TruncationDirection::Right, TruncationDirection::Left].into_iter().find(|side| side.as_ref() == name)
}

pub fn padding_side(name: &str) -> Option<PaddingDirection> {
    [PaddingDirection::Right, PaddingDirection::Left].into_iter().find(|side| side.as_ref() == name)
}

/// Gives `set` each argument with its name. `names` are those of the first positional ones.
pub fn each_argument<'py>(
    names: &[&str],
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
    mut set: impl FnMut(&str, Bound<'py, PyAny>) -> Option<()>,
) -> Option<()> {
    let positional = names.get(..args.len())?;
    positional.iter().zip(args).try_for_each(|(name, value)| set(name, value))?;
    if kwargs.is_empty() {
        return Some(());
    }
    kwargs.iter().try_for_each(|(name, value)| set(word(&name).filter(|name| !positional.contains(name))?, value))
}

impl<'py> Arguments<'py> {
    pub fn parse(args: &Bound<'py, PyTuple>, kwargs: &Bound<'py, PyDict>) -> Option<Self> {
        let mut arguments = Self::default();
        each_argument(&["text", "text_pair"], args, kwargs, |name, value| arguments.set(name, value))?;
        Some(arguments)
    }

    fn set(&mut self, name: &str, value: Bound<'py, PyAny>) -> Option<()> {
        let wanted = || optional(&value, flag).map(Option::unwrap_or_default);
        match name {
            "text" => self.text = Some(value),
            "text_pair" => self.text_pair = (!value.is_none()).then_some(value),
            "add_special_tokens" => self.add_special_tokens = Some(flag(&value)?),
            "split_special_tokens" => self.split_special_tokens = optional(&value, flag)?,
            "is_split_into_words" => self.is_split_into_words = flag(&value)?,
            "padding" => {
                self.padding = match (flag(&value), word(&value)) {
                    (Some(false), _) => Pad::False,
                    (Some(true), _) => Pad::True,
                    (_, Some("do_not_pad")) => Pad::Never,
                    (_, Some("longest")) => Pad::Longest,
                    (_, Some("max_length")) => Pad::MaxLength,
                    _ => return None,
                }
            }
            "padding_side" => self.padding_side = optional(&value, |side| padding_side(word(side)?))?,
            "pad_to_multiple_of" => self.pad_to_multiple_of = optional(&value, size)?,
            "truncation" => {
                self.truncation = optional(&value, |value| match (flag(value), word(value)) {
                    (Some(true), _) => Some(Some(TruncationStrategy::LongestFirst)),
                    (Some(false), _) | (_, Some("do_not_truncate")) => Some(None),
                    (_, name) => truncation_strategy(name?).map(Some),
                })?
            }
            "max_length" => self.max_length = optional(&value, size)?,
            "stride" => self.stride = size(&value)?,
            "verbose" => self.quiet = !flag(&value)?,
            "return_tensors" => {
                self.tensors = optional(&value, |kind| matches!(word(kind)?, "np" | "pt").then(|| kind.clone()))?;
            }
            "return_token_type_ids" => self.token_type_ids = optional(&value, flag)?,
            "return_attention_mask" => self.attention_mask = optional(&value, flag)?,
            "return_special_tokens_mask" => self.special_tokens_mask = wanted()?,
            "return_offsets_mapping" => self.offsets = wanted()?,
            "return_length" => self.length = wanted()?,
            "return_overflowing_tokens" | "sanitize_control_tokens" if !wanted()? => {}
            "text_target" | "text_pair_target" | "tokenizer_kwargs" if value.is_none() => {}
            _ => return None,
        }
        Some(())
    }

    /// The items, and whether they were given as a batch.
    pub fn items(&self) -> Option<(Vec<Item<Held>>, bool)> {
        let (text, pair, words) = (self.text.as_ref()?, self.text_pair.as_ref(), self.is_split_into_words);
        let listed = |object: &Bound<'py, PyAny>| inputs::is_list(object).then(|| inputs::elements(object))?;
        // Arrays are refused in some places and not in others.
        let held =
            |object: &Bound<PyAny>| (!words || inputs::is_list(object)).then(|| Held::new(object, words).ok())?;
        match listed(text).filter(|texts| !words || texts.first().is_some_and(inputs::is_list)) {
            None => {
                let second = if let Some(pair) = pair { Some((held(pair)?, pair.is_truthy().ok()?)) } else { None };
                let second = second.and_then(|(held, present)| present.then_some(held));
                Some((vec![Item { first: held(text)?, second }], false))
            }
            Some(texts) => {
                let pairs =
                    if let Some(pair) = pair { listed(pair).filter(|p| p.len() == texts.len())? } else { vec![] };
                let second = |index: usize| pairs.get(index).map_or(Some(None), |pair| held(pair).map(Some));
                let item = |(index, text)| Some(Item { first: held(text)?, second: second(index)? });
                let items: Vec<_> = texts.iter().enumerate().map(item).collect::<Option<_>>()?;
                (!items.is_empty()).then_some((items, true))
            }
        }
    }

    /// Combines the arguments with the tokenizer's attributes, and settles `max_length`.
    pub fn options(&mut self, attributes: &Bound<'py, PyDict>, snapshot: &Snapshot) -> Option<Options> {
        let py = attributes.py();
        let read = |name| attribute(attributes, name);
        let implied = self.max_length.is_some() && self.padding == Pad::False;
        let mut strategy = self.truncation.unwrap_or(implied.then_some(TruncationStrategy::LongestFirst));
        let mut padding = self.padding;
        if padding == Pad::True && self.max_length.is_some() && strategy.is_none() {
            return None;
        }
        if self.max_length.is_none() && (padding == Pad::MaxLength || strategy.is_some()) {
            match read(intern!(py, "model_max_length"))?.cast_exact::<PyInt>().ok()?.extract::<i128>().ok()? {
                limit @ ..=UNLIMITED => self.max_length = Some(limit.try_into().ok()?),
                _ => (strategy, padding) = (None, if padding == Pad::MaxLength { Pad::False } else { padding }),
            }
        }
        let truncation = match strategy {
            None => None,
            Some(strategy) => {
                let direction = truncation_side(word(&read(intern!(py, "truncation_side"))?)?)?;
                Some(TruncationParams { max_length: self.max_length?, stride: self.stride, strategy, direction })
            }
        };
        let padding = match padding {
            Pad::False | Pad::Never => None,
            Pad::True | Pad::Longest => Some(self.padding(PaddingStrategy::BatchLongest, attributes, snapshot)?),
            Pad::MaxLength => Some(self.padding(PaddingStrategy::Fixed(self.max_length?), attributes, snapshot)?),
        };
        if let (Some(truncation), Some(_), Some(multiple)) = (&truncation, &padding, self.pad_to_multiple_of) {
            truncation.max_length.checked_rem(multiple).filter(|&rest| rest == 0)?;
        }
        Some(Options {
            add_special_tokens: self.add_special_tokens.unwrap_or(true),
            split_special_tokens: self
                .split_special_tokens
                .or_else(|| flag(&read(intern!(py, "split_special_tokens"))?))?,
            truncation,
            padding,
            offsets: self.offsets,
        })
    }

    fn padding(
        &self,
        strategy: PaddingStrategy,
        attributes: &Bound<'py, PyDict>,
        snapshot: &Snapshot,
    ) -> Option<PaddingParams> {
        let py = attributes.py();
        let read = |name| attribute(attributes, name);
        let token = read(intern!(py, "_special_tokens_map"))?.get_item(intern!(py, "pad_token")).ok();
        let pad_token = token.filter(|token| !token.is_none())?.str().ok()?.to_str().ok()?.to_owned();
        Some(PaddingParams {
            strategy,
            direction: self.padding_side.or_else(|| padding_side(word(&read(intern!(py, "padding_side"))?)?))?,
            pad_to_multiple_of: self.pad_to_multiple_of,
            pad_id: snapshot.token_to_id(&pad_token)?,
            pad_type_id: size(&read(intern!(py, "_pad_token_type_id"))?)?.try_into().ok()?,
            pad_token,
        })
    }

    /// Fills in the two masks whose default comes from `model_input_names`.
    pub fn settle_masks(&mut self, attributes: &Bound<'py, PyDict>) -> Option<()> {
        let py = attributes.py();
        let names = attribute(attributes, intern!(py, "model_input_names"))?;
        for (wanted, name) in [
            (&mut self.token_type_ids, intern!(py, "token_type_ids")),
            (&mut self.attention_mask, intern!(py, "attention_mask")),
        ] {
            *wanted = Some(wanted.or_else(|| names.contains(name).ok())?);
        }
        Some(())
    }
}
