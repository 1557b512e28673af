//! tokenizers 0.23.2 stops at the first word past `max_length`. That changes overflow windows, word ids
//! and how a pair is cut, so where that release is installed, we must stop there too.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokenizers::{TruncationDirection, TruncationParams, TruncationStrategy};

use super::Options;
use crate::pipeline::Pipeline;
use crate::tokens::Aligned;

static INSTALLED: AtomicBool = AtomicBool::new(false);

pub fn set_installed(stops: bool) {
    INSTALLED.store(stops, Relaxed);
}

#[derive(Clone, Copy)]
pub struct Stop {
    tokens: usize,
    dropped: TruncationDirection,
}

pub fn applies(truncation: Option<&TruncationParams>) -> bool {
    truncation.is_some() && INSTALLED.load(Relaxed)
}

/// Where the package stops in the first or the second sequence.
pub fn of(truncation: Option<&TruncationParams>, which: usize) -> Option<Stop> {
    let params = truncation.filter(|params| which == 1 || params.strategy != TruncationStrategy::OnlySecond)?;
    applies(truncation).then_some(Stop { tokens: params.max_length, dropped: params.direction })
}

/// Whether a call must stop as it encodes. That makes no difference to the ids that are kept of one text, so
/// the fast path leaves it until alignments are read. The general path keeps its first alignments.
pub fn is_needed_now(pipeline: &Pipeline, options: &Options, pair: bool) -> bool {
    let plain = || !pair && !options.overflow && options.room(pipeline, pair).is_some_and(|room| room.stride == 0);
    applies(options.truncation.as_ref()) && (pipeline.fast.is_err() || !plain())
}

impl Stop {
    /// Drops what the package never encodes of one text, whose tokens begin at `start`.
    pub fn apply(self, aligned: &mut Aligned, start: usize) {
        let words = &aligned.words[start..];
        let mut plain = (0..words.last().map_or(0, |last| last + 1))
            .filter(|word| aligned.added_words.binary_search(word).is_err());
        let before = |word: u32| words.partition_point(|&other| other < word);
        if self.dropped == TruncationDirection::Right {
            if let Some(last) = plain.find(|&word| before(word + 1) >= self.tokens) {
                aligned.keep(start, start..start + before(last + 1));
            }
        } else if let Some(first) = plain.rfind(|&word| words.len() - before(word) >= self.tokens) {
            aligned.keep(start, start + before(first)..aligned.ids.len());
            aligned.words[start..].iter_mut().for_each(|word| *word -= first);
        }
    }
}
