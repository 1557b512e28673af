//! One text to its tokens, on whichever path serves it.

use std::ops::Range;
use std::sync::Arc;

use tokenizers::{Encoding, TruncationDirection};

use crate::assemble::Source;
use crate::config::MAX_TEXT_CHARS;
use crate::fast::Spelling;
use crate::{Error, Result, Snapshot, Text, general};

pub enum Input<'a> {
    Text(Text<'a>),
    /// Pre-split words.
    Words(Vec<Text<'a>>),
    /// Already encoded by a pipeline with Python code in it.
    Encoded(&'a Encoding),
}

pub enum Tokens {
    Ids(Vec<u32>),
    /// Short texts share one allocation.
    Part(Arc<Vec<u32>>, Range<usize>),
    /// Kept whole, because dropout would not give the same tokens twice.
    Aligned(Box<Encoding>),
}

/// Lets the fast path stop once it has more than `count` tokens of the end that truncation keeps.
#[derive(Clone, Copy)]
pub struct Enough {
    pub count: usize,
    pub drop: TruncationDirection,
}

impl Tokens {
    pub fn ids(&self) -> &[u32] {
        match self {
            Self::Ids(ids) => ids,
            Self::Part(ids, range) => &ids[range.clone()],
            Self::Aligned(encoding) => encoding.get_ids(),
        }
    }
}

impl Input<'_> {
    pub fn texts(&self) -> &[Text<'_>] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::Words(words) => words,
            Self::Encoded(_) => &[],
        }
    }

    pub fn admit(&self) -> Result<()> {
        let chars = self.texts().iter().map(|text| text.len()).sum();
        MAX_TEXT_CHARS.admit(chars, || format!("a text of {chars} characters"))
    }
}

impl Snapshot {
    pub(crate) fn tokens(&self, input: &Input, split_special_tokens: bool, enough: Option<Enough>) -> Result<Tokens> {
        let (Ok(fast), Input::Text(_) | Input::Words(_)) = (&*self.fast, input) else {
            return Ok(Tokens::Aligned(Box::new(self.aligned(input, split_special_tokens, Spelling::Full, None)?)));
        };
        let mut ids = Vec::new();
        match (input, enough) {
            (Input::Text(text), Some(enough)) => fast.encode_enough(*text, split_special_tokens, enough, &mut ids)?,
            _ => input.texts().iter().try_for_each(|text| fast.encode(*text, split_special_tokens, &mut ids))?,
        }
        Ok(Tokens::Ids(ids))
    }

    /// One text's ids with no truncation or padding: the commonest call, at the least cost. `None`
    /// without the fast path.
    pub fn encode_whole(
        &self,
        text: Text,
        add_special_tokens: bool,
        split_special_tokens: bool,
    ) -> Option<Result<Vec<u32>>> {
        let (fast, layout) = (self.fast.as_ref().as_ref().ok()?, self.template.layout(false, add_special_tokens).ok()?);
        let encode = || {
            Input::Text(text).admit()?;
            let mut ids = Vec::with_capacity(text.len() / 3 + 16);
            for (source, _) in &layout.pieces {
                match source {
                    Source::Special(id) => ids.push(*id),
                    Source::Sequence(_) => fast.encode(text, split_special_tokens, &mut ids)?,
                }
            }
            Ok(ids)
        };
        Some(encode().map_err(|error: Error| error.at("text")))
    }

    /// The tokens with their offsets and word ids.
    pub(crate) fn aligned(
        &self,
        input: &Input,
        split_special_tokens: bool,
        spelling: Spelling,
        stop: Option<general::Stop>,
    ) -> Result<Encoding> {
        let mut buffer = Vec::new();
        let mut encode = |text: &Text, word: Option<u32>| {
            let (text, model) = (text.to_utf8(&mut buffer)?, &self.vocabulary.model);
            let fast = self.fast.as_ref().as_ref().ok();
            let traced = fast.and_then(|fast| fast.trace(text, word, split_special_tokens, spelling, model));
            let traced = traced.filter(|encoding| stop.is_none_or(|(count, _)| encoding.len() < count));
            traced.map_or_else(|| general::encode(self, text, word, split_special_tokens, stop), Ok)
        };
        match input {
            Input::Text(text) => encode(text, None),
            Input::Words(words) => words.iter().zip(0..).map(|(text, word)| encode(text, Some(word))).collect(),
            Input::Encoded(encoding) => Ok((*encoding).clone()),
        }
    }
}
