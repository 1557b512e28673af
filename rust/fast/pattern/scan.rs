//! Runs a DFA over a text, match after match, with no branch at the end of an ordinary match.

use onig::{Regex, Region, SearchOptions};

use super::dfa::{ASK, DEAD, Dfa};
use crate::memory;

/// A text in stretches, each a match or what lies between two.
#[derive(Default)]
pub struct Stretches {
    /// Twice the start of each, plus one for a match. After `len` come rubbish and room.
    marks: Vec<u32>,
    len: usize,
}

impl Stretches {
    pub fn bytes(&self) -> usize {
        self.marks.capacity() * size_of::<u32>()
    }

    /// Each one's start, its end, and whether it is a match. Only a match can be empty.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32, bool)> {
        self.marks[..=self.len].windows(2).map(|pair| (pair[0] / 2, pair[1] / 2, pair[0] % 2 == 1))
    }

    fn push(&mut self, start: usize, matched: bool) {
        if matched || self.last_is_match() != Some(false) {
            self.marks[self.len] = 2 * start as u32 + u32::from(matched);
            self.len += 1;
        }
    }

    fn last_is_match(&self) -> Option<bool> {
        self.marks[..self.len].last().map(|mark| mark % 2 == 1)
    }
}

/// An entry of `Scanner::table` is the next row's offset above these two bits.
const STARTS_STRETCH: u32 = 2;
const STARTS_MATCH: u32 = 1;
/// The match has to go back, is empty, or is Oniguruma's.
const IRREGULAR: u32 = u32::MAX;

pub struct Scanner {
    pub dfa: Dfa,
    /// The DFA's rows, in which the end of a match leads straight into the next. After them comes a
    /// copy of each start state's, for when the last character was in no match.
    table: Vec<u32>,
    /// The bytes that may start a match.
    starters: [bool; 256],
}

enum Attempt {
    Match { end: usize },
    NoMatch,
    Ask,
}

impl Scanner {
    pub fn new(dfa: Dfa) -> Self {
        let row = |state: u16, in_gap: bool| {
            ((usize::from(state) + usize::from(in_gap) * dfa.states().len()) * dfa.end()) as u32 * 4
        };
        let begin = |start: u16, class: usize, in_gap: bool| match dfa.step(start, class) {
            step if step.matched || step.next == ASK => IRREGULAR,
            step if step.next == DEAD => row(dfa.start(class), true) | if in_gap { 0 } else { STARTS_STRETCH },
            step => row(step.next, false) | STARTS_STRETCH | STARTS_MATCH,
        };
        let mut table = Vec::new();
        for state in dfa.states() {
            table.extend((0..dfa.end()).map(|class| match dfa.step(state, class) {
                _ if dfa.is_start(state) => begin(state, class, false),
                step if step.next < ASK => row(step.next, false),
                step if step.next == DEAD && step.matched => begin(dfa.restarts[usize::from(state)], class, false),
                _ => IRREGULAR,
            }));
        }
        let starts = dfa.states().take_while(|&state| dfa.is_start(state));
        table.extend(starts.clone().flat_map(|start| (0..dfa.end()).map(move |class| begin(start, class, true))));
        let starts_match = |class| starts.clone().any(|start| begin(start, class, true) % 4 != 0);
        let mut starters = [false; 256];
        let ends = dfa.classes.runs.iter().skip(1).map(|run| run.0).chain([char::MAX]);
        for (&(first, _), end) in dfa.classes.runs.iter().zip(ends).filter(|(run, _)| starts_match(run.1.into())) {
            let lead = |c: char| usize::from(c.encode_utf8(&mut [0; 4]).as_bytes()[0]);
            starters[lead(first)..=lead(end) - usize::from(end.is_ascii())].fill(true);
        }
        Self { dfa, table, starters }
    }

    /// No match starts in `text` before this.
    pub fn first_candidate(&self, text: &[u8]) -> usize {
        let any = |block: &[u8]| block.iter().fold(false, |any, &byte| any | self.starters[usize::from(byte)]);
        let skipped = 16 * text.as_chunks::<16>().0.iter().take_while(|block| !any(*block)).count();
        skipped + text[skipped..].iter().take_while(|&&byte| !self.starters[usize::from(byte)]).count()
    }

    fn start_at(&self, text: &str, at: usize) -> u16 {
        self.dfa.start(text[..at].chars().next_back().map_or(self.dfa.end(), |c| self.dfa.classes.of(c)))
    }

