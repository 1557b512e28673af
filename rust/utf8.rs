//! Code points to UTF-8 and back. CPython's own codec is several times slower, and keeps its UTF-8 alive with the
//! string.

use std::mem::MaybeUninit;
use std::ops::BitOr;

use fearless_simd::{prelude::*, u8x16, u32x8};

use crate::bytes::starts_char;
use crate::memory;
use crate::vector::vectorized;

/// Units that are tested for ASCII at once.
const BLOCK: usize = 16;
/// Units for which room is made at once, as if each took the most.
const RUN: usize = 4096;

pub trait Unit: Copy + Default + Into<u32> + BitOr<Output = Self> {}

impl<U: Copy + Default + Into<u32> + BitOr<Output = U>> Unit for U {}

#[inline]
pub fn of_ascii(bytes: &[u8]) -> Option<&str> {
    // SAFETY: ASCII is UTF-8. Validating it again costs a short call 2%.
    bytes.is_ascii().then(|| unsafe { str::from_utf8_unchecked(bytes) })
}

/// The text, in `buffer`. `None` if a unit is a surrogate, or past the last code point.
pub fn encode<'a, U: Unit>(units: &[U], buffer: &'a mut Vec<u8>) -> Option<&'a str> {
    let mut end = 0;
    for run in units.chunks(RUN) {
        let room = end + (run.len() + 2 * BLOCK) * (size_of::<U>() + 1).min(4);
        if buffer.len() < room {
            memory::reserve(buffer, room.max(units.len() / 8 * 9) - buffer.len());
            buffer.resize(room, 0);
        }
        end += vectorized!(simd => write_all(simd, run, &mut buffer[end..]))?;
    }
    let bytes = &buffer[..end];
    debug_assert!(str::from_utf8(bytes).is_ok());
    // SAFETY: each unit was a character, and was written as its UTF-8, which the tests check for every one.
    // Validating that costs a prompt in Chinese 1.5%.
    Some(unsafe { str::from_utf8_unchecked(bytes) })
}

