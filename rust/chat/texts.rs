//! Joining strings. Some templates add each message to one variable, which would copy the chat for each message.

use std::alloc::Layout;
use std::ptr::NonNull;

use foldhash::HashMap;

use super::value::Budget;

/// A shorter string is simply copied.
const LONG: usize = 1 << 14;

/// A string in the arena, with room on both sides of it that nothing else uses.
#[derive(Clone, Copy)]
struct Padded {
    start: NonNull<u8>,
    before: usize,
    after: usize,
}

/// By the address and the length of each string.
#[derive(Default)]
pub struct Growing(HashMap<(usize, usize), Padded>);

impl<'a> Budget<'a> {
    pub fn concatenated(&self, parts: &[&str]) -> Option<&'a str> {
        let bytes = |parts: &[&str]| parts.iter().map(|part| part.len()).sum::<usize>();
        let Some((index, longest)) = parts.iter().enumerate().max_by_key(|(_, part)| part.len()) else {
            return Some("");
        };
        let (total, front, back) = (bytes(parts), bytes(&parts[..index]), bytes(&parts[index + 1..]));
        if longest.len() < LONG {
            self.reserve(total)?;
            let mut text = bumpalo::collections::String::with_capacity_in(total, self.arena);
            parts.iter().for_each(|part| text.push_str(part));
            return Some(text.into_bump_str());
        }
        let Growing(growing) = &mut *self.growing.borrow_mut();
        let own = growing.remove(&(longest.as_ptr().addr(), longest.len()));
        let own = own.filter(|own| own.before >= front && own.after >= back);
        self.spend(parts.len() + (front + back) / 64)?;
        // SAFETY: each write is to a new allocation or to the room beside `longest`, which no reference covers, since
        // only the latest string there is in `growing`. The result is whole strings in a row, and the arena keeps
        // it. A chat of a million tokens would need gigabytes without this.
        unsafe {
            let joined = match own {
                Some(own) => {
                    Padded { start: own.start.sub(front), before: own.before - front, after: own.after - back }
                }
                None => {
                    self.reserve(2 * total)?;
                    let room = self.arena.try_alloc_layout(Layout::array::<u8>(2 * total).ok()?).ok()?;
                    Padded { start: room.add(total / 2), before: total / 2, after: total / 2 }
                }
            };
            let mut place = joined.start.as_ptr();
            for (at, part) in parts.iter().enumerate() {
                if at != index || own.is_none() {
                    place.copy_from_nonoverlapping(part.as_ptr(), part.len());
                }
                place = place.add(part.len());
            }
            growing.insert((joined.start.addr().get(), total), joined);
            Some(str::from_utf8_unchecked(std::slice::from_raw_parts(joined.start.as_ptr(), total)))
        }
    }
}
