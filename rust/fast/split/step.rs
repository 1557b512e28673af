//! The steps that the crate's pre-tokenizers are made of. Each takes words and gives words.

use std::sync::Arc;

use regex_syntax::is_word_character;
use serde_json::Value;
use tokenizers::SplitDelimiterBehavior::{
    self as Behavior, Contiguous, Isolated, MergedWithNext, MergedWithPrevious, Removed,
};
use tokenizers::pre_tokenizers::unicode_scripts::UnicodeScripts;
use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};
use unicode_categories::UnicodeCategories;

use crate::bytes::places_of;
use crate::error::{Error, Result};
use crate::fast::draft::{Draft, Passage};
use crate::fast::pattern::{Node, Pattern, Set, Stretches};
use crate::fast::span::Span;

#[derive(Clone, Copy, PartialEq)]
pub enum Prefix {
    Never,
    /// Before the word that starts the input.
    First,
    Always,
}

pub enum Step {
    Divide(Division),
    Rewrite(Rewriting),
}

pub enum Division {
    Matches {
        pattern: Arc<Pattern>,
        behavior: Behavior,
        invert: bool,
    },
    /// A word starts at each mark, except after one of `glued`.
    Marks {
        mark: char,
        glued: Vec<char>,
    },
    Chunks(usize),
    Scripts,
}

pub enum Rewriting {
    /// Spaces become `mark`, and a word that does not start with it may get one.
    Mark {
        mark: char,
        prefix: Prefix,
    },
    Spell,
}

fn is_punctuation(c: char) -> bool {
    c.is_ascii_punctuation() || c.is_punctuation()
}

/// The steps of one pre-tokenizer that is not a sequence.
pub fn of(json: &Value) -> Result<Vec<Step>> {
    const PLANE_1_END: char = '\u{1ffff}';
    let matches = |pattern, behavior, invert| Step::Divide(Division::Matches { pattern, behavior, invert });
    let single = |name: &str, test: &dyn Fn(char) -> bool| {
        Pattern::of_sets(name, || (Node::Take(0), vec![Set::of(test, PLANE_1_END)]))
    };
    let behavior = || serde_json::from_value(json["behavior"].clone());
    let letter = |key: &str| json[key].as_str().and_then(|text| text.chars().next()).unwrap_or_default();
    let run = |set| Node::Take(set).repeated(1, None);
    // Words of set 0, and of what is in neither it nor white space.
    let words = |name, root, test: fn(char) -> bool, last| {
        let sets = || vec![Set::of(test, last), Set::of(|c| (c > last || !test(c)) && !c.is_whitespace(), char::MAX)];
        Ok::<_, Error>(vec![matches(Pattern::of_sets(name, || (root, sets()))?, Removed, true)])
    };
    Ok(match json["type"].as_str().unwrap_or_default() {
        "Split" => vec![matches(Pattern::of_json(&json["pattern"])?, behavior()?, json["invert"] == true)],
        "Punctuation" => vec![matches(single("punctuation", &is_punctuation)?, behavior()?, false)],
        "Digits" => {
            let behavior = if json["individual_digits"] == true { Isolated } else { Contiguous };
            vec![matches(single("digits", &char::is_numeric)?, behavior, false)]
        }
        "WhitespaceSplit" => vec![matches(single("white space", &char::is_whitespace)?, Removed, false)],
        "CharDelimiterSplit" => {
            let (delimiter, name) = (letter("delimiter"), format!("{:?}", letter("delimiter")));
            let pattern = Pattern::of_sets(&name, || (Node::Take(0), vec![Set::Ranges(vec![(delimiter, delimiter)])]))?;
            vec![matches(pattern, Removed, false)]
        }
        "Whitespace" => {
            words("white space and the ends of words", Node::Any(vec![run(0), run(1)]), is_word_character, '\u{effff}')?
        }
        "BertPreTokenizer" => {
            words("white space and punctuation", Node::Any(vec![Node::Take(0), run(1)]), is_punctuation, PLANE_1_END)?
        }
        "FixedLength" => vec![Step::Divide(Division::Chunks(json["length"].as_u64().unwrap_or(0) as usize))],
        "UnicodeScripts" => vec![Step::Divide(Division::Scripts)],
        "Metaspace" => {
            let prefix = match json["prepend_scheme"].as_str() {
                Some("never") => Prefix::Never,
                Some("first") => Prefix::First,
                _ => Prefix::Always,
            };
            let mark = letter("replacement");
            let divide = (json["split"] != false).then(|| Step::Divide(Division::Marks { mark, glued: Vec::new() }));
            [Step::Rewrite(Rewriting::Mark { mark, prefix })].into_iter().chain(divide).collect()
        }
        "ByteLevel" => {
            let mut steps = Vec::new();
            if json["add_prefix_space"] == true {
                steps.push(Step::Rewrite(Rewriting::Mark { mark: ' ', prefix: Prefix::Always }));
            }
            if json["use_regex"] != false {
                steps.push(matches(Pattern::new(super::patterns::GPT2)?, Isolated, false));
            }
            steps.push(Step::Rewrite(Rewriting::Spell));
            steps
        }
        other => return Err(Error::Value(format!("the pre-tokenizer {other:?} is not known"))),
    })
}

