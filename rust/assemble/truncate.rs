//! What truncation keeps, worked out from lengths alone, so that no overflow window is built.

use std::ops::Range;

use tokenizers::{TruncationDirection, TruncationParams, TruncationStrategy};

use crate::error::{Error, Result};
use crate::tokens::Item;

/// The check that transformers makes before it encodes. It counts the special tokens of a single
/// text even for a pair or when none are added.
pub fn check_stride(params: &TruncationParams, special: usize) -> Result<()> {
    let room = params.max_length.wrapping_sub(special);
    if params.stride > room { Err(stride_error(params.stride, room)) } else { Ok(()) }
}

fn stride_error(stride: usize, room: usize) -> Error {
    Error::Value(format!("stride={stride} must be less than the {room} tokens that max_length leaves for the text"))
}

/// The range kept of each sequence. `params.max_length` excludes the special tokens.
pub fn kept(lengths: &Item<usize>, params: Option<&TruncationParams>) -> Result<[Range<usize>; 2]> {
    let all = [lengths.first, lengths.second.unwrap_or(0)];
    let Some(params) = params.filter(|params| all[0] + all[1] > params.max_length) else {
        return Ok(all.map(|len| 0..len));
    };
    let room = params.max_length;
    let beside = |other: usize, name: &str| match room.saturating_sub(other) {
        0 => Err(Error::Value(format!(
            "Truncation error: Sequence to truncate too short to respect the provided max_length: {name} alone fills it"
        ))),
        rest => Ok(rest),
    };
    let keep = match params.strategy {
        _ if room == 0 => [0, 0],
        TruncationStrategy::LongestFirst => {
            let shorter = all[0].min(all[1]).min(room / 2);
            if all[0] > all[1] { [room - shorter, shorter] } else { [shorter, room - shorter] }
        }
        TruncationStrategy::OnlyFirst => [beside(all[1], "text_pair")?, all[1]],
        TruncationStrategy::OnlySecond if lengths.second.is_some() => [all[0], beside(all[0], "text")?],
        TruncationStrategy::OnlySecond => {
            let cause = "Truncation error: Second sequence not provided: truncation='only_second' needs text_pair";
            return Err(Error::Value(cause.into()));
        }
    };
    let range = |len: usize, keep: usize| match params.direction {
        _ if keep >= len => Ok(0..len),
        _ if keep > 0 && params.stride >= keep => Err(stride_error(params.stride, keep)),
        TruncationDirection::Right => Ok(0..keep),
        TruncationDirection::Left => Ok(len - keep..len),
    };
    Ok([range(all[0], keep[0])?, range(all[1], keep[1])?])
}

/// Overflow window number `index` of a sequence, counted from 1.
pub fn window(len: usize, keep: usize, params: &TruncationParams, index: usize) -> Range<usize> {
    if keep == 0 {
        return 0..len;
    }
    let skipped = index * (keep - params.stride);
    match params.direction {
        TruncationDirection::Right => skipped..len.min(skipped + keep),
        TruncationDirection::Left => (len - skipped).saturating_sub(keep)..len - skipped,
    }
}

/// How many windows cover a sequence, the first included.
pub fn windows(len: usize, keep: usize, stride: usize) -> usize {
    match keep {
        _ if keep >= len => 1,
        0 => 2,
        _ => 1 + (len - keep).div_ceil(keep - stride),
    }
}
