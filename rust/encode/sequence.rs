//! One text to its tokens, on whichever path serves it.

use tokenizers::Encoding;

use super::SHORT;
use super::package_stop::Stop;
use crate::config::MAX_TEXT_CHARS;
use crate::error::Result;
use crate::fast::{Quota, Scope};
use crate::pipeline::Pipeline;
use crate::text::Text;
use crate::tokens::{Aligned, Tokens};
use crate::{general, memory};

const WORDS_AT_ONCE: usize = 128;
/// In ordinary text.
const MOST_CHARS_PER_TOKEN: usize = 8;

pub enum Input<'a> {
    Text(Text<'a>),
    /// Pre-split words.
    Words(Vec<Text<'a>>),
    /// Already encoded by a pipeline with Python code in it.
    Encoded(&'a Encoding),
}

impl Input<'_> {
    pub fn texts(&self) -> &[Text<'_>] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::Words(words) => words,
            Self::Encoded(_) => &[],
        }
    }

    #[inline(always)]
    pub fn admit(&self) -> Result<()> {
        if self.texts().iter().map(|text| text.len()).sum::<usize>() <= MAX_TEXT_CHARS.get() {
            return Ok(());
        }
        let chars = self.texts().iter().map(|text| text.count_chars()).sum();
        MAX_TEXT_CHARS.admit(chars, || format!("a text of {chars} characters"))
    }
}

/// The tokens at the least cost. With a quota, they may be only those at the end that is kept.
#[inline(always)]
pub fn tokens(
    pipeline: &Pipeline,
    input: &Input,
    split_special_tokens: bool,
    quota: Option<Quota>,
    scope: Option<Scope>,
) -> Result<Tokens> {
    let (Ok(fast), Input::Text(_) | Input::Words(_)) = (&pipeline.fast, input) else {
        // They are kept whole, because dropout would not give the same tokens twice.
        return Ok(Tokens::Aligned(Box::new(aligned(pipeline, input, split_special_tokens, None)?)));
    };
    let mut ids = Vec::new();
    match (input, quota) {
        // Turns are found from the text's start on, so a chat that may fit is not cut.
        (Input::Text(text), Some(quota)) if scope.is_none() || text.len() / MOST_CHARS_PER_TOKEN > quota.tokens => {
            fast.encode_within(*text, split_special_tokens, quota, &mut ids)?;
        }
        (Input::Words(words), _) if words.iter().all(|word| word.len() <= SHORT) => {
            for words in words.chunks(WORDS_AT_ONCE) {
                let (more, _) = fast.encode_group(words, split_special_tokens)?;
                memory::reserve(&mut ids, more.len());
                ids.extend(more);
            }
        }
        _ => input.texts().iter().try_for_each(|text| fast.encode(*text, split_special_tokens, scope, &mut ids))?,
    }
    Ok(Tokens::Ids(ids))
}

/// The tokens with their offsets and word ids.
pub fn aligned(pipeline: &Pipeline, input: &Input, split_special_tokens: bool, stop: Option<Stop>) -> Result<Aligned> {
    let (mut out, mut buffer) = (Aligned::default(), Vec::new());
    if let Input::Encoded(encoding) = input {
        general::append(encoding, &pipeline.lexicon.vocabulary, &mut out);
    }
    for (text, word) in input.texts().iter().zip(0..) {
        let (text, start) = (text.to_utf8(&mut buffer)?, out.ids.len());
        match (&pipeline.fast, &pipeline.general) {
            (_, Some(general)) => general.encode(text, split_special_tokens, &mut out)?,
            (Ok(fast), None) => fast.align(text, split_special_tokens, &pipeline.lexicon.vocabulary, &mut out)?,
            (Err(_), None) => unreachable!("a pipeline has one of the two paths"),
        }
        if let Some(stop) = stop {
            stop.apply(&mut out, start);
        }
        if let Input::Words(_) = input {
            out.number_word(start, word);
        }
    }
    Ok(out)
}
