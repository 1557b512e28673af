//! Finds added tokens in text.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use regex_syntax::is_word_character;

use super::Verdict;
use crate::{AddedSpec, Error, Result};

struct Rule {
    id: u32,
    special: bool,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
}

pub struct Matcher {
    automaton: Option<AhoCorasick>,
    rules: Vec<Rule>,
    /// All patterns, each followed by `END`, and preceded by `WORD` if it is `single_word`.
    catalogue: String,
}

const END: char = '\0';
const WORD: char = '\u{1}';

impl Matcher {
    pub fn new<'a>(tokens: impl Iterator<Item = (&'a str, &'a AddedSpec)>) -> Verdict<Self> {
        let (mut patterns, mut rules, mut catalogue) = (Vec::new(), Vec::new(), String::new());
        for (pattern, AddedSpec { id, token, .. }) in tokens {
            let (special, single_word, lstrip, rstrip) = (token.special, token.single_word, token.lstrip, token.rstrip);
            patterns.push(pattern);
            rules.push(Rule { id: *id, special, single_word, lstrip, rstrip });
            catalogue.extend(single_word.then_some(WORD).into_iter().chain(pattern.chars()).chain([END]));
        }
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&patterns);
        let automaton = (!patterns.is_empty()).then(build).transpose().map_err(|error| error.to_string())?;
        Ok(Self { automaton, rules, catalogue })
    }

    /// Whether a token could span a cut between two characters, or depend on what is across it.
    pub fn minds_cut(&self, before: char, after: char) -> bool {
        let listed = |pair: [char; 2]| self.catalogue.contains(&String::from_iter(pair));
        listed([before, after]) || listed([before, END]) || listed([WORD, after])
    }

    /// Calls `each` with every non-empty range of the text, and its id if it is a token.
    #[inline]
    pub fn split(
        &self,
        text: &str,
        split_special_tokens: bool,
        mut each: impl FnMut(Range<usize>, Option<u32>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        // Where the white space last skipped ends, so that a long run is read only once.
        let mut blank_until = 0;
        for found in self.automaton.iter().flat_map(|automaton| automaton.find_iter(text)) {
            let (rule, Range { mut start, mut end }) = (&self.rules[found.pattern()], found.range());
            let neighbours = || text[..start].chars().next_back().into_iter().chain(text[end..].chars().next());
            if (rule.special && split_special_tokens) || (rule.single_word && neighbours().any(is_word_character)) {
                continue;
            }
            if rule.lstrip {
                start = done + text.get(done..start).map_or(0, |between| between.trim_end().len());
            }
            if rule.rstrip {
                blank_until = text.len() - text[end.max(blank_until)..].trim_start().len();
                end = blank_until;
            }
            if start > end {
                return Err(Error::Value("an added token with lstrip lies in the space another one stripped".into()));
            }
            if done < start {
                each(done..start, None)?;
            }
            if start < end {
                each(start..end, Some(rule.id))?;
            }
            done = end;
        }
        if done < text.len() { each(done..text.len(), None) } else { Ok(()) }
    }
}
