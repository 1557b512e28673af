//! Finds added tokens in text.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Anchored, Input, Match, MatchKind, StartKind};
use foldhash::HashSet;
use memchr::memmem::Finder;
use regex_syntax::is_word_character;

use super::Verdict;
use crate::error::{Error, Result};
use crate::lexicon::Added;

struct Rule {
    id: u32,
    special: bool,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
}

const MOST_STARTS: usize = 3;

pub struct Matcher {
    automaton: Option<AhoCorasick>,
    /// The characters that patterns start with, if they are few. The automaton's own prefilter goes
    /// by bytes, and for DeepSeek's tokens picks one that Chinese is full of.
    starts: Vec<Finder<'static>>,
    rules: Vec<Rule>,
    /// Neighbours in some pattern, where the second is no letter or digit. `None` stands for the end
    /// of a pattern, and for the start of one that is `single_word`.
    edges: HashSet<(Option<char>, Option<char>)>,
}

impl Matcher {
    pub fn new<'a>(tokens: impl Iterator<Item = &'a Added>) -> Verdict<Self> {
        let (mut patterns, mut rules, mut edges) = (Vec::new(), Vec::new(), HashSet::default());
        for Added { id, token, pattern, .. } in tokens {
            let (special, single_word, lstrip, rstrip) = (token.special, token.single_word, token.lstrip, token.rstrip);
            patterns.push(pattern);
            rules.push(Rule { id: *id, special, single_word, lstrip, rstrip });
            let chars = single_word.then_some(None).into_iter().chain(pattern.chars().map(Some)).chain([None]);
            let pairs = chars.clone().zip(chars.skip(1));
            edges.extend(pairs.filter(|(_, after)| !after.is_some_and(|c| c.is_ascii_alphanumeric())));
        }
        let firsts = HashSet::from_iter(patterns.iter().filter_map(|pattern| pattern.chars().next()));
        let few = firsts.len() <= MOST_STARTS;
        let starts = firsts.iter().filter(|_| few).map(|c| Finder::new(&c.to_string()).into_owned()).collect();
        let kind = if few { StartKind::Anchored } else { StartKind::Unanchored };
        // Every change of the added tokens builds this again, and a DFA would take ten times as long.
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).start_kind(kind).kind(Some(AhoCorasickKind::ContiguousNFA));
        let build = || builder.prefilter(!few).build(&patterns);
        let automaton = (!patterns.is_empty()).then(build).transpose().map_err(|error| error.to_string())?;
        Ok(Self { automaton, starts, rules, edges })
    }

    /// The leftmost, longest matches, none overlapping another.
    #[inline]
    fn matches<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Match> + 'a {
        // Where each starting character occurs next, once it has been looked for.
        let (mut at, mut next) = (0, [None; MOST_STARTS]);
        std::iter::from_fn(move || {
            let automaton = self.automaton.as_ref()?;
            if self.starts.is_empty() {
                return automaton.find(Input::new(text).range(at..)).inspect(|found| at = found.end());
            }
            loop {
                let places = self.starts.iter().zip(&mut next).map(|(finder, next)| {
                    let find = || finder.find(&text[at..]).map_or(text.len(), |offset| at + offset);
                    *next.insert(next.filter(|&place| place >= at).unwrap_or_else(find))
                });
                let start = places.min().filter(|&start| start < text.len())?;
                let found = automaton.find(Input::new(text).range(start..).anchored(Anchored::Yes));
                at = found.map_or(start + 1, |found| found.end());
                if found.is_some() {
                    return found;
                }
            }
        })
    }

    /// Whether a token could span a cut between two characters, or depend on what is across it.
    pub fn minds_cut(&self, before: char, after: char) -> bool {
        let (before, after) = (Some(before), Some(after));
        [(before, after), (before, None), (None, after)].iter().any(|edge| self.edges.contains(edge))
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
        for found in self.matches(text.as_bytes()) {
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
