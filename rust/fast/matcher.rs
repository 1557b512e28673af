//! Finds added tokens in text.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Anchored, Input, Match, MatchKind, StartKind};
use foldhash::HashSet;
use memchr::memmem::Finder;
use regex_syntax::is_word_character;

use super::Verdict;
use crate::error::{Error, Result};
use crate::lexicon::{Added, distinct};

const MOST_STARTS: usize = 3;
const SMALL_BYTES: usize = 512;

/// Tokens are often added one at a time, so the automaton of the earlier ones is kept while the
/// later ones are few beside them.
#[derive(Default)]
pub struct Matcher {
    earlier: Option<Arc<TokenSet>>,
    later: Option<TokenSet>,
}

struct TokenSet {
    given: Vec<Arc<Added>>,
    /// The first of those for each pattern.
    tokens: Vec<Arc<Added>>,
    automaton: AhoCorasick,
    /// The characters that patterns start with, if they are few. The automaton's own prefilter goes
    /// by bytes, and for DeepSeek's tokens picks one that Chinese is full of.
    starts: Vec<Finder<'static>>,
    /// The first byte of each of those.
    start_bytes: Option<[u8; MOST_STARTS]>,
    /// Neighbours in some pattern, where the second is no letter or digit. `None` stands for the end
    /// of a pattern, and for the start of one that is `single_word`.
    edges: HashSet<(Option<char>, Option<char>)>,
}

/// How far a search of one set has looked ahead.
#[derive(Default)]
struct Search {
    /// Where each starting character occurs next, once it has been looked for.
    starts: [Option<usize>; MOST_STARTS],
    /// The next match, once it has been looked for.
    found: Option<Option<Match>>,
}

impl TokenSet {
    fn new(given: &[&Arc<Added>]) -> Verdict<Option<Self>> {
        if given.is_empty() {
            return Ok(None);
        }
        let tokens = Vec::from_iter(distinct(given.iter().copied()).cloned());
        let (mut patterns, mut edges) = (Vec::new(), HashSet::default());
        for Added { token, pattern, .. } in tokens.iter().map(|added| added.as_ref()) {
            patterns.push(pattern);
            let chars = token.single_word.then_some(None).into_iter().chain(pattern.chars().map(Some)).chain([None]);
            let pairs = chars.clone().zip(chars.skip(1));
            edges.extend(pairs.filter(|(_, after)| !after.is_some_and(|c| c.is_ascii_alphanumeric())));
        }
        let firsts = HashSet::from_iter(patterns.iter().filter_map(|pattern| pattern.chars().next()));
        let few = firsts.len() <= MOST_STARTS;
        let starts = Vec::from_iter(firsts.iter().filter(|_| few).map(|c| Finder::new(&c.to_string()).into_owned()));
        let start_bytes =
            starts.first().map(|first| std::array::from_fn(|nth| starts.get(nth).unwrap_or(first).needle()[0]));
        let kind = if few { StartKind::Anchored } else { StartKind::Unanchored };
        // A DFA is twice as fast, and takes ten times as long to build.
        let is_small = few && patterns.iter().map(|pattern| pattern.len()).sum::<usize>() <= SMALL_BYTES;
        let engine = if is_small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).start_kind(kind).kind(Some(engine));
        let automaton = builder.prefilter(!few).build(&patterns).map_err(|error| error.to_string())?;
        let given = given.iter().copied().cloned().collect();
        Ok(Some(Self { given, tokens, automaton, starts, start_bytes, edges }))
    }

    #[inline]
    fn may_match(&self, text: &[u8]) -> bool {
        self.start_bytes.is_none_or(|[one, two, three]| memchr::memchr3(one, two, three, text).is_some())
    }

    /// The leftmost, longest match from `at` on. `at` never goes back within one search.
    #[inline]
    fn next(&self, text: &[u8], at: usize, search: &mut Search) -> Option<(Range<usize>, &Added)> {
        let still_ahead = search.found.filter(|found| found.is_none_or(|found| found.start() >= at));
        let found = still_ahead.unwrap_or_else(|| self.find(text, at, &mut search.starts));
        search.found = Some(found);
        found.map(|found| (found.range(), &*self.tokens[found.pattern()]))
    }

    #[inline]
    fn find(&self, text: &[u8], mut at: usize, starts: &mut [Option<usize>]) -> Option<Match> {
        if self.starts.is_empty() {
            return self.automaton.find(Input::new(text).range(at..));
        }
        loop {
            let places = self.starts.iter().zip(&mut *starts).map(|(finder, next)| {
                let find = || finder.find(&text[at..]).map_or(text.len(), |offset| at + offset);
                *next.insert(next.filter(|&place| place >= at).unwrap_or_else(find))
            });
            let start = places.min().filter(|&start| start < text.len())?;
            let found = self.automaton.find(Input::new(text).range(start..).anchored(Anchored::Yes));
            if found.is_some() {
                return found;
            }
            at = start + 1;
        }
    }
}

