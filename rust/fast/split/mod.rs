//! Pre-tokenizers: normalized text to words.

mod disguise;
mod simd;

use std::hash::BuildHasher;
use std::sync::LazyLock;

use bitcannon::{Span, regexes};
use serde_json::Value;
use unicode_categories::UnicodeCategories;

use super::normalize::{Normalizer, replace};
use super::{Verdict, Words};
use simd::Pattern;

/// SentencePiece's stand-in for a space.
pub const MARK: char = '▁';
const MARK_STR: &str = "▁";

/// Long text is split in blocks of about this size, which keeps the buffers in the CPU's cache.
const BLOCK: usize = 8 << 10;

/// What the model's smallest tokens are.
#[derive(Clone, Copy, PartialEq)]
pub enum Alphabet {
    Bytes,
    Chars,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Start,
    AfterToken,
    /// The text continues one that early stopping cut, so nothing is put before it.
    AfterCut,
}

#[derive(Clone, Copy, Hash, PartialEq)]
enum Prefix {
    Never,
    First,
    Always,
}

#[derive(Hash)]
enum Rule {
    Pattern(Pattern),
    Bert,
    /// WhitespaceSplit, then Metaspace.
    MarkedWords,
    /// A word starts at each mark, except after one of `glued`. `Metaspace` writes the marks first.
    Marks {
        metaspace: bool,
        glued: Vec<char>,
    },
    Whole {
        metaspace: bool,
    },
}

pub struct Splitter {
    rule: Rule,
    prefix: Prefix,
    /// Whether the model is given the whole text, so that any cut is the model's to judge.
    unsplit: bool,
    tag: u64,
}

#[derive(Default)]
pub struct SplitScratch {
    text: String,
    spans: Vec<Span>,
    pattern: simd::SimdScratch,
}

impl SplitScratch {
    pub fn largest(&self) -> usize {
        self.text.capacity().max(size_of::<Span>() * self.spans.capacity()).max(self.pattern.largest())
    }
}

fn steps(pre_tokenizer: &Value) -> Vec<&Value> {
    match &pre_tokenizer["pretokenizers"] {
        Value::Array(sequence) => sequence.iter().flat_map(steps).collect(),
        _ => Vec::from_iter((!pre_tokenizer.is_null()).then_some(pre_tokenizer)),
    }
}

impl Alphabet {
    pub fn of(pre_tokenizer: &Value) -> Self {
        if steps(pre_tokenizer).iter().any(|step| step["type"] == "ByteLevel") { Self::Bytes } else { Self::Chars }
    }
}

/// The pattern of some `Split`s, or of `Digits`, and a `ByteLevel` after them.
fn byte_level(splits: &[&Value], last: &Value) -> Option<Pattern> {
    let digits = matches!(splits, [step] if step["type"] == "Digits" && step["individual_digits"] == true);
    let mut patterns = Vec::new();
    for split in splits.iter().filter(|_| !digits) {
        let isolates = split["type"] == "Split" && split["behavior"] == "Isolated" && split["invert"] == false;
        patterns.push(split["pattern"]["Regex"].as_str().filter(|_| isolates)?);
    }
    patterns.extend((last["use_regex"] == true).then_some(regexes::GPT2));
    // After a Split, the prefix space would go before every word.
    let pattern = Pattern::of(&patterns).filter(|_| splits.is_empty() || last["add_prefix_space"] == false)?;
    Some(if digits { Pattern::Gpt2AndDigits } else { pattern })
}

