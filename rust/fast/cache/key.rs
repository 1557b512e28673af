//! A word's key: its bytes, padded with 0xFF. No UTF-8 has that byte, so a key needs no length.

use crate::fast::span::Span;

pub use super::entry::Key;

/// The longest words that the two sizes of key hold. A longer one gets the key of the empty word, which is never stored.
pub const SHORT_BYTES: usize = 16;
pub const LONG_BYTES: usize = 3 * SHORT_BYTES;

/// The empty word's.
pub const NONE: Key<2> = [u64::MAX; 2];

/// By a word's length.
static PADDING: [u128; SHORT_BYTES + 2] = {
    let (mut padding, mut len) = ([u128::MAX; SHORT_BYTES + 2], 0);
    while len <= SHORT_BYTES {
        padding[len] = u128::MAX.unbounded_shl(8 * len as u32);
        len += 1;
    }
    padding
};

/// The 16 bytes from `start`, with zeros past the end of the text.
#[inline(always)]
fn window(text: &[u8], start: usize) -> u128 {
    match (text.get(start..start + 16), text.last_chunk()) {
        (Some(bytes), _) => u128::from_le_bytes(bytes.try_into().expect("16 bytes")),
        (None, Some(last)) => u128::from_le_bytes(*last).unbounded_shr(8 * (start + 16 - text.len()) as u32),
        (None, None) => window_of_few(text, start),
    }
}

#[cold]
fn window_of_few(text: &[u8], start: usize) -> u128 {
    text.iter().skip(start).rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

#[inline(always)]
pub fn short(text: &str, word: Span) -> Key<2> {
    let bits = window(text.as_bytes(), word.start as usize) | PADDING[word.len().min(SHORT_BYTES + 1)];
    [bits as u64, (bits >> 64) as u64]
}

#[inline(always)]
pub fn long(text: &str, word: Span) -> Key<6> {
    let len = if word.len() <= LONG_BYTES { word.len() } else { 0 };
    let part = |skipped: usize| {
        let kept = len.saturating_sub(skipped).min(SHORT_BYTES);
        window(text.as_bytes(), word.start as usize + skipped) | PADDING[kept]
    };
    bytemuck::cast([part(0), part(SHORT_BYTES), part(2 * SHORT_BYTES)])
}

/// Which of so many places a key belongs in.
#[inline(always)]
pub fn place<const K: usize>(key: &Key<K>, places: usize) -> usize {
    let hash = key.as_chunks::<2>().0.iter().fold(0x243f_6a88_85a3_08d3, |hash, [low, high]| {
        let product = u128::from(low ^ hash) * u128::from(high ^ 0x9e37_79b9_7f4a_7c15);
        (product >> 64) as u64 ^ product as u64
    });
    ((u64::from(hash as u32) * places as u64) >> 32) as usize
}

#[inline(always)]
pub fn home<'a, T, const K: usize>(table: &'a [T], key: &Key<K>) -> &'a T {
    &table[place(key, table.len())]
}
