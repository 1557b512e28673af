//! Normalizers as plain functions of a string.

mod char_map;

use tokenizers::NormalizerWrapper;

use super::Verdict;
use char_map::CharMap;

enum Step {
    Chars(Box<CharMap>),
    Replace {
        from: String,
        to: String,
    },
    /// Replaces each run of two or more spaces.
    Squeeze(String),
    Prepend(String),
    Strip {
        left: bool,
        right: bool,
    },
}

pub struct Normalizer(Vec<Step>, Verdict<()>, Option<NormalizerWrapper>);

impl Normalizer {
    pub fn new(json: &serde_json::Value) -> crate::error::Result<Self> {
        let (mut steps, normalizer) =
            (Vec::new(), serde_json::from_str::<Option<NormalizerWrapper>>(&json.to_string())?);
        let verdict = normalizer.iter().try_for_each(|normalizer| flatten(normalizer, &mut steps));
        Ok(Self(steps, verdict, normalizer))
    }

    pub fn verdict(&self) -> Verdict<()> {
        self.1.clone()
    }

    pub fn normalized(&self, text: &str) -> String {
        self.2.as_ref().map_or_else(|| text.into(), |normalizer| char_map::by_crate(normalizer, text))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn leaves_no_space(&self) -> bool {
        matches!(self.0.last(), Some(Step::Replace { from, to }) if from == " " && !to.contains(' '))
    }

    /// The normalized text, or `None` if it is `text` itself. `continued` text is not the start of one.
    #[inline]
    pub fn apply<'a>(&self, text: &str, continued: bool, buffers: &'a mut [String; 2]) -> Option<&'a str> {
        let ([current, next], mut changed) = (buffers, false);
        for step in &self.0 {
            next.clear();
            if step.apply(if changed { current } else { text }, continued, next) {
                std::mem::swap(current, next);
                changed = true;
            }
        }
        changed.then_some(current)
    }

    /// What stands on either side of a cut after normalizing, if no step looks across it.
    pub fn across_cut(&self, mut before: String, mut after: String) -> Option<(char, char)> {
        for step in &self.0 {
            let mut near = before.chars().chain(after.chars());
            let local = match step {
                Step::Chars(map) => near.all(|c| map.stands_alone(c)),
                Step::Replace { from, .. } => from.chars().count() == 1 || !near.any(|c| from.contains(c)),
                Step::Squeeze(_) | Step::Strip { .. } => {
                    !before.ends_with(char::is_whitespace) && !after.chars().skip(1).any(char::is_whitespace)
                }
                Step::Prepend(_) => true,
            };
            for side in [&mut before, &mut after] {
                let mut out = String::new();
                if step.apply(side, true, &mut out) {
                    *side = out;
                }
            }
            if !local || before.chars().count() < 2 || after.chars().count() < 3 {
                return None;
            }
        }
        Some((before.chars().next_back()?, after.chars().next()?))
    }
}

fn flatten(normalizer: &NormalizerWrapper, steps: &mut Vec<Step>) -> Verdict<()> {
    use NormalizerWrapper::*;
    let step = match normalizer {
        Sequence(sequence) => return sequence.as_ref().iter().try_for_each(|step| flatten(step, steps)),
        Prepend(step) if !step.prepend.is_empty() => Step::Prepend(step.prepend.clone()),
        StripNormalizer(step) => Step::Strip { left: step.strip_left, right: step.strip_right },
        Replace(step) => {
            let pattern = &serde_json::to_value(step).map_err(|error| error.to_string())?["pattern"];
            match (pattern["String"].as_str(), pattern["Regex"].as_str()) {
                (Some(from), _) if !from.is_empty() => Step::Replace { from: from.into(), to: step.content.clone() },
                (_, Some(" {2,}")) => Step::Squeeze(step.content.clone()),
                _ => return Err(format!("the normalizer replaces the pattern {pattern}")),
            }
        }
        Prepend(_) | ByteLevel(_) => return Err("the normalizer is ByteLevel or an empty Prepend".into()),
        _ => Step::Chars(Box::new(CharMap::new(normalizer.clone()))),
    };
    steps.push(step);
    Ok(())
}

impl Step {
    /// Writes the result to `out`, or returns false if the text stays as it is.
    fn apply(&self, text: &str, continued: bool, out: &mut String) -> bool {
        match self {
            Self::Chars(map) => map.apply(text, out),
            Self::Replace { from, to } => replace(text, from, to, out),
            Self::Squeeze(to) => {
                let mut rest = text;
                while let Some((kept, later)) = rest.split_once("  ") {
                    out.extend([kept, to]);
                    rest = later.trim_start_matches(' ');
                }
                finish(rest, text, out)
            }
            Self::Prepend(_) if continued || text.is_empty() => false,
            Self::Prepend(prefix) => {
                out.extend([prefix, text]);
                true
            }
            Self::Strip { left, right } => {
                let rest = if *left && !continued { text.trim_start() } else { text };
                finish(if *right { rest.trim_end() } else { rest }, text, out)
            }
        }
    }
}

/// Appends `text` with `from` replaced, or returns false if there is no `from` in it.
pub fn replace(text: &str, from: &str, to: &str, out: &mut String) -> bool {
    let mut done = 0;
    for at in memchr::memmem::find_iter(text.as_bytes(), from) {
        out.push_str(&text[done..at]);
        out.push_str(to);
        done = at + from.len();
    }
    finish(&text[done..], text, out)
}

/// Appends what is left of a text, unless that is all of it.
pub fn finish(rest: &str, text: &str, out: &mut String) -> bool {
    let changed = rest.len() < text.len();
    if changed {
        out.push_str(rest);
    }
    changed
}
