//! Applies merges: always the pair of lowest rank, and of equal ones the leftmost.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashMapExt};

/// Up to this many symbols, scanning for the best pair beats a heap.
const SCANNED: usize = 64;

#[derive(Clone, Copy)]
struct Merge {
    rank: u32,
    id: u32,
}

const NO_MERGE: Merge = Merge { rank: Merges::MOST as u32, id: 0 };

pub struct Merges(HashMap<u64, Merge>);

impl Merges {
    /// A rank and a position within `SCANNED` fit 32 bits together.
    pub const MOST: usize = u32::MAX as usize / SCANNED;

    pub fn new(count: usize) -> Self {
        Self(HashMap::with_capacity(count))
    }

    pub fn insert(&mut self, left: u32, right: u32, rank: usize, id: u32) {
        self.0.insert(u64::from(left) << 32 | u64::from(right), Merge { rank: rank as u32, id });
    }

    #[inline(always)]
    fn get(&self, left: u32, right: u32) -> Merge {
        self.0.get(&(u64::from(left) << 32 | u64::from(right))).copied().unwrap_or(NO_MERGE)
    }

    /// Merges in place, and returns how many symbols are left at the front.
    pub fn apply(&self, symbols: &mut [u32]) -> usize {
        match symbols.len() {
            len @ 0..2 => len,
            2..=16 => self.by_scanning::<16>(symbols),
            17..=SCANNED => self.by_scanning::<SCANNED>(symbols),
            _ => self.by_heap(symbols),
        }
    }

    fn by_scanning<const N: usize>(&self, symbols: &mut [u32]) -> usize {
        // For each position, the rank of the pair that starts there with the position below it.
        let (mut order, mut merged) = ([u32::MAX; N], [0; N]);
        let mut consider = |order: &mut [u32; N], at: usize, merge: Merge| {
            order[at] = merge.rank * SCANNED as u32 + at as u32;
            std::mem::replace(&mut merged[at], merge.id)
        };
        for (at, pair) in symbols.windows(2).enumerate() {
            consider(&mut order, at, self.get(pair[0], pair[1]));
        }
        let mut alive = u64::MAX >> (64 - symbols.len());
        let after = |alive: u64, at: usize| {
            (alive >> at >> 1 != 0).then(|| at + 1 + (alive >> at >> 1).trailing_zeros() as usize)
        };
        loop {
            let best = order[..symbols.len()].iter().fold(u32::MAX, |best, &next| best.min(next));
            let at = best as usize % SCANNED;
            let Some(gone) = after(alive, at).filter(|_| best / (SCANNED as u32) < NO_MERGE.rank) else { break };
            symbols[at] = consider(&mut order, at, NO_MERGE);
            order[gone] = u32::MAX;
            alive &= !(1 << gone);
            if let Some(next) = after(alive, at) {
                consider(&mut order, at, self.get(symbols[at], symbols[next]));
            }
            if let Some(previous) = (alive & ((1 << at) - 1)).checked_ilog2() {
                consider(&mut order, previous as usize, self.get(symbols[previous as usize], symbols[at]));
            }
        }
        let len = alive.count_ones() as usize;
        for to in 0..len {
            symbols[to] = symbols[alive.trailing_zeros() as usize];
            alive &= alive - 1;
        }
        len
    }

    fn by_heap(&self, symbols: &mut [u32]) -> usize {
        const NONE: u32 = u32::MAX;
        let len = symbols.len() as u32;
        // Each live symbol's neighbours. A merged one has no next.
        let mut links: Vec<(u32, u32)> = (0..len).map(|at| (at.wrapping_sub(1), at + 1)).collect();
        let entry = |merge: Merge, at: u32| {
            (merge.rank < NO_MERGE.rank).then_some(Reverse(u64::from(merge.rank) << 32 | u64::from(at)))
        };
        let pairs = symbols.windows(2).zip(0..).filter_map(|(pair, at)| entry(self.get(pair[0], pair[1]), at));
        let mut heap: BinaryHeap<_> = pairs.collect();
        while let Some(Reverse(best)) = heap.pop() {
            let at = best as u32;
            let (previous, gone) = links[at as usize];
            let Some(&right) = symbols.get(gone as usize) else { continue };
            let merge = self.get(symbols[at as usize], right);
            if merge.rank != (best >> 32) as u32 {
                continue;
            }
            let next = std::mem::replace(&mut links[gone as usize].1, NONE);
            (symbols[at as usize], links[at as usize].1) = (merge.id, next);
            if let Some(&right) = symbols.get(next as usize) {
                links[next as usize].0 = at;
                heap.extend(entry(self.get(merge.id, right), at));
            }
            if let Some(&left) = symbols.get(previous as usize) {
                heap.extend(entry(self.get(left, merge.id), previous));
            }
        }
        let (mut at, mut kept) = (0, 0);
        while at < symbols.len() {
            symbols[kept] = symbols[at];
            (at, kept) = (links[at].1 as usize, kept + 1);
        }
        kept
    }
}
