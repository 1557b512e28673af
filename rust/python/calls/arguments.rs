//! The usual arguments of `__call__` and `encode`, read as transformers reads them.
//!
//! Every function here gives `None` for anything else, and wherever transformers would warn or
//! raise. The call then runs transformers' own code, so this file need not know those cases.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyInt;
use tokenizers::{PaddingDirection, PaddingParams, PaddingStrategy, TruncationParams, TruncationStrategy};

use super::{Call, flag, optional, size, word};
use crate::encode::Options;
use crate::python::convert::inputs::{self, Held, padding_side, truncation_side, truncation_strategy};
use crate::python::convert::outputs::Object;
use crate::python::scope;
use crate::tokens::Item;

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
    pub text: Option<Bound<'py, PyAny>>,
    pub target: Option<Bound<'py, PyAny>>,
    target_pair: Option<Bound<'py, PyAny>>,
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
    pub overflow: bool,
    aligned: bool,
}

/// A call's texts.
pub struct Given {
    pub items: Vec<Item<Held>>,
    pub batched: bool,
}

impl<'py> Arguments<'py> {
    fn parse(call: &Call<'_, 'py>, positional: &[&str]) -> Option<Self> {
        let mut arguments = Self::default();
        call.each_argument(positional, |name, value| arguments.set(name, value))?;
        Some(arguments)
    }

    pub fn of_encode(call: &Call<'_, 'py>) -> Option<Self> {
        let arguments =
            Self::parse(call, &["text", "text_pair", "add_special_tokens", "padding", "truncation", "max_length"])?;
        // The other columns are not returned.
        let plain = arguments.target.is_none() && arguments.target_pair.is_none() && !arguments.overflow;
        plain.then_some(Self { offsets: false, ..arguments })
    }

    /// `tokenize` passes its keywords on without working out truncation and padding from them.
    pub fn of_tokenize(call: &Call<'_, 'py>) -> Option<Self> {
        let mut arguments = Self { add_special_tokens: Some(false), aligned: true, ..Self::default() };
        call.each_argument(&["text", "pair", "add_special_tokens"], |name, value| match name {
            "pair" => arguments.set("text_pair", value),
            "text" | "add_special_tokens" | "split_special_tokens" | "is_split_into_words" | "verbose" => {
                arguments.set(name, value)
            }
            "padding" | "truncation" => Some(()),
            _ => Self::default()
                .set(name, value)
                .filter(|()| !name.starts_with("return_") && !["text_pair", "max_length"].contains(&name)),
        })?;
        Some(arguments)
    }

    /// What is to be padded, and the rest. Unlike the others, `pad` refuses a keyword that it does not know.
    pub fn of_pad(call: &Call<'_, 'py>) -> Option<(Object<'py>, Self)> {
        const NAMES: [&str; 8] = [
            "encoded_inputs",
            "padding",
            "max_length",
            "pad_to_multiple_of",
            "padding_side",
            "return_attention_mask",
            "return_tensors",
            "verbose",
        ];
        let (py, mut given) = (call.py(), None);
        let mut arguments = Self { padding: Pad::True, ..Self::default() };
        call.each_argument(&NAMES, |name, value| match name {
            "encoded_inputs" => given.replace(value).map_or(Some(()), |_| None),
            _ if NAMES.contains(&name) => arguments.set(name, value),
            _ => None,
        })?;
        let names = call.attribute(intern!(py, "model_input_names"))?;
        if arguments.attention_mask.is_none() {
            arguments.attention_mask = Some(names.contains(intern!(py, "attention_mask")).ok()?);
        }
        (word(&names.get_item(0).ok()?)? == "input_ids").then_some((given?, arguments))
    }

    /// With the two masks filled in whose default comes from `model_input_names`.
    pub fn of_call(call: &Call<'_, 'py>) -> Option<Self> {
        let (py, mut arguments) = (call.py(), Self::parse(call, &["text", "text_pair", "text_target"])?);
        let names = call.attribute(intern!(py, "model_input_names"))?;
        for (wanted, name) in [
            (&mut arguments.token_type_ids, intern!(py, "token_type_ids")),
            (&mut arguments.attention_mask, intern!(py, "attention_mask")),
        ] {
            if wanted.is_none() {
                *wanted = Some(names.contains(name).ok()?);
            }
        }
        Some(arguments)
    }

