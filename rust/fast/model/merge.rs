//! Applies merges: always the pair of lowest rank, and of equal ones the leftmost.
//!
//! Each merge needs a look-up that usually misses the CPU's cache, and the next merge depends on it.
//! So several words advance in turns, each fetching its next pairs while the others work.

use super::Computed;
use super::pairs::{NO_RANK, Pairs};

const LANES: usize = 16;
/// Up to this many symbols, scanning for the best pair beats a heap.
const SCANNED: usize = 64;

/// One word being merged. Bit sets and arrays go by the position of a token's first symbol.
#[derive(bytemuck::Zeroable)]
struct Lane {
    tokens: [u32; SCANNED],
    /// The rank of the pair that starts here, with the position below it.
    order: [u32; SCANNED],
    len: usize,
    alive: u64,
    /// Pairs that are being fetched.
    awaited: u64,
}

pub struct Lanes {
    lanes: Box<[Lane; LANES]>,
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
    fn start(&mut self, pairs: &Pairs, symbols: &[u32]) {
        let len = symbols.len();
        self.tokens[..len].copy_from_slice(symbols);
        (self.len, self.alive, self.awaited) = (len, u64::MAX.checked_shr(64 - len as u32).unwrap_or(0), 0);
        self.order[len.saturating_sub(1)] = u32::MAX;
        (1..len).for_each(|next| self.request(pairs, next - 1, next));
    }

    #[inline(always)]
    fn request(&mut self, pairs: &Pairs, at: usize, next: usize) {
        pairs.fetch(self.tokens[at], self.tokens[next]);
        self.awaited |= 1 << at;
    }

    #[inline(always)]
    fn after(&self, at: usize) -> Option<usize> {
        positions(self.alive & (u64::MAX - 1) << at).next()
    }

    /// Makes one merge, or returns false if there is none left.
    #[inline(always)]
    fn step(&mut self, pairs: &Pairs) -> bool {
        for at in positions(std::mem::take(&mut self.awaited)) {
            let rank = pairs.rank(self.tokens[at], self.tokens[self.after(at).unwrap_or(at)]);
            self.order[at] = rank * SCANNED as u32 + at as u32;
        }
        let best = self.order[..self.len].iter().fold(u32::MAX, |best, &next| best.min(next));
        let (rank, at) = (best / SCANNED as u32, best as usize % SCANNED);
        let Some(gone) = self.after(at).filter(|_| rank < NO_RANK) else { return false };
        (self.tokens[at], self.order[at], self.order[gone]) = (pairs.merged(rank), u32::MAX, u32::MAX);
        self.alive &= !(1 << gone);
        if let Some(next) = self.after(at) {
            self.request(pairs, at, next);
        }
        if let Some(previous) = (self.alive & ((1 << at) - 1)).checked_ilog2() {
            self.request(pairs, previous as usize, at);
        }
        true
    }
}

impl Default for Lanes {
    fn default() -> Self {
        Self { lanes: bytemuck::zeroed_box(), symbols: Vec::new() }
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
        let mut used = 0;
        for word in words {
            self.symbols.clear();
            spell(word, &mut self.symbols);
            let long = self.symbols.len() > SCANNED;
            if long || used == LANES {
                self.finish(pairs, std::mem::take(&mut used), out);
            }
            if long {
                out.ids.extend(pairs.merge_long(&self.symbols));
                out.end_word(true);
            } else {
                self.lanes[used].start(pairs, &self.symbols);
                used += 1;
            }
        }
        self.finish(pairs, used, out);
    }

    fn finish(&mut self, pairs: &Pairs, used: usize, out: &mut Computed) {
        let mut running = (1u64 << used) - 1;
        while running != 0 {
            for lane in positions(running) {
                running ^= u64::from(!self.lanes[lane].step(pairs)) << lane;
            }
        }
        for lane in &self.lanes[..used] {
            out.ids.extend(positions(lane.alive).map(|at| lane.tokens[at]));
            out.end_word(true);
        }
    }
}
