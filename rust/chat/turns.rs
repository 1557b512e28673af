//! Where in the text a template's loops wrote each message.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::value::Value;

/// One turn of a loop that was about a message.
#[derive(Clone, Copy)]
struct Turn {
    /// The same for all turns of one loop of the template.
    source: usize,
    message: usize,
    start: usize,
    end: usize,
}

/// Where a message's turn starts, where it ends, and where it ends or another's begins inside it.
pub type Stretch = (usize, usize, usize);

/// Messages are known by where they lie in memory, so no text can pass for one.
pub struct Tracer {
    by_address: HashMap<usize, usize>,
    turns: Vec<Turn>,
    /// Of those that wrote nothing, the last of each loop for each message. A loop inside a loop has millions.
    empty: HashMap<(usize, usize), Turn>,
    /// For each turn under way, the first message that it has picked from a list.
    picked: Vec<Option<usize>>,
}

impl Tracer {
    pub fn new(messages: &[Value]) -> Self {
        let addresses = messages.iter().enumerate().filter_map(|(index, &message)| Some((address(message)?, index)));
        Self {
            by_address: addresses.collect(),
            turns: Vec::with_capacity(2 * messages.len()),
            empty: HashMap::default(),
            picked: Vec::new(),
        }
    }

    fn message(&self, value: Value) -> Option<usize> {
        self.by_address.get(&address(value)?).copied()
    }

    pub fn begin_turn(&mut self) {
        self.picked.push(None);
    }

    /// A loop over numbers is about the message that it looks up.
    pub fn note_item(&mut self, item: Value) {
        let message = self.message(item);
        if let Some(picked @ None) = self.picked.last_mut() {
            *picked = message;
        }
    }

    /// `written` is `None` where the text went into a variable, and not straight out. Returns the bytes that it took.
    pub fn end_turn(&mut self, source: usize, item: Value, written: Option<(usize, usize)>) -> usize {
        let picked = self.picked.pop().flatten();
        let message = if let Value::Int(_) = item { picked } else { self.message(item) };
        let (Some(message), Some((start, end))) = (message, written) else { return 0 };
        let turn = Turn { source, message, start, end };
        if start < end {
            self.turns.push(turn);
        } else if self.empty.insert((source, message), turn).is_some() {
            return 0;
        }
        2 * size_of::<Turn>()
    }

    /// For each message that has a turn, the longest one. Loops that only look at the messages do not count.
    pub fn stretches(mut self, messages: usize) -> Vec<Option<Stretch>> {
        let mut writing = Vec::from_iter(self.turns.iter().map(|turn| turn.source));
        writing.sort_unstable();
        writing.dedup();
        self.turns.extend(self.empty.into_values().filter(|turn| writing.contains(&turn.source)));
        self.turns.sort_by_key(|turn| (turn.start, Reverse(turn.end)));
        let mut longest = vec![None::<Stretch>; messages];
        for (index, &Turn { message, start, end, .. }) in self.turns.iter().enumerate() {
            if longest[message].is_none_or(|known| known.1 - known.0 <= end - start) {
                let mut inside = self.turns[index + 1..].iter().take_while(|inner| inner.start < end);
                let other = inside.find(|inner| inner.message != message && inner.start < inner.end);
                longest[message] = Some((start, end, other.map_or(end, |other| other.start)));
            }
        }
        longest
    }
}

fn address(message: Value) -> Option<usize> {
    if let Value::Dict(entries @ [_, ..]) = message { Some(entries.as_ptr().addr()) } else { None }
}
