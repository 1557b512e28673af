//! Applies merges: always the pair of lowest rank, and of equal ones the leftmost.
//!
//! Each merge needs a look-up that usually misses the CPU's cache, and the next merge depends on it.
//! So up to 64 words advance together in rounds, each in a lane. A round is three flat loops:
//!
//! 1. Read the ranks of the pairs that were requested.
//! 2. Find each word's least, and drop the words that have none.
//! 3. Join those pairs, and request the new ones on each side.

use std::hint::select_unpredictable;

use bytemuck::Zeroable;
use fearless_simd::{prelude::*, u32x8};

use super::Computed;
use super::pairs::{NO_RANK, Pairs, Probe};
use crate::vector::vectorized;

const LANES: usize = 64;
/// Up to this many symbols, scanning for the best pair beats a heap.
const SCANNED: usize = 64;
/// Pairs are scanned this many at a time.
const BLOCK: usize = 32;
const REQUESTS: usize = 1024;

const NO_PAIR: u32 = NO_RANK * SCANNED as u32;

/// One word being merged. Bit sets and arrays go by the position of a token's first symbol.
#[derive(Zeroable)]
#[repr(C, align(64))]
struct Lane {
    /// The rank of the pair that starts here, with the position below it.
    order: [u32; SCANNED],
    tokens: [u32; SCANNED],
    len: usize,
    alive: u64,
}

/// A pair that is being fetched.
#[derive(Clone, Copy, Zeroable)]
struct Request {
    probe: Probe,
    lane: u8,
    at: u8,
}

pub struct Lanes {
    lanes: Box<[Lane; LANES]>,
    used: usize,
    requests: Box<[Request; REQUESTS]>,
    requested: usize,
    symbols: Vec<u32>,
}

/// What a word of bytes starts as, in tables that need no hashing and whose used parts stay in the CPU's cache.
pub struct ByteStart {
    ids: [u32; 256],
    /// By the first byte and the second.
    ranks: Box<[[u32; 256]; 256]>,
}

impl ByteStart {
    /// `ids` must hold each byte that UTF-8 has.
    pub fn new(ids: &[Option<u32>; 256], pairs: &Pairs) -> Self {
        let (ids, mut ranks) = (ids.map(Option::unwrap_or_default), bytemuck::zeroed_box::<[[u32; 256]; 256]>());
        for (row, left) in ranks.iter_mut().zip(ids) {
            *row = ids.map(|right| pairs.rank(left, right));
        }
        Self { ids, ranks }
    }
}

fn positions(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize % SCANNED);
        set &= set.wrapping_sub(1);
        lowest
    })
}

impl Lane {
    /// Makes room for a word of `len` symbols.
    #[inline(always)]
    fn clear(&mut self, len: usize) {
        (self.len, self.alive) = (len, u64::MAX.unbounded_shr((SCANNED - len) as u32));
        self.order[..BLOCK].fill(NO_PAIR);
        if len > BLOCK {
            self.order[BLOCK..].fill(NO_PAIR);
        }
    }

    /// The least entry of `order`.
    #[inline(always)]
    fn least<S: Simd>(&self, simd: S) -> u32 {
        let mut least = least_of_block(simd, &self.order[..BLOCK]);
        if self.len > BLOCK {
            least = least.min(least_of_block(simd, &self.order[BLOCK..]));
        }
        least.reduce_min()
    }

    /// Joins the pair that starts at `at`, and returns its two neighbours. A missing one is `at` itself.
    #[inline(always)]
    fn join(&mut self, at: usize, merged: u32) -> [usize; 2] {
        let (earlier, later) = (self.alive & ((1 << at) - 1), self.alive & (u64::MAX - 1) << at);
        let (gone, later) = (later.trailing_zeros() as usize % SCANNED, later & later.wrapping_sub(1));
        (self.tokens[at], self.order[at], self.order[gone]) = (merged, NO_PAIR, NO_PAIR);
        self.alive = earlier | 1 << at | later;
        let previous = select_unpredictable(earlier == 0, at, (earlier | 1).ilog2() as usize);
        [previous, select_unpredictable(later == 0, at, (later | 1 << 63).trailing_zeros() as usize)]
    }
}

#[inline(always)]
fn least_of_block<S: Simd>(simd: S, block: &[u32]) -> u32x8<S> {
    let part = |at: usize| u32x8::from_slice(simd, &block[at..at + 8]);
    part(0).min(part(8)).min(part(16).min(part(24)))
}

#[inline(always)]
fn order(rank: u32, at: usize) -> u32 {
    rank * SCANNED as u32 + at as u32
}

impl Default for Lanes {
    fn default() -> Self {
        let (lanes, requests) = (bytemuck::zeroed_box(), bytemuck::zeroed_box());
        Self { lanes, used: 0, requests, requested: 0, symbols: Vec::new() }
    }
}

