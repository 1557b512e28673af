//! Remembers the ids of the text between added tokens, which in a chat are its earlier turns.
//!
//! A turn's key is a hash of its scope and of all text up to its end, so conversations form a tree that forks where
//! they first differ. The key decides only who may find a turn. Its ids are used if its whole text is equal.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use arc_swap::ArcSwapOption;
use foldhash::HashMap;
use slab::Slab;

use crate::config::CHAT_CACHE_BYTES;
use crate::memory;

/// Shorter text is as quick to encode as to look up and store.
const MIN_BYTES: usize = if cfg!(any(test, feature = "testing")) { 4 } else { 32 };
/// The tree's and the allocator's share of a turn.
const OVERHEAD: usize = 224;

/// Calls in equal scopes reuse each other's turns.
#[derive(Clone, Copy, PartialEq)]
pub struct Scope(pub u64);

type Key = u64;
/// In `Tree::nodes`.
type Index = usize;

struct Turn {
    scope: Scope,
    /// The way in which the text was split.
    tag: u64,
    text: Box<str>,
    ids: Box<[u32]>,
}

fn bytes_of(text: &str, ids: &[u32]) -> usize {
    text.len() + size_of_val(ids) + OVERHEAD
}

struct Node {
    key: Key,
    turn: Turn,
    parent: Option<Index>,
    children: usize,
    /// While it has no children, its place in `Tree::ends`.
    end: usize,
}

#[derive(Default)]
struct Tree {
    nodes: Slab<Node>,
    indices: HashMap<Key, Index>,
    /// The last turn of each conversation.
    ends: Vec<Index>,
    bytes: usize,
}

impl Tree {
    /// Turns that were stored together mostly lie in a row, so a guess spares the map's cache misses.
    fn find(&self, key: Key, guess: Index) -> Option<Index> {
        let is_right = self.nodes.get(guess).is_some_and(|node| node.key == key);
        if is_right { Some(guess) } else { self.indices.get(&key).copied() }
    }

    /// Does nothing if the parent has been dropped meanwhile, or another call has added the turn.
    fn add(&mut self, parent: Option<Key>, key: Key, turn: Turn) {
        if self.indices.contains_key(&key) || parent.is_some_and(|parent| !self.indices.contains_key(&parent)) {
            return;
        }
        let (parent, index) = (parent.map(|parent| self.indices[&parent]), self.nodes.vacant_key());
        let continued = parent.map(|parent| &self.nodes[parent]).filter(|parent| parent.children == 0);
        let end = continued.map_or(self.ends.len(), |parent| parent.end);
        match self.ends.get_mut(end) {
            Some(last) => *last = index,
            None => self.ends.push(index),
        }
        if let Some(parent) = parent {
            self.nodes[parent].children += 1;
        }
        self.bytes += bytes_of(&turn.text, &turn.ids);
        self.indices.insert(key, index);
        self.nodes.insert(Node { key, turn, parent, children: 0, end });
    }

    /// Takes out a conversation, back to where it forks from another.
    fn remove(&mut self, end: usize, removed: &mut Vec<Turn>) {
        let mut next = Some(self.ends.swap_remove(end));
        if let Some(&moved) = self.ends.get(end) {
            self.nodes[moved].end = end;
        }
        while let Some(index) = next {
            let Node { key, turn, parent, .. } = self.nodes.remove(index);
            self.indices.remove(&key);
            self.bytes -= bytes_of(&turn.text, &turn.ids);
            removed.push(turn);
            next = parent.filter(|&parent| {
                self.nodes[parent].children -= 1;
                self.nodes[parent].children == 0
            });
        }
    }
}

/// A forked process starts its own, since a thread that it lacks may hold the lock.
struct ProcessTree {
    process: u32,
    tree: RwLock<Tree>,
}

#[derive(Default)]
pub struct ChatCache {
    current: ArcSwapOption<ProcessTree>,
    hasher: foldhash::quality::RandomState,
    reused: AtomicUsize,
}

impl ChatCache {
    fn tree(&self) -> Arc<ProcessTree> {
        let process = std::process::id();
        self.current.load_full().filter(|own| own.process == process).unwrap_or_else(|| {
            let new = Arc::new(ProcessTree { process, tree: RwLock::default() });
            self.current.store(Some(new.clone()));
            new
        })
    }

    pub fn bytes(&self) -> usize {
        self.tree().tree.read().map_or(0, |tree| tree.bytes)
    }

    pub fn reused(&self) -> usize {
        self.reused.load(Relaxed)
    }

    pub fn conversation(&self, scope: Scope) -> Conversation<'_> {
        let room = CHAT_CACHE_BYTES.get();
        Conversation {
            cache: self,
            tree: None,
            scope,
            key: scope.0,
            room,
            found: None,
            guess: 0,
            reused: 0,
            new: Vec::new(),
        }
    }
}

