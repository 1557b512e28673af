//! Regular expressions with Oniguruma's meaning: by a DFA where that is exact, else by Oniguruma itself.

mod classes;
mod dfa;
mod parse;
mod scan;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use onig::Regex;
use serde_json::Value;

use crate::error::{Error, Result};
use classes::Edges;
pub use classes::{Classes, Set};
use dfa::{ASK, DEAD, Dfa};
pub use parse::Node;
use parse::Parsed;
use scan::Scanner;
pub use scan::Stretches;

pub struct Pattern {
    /// Its text, or the name of one that is made of sets.
    pub source: String,
    regex: Option<Regex>,
    scanner: Option<Scanner>,
    asks: bool,
    /// These two are true where that is not known.
    pub nullable: bool,
    peeks_back: bool,
}

/// What is certain of the two characters at a cut that no match crosses.
pub struct Sides {
    pub before_in_match: bool,
    pub after_in_match: bool,
}

/// The latest patterns, since building one takes milliseconds and an edit of a pipeline keeps most of its own.
fn remembered(source: &str, regular: bool, build: impl FnOnce() -> Result<Pattern>) -> Result<Arc<Pattern>> {
    static LATEST: Mutex<VecDeque<Arc<Pattern>>> = Mutex::new(VecDeque::new());
    let same = |known: &&Arc<Pattern>| known.source == source && known.regex.is_some() == regular;
    if let Some(known) = LATEST.try_lock().ok().and_then(|latest| latest.iter().find(same).cloned()) {
        return Ok(known);
    }
    let pattern = Arc::new(build()?);
    if let Ok(mut latest) = LATEST.try_lock() {
        latest.truncate(63);
        latest.push_front(pattern.clone());
    }
    Ok(pattern)
}

impl Classes {
    /// Gives each character the number of the first of `sets` that holds it, or else `otherwise`.
    pub fn numbered(sets: &[(&str, u8)], otherwise: u8) -> Self {
        let sources = || sets.iter().map(|&(source, _)| source);
        let edges = parse::parse(&String::from_iter(sources())).expect("the syntax is common").edges;
        let each = Vec::from_iter(sources().map(|source| Set::Source(source.into())));
        let Self { memberships, runs, .. } = Self::new(&each, edges).expect("the sets are few");
        let number = |class: u8| sets.get(memberships[usize::from(class)].trailing_zeros() as usize).map(|set| set.1);
        Self::of_runs(
            Vec::new(),
            runs.iter().map(|&(first, class)| (first, number(class).unwrap_or(otherwise))).collect(),
        )
    }
}

impl Pattern {
    pub fn new(source: &str) -> Result<Arc<Self>> {
        remembered(source, true, || {
            let regex = Regex::new(source).map_err(|error| Error::Value(format!("the pattern {source:?}: {error}")))?;
            Ok(Self::build(source, Some(regex), parse::parse(source)))
        })
    }

    /// From the `pattern` in a step's JSON.
    pub fn of_json(pattern: &Value) -> Result<Arc<Self>> {
        match pattern["String"].as_str() {
            Some(literal) => Self::new(&regex_syntax::escape(literal)),
            None => Self::new(pattern["Regex"].as_str().unwrap_or_default()),
        }
    }

    /// One that the crate has as Rust code. `name` must say which.
    pub fn of_sets(name: &str, make: impl FnOnce() -> (Node, Vec<Set>)) -> Result<Arc<Self>> {
        remembered(name, false, || {
            let (root, sets) = make();
            Ok(Self::build(name, None, Some(Parsed { root, sets, edges: Edges::default(), peeks_far_back: false })))
        })
    }

    fn build(source: &str, regex: Option<Regex>, parsed: Option<Parsed>) -> Self {
        let mut pattern =
            Self { source: source.into(), regex, scanner: None, asks: true, nullable: true, peeks_back: true };
        if let Some(Parsed { root, sets, edges, peeks_far_back }) = parsed {
            (pattern.nullable, pattern.peeks_back) = (root.nullable(), peeks_far_back || root.peeks_back());
            pattern.scanner = Classes::new(&sets, edges).map(|classes| Scanner::new(Dfa::new(&root, classes)));
            pattern.asks = pattern.dfa().is_none_or(Dfa::asks);
        }
        pattern
    }

    fn dfa(&self) -> Option<&Dfa> {
        self.scanner.as_ref().map(|scanner| &scanner.dfa)
    }

    pub fn describe(&self) -> String {
        match (&self.regex, &self.scanner) {
            (None, _) => self.source.clone(),
            (_, None) => "a pattern that Oniguruma runs".into(),
            _ if self.asks => "a pattern that a DFA runs, with Oniguruma for some matches".into(),
            _ => "a pattern that a DFA runs".into(),
        }
    }

    /// `text` must not be empty.
    #[inline]
    pub fn scan(&self, text: &str, out: &mut Stretches) {
        scan::scan(self.scanner.as_ref(), self.regex.as_ref(), text, out);
    }

    /// No match starts in any part of `text` before this.
    #[inline]
    pub fn first_candidate(&self, text: &[u8]) -> usize {
        self.scanner.as_ref().filter(|_| !self.nullable).map_or(0, |scanner| scanner.first_candidate(text))
    }

    pub fn is_regular(&self) -> bool {
        self.regex.is_some()
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.source == other.source || self.dfa().zip(other.dfa()).is_some_and(|(ours, theirs)| ours.equals(theirs))
    }

    /// Whether `c` can be part of a match, or be looked at by one.
    pub fn concerns(&self, c: char) -> bool {
        self.dfa().is_none_or(|dfa| dfa.classes.memberships[dfa.classes.of(c)] != 0)
    }

    /// `Some` if, in any text, the matches on each side of these two characters are the same when it is cut between them.
    pub fn cut(&self, before: char, after: char) -> Option<Sides> {
        let dfa = self.dfa().filter(|_| !self.nullable && !self.peeks_back)?;
        let (left, right) = (dfa.classes.of(before), dfa.classes.of(after));
        let ends_as_at_the_end = |state: u16| {
            let (seeing, at_end) = (dfa.step(state, right), dfa.step(state, dfa.end()));
            seeing.next == DEAD && seeing.matched == at_end.matched
        };
        let holds = match self.asks {
            // Nothing gets past a character that no part of the pattern takes.
            true => !self.concerns(before),
            false => dfa
                .states()
                .map(|state| dfa.step(state, left).next)
                .filter(|&next| next != DEAD)
                .all(ends_as_at_the_end),
        };
        let always_matches = |class: usize| {
            let state = dfa.step(dfa.start(dfa.end()), class).next;
            state < ASK && (0..=dfa.end()).all(|next| dfa.step(state, next).matched)
        };
        holds.then(|| Sides { before_in_match: always_matches(left), after_in_match: always_matches(right) })
    }
}