impl Splitter {
    pub fn new(pre_tokenizer: &Value, normalizer: &Normalizer, words: &Words) -> Verdict<Self> {
        let steps = steps(pre_tokenizer);
        let names: Vec<&str> = steps.iter().map(|step| step["type"].as_str().unwrap_or_default()).collect();
        let unknown = || format!("the pre-tokenizer ({}) has a shape or pattern that is not known", names.join(", "));
        let last = steps.last().copied().unwrap_or(&Value::Null);
        let prefix = match last["prepend_scheme"].as_str() {
            _ if last["add_prefix_space"] == true => Prefix::Always,
            Some("always") => Prefix::Always,
            // "First" goes by original offsets, which a normalizer can shift.
            Some("first") if !normalizer.is_empty() => return Err("Metaspace 'first' follows a normalizer".into()),
            Some("first") => Prefix::First,
            _ => Prefix::Never,
        };
        let (marks, splits) = (last["replacement"] == MARK_STR, last["split"] == true);
        let idle = last["pattern"]["String"] == " " && last["invert"] == false && normalizer.leaves_no_space();
        let (rule, unsplit) = match names[..] {
            [.., "ByteLevel"] => {
                (Rule::Pattern(byte_level(&steps[..steps.len() - 1], last).ok_or_else(unknown)?), false)
            }
            ["BertPreTokenizer"] => (Rule::Bert, false),
            ["WhitespaceSplit", "Metaspace"] if marks && splits && prefix == Prefix::Always => {
                (Rule::MarkedWords, false)
            }
            ["Metaspace"] if marks && splits => (Rule::Marks { metaspace: true, glued: Vec::new() }, false),
            ["Metaspace"] if marks => (Rule::unsplit(true, words), true),
            ["Split"] if idle => (Rule::unsplit(false, words), true),
            [] => (Rule::unsplit(false, words), true),
            _ => return Err(unknown()),
        };
        if let Rule::Bert = rule {
            LazyLock::force(&PUNCTUATION);
        }
        let tag = foldhash::quality::FixedState::default().hash_one((&rule, prefix));
        Ok(Self { rule, prefix, unsplit, tag })
    }

    pub fn name(&self) -> String {
        match self.rule {
            Rule::Pattern(pattern) => format!("the {pattern:?} pattern"),
            Rule::Bert => "BERT's splitting".into(),
            _ => "SentencePiece's splitting".into(),
        }
    }

    /// The same for two splitters of one vocabulary only if they split text in this place alike.
    pub fn tag(&self, place: Place) -> u64 {
        self.tag ^ u64::from(self.prefixes(place))
    }

    /// Whether words are byte for byte the text itself.
    pub fn is_verbatim(&self) -> bool {
        matches!(self.rule, Rule::Pattern(_)) && self.prefix == Prefix::Never
    }

    fn prefixes(&self, place: Place) -> bool {
        matches!(
            (self.prefix, place),
            (Prefix::Always, Place::Start | Place::AfterToken) | (Prefix::First, Place::Start)
        )
    }

    /// Whether the tokens on each side of a cut are independent. `after` is white space or a mark
    /// of punctuation.
    pub fn separates(&self, before: char, after: char, plain_before: bool, words: &Words) -> bool {
        let marked = |metaspace: bool, c: char| if metaspace && c == ' ' { MARK } else { c };
        match self.rule {
            Rule::Pattern(_) => plain_before && super::cut::SEPARATORS.contains(&after),
            Rule::Bert => after.is_whitespace() || is_punctuation(after),
            Rule::MarkedWords => after.is_whitespace(),
            Rule::Marks { metaspace, .. } if self.unsplit => {
                words.model.parts(marked(metaspace, before), marked(metaspace, after))
            }
            Rule::Marks { metaspace, .. } => marked(metaspace, after) == MARK,
            Rule::Whole { .. } => false,
        }
    }

