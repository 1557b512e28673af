//! Normalizers as plain functions of a string.

mod char_map;

use std::sync::Arc;

use serde_json::Value;

use super::draft::{Draft, Passage};
use super::pattern::{Pattern, Stretches};
use crate::error::Result;
use char_map::CharMap;

enum Edit {
    Chars(Box<CharMap>),
    Replace { from: String, to: String },
    ReplaceMatches { pattern: Arc<Pattern>, to: String },
    Prepend(String),
    Strip { left: bool, right: bool },
    Spell,
}

pub struct Normalizer(Vec<Edit>);

#[derive(Default)]
pub struct NormalizeScratch {
    drafts: [Draft; 2],
    stretches: Stretches,
}

impl NormalizeScratch {
    pub fn largest(&self) -> usize {
        self.drafts[0].bytes().max(self.drafts[1].bytes()).max(self.stretches.bytes())
    }
}

impl Normalizer {
    pub fn new(json: &Value) -> Result<Self> {
        super::steps(json, "normalizers").into_iter().map(Edit::new).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a step may put text before the first character. The crate gives that no origin.
    pub fn inserts_at_start(&self) -> bool {
        self.0.iter().any(Edit::inserts_at_start)
    }

    /// Whether a later step then goes by origins, on which the crate repeats text or panics.
    pub fn rewrites_inserted_text(&self) -> bool {
        let mut later = self.0.iter().skip_while(|step| !step.inserts_at_start());
        later.any(|step| matches!(step, Edit::Chars(_) | Edit::Strip { .. } | Edit::Spell))
    }

    pub fn normalized(&self, text: &str) -> String {
        self.apply(Passage::plain(text), false, &mut NormalizeScratch::default()).text.to_owned()
    }

    /// `continued` text is not the start of one.
    #[inline]
    pub fn apply<'a>(&self, source: Passage<'a>, continued: bool, scratch: &'a mut NormalizeScratch) -> Passage<'a> {
        let (NormalizeScratch { drafts: [current, next], stretches }, mut changed) = (scratch, false);
        for step in &self.0 {
            next.clear();
            if step.apply(if changed { current.passage(source) } else { source }, continued, stretches, next) {
                std::mem::swap(current, next);
                changed = true;
            }
        }
        if changed { current.passage(source) } else { source }
    }

    /// What stands on either side of a cut after normalizing, if no step looks across it.
    pub fn across_cut(&self, mut before: String, mut after: String) -> Option<(char, char)> {
        for step in &self.0 {
            let mut near = before.chars().chain(after.chars());
            let local = match step {
                Edit::Chars(map) => near.all(|c| map.stands_alone(c)),
                Edit::Replace { from, .. } => from.chars().count() == 1 || !near.any(|c| from.contains(c)),
                Edit::ReplaceMatches { pattern, .. } => {
                    let mut around = before.chars().chain(after.chars().skip(1));
                    pattern.cut(before.chars().next_back()?, after.chars().next()?).is_some()
                        && !around.any(|c| pattern.concerns(c))
                }
                Edit::Strip { .. } => {
                    !before.ends_with(char::is_whitespace) && !after.chars().skip(1).any(char::is_whitespace)
                }
                Edit::Prepend(_) | Edit::Spell => true,
            };
            for side in [&mut before, &mut after] {
                let mut out = Draft::default();
                if step.apply(Passage::plain(side), true, &mut Stretches::default(), &mut out) {
                    *side = out.text;
                }
            }
            if !local || before.chars().count() < 2 || after.chars().count() < 3 {
                return None;
            }
        }
        Some((before.chars().next_back()?, after.chars().next()?))
    }
}

impl Edit {
    fn new(json: &Value) -> Result<Self> {
        let string = |key: &str| json[key].as_str().unwrap_or_default().to_owned();
        Ok(match (json["type"].as_str().unwrap_or_default(), json["pattern"]["String"].as_str()) {
            ("Prepend", _) => Self::Prepend(string("prepend")),
            ("Strip", _) => Self::Strip { left: json["strip_left"] == true, right: json["strip_right"] == true },
            ("ByteLevel", _) => Self::Spell,
            ("Replace", Some(from)) if !from.is_empty() => Self::Replace { from: from.into(), to: string("content") },
            ("Replace", _) => {
                Self::ReplaceMatches { pattern: Pattern::of_json(&json["pattern"])?, to: string("content") }
            }
            _ => Self::Chars(Box::new(CharMap::new(serde_json::from_str(&json.to_string())?))),
        })
    }

    fn inserts_at_start(&self) -> bool {
        match self {
            Self::ReplaceMatches { pattern, to } => pattern.nullable && !to.is_empty(),
            Self::Prepend(prefix) => prefix.is_empty(),
            _ => false,
        }
    }

    /// Writes the result to `out`, or returns false if the text stays as it is.
    fn apply(&self, source: Passage, continued: bool, stretches: &mut Stretches, out: &mut Draft) -> bool {
        let text = source.text;
        match self {
            _ if text.is_empty() => return false,
            Self::Chars(map) => return map.apply(source, out),
            Self::Replace { from, .. } if !text.contains(from.as_str()) => return false,
            Self::Replace { from, to } => out.replace(source, from, to),
            Self::ReplaceMatches { pattern, .. } if pattern.first_candidate(text.as_bytes()) == text.len() => {
                return false;
            }
            Self::ReplaceMatches { pattern, to } => {
                pattern.scan(text, stretches);
                for (start, end, matched) in stretches.iter() {
                    match matched {
                        true => out.put(to, source, end.saturating_sub(1) as usize),
                        false => out.keep(source.slice(start as usize..end as usize)),
                    }
                }
            }
            Self::Prepend(_) if continued => return false,
            Self::Prepend(prefix) => {
                out.put(prefix, source, 0);
                out.keep(source);
            }
            Self::Strip { left, right } => {
                let rest = if *left && !continued { text.trim_start() } else { text };
                let (start, len) = (text.len() - rest.len(), if *right { rest.trim_end() } else { rest }.len());
                if len == text.len() {
                    return false;
                }
                out.keep(source.slice(start..start + len));
            }
            Self::Spell => out.spell(source),
        }
        true
    }
}
