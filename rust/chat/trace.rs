//! A rendered chat with the places of its messages, and the replies in it once their margins are known.

use foldhash::HashMap;

use super::turns::Stretch;
use super::value::{Value, is_space};

/// A text, and whether it lies after an edge or before it.
pub type Margin = (String, bool);
/// A reply's index, and the margins that may lie at its start and at its end. The first that is found counts.
pub type Reply = (usize, Vec<Margin>, Vec<Margin>);

pub struct Trace {
    /// By message, in bytes.
    stretches: Vec<Option<Stretch>>,
    /// The first letter of each role, if each message is only a role and a text, which stands as it is in its place.
    pub shape: Option<Vec<u8>>,
}

impl Trace {
    pub fn new(messages: &[Value], stretches: Vec<Option<Stretch>>, text: &str) -> Self {
        let letter = |(index, message): (usize, &Value)| {
            let &Value::Dict(&[(first, one), (second, other)]) = message else { return None };
            let (role, content) = match (first.str()?, second.str()?) {
                ("role", "content") => (one.str()?, other.str()?.trim()),
                ("content", "role") => (other.str()?, one.str()?.trim()),
                _ => return None,
            };
            let written = match (role, stretches[index]) {
                ("system", _) if index == 0 => text,
                ("user" | "assistant", Some((start, end, own_end))) if end == own_end => &text[start..end],
                _ => return None,
            };
            (!content.is_empty() && holds(written.as_bytes(), content.as_bytes())).then(|| role.as_bytes()[0])
        };
        Self { shape: messages.iter().enumerate().map(letter).collect(), stretches }
    }

    pub fn messages(&self) -> usize {
        self.stretches.len()
    }

    /// In bytes, for a chat that has a shape. `None` if it has other margins.
    pub fn replies(&self, text: &str, replies: &[Reply]) -> Option<Vec<(usize, usize)>> {
        let past = |edge: usize, margins: &[Margin]| {
            margins.iter().find_map(|(margin, is_after)| match is_after {
                true => text[edge..].starts_with(margin).then(|| edge + margin.len()),
                false => text[..edge].ends_with(margin).then(|| edge - margin.len()),
            })
        };
        let mut last_end = 0;
        let each = replies.iter().map(|(index, leads, tails)| {
            let (edge, far_edge, _) = (*self.stretches.get(*index)?)?;
            let start = past(edge, leads).filter(|&start| start >= last_end)?;
            last_end = start + text.get(start..past(far_edge, tails)?)?.trim_end_matches(is_space).len();
            Some((start, last_end))
        });
        each.collect()
    }

    pub fn in_characters(&self, text: &str) -> HashMap<usize, Stretch> {
        let found = self.stretches.iter().enumerate().filter_map(|(index, &stretch)| Some((index, stretch?)));
        let mut stretches = HashMap::from_iter(found);
        let mut places = Vec::from_iter(stretches.values_mut().flat_map(|(start, end, own_end)| [start, end, own_end]));
        places.sort_unstable();
        let (mut bytes, mut chars) = (0, 0);
        for place in places {
            chars += text[std::mem::replace(&mut bytes, *place)..*place].chars().count();
            *place = chars;
        }
        stretches
    }
}

fn holds(written: &[u8], content: &[u8]) -> bool {
    // A text follows a short header. Preparing a search for all of it takes longer than trying each place.
    let mut starts = memchr::memchr_iter(content[0], &written[..written.len().min(64)]);
    starts.any(|start| written[start..].starts_with(content)) || memchr::memmem::find(written, content).is_some()
}
