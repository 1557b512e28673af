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
use crate::python::inputs::{self, Held, padding_side, truncation_side, truncation_strategy};
use crate::python::outputs::Object;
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

/// A call's texts.
pub struct Given {
    pub items: Vec<Item<Held>>,
    pub batched: bool,
}

impl<'py> Arguments<'py> {
    fn parse(call: &Call<'_, 'py>) -> Option<Self> {
        let mut arguments = Self::default();
        call.each_argument(&["text", "text_pair"], |name, value| arguments.set(name, value))?;
        Some(arguments)
    }

    pub fn of_encode(call: &Call<'_, 'py>) -> Option<Self> {
        Self::parse(call).filter(|arguments| arguments.tensors.is_none())
    }

    /// With the two masks filled in whose default comes from `model_input_names`.
    pub fn of_call(call: &Call<'_, 'py>) -> Option<Self> {
        let (py, mut arguments) = (call.py(), Self::parse(call)?);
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

    pub fn given(&self) -> Option<Given> {
        let (text, words) = (self.text.as_ref()?, self.is_split_into_words);
        let held = |object: &Object| {
            // Arrays are refused in some places and not in others.
            if words && !inputs::is_list(object) { None } else { Held::new(object, words).ok() }
        };
        let batched = inputs::is_list(text) && (!words || text.get_item(0).is_ok_and(|first| inputs::is_list(&first)));
        if !batched {
            let mut second = None;
            if let Some(pair) = &self.text_pair {
                let sequence = held(pair)?;
                second = pair.is_truthy().ok()?.then_some(sequence);
            }
            return Some(Given { items: vec![Item { first: held(text)?, second }], batched });
        }
        inputs::admit(text).ok()?;
        let texts = inputs::elements(text).filter(|texts| !texts.is_empty())?;
        let pairs = match &self.text_pair {
            Some(pair) if inputs::is_list(pair) => inputs::elements(pair).filter(|pairs| pairs.len() == texts.len())?,
            Some(_) => return None,
            None => Vec::new(),
        };
        let mut items = Vec::with_capacity(texts.len());
        for (index, text) in texts.iter().enumerate() {
            let second = match pairs.get(index) {
                Some(pair) => Some(held(pair)?),
                None => None,
            };
            items.push(Item { first: held(text)?, second });
        }
        Some(Given { items, batched })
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
            aligned: self.offsets,
            overflow: false,
        })
    }

    fn padding(&self, strategy: PaddingStrategy, call: &Call<'_, 'py>) -> Option<PaddingParams> {
        let py = call.py();
        let read = |name| call.attribute(name);
        let token = read(intern!(py, "_special_tokens_map"))?.get_item(intern!(py, "pad_token")).ok();
        let pad_token = token.filter(|token| !token.is_none())?.str().ok()?.to_str().ok()?.to_owned();
        Some(PaddingParams {
            strategy,
            direction: self.padding_side.or_else(|| padding_side(word(&read(intern!(py, "padding_side"))?)?))?,
            pad_to_multiple_of: self.pad_to_multiple_of,
            pad_id: call.engine().snapshot.lexicon.id(&pad_token)?,
            pad_type_id: size(&read(intern!(py, "_pad_token_type_id"))?)?.try_into().ok()?,
            pad_token,
        })
    }
}