    /// The text in parts that can be split on their own.
    pub fn blocks<'a>(&self, mut rest: &'a str) -> impl Iterator<Item = &'a str> {
        // These rules end a word between an ASCII letter or digit and white space.
        let cuttable = matches!(self.rule, Rule::Pattern(_) | Rule::Bert | Rule::MarkedWords);
        std::iter::from_fn(move || {
            let mut pairs = rest.as_bytes().get(BLOCK..).filter(|_| cuttable).unwrap_or_default().windows(2);
            let found = pairs.position(|pair| pair[0].is_ascii_alphanumeric() && matches!(pair[1], b' ' | b'\n'));
            let block;
            (block, rest) = rest.split_at(found.map_or(rest.len(), |at| BLOCK + at + 1));
            (!block.is_empty()).then_some(block)
        })
    }

    /// Calls `each` with one or more texts and their words.
    #[inline]
    pub fn split(&self, text: &str, place: Place, buffers: &mut SplitScratch, mut each: impl FnMut(&str, &[Span])) {
        let SplitScratch { text: rewritten, spans, pattern: pattern_buffers } = buffers;
        rewritten.clear();
        spans.clear();
        let text = match &self.rule {
            Rule::Pattern(pattern) => {
                let mut rest = text;
                if self.prefixes(place) && !text.starts_with(' ') {
                    rewritten.extend([" ", text]);
                    rest = rewritten;
                }
                return self.blocks(rest).for_each(|block| each(block, pattern.split(block, pattern_buffers)));
            }
            Rule::Bert => {
                split_bert(text, spans);
                text
            }
            Rule::MarkedWords => {
                for word in text.split_whitespace() {
                    rewritten.extend((!word.starts_with(MARK)).then_some(MARK));
                    rewritten.push_str(word);
                }
                split_marks(rewritten, &[], spans);
                rewritten
            }
            Rule::Marks { metaspace, glued } => {
                let text = if *metaspace { self.mark(text, place, rewritten) } else { text };
                split_marks(text, glued, spans);
                text
            }
            Rule::Whole { metaspace } => {
                let text = if *metaspace { self.mark(text, place, rewritten) } else { text };
                spans.push(span(0, text.len()));
                text
            }
        };
        each(text, spans);
    }

    fn mark<'a>(&self, text: &str, place: Place, out: &'a mut String) -> &'a str {
        out.extend((self.prefixes(place) && !text.starts_with([' ', MARK])).then_some(MARK));
        if !replace(text, " ", MARK_STR, out) {
            out.push_str(text);
        }
        out
    }
}

impl Rule {
    /// Text that the pipeline does not split is still cut into words where no merge can cross.
    fn unsplit(metaspace: bool, words: &Words) -> Self {
        words.model.glued_to_mark().map_or(Self::Whole { metaspace }, |glued| Self::Marks { metaspace, glued })
    }
}

pub fn span(start: usize, end: usize) -> Span {
    Span::new(start as u32, end as u32)
}

fn split_marks(text: &str, glued: &[char], spans: &mut Vec<Span>) {
    let mut start = 0;
    for at in memchr::memchr_iter(MARK_STR.as_bytes()[0], text.as_bytes()) {
        if at > 0 && text[at..].starts_with(MARK_STR) && !text[..at].ends_with(glued) {
            spans.push(span(start, at));
            start = at;
        }
    }
    spans.extend((start < text.len()).then(|| span(start, text.len())));
}

/// The Basic Multilingual Plane's answers, since the lookup is seven binary searches.
static PUNCTUATION: LazyLock<Vec<bool>> = LazyLock::new(|| {
    (0..0x1_0000)
        .map(|code| char::from_u32(code).is_some_and(|c| c.is_ascii_punctuation() || c.is_punctuation()))
        .collect()
});

fn is_punctuation(c: char) -> bool {
    PUNCTUATION.get(c as usize).copied().unwrap_or_else(|| c.is_punctuation())
}

fn split_bert(text: &str, spans: &mut Vec<Span>) {
    let mut start = 0;
    for (at, c) in text.char_indices().filter(|(_, c)| !c.is_ascii_alphanumeric()) {
        let blank = c.is_whitespace();
        if blank || is_punctuation(c) {
            spans.extend((start < at).then(|| span(start, at)));
            start = at + c.len_utf8();
            spans.extend((!blank).then(|| span(at, start)));
        }
    }
    spans.extend((start < text.len()).then(|| span(start, text.len())));
}