/// What a step does at a cut, in any text. Either way its words on each side are as in the whole text.
#[derive(PartialEq)]
pub enum AtCut {
    /// A word always ends there.
    Divides,
    /// A word may go on across it.
    Passes,
}

impl Division {
    pub fn describe(&self) -> String {
        match self {
            Self::Matches { pattern, .. } => pattern.describe(),
            Self::Marks { mark, .. } => format!("{mark:?}"),
            Self::Chunks(length) => format!("every {length} characters"),
            Self::Scripts => "changes of script, which the tokenizers crate finds".into(),
        }
    }

    pub fn at_cut(&self, before: char, after: char) -> Option<AtCut> {
        let divides = match self {
            Self::Matches { pattern, behavior, invert } => {
                let sides = pattern.cut(before, after)?;
                match (behavior, invert) {
                    (Isolated | Removed, _) => sides.before_in_match || sides.after_in_match,
                    (MergedWithPrevious, false) | (MergedWithNext, true) => sides.before_in_match,
                    (MergedWithNext, false) | (MergedWithPrevious, true) => sides.after_in_match,
                    (Contiguous, _) => false,
                }
            }
            Self::Marks { mark, glued } => after == *mark && !glued.contains(&before),
            Self::Chunks(_) | Self::Scripts => return None,
        };
        Some(if divides { AtCut::Divides } else { AtCut::Passes })
    }

    #[inline]
    pub fn apply(&self, text: &str, words: &[Span], stretches: &mut Stretches, out: &mut Vec<Span>) {
        let texts = words.iter().map(|word| (word.start as usize, &text[word.range()]));
        match self {
            Self::Matches { pattern, behavior, invert } => {
                let mut candidate = None;
                for (base, own) in texts {
                    // Looked for across words, since most may have none.
                    let find = || base + pattern.first_candidate(&text.as_bytes()[base..]);
                    if *candidate.insert(candidate.filter(|&at| at >= base).unwrap_or_else(find)) < base + own.len() {
                        pattern.scan(own, stretches);
                        gather(stretches, base as u32, *behavior, *invert, out);
                    } else if !(*behavior == Removed && *invert) {
                        out.push(Span::new(base, base + own.len()));
                    }
                }
            }
            Self::Marks { mark, glued } => split_at_marks(text, words, *mark, glued, out),
            Self::Chunks(length) => {
                for (base, own) in texts {
                    let starts = own.char_indices().map(|(at, _)| base + at).step_by(*length);
                    let ends = starts.clone().skip(1).chain([base + own.len()]);
                    out.extend(starts.zip(ends).map(|(start, end)| Span::new(start, end)));
                }
            }
            Self::Scripts => {
                for (base, own) in texts {
                    crate::memory::claim(own.len(), 200);
                    let mut parts = PreTokenizedString::from(own);
                    UnicodeScripts.pre_tokenize(&mut parts).unwrap_or_else(|error| Error::from(error).throw());
                    let parts = parts.get_splits(OffsetReferential::Original, OffsetType::Byte);
                    out.extend(parts.into_iter().map(|(_, (start, end), _)| Span::new(base + start, base + end)));
                }
            }
        }
    }
}

