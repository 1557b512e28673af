//! Reads the structure of an Oniguruma pattern, which Oniguruma has already accepted.
//!
//! It knows the common syntax and gives `None` for the rest. It never decides what a class of
//! characters holds: it keeps the class's text, for Oniguruma to be asked.

use super::classes::{Edges, Set};

#[derive(Clone)]
pub enum Node {
    /// One character of the set with this index.
    Take(usize),
    All(Vec<Node>),
    Any(Vec<Node>),
    Repeat {
        body: Box<Node>,
        min: usize,
        max: Option<usize>,
        greedy: bool,
    },
    /// Whether the next, or with `behind` the last, character is in the set.
    Peek {
        set: usize,
        behind: bool,
        wanted: bool,
    },
    /// Something that only Oniguruma can match, with what `Node`'s methods of these names say of it.
    Opaque {
        nullable: bool,
        peeks_back: bool,
    },
}

/// A longer repetition is left to Oniguruma.
const MOST_REPEATS: usize = 64;
const MOST_DEPTH: usize = 40;

impl Node {
    pub fn repeated(self, min: usize, max: Option<usize>) -> Self {
        Self::Repeat { body: Box::new(self), min, max, greedy: true }
    }

    /// Whether it may match without taking a character.
    pub fn nullable(&self) -> bool {
        match self {
            Self::Take(_) => false,
            Self::All(nodes) => nodes.iter().all(Self::nullable),
            Self::Any(nodes) => nodes.iter().any(Self::nullable),
            Self::Repeat { body, min, .. } => *min == 0 || body.nullable(),
            Self::Peek { .. } => true,
            Self::Opaque { nullable, .. } => *nullable,
        }
    }

    /// Whether it may look at what comes before its start.
    pub fn peeks_back(&self) -> bool {
        match self {
            Self::Take(_) => false,
            Self::All(nodes) => {
                let first_taking = nodes.iter().position(|node| !node.nullable()).unwrap_or(nodes.len());
                nodes.iter().take(first_taking + 1).any(Self::peeks_back)
            }
            Self::Any(nodes) => nodes.iter().any(Self::peeks_back),
            Self::Repeat { body, .. } => body.peeks_back(),
            Self::Peek { behind, .. } => *behind,
            Self::Opaque { peeks_back, .. } => *peeks_back,
        }
    }

    fn opaque(&self) -> Self {
        Self::Opaque { nullable: self.nullable(), peeks_back: self.peeks_back() }
    }
}

pub struct Parsed {
    pub root: Node,
    pub sets: Vec<Set>,
    pub edges: Edges,
    /// Whether it looks back by more than one character somewhere.
    pub peeks_far_back: bool,
}

pub fn parse(pattern: &str) -> Option<Parsed> {
    let mut parser =
        Parser { rest: pattern, sets: Vec::new(), edges: Edges::default(), peeks_far_back: false, depth: 0 };
    let root = parser.alternatives(false)?;
    let Parser { rest, sets, edges, peeks_far_back, .. } = parser;
    rest.is_empty().then_some(Parsed { root, sets, edges, peeks_far_back })
}

struct Parser<'a> {
    rest: &'a str,
    sets: Vec<Set>,
    edges: Edges,
    peeks_far_back: bool,
    depth: usize,
}

