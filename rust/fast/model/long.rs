//! Merging for long words, in linear time and memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::pairs::{NO_RANK, Pairs};

/// Symbols merged at a time. Tests use few, so that short texts have seams.
const WINDOW: usize = if cfg!(any(test, feature = "testing")) { 96 } else { 4096 };
/// Tokens this near a window's end are merged again with the next.
const OVERLAP: usize = WINDOW / 8;

impl Pairs {
    pub fn merge_long(&self, symbols: &[u32]) -> Vec<u32> {
        self.by_windows(symbols).unwrap_or_else(|| self.by_heap(symbols).map(|(id, _)| id).collect())
    }

    /// Merges a word again, to give `each` the bytes of every token. `symbols` lists the word's, with their
    /// lengths, and `None` for one that is fused with the last.
    pub fn locate(
        &self,
        symbols: impl FnOnce(&mut dyn FnMut(Option<u32>, usize)),
        mut each: impl FnMut(std::ops::Range<usize>),
    ) {
        let (mut ids, mut ends, mut end) = (Vec::new(), vec![0], 0);
        symbols(&mut |id, len| {
            end += len;
            ids.extend(id);
            ends.resize(ids.len() + 1, end);
            ends[ids.len()] = end;
        });
        let mut first = 0;
        for (_, count) in self.by_heap(&ids) {
            each(ends[first]..ends[first + count]);
            first += count;
        }
    }

    /// A list of tokens is the right one exactly if each two neighbours, merged from their own
    /// symbols alone, come out as themselves. That holds within a window and is checked at each
    /// seam. `None` if a seam fails.
    fn by_windows(&self, symbols: &[u32]) -> Option<Vec<u32>> {
        let (mut tokens, mut last_start, mut start) = (Vec::new(), 0, 0);
        while start < symbols.len() {
            let (base, end) = (start, symbols.len().min(start + WINDOW));
            let keep = if end == symbols.len() { end } else { end - OVERLAP };
            for (id, len) in self.by_heap(&symbols[base..end]) {
                if start + len > keep {
                    break;
                }
                if let Some(&last) = tokens.last().filter(|_| start == base) {
                    self.by_heap(&symbols[last_start..start + len]).map(|(id, _)| id).eq([last, id]).then_some(())?;
                }
                tokens.push(id);
                (last_start, start) = (start, start + len);
            }
            (start > base).then_some(())?;
        }
        Some(tokens)
    }

    /// Each token, with the number of symbols in it.
    fn by_heap(&self, symbols: &[u32]) -> impl Iterator<Item = (u32, usize)> + use<> {
        let (mut symbols, len) = (symbols.to_vec(), symbols.len() as u32);
        // Each live symbol's neighbours. A merged one has no next.
        let mut links: Vec<(u32, u32)> = (0..len).map(|at| (at.wrapping_sub(1), at + 1)).collect();
        let entry = |rank: u32, at: u32| (rank < NO_RANK).then_some(Reverse(u64::from(rank) << 32 | u64::from(at)));
        let pairs = symbols.windows(2).zip(0..).filter_map(|(pair, at)| entry(self.rank(pair[0], pair[1]), at));
        let mut heap: BinaryHeap<_> = pairs.collect();
        while let Some(Reverse(best)) = heap.pop() {
            let at = best as u32;
            let (previous, gone) = links[at as usize];
            let Some(&right) = symbols.get(gone as usize) else { continue };
            let rank = (best >> 32) as u32;
            if self.rank(symbols[at as usize], right) != rank {
                continue;
            }
            let merged = self.merged(rank);
            let next = std::mem::replace(&mut links[gone as usize].1, u32::MAX);
            (symbols[at as usize], links[at as usize].1) = (merged, next);
            if let Some(&right) = symbols.get(next as usize) {
                links[next as usize].0 = at;
                heap.extend(entry(self.rank(merged, right), at));
            }
            if let Some(&left) = symbols.get(previous as usize) {
                heap.extend(entry(self.rank(left, merged), previous));
            }
        }
        let mut next = 0;
        std::iter::from_fn(move || {
            let (at, id) = (next, *symbols.get(next)?);
            next = links[at].1 as usize;
            Some((id, next - at))
        })
    }
}
