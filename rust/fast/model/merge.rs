//! Applies merges: always the pair of lowest rank, and of equal ones the leftmost.
//!
//! Each merge needs a look-up that usually misses the CPU's cache, and the next merge depends on it.
//! So several words advance in turns, each fetching its next pairs while the others work.

use std::hint::select_unpredictable;

use bytemuck::Zeroable;
use wide::f32x4;

use super::Computed;
use super::pairs::{NO_RANK, Pairs, Probe};

const LANES: usize = 16;
/// Up to this many symbols, scanning for the best pair beats a heap.
const SCANNED: usize = 64;
/// Pairs are scanned this many at a time.
const BLOCK: usize = 16;

/// Makes an entry of `Lane::order` an ordinary float, and those sort as their bits do. Not every x86 CPU can
/// take the minimum of several ints at once.
const FLOAT: u32 = 1 << 30;
const NO_PAIR: u32 = FLOAT | (NO_RANK * SCANNED as u32);

/// One word being merged. Bit sets and arrays go by the position of a token's first symbol.
#[derive(Zeroable)]
#[repr(C, align(64))]
struct Lane {
    /// The rank of the pair that starts here, with the position below it.
    order: [u32; SCANNED],
    tokens: [u32; SCANNED],
    blocks: usize,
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
    requests: Box<[Request; LANES * SCANNED]>,
    symbols: Vec<u32>,
}

fn positions(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize % SCANNED);
        set &= set.wrapping_sub(1);
        lowest
    })
}

impl Lane {
    fn start(&mut self, symbols: &[u32]) {
        let len = symbols.len();
        self.tokens[..len].copy_from_slice(symbols);
        (self.blocks, self.alive) = (len.div_ceil(BLOCK).max(1), u64::MAX.checked_shr(64 - len as u32).unwrap_or(0));
        self.order.as_chunks_mut().0[..self.blocks].fill([NO_PAIR; BLOCK]);
    }

    /// The lowest rank, and where its pair starts.
    #[inline(always)]
    fn best(&self) -> (u32, usize) {
        let least = |block: &[u32; BLOCK]| {
            let [a, b, c, d]: [f32x4; 4] = bytemuck::cast(*block);
            a.fast_min(b).fast_min(c.fast_min(d))
        };
        let blocks = self.order.as_chunks().0;
        let four = blocks.iter().take(self.blocks).skip(1).map(least).fold(least(&blocks[0]), f32x4::fast_min);
        let [a, _, b, _] = four.unpack_lo(four).fast_min(four.unpack_hi(four)).to_array().map(f32::to_bits);
        let best = a.min(b) - FLOAT;
        (best / SCANNED as u32, best as usize % SCANNED)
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

impl Default for Lanes {
    fn default() -> Self {
        Self { lanes: bytemuck::zeroed_box(), requests: bytemuck::zeroed_box(), symbols: Vec::new() }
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
        let (mut used, mut requested) = (0, 0);
        for word in words {
            self.symbols.clear();
            spell(word, &mut self.symbols);
            let long = self.symbols.len() > SCANNED;
            if long || used == LANES {
                self.finish(pairs, std::mem::take(&mut used), std::mem::take(&mut requested), out);
            }
            if long {
                out.ids.extend(pairs.merge_long(&self.symbols));
                out.end_word(true);
                continue;
            }
            self.lanes[used].start(&self.symbols);
            for ((request, pair), at) in self.requests[requested..].iter_mut().zip(self.symbols.windows(2)).zip(0..) {
                *request = Request { probe: pairs.probe(pair[0], pair[1]), lane: used as u8, at };
            }
            (used, requested) = (used + 1, requested + self.symbols.len().saturating_sub(1));
        }
        self.finish(pairs, used, requested, out);
    }

    /// Each round reads the pairs that were requested, and then makes one merge in every word.
    fn finish(&mut self, pairs: &Pairs, used: usize, mut requested: usize, out: &mut Computed) {
        let (lanes, requests) = (&mut *self.lanes, &mut *self.requests);
        let mut running = (1u64 << used) - 1;
        while running != 0 {
            for &Request { probe, lane, at } in &requests[..std::mem::take(&mut requested)] {
                lanes[usize::from(lane) % LANES].order[usize::from(at) % SCANNED] =
                    FLOAT | (pairs.rank_at(probe) * SCANNED as u32 + u32::from(at));
            }
            for index in positions(running) {
                let lane = &mut lanes[index % LANES];
                let (rank, at) = lane.best();
                if rank == NO_RANK {
                    running ^= 1 << index;
                    continue;
                }
                let [previous, next] = lane.join(at, pairs.merged(rank));
                for (left, right) in [(previous, at), (at, next)] {
                    // Without a neighbour, the request is for a pair that stays in the CPU's cache, and is dropped.
                    let token = |at: usize| select_unpredictable(left < right, lane.tokens[at % SCANNED], 0);
                    let probe = pairs.probe(token(left), token(right));
                    requests[requested] = Request { probe, lane: index as u8, at: left as u8 };
                    requested += usize::from(left < right);
                }
            }
        }
        for lane in &lanes[..used] {
            out.ids.extend(positions(lane.alive).map(|at| lane.tokens[at]));
            out.end_word(true);
        }
    }
}