/// One text's way through the cache. It must be shown all of that text, in order.
pub struct Conversation<'a> {
    cache: &'a ChatCache,
    /// Fetched for the first turn, which most texts lack.
    tree: Option<Arc<ProcessTree>>,
    scope: Scope,
    /// Of the text so far.
    key: Key,
    /// What is left of the cache's limit. Of a longer conversation, the start is kept.
    room: usize,
    /// The last turn that was found.
    found: Option<Key>,
    guess: Index,
    reused: usize,
    new: Vec<(Key, Turn)>,
}

impl Conversation<'_> {
    /// Goes past a token, or past text that is no turn.
    #[inline]
    pub fn pass(&mut self, piece: impl Hash) {
        self.key = self.cache.hasher.hash_one((self.key, piece));
    }

    /// Appends the ids of `text`, which `compute` does on a miss. `tag` names the way it is split.
    pub fn encode(&mut self, text: &str, tag: u64, out: &mut Vec<u32>, compute: impl FnOnce(&mut Vec<u32>)) {
        self.pass((tag, text));
        if text.len() < MIN_BYTES {
            return compute(out);
        }
        let start = out.len();
        let is_found = self.new.is_empty() && self.look_up(text, tag, out).is_some();
        if !is_found {
            compute(out);
        }
        let ids = &out[start..];
        self.room = self.room.saturating_sub(bytes_of(text, ids));
        if !is_found && self.room > 0 {
            memory::claim(bytes_of(text, ids), 1);
            self.new.push((self.key, Turn { scope: self.scope, tag, text: text.into(), ids: ids.into() }));
        }
    }

    fn look_up(&mut self, text: &str, tag: u64, out: &mut Vec<u32>) -> Option<()> {
        let tree = self.tree.get_or_insert_with(|| self.cache.tree()).tree.read().ok()?;
        let index = tree.find(self.key, self.guess)?;
        let turn = &tree.nodes[index].turn;
        memory::prefetch(turn.ids.as_ptr());
        (turn.scope == self.scope && turn.tag == tag && *turn.text == *text).then_some(())?;
        memory::reserve(out, turn.ids.len());
        out.extend_from_slice(&turn.ids);
        (self.found, self.guess, self.reused) = (Some(self.key), index + 1, self.reused + 1);
        Some(())
    }

    /// Stores the new turns. Room is made by dropping conversations at random: when more of them take turns than fit,
    /// the one that was used longest ago is always the one that is needed next.
    pub fn finish(self) {
        let Some(shared) = self.tree else { return };
        self.cache.reused.fetch_add(self.reused, Relaxed);
        if self.new.is_empty() && shared.tree.read().is_ok_and(|tree| tree.bytes <= CHAT_CACHE_BYTES.get()) {
            return;
        }
        let (mut parent, mut dice, mut removed) = (self.found, self.key, Vec::new());
        let Ok(mut tree) = shared.tree.write() else { return };
        for (key, turn) in self.new {
            tree.add(parent.replace(key), key, turn);
        }
        while tree.bytes > CHAT_CACHE_BYTES.get() {
            dice = self.cache.hasher.hash_one((dice, tree.bytes));
            let end = dice as usize % tree.ends.len();
            tree.remove(end, &mut removed);
        }
        // Before the turns are freed.
        drop(tree);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_keeps_just_the_turns_of_its_conversations() {
        let (mut tree, mut random) = (Tree::default(), fastrand::Rng::with_seed(0));
        for _ in 0..3000 {
            // A key's digits are its path.
            let mut key = 0;
            for _ in 0..random.usize(..7) {
                let parent = (key > 0).then_some(key);
                key = 10 * key + random.u64(1..4);
                tree.add(parent, key, Turn { scope: Scope(0), tag: 0, text: "turn".into(), ids: [7].into() });
            }
            while tree.ends.len() > random.usize(..200) {
                tree.remove(random.usize(..tree.ends.len()), &mut Vec::new());
            }
            let path =
                |&end: &Index| std::iter::successors(Some(tree.nodes[end].key), |key| (*key > 9).then_some(key / 10));
            let needed = foldhash::HashSet::from_iter(tree.ends.iter().flat_map(path));
            assert_eq!(needed, tree.indices.keys().copied().collect());
            assert!(
                tree.ends
                    .iter()
                    .enumerate()
                    .all(|(at, &end)| (tree.nodes[end].end, tree.nodes[end].children) == (at, 0))
            );
            assert_eq!(tree.bytes, needed.len() * bytes_of("turn", &[7]));
        }
    }
}