    fn set(&mut self, name: &str, value: Bound<'py, PyAny>) -> Option<()> {
        let wanted = || optional(&value, flag).map(Option::unwrap_or_default);
        match name {
            "text" => self.text = (!value.is_none()).then_some(value),
            "text_target" => self.target = (!value.is_none()).then_some(value),
            "text_pair_target" => self.target_pair = (!value.is_none()).then_some(value),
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
            "return_overflowing_tokens" => self.overflow = wanted()?,
            "sanitize_control_tokens" if !wanted()? => {}
            "tokenizer_kwargs" | "max_target_length" if value.is_none() => {}
            "sanitize_control_tokens" | "tokenizer_kwargs" | "max_target_length" => return None,
            "padding_strategy" | "truncation_strategy" | "self" => return None,
            // transformers accepts and ignores any other.
            _ => {}
        }
        Some(())
    }

    /// The texts, or with `target`, those of `text_target`.
    pub fn given(&self, target: bool) -> PyResult<Option<Given>> {
        let (text, pair) = if target { (&self.target, &self.target_pair) } else { (&self.text, &self.text_pair) };
        let (Some(text), words) = (text, self.is_split_into_words) else { return Ok(None) };
        let held = |object: &Object| {
            // Arrays are refused in some places and not in others.
            if words && !inputs::is_list(object) { None } else { Held::new(object, words).ok() }
        };
        let item = |text: &Object, pair: Option<&Object>| match pair {
            Some(pair) => Some(Item { first: held(text)?, second: Some(held(pair)?) }),
            None => Some(Item { first: held(text)?, second: None }),
        };
        let batched = inputs::is_list(text) && (!words || text.get_item(0).is_ok_and(|first| inputs::is_list(&first)));
        if !batched {
            let Some(mut only) = item(text, pair.as_ref()) else { return Ok(None) };
            if let Some(pair) = pair
                && !pair.is_truthy()?
            {
                only.second = None;
            }
            return Ok(Some(Given { items: vec![only], batched }));
        }
        inputs::admit(text)?;
        let texts = inputs::elements(text)?.unwrap_or_default();
        let pairs = match pair {
            Some(pair) if inputs::is_list(pair) => inputs::elements(pair)?.unwrap_or_default(),
            _ => Vec::new(),
        };
        if texts.is_empty() || (pair.is_some() && pairs.len() != texts.len()) {
            return Ok(None);
        }
        let mut items = Vec::with_capacity(texts.len());
        for (index, text) in texts.into_iter().enumerate() {
            inputs::pace(text.py(), index)?;
            // Cross-encoders give each pair as one entry.
            let two = pair.is_none() && !words && inputs::is_list(&text) && text.len()? == 2;
            let next =
                if two { item(&text.get_item(0)?, Some(&text.get_item(1)?)) } else { item(&text, pairs.get(index)) };
            let Some(next) = next else { return Ok(None) };
            items.push(next);
        }
        Ok(Some(Given { items, batched }))
    }

    /// Combines the arguments with the tokenizer's attributes, and settles `max_length`.
    pub fn options(&mut self, call: &Call<'_, 'py>) -> Option<Options> {
        let py = call.py();
        let read = |name| call.attribute(name);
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
            Pad::True | Pad::Longest => Some(self.padding(PaddingStrategy::BatchLongest, call)?),
            Pad::MaxLength => Some(self.padding(PaddingStrategy::Fixed(self.max_length?), call)?),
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
            aligned: self.offsets || self.aligned,
            overflow: self.overflow,
            scope: call.checked(scope::current(py))?,
        })
    }

    fn padding(&self, strategy: PaddingStrategy, call: &Call<'_, 'py>) -> Option<PaddingParams> {
        let py = call.py();
        let read = |name| call.attribute(name);
        let token = read(intern!(py, "_special_tokens_map"))?.get_item(intern!(py, "pad_token")).ok();
        let pad_token = call.checked(token.filter(|token| !token.is_none())?.str())?.to_str().ok()?.to_owned();
        Some(PaddingParams {
            strategy,
            direction: self.padding_side.or_else(|| padding_side(word(&read(intern!(py, "padding_side"))?)?))?,
            pad_to_multiple_of: self.pad_to_multiple_of,
            pad_id: call.engine().pipeline.lexicon.id(&pad_token)?,
            pad_type_id: size(&read(intern!(py, "_pad_token_type_id"))?)?.try_into().ok()?,
            pad_token,
        })
    }
}