#[inline(always)]
fn write_all<S: Simd, U: Unit>(simd: S, units: &[U], out: &mut [u8]) -> Option<usize> {
    let (blocks, rest) = units.as_chunks::<BLOCK>();
    let mut end = 0;
    for block in blocks {
        end += write_block(simd, block, &mut out[end..])?;
    }
    let mut last = [U::default(); BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    Some(end + write_block(simd, &last, &mut out[end..])? - (BLOCK - rest.len()))
}

/// Returns the number of the block's bytes. Rubbish follows them.
#[inline(always)]
fn write_block<S: Simd, U: Unit>(simd: S, block: &[U; BLOCK], out: &mut [u8]) -> Option<usize> {
    if block.iter().fold(U::default(), |bits, &unit| bits | unit).into() < 0x80 {
        out[..BLOCK].copy_from_slice(&block.map(|unit| unit.into() as u8));
        return Some(BLOCK);
    }
    let mut end = 0;
    for half in block.as_chunks::<8>().0 {
        end += write_eight(u32x8::from_slice(simd, &half.map(U::into)), &mut out[end..])?;
    }
    Some(end)
}

/// Each character is spread over four bytes, of which the last one to four are its UTF-8. A shuffle drops the others.
///
/// ```text
/// codes      a            é            語
/// spread     .. .. .. 61  .. .. C3 A9  .. E8 AA 9E
/// shuffled   61 C3 A9 E8 AA 9E
/// ```
#[inline(always)]
fn write_eight<S: Simd>(codes: u32x8<S>, out: &mut [u8]) -> Option<usize> {
    if ((codes & !0x7ff).simd_eq(0xd800) | codes.simd_gt(0x10_ffff)).any_true() {
        return None;
    }
    let splat = |value: u32| u32x8::splat(codes.simd, value);
    let (two, three, four) = (codes.simd_gt(0x7f), codes.simd_gt(0x7ff), codes.simd_gt(0xffff));
    let bits = (codes >> 18) | (codes >> 4) & 0x3f00 | (codes << 10) & 0x3f_0000 | (codes << 24) & 0x3f00_0000;
    let marks = four.select(splat(0x8080_80f0), three.select(splat(0x8080_e000), splat(0x80c0_0000)));
    let (first, second) = two.select(bits | marks, codes << 24).split();
    // The two bits of each length less one.
    let (low, high) = ((two ^ three ^ four).to_bitmask() as usize, three.to_bitmask() as usize);
    let mut end = 0;
    for (spread, lengths) in [(first, low & 0xf | (high & 0xf) << 4), (second, low >> 4 | high & 0xf0)] {
        let (shuffle, len) = &SHUFFLES[lengths % 256];
        let bytes: u8x16<S> = spread.bitcast();
        bytes.swizzle_dyn(u8x16::from_slice(codes.simd, shuffle)).store_slice(&mut out[end..end + 16]);
        end += usize::from(*len);
    }
    Some(end)
}

/// For the lengths of four characters, which of their 16 bytes are kept, and how many.
static SHUFFLES: [([u8; 16], u8); 256] = {
    let (mut table, mut lengths) = ([([0; 16], 0); 256], 0);
    while lengths < 256 {
        let ((shuffle, kept), mut byte) = (&mut table[lengths], 0);
        while byte < 16 {
            let len = 1 + (lengths >> (byte / 4) & 1) + 2 * (lengths >> (4 + byte / 4) & 1);
            if byte % 4 >= 4 - len {
                shuffle[*kept as usize] = byte as u8;
                *kept += 1;
            }
            byte += 1;
        }
        lengths += 1;
    }
    table
};

/// The number of characters, and the largest byte, which tells how wide their units must be.
pub fn measure(text: &str) -> (usize, u8) {
    vectorized!(_ => measure_runs(text.as_bytes()))
}

#[inline(always)]
fn measure_runs(bytes: &[u8]) -> (usize, u8) {
    let (mut chars, mut largest) = (0, 0);
    // A run's count fits a byte.
    for run in bytes.chunks(224) {
        let (count, most) = run
            .iter()
            .fold((0u8, 0), |(count, most), &byte| (count.wrapping_add(u8::from(starts_char(byte))), byte.max(most)));
        (chars, largest) = (chars + usize::from(count), most.max(largest));
    }
    (chars, largest)
}

/// Fills all of `out`, which must have a unit for each character.
pub fn decode<U: Unit>(text: &str, out: &mut [MaybeUninit<U>], unit: impl Fn(u32) -> U) {
    vectorized!(_ => read_all(text, out, &unit));
}

#[inline(always)]
fn read_all<U: Unit>(text: &str, mut out: &mut [MaybeUninit<U>], unit: impl Fn(u32) -> U) {
    let mut at = 0;
    while at < text.len() {
        let bytes = &text.as_bytes()[at..];
        if let Some(block) = bytes.first_chunk::<{ 2 * BLOCK }>().filter(|block| block.is_ascii()) {
            let units = out.split_off_mut(..2 * BLOCK).expect("it has room");
            units.iter_mut().zip(block).for_each(|(place, &byte)| _ = place.write(unit(byte.into())));
            at += 2 * BLOCK;
            continue;
        }
        let mut chars = text[at..].chars();
        for c in chars.by_ref().take(2 * BLOCK) {
            out.split_off_first_mut().expect("it has room").write(unit(c.into()));
        }
        at = text.len() - chars.as_str().len();
    }
    assert!(out.is_empty());
}

#[cfg(test)]
mod tests {
    use super::{BLOCK, Unit, encode};
    use crate::vector::at_each_level;

    /// Compares with the standard library, in each width that holds the codes.
    fn compare(codes: &[u32]) {
        fn in_width<U: Unit + TryFrom<u32>>(codes: &[u32], want: Option<&str>) {
            if let Some(units) = codes.iter().map(|&code| U::try_from(code).ok()).collect::<Option<Vec<U>>>() {
                at_each_level(|| assert_eq!(encode(&units, &mut Vec::new()), want, "{codes:x?}"));
            }
        }
        let want: Option<String> = codes.iter().map(|&code| char::from_u32(code)).collect();
        in_width::<u8>(codes, want.as_deref());
        in_width::<u16>(codes, want.as_deref());
        in_width::<u32>(codes, want.as_deref());
    }

    #[test]
    fn every_code_point_is_encoded_or_refused() {
        (0..0x11_0010).chain([1 << 31, u32::MAX]).for_each(|code| compare(&[0x61, code, 0xe9]));
    }

    #[test]
    fn every_mix_of_lengths_is_encoded_at_every_length_of_text() {
        let codes = [0, 0x7f, 0x80, 0xff, 0x7ff, 0x800, 0xd7ff, 0xe000, 0xffff, 0x1_0000, 0x10_ffff, 0xd800, 0xdfff];
        let mut random = fastrand::Rng::with_seed(0);
        for case in 0..40_000 {
            let (first, last) = (random.usize(..codes.len()), random.usize(..codes.len()));
            let kinds = &codes[first.min(last)..=first.max(last)];
            compare(&Vec::from_iter((0..case % (4 * BLOCK)).map(|_| kinds[random.usize(..kinds.len())])));
        }
    }
}
