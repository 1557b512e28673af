//! Pre-tokenizers: normalized text to words, by any sequence of steps.

mod kernel;
mod step;

use std::hash::BuildHasher;

use serde_json::Value;

use super::draft::{Draft, Passage};
use super::pattern::Stretches;
use super::{Normalizer, Verdict, Words};
use crate::bytes::spell;
use crate::error::Result;
use crate::fast::span::Span;
use crate::memory;
pub use kernel::patterns;
use kernel::{Kernel, KernelScratch};
use step::{AtCut, Division, Prefix, Rewriting, Step};

/// What SentencePiece writes for a space.
pub const MARK: char = '▁';

/// Positions are 31 bits wide.
pub const MAX_BYTES: usize = 1 << 30;
/// Long text is split in blocks of about this size, which keeps the buffers in the CPU's cache. Tests
/// use small ones, so that short texts are cut too.
pub const BLOCK: usize = if cfg!(any(test, feature = "testing")) { 24 } else { 8 << 10 };

/// What the model's smallest tokens are.
#[derive(Clone, Copy, PartialEq)]
pub enum Alphabet {
    Bytes,
    Chars,
}

impl Alphabet {
    pub fn of(pre_tokenizer: &Value) -> Self {
        let last = super::steps(pre_tokenizer, "pretokenizers").pop();
        if last.is_some_and(|step| step["type"] == "ByteLevel") { Self::Bytes } else { Self::Chars }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Start,
    AfterToken,
    /// The text continues one that was cut.
    AfterCut,
}

/// Steps that a kernel can do in one go.
struct Shortcut {
    kernel: &'static Kernel,
    steps: std::ops::Range<usize>,
}

pub struct Splitter {
    steps: Vec<Step>,
    shortcut: Option<Shortcut>,
    /// Cuts long words where no merge can cross, so that their parts can be cached.
    refinement: Option<Division>,
    /// Whether only origins can tell which word starts the input.
    pub needs_origins: bool,
    tag: u64,
}

#[derive(Default)]
pub struct SplitScratch {
    drafts: [Draft; 2],
    words: [Vec<Span>; 2],
    stretches: Stretches,
    kernel: KernelScratch,
}

impl SplitScratch {
    pub fn largest(&self) -> usize {
        let words = self.words.iter().map(|words| words.capacity() * size_of::<Span>());
        words
            .chain(self.drafts.iter().map(Draft::bytes))
            .fold(self.stretches.bytes().max(self.kernel.largest()), usize::max)
    }
}

/// A text's words. `parts` are the same text in pieces that the model encodes alike.
pub struct Split<'a> {
    pub passage: Passage<'a>,
    pub words: &'a [Span],
    pub parts: &'a [Span],
}

impl Splitter {
    pub fn new(pre_tokenizer: &Value, normalizer: &Normalizer, words: &Words) -> Verdict<Self> {
        let each = super::steps(pre_tokenizer, "pretokenizers").into_iter().map(step::of);
        let mut steps: Vec<Step> =
            each.collect::<Result<Vec<_>>>().map_err(|error| error.to_string())?.into_iter().flatten().collect();
        let is_spell = |step: &Step| matches!(step, Step::Rewrite(Rewriting::Spell));
        if normalizer.rewrites_inserted_text() || (normalizer.inserts_at_start() && steps.iter().any(is_spell)) {
            return Err("the normalizer inserts text for an empty match, which the crate then rewrites unevenly".into());
        }
        if words.alphabet == Alphabet::Bytes {
            steps.pop();
        }
        let is_first = |step: &Step| matches!(step, Step::Rewrite(Rewriting::Mark { prefix: Prefix::First, .. }));
        let rewritten_by =
            |at: usize| !normalizer.is_empty() || steps[..at].iter().any(|step| matches!(step, Step::Rewrite(_)));
        let needs_origins = steps.iter().rposition(is_first).is_some_and(rewritten_by);
        let marked = matches!(steps.last(), Some(Step::Divide(Division::Marks { mark: MARK, .. })));
        let refinement =
            words.model.glued_to_mark().filter(|_| !marked).map(|glued| Division::Marks { mark: MARK, glued });
        let shortcut = (0..steps.len())
            .find_map(|at| Kernel::of(&steps[at..]).map(|(kernel, count)| Shortcut { kernel, steps: at..at + count }));
        let tag = foldhash::quality::FixedState::default().hash_one(pre_tokenizer.to_string());
        Ok(Self { steps, shortcut, refinement, needs_origins, tag })
    }