/// Makes words of a word's stretches, as `behavior` says.
#[inline]
fn gather(stretches: &Stretches, base: u32, behavior: Behavior, invert: bool, out: &mut Vec<Span>) {
    let all = stretches.iter().map(|(start, end, matched)| (Span { start, end }.shifted(base), matched != invert));
    let mut len = out.len();
    out.resize(len + all.size_hint().0, Span::default());
    if let Isolated | Removed = behavior {
        for (word, delimits) in all {
            out[len] = word;
            len += usize::from((word.start < word.end) & !(delimits & (behavior == Removed)));
        }
        return out.truncate(len);
    }
    let (first, mut last_delimits) = (len, None);
    for (word, delimits) in all {
        let joins = match behavior {
            Contiguous => last_delimits == Some(delimits),
            MergedWithPrevious => last_delimits == Some(false) && delimits,
            _ => last_delimits == Some(true) && !delimits,
        };
        // An empty word is dropped by being joined too.
        if joins || (len > first && out[len - 1].start == out[len - 1].end) {
            out[len - 1].end = word.end;
        } else {
            out[len] = word;
            len += 1;
        }
        last_delimits = Some(delimits);
    }
    out.truncate(len - usize::from(out[len - 1].start == out[len - 1].end));
}

#[expect(clippy::manual_pattern_char_comparison, reason = "given a `char`, `starts_with` calls `memcmp`")]
fn split_at_marks(text: &str, words: &[Span], mark: char, glued: &[char], out: &mut Vec<Span>) {
    let lead = mark.encode_utf8(&mut [0; 4]).as_bytes()[0];
    let (mut words, mut rest) = (words.iter().copied(), Span::default());
    for at in places_of(lead, text.as_bytes()) {
        while at >= rest.end as usize {
            out.extend((rest.end > 0).then_some(rest));
            let Some(word) = words.next() else { return };
            rest = word;
        }
        if at > rest.start as usize && text[at..].starts_with(|c| c == mark) && !text[..at].ends_with(glued) {
            out.push(Span::new(rest.start as usize, at));
            rest.start = at as u32;
        }
    }
    out.extend((rest.end > 0).then_some(rest).into_iter().chain(words));
}

impl Rewriting {
    /// Writes the words to `draft`. `prefixed` says whether one that starts at a byte is given a mark.
    pub fn apply(
        &self,
        source: Passage,
        words: &[Span],
        prefixed: impl Fn(Prefix, usize) -> bool,
        draft: &mut Draft,
        out: &mut Vec<Span>,
    ) {
        for word in words {
            let (own, start) = (source.slice(word.range()), draft.text.len());
            match *self {
                Self::Spell => draft.spell(own),
                Self::Mark { mark, prefix } => {
                    let mut encoded = [0; 4];
                    let marked = &*mark.encode_utf8(&mut encoded);
                    if prefixed(prefix, word.start as usize) && !own.text.starts_with([' ', mark]) {
                        draft.put(marked, own, 0);
                    }
                    if mark == ' ' || (words.len() > 1 && !own.text.as_bytes().contains(&b' ')) {
                        draft.keep(own);
                    } else {
                        draft.replace(own, " ", marked);
                    }
                }
            }
            if draft.text.len() > super::MAX_BYTES {
                Error::Value("a text without an added token grows past 1 GiB".into()).throw();
            }
            out.push(Span::new(start, draft.text.len()));
        }
    }
}