    /// Takes ordinary matches from `from` on. Returns where the first other one would start, unless the text
    /// ends in a match, and how far it read.
    #[inline(always)]
    fn run(&self, text: &str, from: usize, out: &mut Stretches) -> (Option<usize>, usize) {
        let (dfa, in_gap) = (&self.dfa, out.last_is_match() == Some(false));
        let mut row = (usize::from(self.start_at(text, from)) + usize::from(in_gap) * dfa.states().len()) * dfa.end();
        let (marks, mut len, mut at) = (&mut out.marks[..], out.len, from);
        while at < text.len() {
            let (class, width) = dfa.classes.at(text, at);
            // Each step waits for `row`, so the class is added first.
            let entry = self.table[class..][row];
            if entry == IRREGULAR {
                break;
            }
            marks[len] = 2 * at as u32 + (entry & STARTS_MATCH);
            len += (entry & STARTS_STRETCH) as usize / 2;
            (row, at) = (entry as usize / 4, at + width);
        }
        out.len = len;
        let state = (row as u32 / dfa.end() as u32) as u16;
        if !dfa.states().contains(&state) || dfa.is_start(state) {
            return (Some(at), at);
        }
        if at == text.len() && dfa.step(state, dfa.end()).matched {
            return (None, at);
        }
        out.len -= 1;
        (Some(out.marks[out.len] as usize / 2), at)
    }

    /// The match that starts at `start`, and how far it read.
    fn attempt(&self, text: &str, start: usize) -> (Attempt, usize) {
        let (mut state, mut at, mut found) = (self.start_at(text, start), start, Attempt::NoMatch);
        loop {
            let (class, width) = if at < text.len() { self.dfa.classes.at(text, at) } else { (self.dfa.end(), 0) };
            let step = self.dfa.step(state, class);
            if step.matched {
                found = Attempt::Match { end: at };
            }
            match step.next {
                DEAD => return (found, at),
                ASK => return (Attempt::Ask, at),
                next => (state, at) = (next, at + width),
            }
        }
    }
}

/// Finds the matches as the crate's iterator over `regex` does, by the scanner wherever that can.
#[inline]
pub fn scan(mut scanner: Option<&Scanner>, regex: Option<&Regex>, text: &str, out: &mut Stretches) {
    if out.marks.len() < 2 * text.len() + 3 {
        memory::claim(text.len(), 8);
        out.marks = vec![0; 2 * text.len() + 3];
    }
    out.len = 0;
    let (mut at, mut reread, mut region) = (0, 0, None);
    while at <= text.len() {
        let mut attempt = Attempt::Ask;
        if let Some(dfa) = scanner {
            let (Some(start), run_to) = dfa.run(text, at, out) else { break };
            let attempted_to;
            (at, (attempt, attempted_to)) = (start, dfa.attempt(text, start));
            // Oniguruma gives up sooner on some patterns, by looking for a literal that they need.
            reread += attempted_to.max(run_to)
                - if let Attempt::Match { end } = attempt { end.min(attempted_to.max(run_to)) } else { at };
            scanner = scanner.filter(|_| regex.is_none() || reread < 4 * at + 4096);
        }
        let found = match (attempt, regex) {
            (Attempt::Match { end }, _) => Some((at, end)),
            (Attempt::Ask, Some(regex)) => {
                let region = region.get_or_insert_with(Region::new);
                let found =
                    regex.search_with_options(text, at, text.len(), SearchOptions::SEARCH_OPTION_NONE, Some(region));
                let Some((start, end)) = found.and_then(|_| region.pos(0)) else {
                    if at < text.len() {
                        out.push(at, false);
                    }
                    break;
                };
                if start > at {
                    out.push(at, false);
                }
                Some((start.max(at), end))
            }
            _ => None,
        };
        if let Some((start, end)) = found {
            // An empty match right after another is passed over.
            if start < end || out.last_is_match() != Some(true) {
                out.push(start, true);
            }
            // After `\K`, an empty match lies past where it began, and another may begin at its place.
            if end > std::mem::replace(&mut at, end) {
                continue;
            }
        }
        let Some(skipped) = text[at..].chars().next() else { break };
        out.push(at, false);
        at += skipped.len_utf8();
    }
    out.marks[out.len] = 2 * text.len() as u32;
}
