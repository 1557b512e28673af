//! The one estimate of what work costs, in characters of English on the fast path: about 5 ns each.

use crate::text::Text;

/// Work below this keeps the GIL, since getting it back from a busy thread takes a switch interval of 5 ms.
/// It goes by length alone, so a text of new words holds the GIL many times as long as ordinary English.
pub const BRIEF: usize = 4096;
/// What pays for waking one more thread.
pub const PER_THREAD: usize = 10_000;
/// How many times slower the crate's own steps are.
const GENERAL: usize = 100;

/// Of encoding a text. Other scripts cost more than ASCII, and their share is sampled.
#[inline]
pub fn encoding(text: Text, fast: bool) -> usize {
    const SAMPLE: usize = 128;
    let len = text.len();
    if !fast {
        return (len + 16) * GENERAL;
    }
    if len < BRIEF / 8 {
        return len + 16;
    }
    let starts = (0..4).map(|quarter| quarter * (len - SAMPLE) / 3);
    let others: usize = starts.map(|start| text.slice(start..start + SAMPLE).count_non_ascii()).sum();
    len + 6 * others * (len / (4 * SAMPLE))
}

/// Of the same up to a number of tokens. It is not brief for that, since a text may have no place to stop.
pub fn stopping_early(encoding: usize, tokens: usize) -> usize {
    encoding.min(tokens.saturating_mul(8).max(BRIEF))
}

/// Of the same with offsets and word ids.
pub fn aligning(encoding: usize) -> usize {
    encoding.saturating_mul(2)
}

pub fn decoding(ids: usize, by_table: bool) -> usize {
    if by_table { ids } else { ids * GENERAL / 2 }
}

/// Of rendering a chat of this many strings, numbers and containers.
pub fn rendering(values: usize) -> usize {
    32 * values
}

/// Of one step of loading a model, for this many tokens or merges.
pub fn loading(entries: usize) -> usize {
    4 * entries
}
