//! Early stopping: encodes only the end of a text that truncation keeps.
//!
//! A cut lies between two plain letters and a separator with two more after it. It is taken only
//! if the added tokens, each normalizer and the splitter all confirm that nothing on one side can
//! change a token on the other. A text with no such place is encoded whole.

use tokenizers::TruncationDirection::{Left, Right};

use super::Encoder;
use super::split::Place;
use crate::error::Result;
use crate::text::Text;

/// Lets encoding stop once it has more than `tokens` from the end that truncation keeps.
#[derive(Clone, Copy)]
pub struct Quota {
    pub tokens: usize,
    pub dropped: tokenizers::TruncationDirection,
}

const SEPARATORS: [char; 6] = [' ', '\n', ',', '，', '。', '、'];

/// Checking a cut costs as much as encoding this many characters.
const MIN_SAVED: usize = if cfg!(any(test, feature = "testing")) { 0 } else { 256 };

/// A pipeline that refuses this many cuts in a row probably refuses all.
const ATTEMPTS: usize = 32;

/// Letters and digits in every version of Unicode, which never combine with what precedes them.
fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric()
        || matches!(c, 'α'..='ω' | 'А'..='я' | 'א'..='ת' | '\u{627}'..='\u{63a}' | '\u{641}'..='\u{64a}' | 'क'..='ह')
        || matches!(c, 'ก'..='ฮ' | 'ぁ'..='ゖ' | 'ァ'..='ヺ' | '一'..='龥' | '가'..='힣')
}

impl Encoder {
    /// Puts in `ids` all of the text's ids, or more than `quota.tokens` from the end that is kept.
    pub fn encode_within(
        &self,
        text: Text,
        split_special_tokens: bool,
        quota: Quota,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        let whole = |error| text.validate().err().unwrap_or(error);
        let mut rest = 0..text.len();
        while !rest.is_empty() && ids.len() <= quota.tokens {
            // Characters for every 8 tokens: a guess at first, and then what this text has needed.
            let rate = match text.len() - rest.len() {
                0 => {
                    if text.slice(0..text.len().min(64)).count_non_ascii() < 8 {
                        36
                    } else {
                        12
                    }
                }
                done => 9 * done / ids.len().max(1),
            };
            let chars = (quota.tokens - ids.len()).saturating_add(8).saturating_mul(rate.max(1)) / 8;
            let cuttable = |&at: &usize| has_cut_shape(text, at);
            let holds = |&at: &usize| self.cut_holds(text, at);
            let cut = match quota.dropped {
                _ if chars.saturating_add(MIN_SAVED) >= rest.len() => None,
                Right => (rest.start + chars..rest.end).filter(cuttable).take(ATTEMPTS).find(holds),
                Left => (0..rest.end - chars).rev().filter(cuttable).take(ATTEMPTS).find(holds),
            };
            let (before, part);
            (part, rest) = match quota.dropped {
                Right => (rest.start..cut.unwrap_or(rest.end), cut.unwrap_or(rest.end)..rest.end),
                Left => (cut.unwrap_or(0)..rest.end, 0..cut.unwrap_or(0)),
            };
            let place = if part.start == 0 { Place::Start } else { Place::AfterCut };
            before = ids.len();
            self.encode_part(text.slice(part), place, split_special_tokens, None, ids).map_err(whole)?;
            if quota.dropped == Left {
                ids.rotate_left(before);
            }
        }
        text.slice(rest).validate().map_err(whole)
    }

    fn cut_holds(&self, text: Text, at: usize) -> bool {
        let chars = |range: std::ops::Range<usize>| range.filter_map(|at| text.char_at(at)).collect::<String>();
        let raw = text.char_at(at - 1).zip(text.char_at(at));
        let normal = self.normalizer.across_cut(chars(at - 2..at), chars(at..at + 3));
        raw.zip(normal).is_some_and(|(raw, (before, after))| {
            !regex_syntax::is_word_character(after)
                && self.splitter.cut(before, after, &self.words).is_some()
                && !self.raw_tokens.minds_cut(raw.0, raw.1)
                && !self.normalized_tokens.minds_cut(before, after)
        })
    }
}

fn has_cut_shape(text: Text, at: usize) -> bool {
    let is = |at: usize, test: fn(char) -> bool| text.char_at(at).is_some_and(test);
    at >= 2
        && is(at, |c| SEPARATORS.contains(&c))
        && [at - 2, at - 1, at + 1, at + 2].iter().all(|&at| is(at, is_plain))
}
