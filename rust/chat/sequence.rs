//! What a loop goes over. Templates loop over a long range or a whole text for each message, so those are not listed.

use super::value::{Numbers, Value};

#[derive(Clone, Copy)]
pub enum Sequence<'a> {
    Listed(&'a [Value<'a>]),
    Numbers(Numbers),
    Characters(&'a str),
}

impl Sequence<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::Listed(items) => items.len(),
            Self::Numbers(numbers) => numbers.len as usize,
            Self::Characters(text) => text.chars().count(),
        }
    }
}

impl<'a> Iterator for Sequence<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        match self {
            Self::Listed(items) => items.split_off_first().copied(),
            Self::Numbers(numbers) => {
                let first = numbers.get(0)?;
                (numbers.start, numbers.len) = (numbers.get(1).unwrap_or(first), numbers.len - 1);
                Some(Value::Int(first))
            }
            Self::Characters(text) => {
                let first;
                (first, *text) = text.split_at(text.chars().next()?.len_utf8());
                Some(Value::Str(first))
            }
        }
    }
}
