//! Remembers the ids of the text between added tokens, which in a chat are its earlier turns.

use std::hash::BuildHasher;
use std::sync::RwLock;

use foldhash::HashMap;

use crate::config::CHAT_CACHE;

const SHARDS: usize = 16;
/// Shorter text is as quick to encode as to look up and store.
const MIN_BYTES: usize = 128;
/// The map's and the allocator's share of an entry.
const OVERHEAD: usize = 160;

struct Turn {
    tag: u64,
    text: Box<str>,
    ids: Box<[u32]>,
}

impl Turn {
    fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.ids) + OVERHEAD
    }
}

/// When the newer generation is full, the older is dropped. A turn read from the older moves up.
#[derive(Default)]
#[repr(align(128))]
struct Shard {
    generations: [HashMap<u64, Turn>; 2],
    bytes: [usize; 2],
}

/// A shard in use is treated as a miss: only `try_read` and `try_write` are called.
pub struct ChatCache {
    shards: [RwLock<Shard>; SHARDS],
    hasher: foldhash::fast::RandomState,
    pub capacity: usize,
}

impl ChatCache {
    pub fn new(capacity: usize) -> Self {
        Self { shards: Default::default(), hasher: Default::default(), capacity }
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().filter_map(|shard| shard.try_read().ok()).flat_map(|shard| shard.bytes).sum()
    }

    /// Appends the ids of `text`, which `compute` does on a miss. `tag` names the way it is split.
    pub fn encode(&self, text: &str, tag: u64, out: &mut Vec<u32>, compute: impl FnOnce(&mut Vec<u32>)) {
        let room = self.capacity / SHARDS / 2;
        if !(MIN_BYTES..room).contains(&text.len()) || CHAT_CACHE.get() == 0 {
            return compute(out);
        }
        let (hash, start) = (self.hasher.hash_one((text, tag)), out.len());
        let shard = &self.shards[(hash >> 32) as usize % SHARDS];
        let age = shard.try_read().ok().and_then(|shard| {
            let mut turns =
                shard.generations.iter().enumerate().filter_map(|(age, turns)| Some((age, turns.get(&hash)?)));
            let (age, turn) = turns.find(|(_, turn)| turn.tag == tag && *turn.text == *text)?;
            out.extend_from_slice(&turn.ids);
            Some(age)
        });
        match age {
            Some(0) => return,
            Some(_) => {}
            None => compute(out),
        }
        let turn = Turn { tag, text: text.into(), ids: out[start..].into() };
        let Some(mut shard) = shard.try_write().ok().filter(|_| turn.bytes() <= room) else { return };
        if shard.bytes[0] + turn.bytes() > room {
            shard.generations[1] = std::mem::take(&mut shard.generations[0]);
            shard.bytes = [0, shard.bytes[0]];
        }
        shard.bytes[0] += turn.bytes();
        shard.generations[0].insert(hash, turn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_within_its_capacity_and_keeps_a_turn_in_use() {
        let (cache, mut computed) = (ChatCache::new(1 << 20), 0);
        for turn in 0..20_000 {
            let mut out = Vec::new();
            cache.encode(&format!("{turn:200}"), 0, &mut out, |out| out.push(turn));
            cache.encode(&"system prompt ".repeat(20), 0, &mut out, |out| {
                computed += 1;
                out.push(7);
            });
            assert_eq!(out, [turn, 7]);
        }
        assert_eq!(computed, 1);
        assert!((1..=cache.capacity).contains(&cache.bytes()));
    }
}
