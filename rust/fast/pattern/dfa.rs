//! A pattern as a table over classes of characters, with the priorities of a backtracking matcher.
//!
//! regex-automata has no look-around or possessive repetition, which nearly every published pattern uses.
//! Here a step is taken knowing the next character, so that a look at that one costs nothing. Whatever
//! else a pattern does leads to `ASK`, and that one match is then Oniguruma's.

use foldhash::HashMap;

use super::classes::{Classes, Membership};
use super::parse::Node;

pub const DEAD: u16 = u16::MAX;
pub const ASK: u16 = u16::MAX - 1;
/// States past this many are `ASK`, which bounds the time and the memory of building.
const MOST_STATES: usize = 400;
const MOST_INSTRUCTIONS: usize = 2000;

/// What a state does on seeing a class, or the end of the text.
#[derive(Clone, Copy, PartialEq)]
pub struct Transition {
    pub next: u16,
    /// Whether a match ends before what was seen.
    pub matched: bool,
}

pub struct Dfa {
    pub classes: Classes,
    /// A row for each state, with a column for each class and one for the end.
    steps: Vec<Transition>,
    /// The start state after a character of each class, and at the start of the text.
    starts: Vec<u16>,
    /// For each state, the start state at the same place.
    pub restarts: Vec<u16>,
}

#[derive(Clone, Copy)]
enum Instruction {
    Take { set: usize, next: usize },
    Fork { first: usize, second: usize },
    Peek { set: usize, behind: bool, wanted: bool, next: usize },
    Ask,
    Match,
}

/// Appends the instructions of `node` followed by `next`, and returns the first.
fn compile(node: &Node, next: usize, program: &mut Vec<Instruction>) -> usize {
    let instruction = match *node {
        _ if program.len() > MOST_INSTRUCTIONS => return 1,
        Node::Take(set) => Instruction::Take { set, next },
        Node::Peek { set, behind, wanted } => Instruction::Peek { set, behind, wanted, next },
        Node::Opaque { .. } => return 1,
        Node::All(ref nodes) => return nodes.iter().rfold(next, |next, node| compile(node, next, program)),
        Node::Any(ref nodes) => {
            let firsts = Vec::from_iter(nodes.iter().map(|node| compile(node, next, program)));
            let forks =
                firsts.into_iter().rev().reduce(|second, first| push(program, Instruction::Fork { first, second }));
            return forks.unwrap_or(next);
        }
        Node::Repeat { ref body, min, max, greedy } => {
            let fork = |more| {
                if greedy {
                    Instruction::Fork { first: more, second: next }
                } else {
                    Instruction::Fork { first: next, second: more }
                }
            };
            let mut rest = next;
            if max.is_none() {
                rest = push(program, Instruction::Ask);
                program[rest] = fork(compile(body, rest, program));
            }
            for _ in min..max.unwrap_or(min) {
                let more = compile(body, rest, program);
                rest = push(program, fork(more));
            }
            return (0..min).fold(rest, |rest, _| compile(body, rest, program));
        }
    };
    push(program, instruction)
}

fn push(program: &mut Vec<Instruction>, instruction: Instruction) -> usize {
    program.push(instruction);
    program.len() - 1
}

/// The live instructions in order of priority, and what the pattern can know of the last character.
#[derive(Clone, Eq, Hash, PartialEq)]
struct Threads {
    live: Vec<usize>,
    before: Membership,
}

impl Threads {
    /// The threads after a character, and whether a match ends before it. `None` where Oniguruma must be asked.
    fn advance(&self, program: &[Instruction], seen: Membership) -> Option<(Vec<usize>, bool)> {
        let (mut waiting, mut visited) = (Vec::from_iter(self.live.iter().rev().copied()), vec![false; program.len()]);
        let mut live = Vec::new();
        while let Some(at) = waiting.pop() {
            match program[at] {
                _ if std::mem::replace(&mut visited[at], true) => {}
                Instruction::Take { set, next } => {
                    live.extend((seen >> set & 1 == 1 && !live.contains(&next)).then_some(next))
                }
                Instruction::Fork { first, second } => waiting.extend([second, first]),
                Instruction::Peek { set, behind, wanted, next } => {
                    let member = if behind { self.before } else { seen } >> set & 1 == 1;
                    waiting.extend((member == wanted).then_some(next));
                }
                Instruction::Ask => return None,
                Instruction::Match => return Some((live, true)),
            }
        }
        Some((live, false))
    }
}