impl Matcher {
    /// One for these tokens, in place of this one's.
    pub fn with<'a>(&self, tokens: impl Iterator<Item = &'a Arc<Added>>) -> Verdict<Self> {
        let tokens = Vec::from_iter(tokens);
        let kept = self.earlier.as_ref().filter(|set| {
            let count = set.given.len();
            (count..=count + count / 16).contains(&tokens.len())
                && set.given.iter().zip(&tokens).all(|(old, new)| Arc::ptr_eq(old, new))
        });
        Ok(match kept {
            Some(set) => Self { earlier: Some(set.clone()), later: TokenSet::new(&tokens[set.given.len()..])? },
            None => Self { earlier: TokenSet::new(&tokens)?.map(Arc::new), later: None },
        })
    }

    /// The leftmost, longest matches, none overlapping another.
    #[inline]
    fn matches<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (Range<usize>, &'a Added)> {
        let (mut at, mut searches) = (0, <[Search; 2]>::default());
        std::iter::from_fn(move || {
            let mut found = self.earlier.as_ref()?.next(text, at, &mut searches[0]);
            if let Some(later) = &self.later {
                let both = found.into_iter().chain(later.next(text, at, &mut searches[1]));
                found = both.min_by_key(|(range, _)| (range.start, Reverse(range.end)));
            }
            found.inspect(|(range, _)| at = range.end)
        })
    }

    /// Whether a token could span a cut between two characters, or depend on what is across it.
    pub fn minds_cut(&self, before: char, after: char) -> bool {
        let (before, after) = (Some(before), Some(after));
        let mut sets = self.earlier.as_deref().into_iter().chain(&self.later);
        sets.any(|set| [(before, after), (before, None), (None, after)].iter().any(|edge| set.edges.contains(edge)))
    }

    /// Calls `each` with every non-empty range of the text, and its id if it is a token.
    #[inline(always)]
    pub fn split(
        &self,
        text: &str,
        split_special_tokens: bool,
        mut each: impl FnMut(Range<usize>, Option<u32>) -> Result<()>,
    ) -> Result<()> {
        // Most texts have none, and setting up a search would be much of a short call.
        let may_match = |set: &TokenSet| set.may_match(text.as_bytes());
        if text.is_empty()
            || self.earlier.as_deref().is_some_and(may_match)
            || self.later.as_ref().is_some_and(may_match)
        {
            self.search(text, split_special_tokens, each)
        } else {
            each(0..text.len(), None)
        }
    }

    #[inline(never)]
    fn search(
        &self,
        text: &str,
        split_special_tokens: bool,
        mut each: impl FnMut(Range<usize>, Option<u32>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        // Where the white space last skipped ends, so that a long run is read only once.
        let mut blank_until = 0;
        for (Range { mut start, mut end }, Added { id, token: rule, .. }) in self.matches(text.as_bytes()) {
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
                each(start..end, Some(*id))?;
            }
            done = end;
        }
        if done < text.len() { each(done..text.len(), None) } else { Ok(()) }
    }
}