/// What follows a backslash.
enum Escape {
    Char(char),
    Class,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let inside;
        (inside, self.rest) = self.rest.split_once(end)?;
        Some(inside)
    }

    fn set(&mut self, set: Set) -> usize {
        self.sets.iter().position(|known| *known == set).unwrap_or_else(|| {
            self.sets.push(set);
            self.sets.len() - 1
        })
    }

    fn peek(&mut self, class: &str, behind: bool, wanted: bool) -> Node {
        Node::Peek { set: self.set(Set::Source(class.into())), behind, wanted }
    }

    fn alternatives(&mut self, caseless: bool) -> Option<Node> {
        self.depth += 1;
        if self.depth > MOST_DEPTH {
            return None;
        }
        let mut branches = vec![self.sequence(caseless)?];
        while self.eat("|") {
            branches.push(self.sequence(caseless)?);
        }
        self.depth -= 1;
        Some(if branches.len() == 1 { branches.remove(0) } else { Node::Any(branches) })
    }

    fn sequence(&mut self, caseless: bool) -> Option<Node> {
        let mut nodes = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            // It holds to the end of the group, and takes later branches in.
            if self.eat("(?i)") {
                nodes.push(self.alternatives(true)?);
                break;
            }
            let atom = self.atom(caseless)?;
            nodes.push(self.repetitions(atom)?);
        }
        Some(if nodes.len() == 1 { nodes.remove(0) } else { Node::All(nodes) })
    }

    fn repetitions(&mut self, mut node: Node) -> Option<Node> {
        for _ in 0..MOST_DEPTH {
            let braces = self.rest.starts_with('{');
            let (min, max, exact) = match self.rest.chars().next() {
                Some(sign @ ('?' | '*' | '+')) => {
                    self.next();
                    (usize::from(sign == '+'), (sign == '?').then_some(1), false)
                }
                Some('{') => self.counts()?,
                _ => return Some(node),
            };
            // After `{n}` a `?`, and after any braces a `+`, is a repetition of its own.
            let (greedy, possessive) =
                if !exact && self.eat("?") { (false, false) } else { (true, !braces && self.eat("+")) };
            // Oniguruma has rules of its own for loops that take nothing, and rewrites nested ones.
            let nested = matches!(node, Node::Repeat { greedy: inner, .. } if !(inner && greedy));
            let unusual = nested || (node.nullable() && max != Some(1)) || min.max(max.unwrap_or(0)) > MOST_REPEATS;
            let repeat = Node::Repeat { body: Box::new(node.clone()), min, max, greedy };
            node = match node {
                _ if unusual => repeat.opaque(),
                _ if !possessive => repeat,
                Node::Take(set) => {
                    let no_more = Node::Peek { set, behind: false, wanted: false };
                    if max.is_some() { Node::Any(vec![node, no_more]) } else { Node::All(vec![repeat, no_more]) }
                }
                _ => repeat.opaque(),
            };
        }
        None
    }

    /// `{n}`, `{n,}`, `{,m}` or `{n,m}`, and whether it is the first of these.
    fn counts(&mut self) -> Option<(usize, Option<usize>, bool)> {
        let inside = self.until("}")?.strip_prefix('{')?;
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let (min, max) = match inside.split_once(',') {
            None => return number(inside).map(|count| (count, Some(count), true)),
            Some((min, "")) => (number(min)?, None),
            Some(("", max)) => (0, Some(number(max)?)),
            Some((min, max)) => (number(min)?, Some(number(max)?)),
        };
        max.is_none_or(|max| min < max).then_some((min, max, false))
    }

    fn atom(&mut self, caseless: bool) -> Option<Node> {
        const ANY: &str = r"[\s\S]";
        let start = self.rest;
        let literal = match self.next()? {
            '(' => return self.group(caseless),
            '^' => {
                let after_newline = Node::All(vec![self.peek(r"\n", true, true), self.peek(ANY, false, true)]);
                return Some(Node::Any(vec![self.peek(ANY, true, false), after_newline]));
            }
            '$' => return Some(self.peek(r"[^\n]", false, false)),
            '\\' if self.eat("A") => return Some(self.peek(ANY, true, false)),
            '\\' if self.eat("z") => return Some(self.peek(ANY, false, false)),
            '\\' if self.rest.starts_with(['b', 'B']) => {
                let differ = self.next()? == 'b';
                self.edges.add_property("Word")?;
                let mut side =
                    |word: bool| Node::All(vec![self.peek(r"\w", true, word), self.peek(r"\w", false, word != differ)]);
                return Some(Node::Any(vec![side(true), side(false)]));
            }
            '\\' => match self.escape()? {
                Escape::Char(c) => Some(c),
                Escape::Class => None,
            },
            '[' => self.bracket().map(|()| None)?,
            '.' => None,
            '?' | '*' | '+' | '{' => return None,
            c => Some(c),
        };
        let source = &start[..start.len() - self.rest.len()];
        let set = match literal {
            Some(c) if !caseless || (c.is_ascii() && !c.is_ascii_alphabetic()) => Set::Ranges(vec![(c, c)]),
            _ if caseless => self.caseless(source, literal)?,
            _ => Set::Source(source.into()),
        };
        Some(Node::Take(self.set(set)))
    }

    /// Beyond ASCII, and in `ss`, `st`, `ff`, `fi` and `fl`, one character can match several.
    fn caseless(&mut self, source: &str, literal: Option<char>) -> Option<Set> {
        let plain = source.is_ascii() && (literal.is_some() || !source.contains(['\\', '^', ':']));
        let ends_here =
            self.rest.starts_with('|') || (self.rest.starts_with(')') && self.depth <= 2) || self.rest.is_empty();
        let harmless = |c: char| c.is_ascii_alphabetic() && !"stfil".contains(c.to_ascii_lowercase());
        let may_fold = literal.is_some_and(|c| !c.is_ascii() || "sfSF".contains(c));
        let folds = may_fold && !(literal?.is_ascii() && (ends_here || self.rest.starts_with(harmless)));
        "ſ\u{212a}İı".chars().for_each(|c| self.edges.add_char(c));
        (plain && !folds).then(|| Set::Source(format!("(?i:{source})")))
    }

    fn group(&mut self, caseless: bool) -> Option<Node> {
        let openings = ["?:", "?i:", "?-i:", "?=", "?!", "?<=", "?<!", "?>"];
        let opening = openings.into_iter().find(|opening| self.eat(opening)).unwrap_or("");
        if opening.is_empty() && self.eat("?<") {
            self.until(">")?;
        }
        let body = self.alternatives(opening == "?i:" || (caseless && opening != "?-i:"))?;
        self.eat(")").then_some(())?;
        let (behind, wanted) = (opening.starts_with("?<"), opening.ends_with('='));
        Some(match (opening, body) {
            ("?=" | "?!" | "?<=" | "?<!", Node::Take(set)) => Node::Peek { set, behind, wanted },
            ("?=" | "?!" | "?<=" | "?<!", body) => {
                self.peeks_far_back |= behind;
                Node::Opaque { nullable: true, peeks_back: behind || body.peeks_back() }
            }
            ("?>", body) => body.opaque(),
            (_, body) => body,
        })
    }

    /// Passes over a class after its `[`, and notes each character and property that it names.
    fn bracket(&mut self) -> Option<()> {
        let mut open = 1;
        while open > 0 {
            if self.rest.trim_start_matches('^').starts_with(']') && self.rest.starts_with('^') {
                return None;
            }
            match self.next()? {
                '[' if self.eat(":") => {
                    let name = self.until(":]")?;
                    self.edges.add_property(name.trim_start_matches('^'))?;
                    // POSIX's punctuation takes in symbols in some releases.
                    self.edges.add_property("S")?;
                }
                '[' if self.rest.starts_with(']') => return None,
                '[' => open += 1,
                ']' => open -= 1,
                '\\' => _ = self.escape()?,
                c => self.edges.add_char(c),
            }
        }
        Some(())
    }

    fn escape(&mut self) -> Option<Escape> {
        let property = match self.next()? {
            's' | 'S' => "Space",
            'w' | 'W' => "Word",
            'd' | 'D' => "Digit",
            'h' | 'H' => "XDigit",
            'p' | 'P' => self.until("}")?.strip_prefix('{')?.trim_start_matches('^'),
            letter => {
                let c = self.escaped_char(letter)?;
                self.edges.add_char(c);
                return Some(Escape::Char(c));
            }
        };
        self.edges.add_property(property).map(|()| Escape::Class)
    }

    fn escaped_char(&mut self, letter: char) -> Option<char> {
        let digits = match letter {
            'x' if self.eat("{") => self.until("}")?,
            'x' | 'u' => {
                let digits;
                (digits, self.rest) = self.rest.split_at_checked(if letter == 'x' { 2 } else { 4 })?;
                // From \x80 on it is a byte.
                Some(digits).filter(|digits| letter == 'u' || *digits < "80")?
            }
            _ if letter.is_ascii_alphanumeric() => {
                return "tnrfvae".find(letter).map(|at| b"\t\n\r\x0c\x0b\x07\x1b"[at].into());
            }
            _ => return Some(letter),
        };
        char::from_u32(u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?)
    }
}