impl Dfa {
    pub fn new(root: &Node, classes: Classes) -> Self {
        let mut program = vec![Instruction::Match, Instruction::Ask];
        let first = compile(root, 0, &mut program);
        // An entry that no loop returns to, so that only a start state has it.
        let entry = push(&mut program, Instruction::Fork { first, second: first });
        let peeked = program.iter().fold(0, |bits: Membership, instruction| match instruction {
            Instruction::Peek { set, behind: true, .. } => bits | 1 << set,
            _ => bits,
        });
        let symbols = Vec::from_iter(classes.memberships.iter().copied().chain([0]));
        let (mut states, mut numbers) = (Vec::<Threads>::new(), HashMap::default());
        let mut number = |states: &mut Vec<Threads>, live: Vec<usize>, before: Membership| {
            let threads = Threads { live, before: before & peeked };
            match numbers.get(&threads) {
                Some(&number) => number,
                None if states.len() >= MOST_STATES => ASK,
                None => {
                    states.push(threads.clone());
                    *numbers.entry(threads).or_insert(states.len() as u16 - 1)
                }
            }
        };
        let starts = Vec::from_iter(symbols.iter().map(|&before| number(&mut states, vec![entry], before)));
        let (mut steps, mut restarts) = (Vec::new(), Vec::new());
        while let Some(threads) = states.get(restarts.len()).cloned() {
            restarts.push(number(&mut states, vec![entry], threads.before));
            steps.extend(symbols.iter().map(|&seen| match threads.advance(&program, seen) {
                None => Transition { next: ASK, matched: false },
                Some((live, matched)) if live.is_empty() => Transition { next: DEAD, matched },
                Some((live, matched)) => Transition { next: number(&mut states, live, seen), matched },
            }));
        }
        Self { classes, steps, starts, restarts }
    }

    /// The column of the end of the text.
    pub fn end(&self) -> usize {
        self.classes.memberships.len()
    }

    pub fn states(&self) -> std::ops::Range<u16> {
        0..self.restarts.len() as u16
    }

    #[inline(always)]
    pub fn step(&self, state: u16, class: usize) -> Transition {
        self.steps[usize::from(state) * (self.end() + 1) + class]
    }

    /// After a character of this class, or for `end()`, at the start of the text.
    pub fn start(&self, before: usize) -> u16 {
        self.starts[before]
    }

    pub fn is_start(&self, state: u16) -> bool {
        self.restarts[usize::from(state)] == state
    }

    pub fn asks(&self) -> bool {
        self.steps.iter().any(|step| step.next == ASK)
    }

    /// For each state, whether a match is certain to end there or later.
    fn certain(&self) -> Vec<bool> {
        let mut certain = vec![true; self.states().len()];
        loop {
            let holds = |step: Transition| step.matched || certain.get(usize::from(step.next)) == Some(&true);
            let fewer =
                Vec::from_iter(self.states().map(|state| (0..=self.end()).all(|class| holds(self.step(state, class)))));
            if fewer == certain {
                return certain;
            }
            certain = fewer;
        }
    }

    /// Whether the two find the same matches in every text, however they were spelled.
    pub fn equals(&self, other: &Self) -> bool {
        let firsts = self.classes.runs.iter().chain(&other.classes.runs).map(|run| run.0);
        let pairs = firsts.map(|c| (self.classes.of(c), other.classes.of(c))).chain([(self.end(), other.end())]);
        let columns = std::collections::BTreeSet::from_iter(pairs);
        let mut waiting = Vec::from_iter(columns.iter().map(|&(ours, theirs)| (self.start(ours), other.start(theirs))));
        let (mut seen, certain) = (foldhash::HashSet::default(), [self.certain(), other.certain()]);
        while let Some(states) = waiting.pop() {
            for &(ours, theirs) in if seen.insert(states) { columns.iter() } else { continue } {
                let (ours, theirs) = (self.step(states.0, ours), other.step(states.1, theirs));
                match (ours.next, theirs.next) {
                    (DEAD, DEAD) if ours.matched == theirs.matched => {}
                    (DEAD | ASK, _) | (_, DEAD | ASK) => return false,
                    // A match that a longer one is certain to replace does not count.
                    next if ours.matched == theirs.matched
                        || (certain[0][usize::from(next.0)] && certain[1][usize::from(next.1)]) =>
                    {
                        waiting.push(next)
                    }
                    _ => return false,
                }
            }
        }
        true
    }
}