    pub fn describe(&self) -> String {
        let mut ways = Vec::new();
        for (at, step) in self.steps.iter().enumerate() {
            match (step, self.shortcut.as_ref().filter(|shortcut| shortcut.steps.contains(&at))) {
                (_, Some(shortcut)) => ways.extend(
                    (at == shortcut.steps.start).then(|| format!("{}'s pattern, with SIMD", shortcut.kernel.name)),
                ),
                (Step::Divide(division), None) => ways.push(division.describe()),
                (Step::Rewrite(_), None) => {}
            }
        }
        if ways.is_empty() {
            "text that is not split".into()
        } else {
            format!("text split by {}", ways.join(", then by "))
        }
    }

    /// The same for two splitters of one vocabulary only if they split text in this place alike.
    pub fn tag(&self, place: Place) -> u64 {
        self.tag ^ place as u64
    }

    /// Whether the tokens on each side of these two characters are the same when the text is cut between
    /// them, and if so, whether it is also between two words.
    pub fn cut(&self, mut before: char, mut after: char, words: &Words) -> Option<bool> {
        for (index, step) in self.steps.iter().enumerate() {
            match *step {
                Step::Divide(ref division) if division.at_cut(before, after)? == AtCut::Divides => return Some(true),
                Step::Divide(_) => {}
                Step::Rewrite(Rewriting::Mark { mark, prefix }) => {
                    [before, after] = [before, after].map(|c| if c == ' ' { mark } else { c });
                    // An earlier step may or may not have started a word here.
                    if index > 0 && prefix == Prefix::Always && after != mark {
                        return None;
                    }
                }
                Step::Rewrite(Rewriting::Spell) => {
                    before = spell(before.encode_utf8(&mut [0; 4]).bytes().last()?);
                    after = spell(after.encode_utf8(&mut [0; 4]).bytes().next()?);
                }
            }
        }
        words.model.parts(before, after).then_some(false)
    }

    /// Where the text's first block ends: soon after `BLOCK` bytes, between two words or unless `whole_words`, two parts.
    pub fn block_end(&self, text: &str, whole_words: bool, words: &Words) -> usize {
        let mut at = BLOCK;
        while at + BLOCK / 4 < text.len() {
            let Some(start) = (at..text.len()).find(|&start| text.is_char_boundary(start)) else { break };
            let pairs = text[start..].chars().zip(text[start..].char_indices().skip(1)).take(BLOCK / 4);
            let likely = pairs.filter(|&(before, (_, after))| before.is_alphanumeric() && !after.is_alphanumeric());
            let holds = |&(before, (_, after)): &(char, (usize, char))| {
                self.cut(before, after, words).is_some_and(|between| between || !whole_words)
            };
            if let Some((_, (offset, _))) = likely.take(8).find(holds) {
                return start + offset;
            }
            // A pipeline that refuses cuts is asked ever more rarely.
            at = start + start / 2;
        }
        text.len()
    }

    /// `source` must not be empty.
    #[inline(always)]
    pub fn split<'a>(&self, source: Passage<'a>, place: Place, scratch: &'a mut SplitScratch) -> Split<'a> {
        let SplitScratch { drafts: [draft, next_draft], words: [words, next_words], stretches, kernel } = scratch;
        memory::claim(source.text.len(), 48);
        words.clear();
        words.push(Span::new(0, source.text.len()));
        let (mut index, mut rewritten) = (0, false);
        while let Some(step) = self.steps.get(index) {
            let passage = if rewritten { draft.passage(source) } else { source };
            next_words.clear();
            if let Some(shortcut) = self.shortcut.as_ref().filter(|shortcut| shortcut.steps.start == index) {
                shortcut.kernel.split(&self.steps[shortcut.steps.clone()], passage.text, words, kernel, next_words);
                std::mem::swap(words, next_words);
                index = shortcut.steps.end;
                continue;
            }
            match step {
                Step::Divide(division) => division.apply(passage.text, words, stretches, next_words),
                Step::Rewrite(rewriting) => {
                    let prefixed = |prefix, at: usize| match (prefix, passage.origins) {
                        (Prefix::Never, _) => false,
                        (_, _) if index == 0 && place == Place::AfterCut => false,
                        (Prefix::Always, _) => true,
                        (Prefix::First, Some(origins)) => origins[at] == 0,
                        (Prefix::First, None) => at == 0 && place == Place::Start,
                    };
                    next_draft.clear();
                    rewriting.apply(passage, words, prefixed, next_draft, next_words);
                    memory::claim(next_draft.text.len(), 48);
                    std::mem::swap(draft, next_draft);
                    rewritten = true;
                }
            }
            std::mem::swap(words, next_words);
            index += 1;
        }
        let passage = if rewritten { draft.passage(source) } else { source };
        let Some(refinement) = &self.refinement else { return Split { passage, words, parts: words } };
        next_words.clear();
        refinement.apply(passage.text, words, stretches, next_words);
        Split { passage, words, parts: next_words }
    }
}