impl Lanes {
    pub fn bytes(&self) -> usize {
        self.symbols.capacity() * size_of::<u32>()
    }

    /// Appends each word's tokens to `out`. `spell` appends the symbols that a word starts as.
    pub fn merge<W>(
        &mut self,
        pairs: &Pairs,
        words: impl Iterator<Item = W>,
        spell: impl Fn(W, &mut Vec<u32>),
        out: &mut Computed,
    ) {
        (self.used, self.requested) = (0, 0);
        for word in words {
            self.symbols.clear();
            spell(word, &mut self.symbols);
            let len = self.symbols.len();
            if len > SCANNED {
                self.merge_long(pairs, out);
                continue;
            }
            if self.used == LANES || self.requested + len > REQUESTS {
                self.finish(pairs, out);
            }
            let lane = &mut self.lanes[self.used];
            lane.clear(len);
            lane.tokens[..len].copy_from_slice(&self.symbols);
            let requests = self.requests[self.requested..].iter_mut();
            for ((request, pair), at) in requests.zip(self.symbols.windows(2)).zip(0..) {
                *request = Request { probe: pairs.probe(pair[0], pair[1]), lane: self.used as u8, at };
            }
            self.used += 1;
            self.requested += len.saturating_sub(1);
        }
        self.finish(pairs, out);
    }

    /// The same for words whose symbols are their bytes.
    pub fn merge_bytes<'a>(
        &mut self,
        pairs: &Pairs,
        start: &ByteStart,
        words: impl Iterator<Item = &'a [u8]>,
        out: &mut Computed,
    ) {
        (self.used, self.requested) = (0, 0);
        let id = |byte: u8| start.ids[usize::from(byte)];
        for word in words {
            if word.len() > SCANNED {
                self.symbols.clear();
                self.symbols.extend(word.iter().map(|&byte| id(byte)));
                self.merge_long(pairs, out);
                continue;
            }
            if self.used == LANES {
                self.finish(pairs, out);
            }
            let lane = &mut self.lanes[self.used];
            lane.clear(word.len());
            lane.tokens[0] = id(word[0]);
            for (at, pair) in word.windows(2).enumerate().take(SCANNED - 1) {
                lane.order[at] = order(start.ranks[usize::from(pair[0])][usize::from(pair[1])], at);
                lane.tokens[at + 1] = id(pair[1]);
            }
            self.used += 1;
        }
        self.finish(pairs, out);
    }

    /// Merges `symbols`, after the words that came before it.
    fn merge_long(&mut self, pairs: &Pairs, out: &mut Computed) {
        self.finish(pairs, out);
        out.ids.extend(pairs.merge_long(&self.symbols));
        out.end_word(true);
    }

    /// Merges the words in the lanes, and empties those.
    #[inline(never)]
    fn finish(&mut self, pairs: &Pairs, out: &mut Computed) {
        vectorized!(simd => {
            self.run_rounds(simd, pairs);
            for lane in &self.lanes[..std::mem::take(&mut self.used)] {
                out.ids.extend(positions(lane.alive).map(|at| lane.tokens[at]));
                out.end_word(true);
            }
        })
    }

    #[inline(always)]
    fn run_rounds<S: Simd>(&mut self, simd: S, pairs: &Pairs) {
        let (lanes, requests, mut requested) =
            (&mut *self.lanes, &mut *self.requests, std::mem::take(&mut self.requested));
        // The lanes that may still merge, and the least entry of each.
        let (mut running, mut count): ([u8; LANES], _) = (std::array::from_fn(|lane| lane as u8), self.used);
        let mut leasts = [0; LANES];
        while count > 0 {
            for &Request { probe, lane, at } in &requests[..std::mem::take(&mut requested)] {
                let at = usize::from(at) % SCANNED;
                lanes[usize::from(lane) % LANES].order[at] = order(pairs.rank_at(probe), at);
            }
            for index in 0..std::mem::take(&mut count) {
                let lane = running[index % LANES];
                let least = lanes[usize::from(lane) % LANES].least(simd);
                (running[count % LANES], leasts[count % LANES]) = (lane, least);
                count += usize::from(least < NO_PAIR);
            }
            for (&index, &least) in running.iter().zip(&leasts).take(count) {
                let (lane, at) = (&mut lanes[usize::from(index) % LANES], least as usize % SCANNED);
                let [previous, next] = lane.join(at, pairs.merged(least / SCANNED as u32));
                for (left, right) in [(previous, at), (at, next)] {
                    // Without a neighbour, the request is for a pair that stays in the CPU's cache, and is dropped.
                    let token = |at: usize| select_unpredictable(left < right, lane.tokens[at % SCANNED], 0);
                    let probe = pairs.probe(token(left), token(right));
                    requests[requested % REQUESTS] = Request { probe, lane: index, at: left as u8 };
                    requested += usize::from(left < right);
                }
            }
        }
    }
}
