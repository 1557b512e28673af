//! Arithmetic on masks, which have a bit for each byte of a window.
//!
//! Bit 0 is the first byte. The drawings are in the order of the text, so `<< 1` moves a mask to the right in them,
//! and a carry runs to the right too.

/// ```text
/// runs     .111..11.
/// result   .1....1..
/// ```
#[inline(always)]
pub fn firsts(runs: u64) -> u64 {
    runs & !(runs << 1)
}

/// Each seed with the rest of its run.
///
/// ```text
/// runs     .1111.11.
/// seeds    ..1......
/// result   ..111....
/// ```
#[inline(always)]
pub fn fill(runs: u64, seeds: u64) -> u64 {
    runs & !runs.wrapping_add(seeds) | seeds
}

/// The place after each run that has a seed. No run may have two.
///
/// ```text
/// runs     .1111.11.
/// seeds    ..1......
/// result   .....1...
/// ```
#[inline(always)]
pub fn past(runs: u64, seeds: u64) -> u64 {
    runs.wrapping_add(seeds) & !runs
}

/// The seeds whose run is followed by one of `stops`. It takes a step for each, so they should be few.
///
/// ```text
/// runs     .111..11.
/// seeds    .1....1..
/// stops    ....1....
/// result   .1.......
/// ```
#[inline(always)]
pub fn stopped(runs: u64, seeds: u64, stops: u64) -> u64 {
    places(past(runs, seeds) & stops).fold(0, |found, stop| found | 1 << (seeds & below(stop)).ilog2())
}

/// `at` must be less than 64.
#[inline(always)]
pub fn below(at: usize) -> u64 {
    (1 << at) - 1
}

/// Every place up to the last of `mask`, and the one after it.
#[inline(always)]
pub fn up_to_and_past(mask: u64) -> u64 {
    u64::MAX >> (mask << 1 | mask | 1).leading_zeros()
}

#[inline(always)]
pub fn places(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}
