//! bitcannon's SIMD splitters, for patterns that mean what one of them does, however they are spelled.

use bitcannon::classify::Atom;
use bitcannon::{Span, regexes};
use tokenizers::SplitDelimiterBehavior::{Isolated, Removed};

use super::disguise;
use super::step::{Division, Step};
use crate::fast::pattern::Pattern;

#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    Gpt2,
    Llama3,
    Qwen,
    /// Qwen's, with marks counted as letters.
    Qwen35,
    DeepSeek,
    O200k,
    Tekken,
    Kimi,
}

/// Text shorter than this is padded to whole blocks.
const PADDED: usize = 128;

#[derive(Default)]
pub struct SimdScratch {
    disguised: Vec<u8>,
    tags: Vec<u8>,
    bitmaps: [Vec<u64>; 3],
    spans: Vec<Span>,
}

impl SimdScratch {
    pub fn largest(&self) -> usize {
        size_of::<Span>() * self.spans.capacity()
    }
}

impl Kernel {
    pub fn name(self) -> &'static str {
        ["GPT-2", "Llama 3", "Qwen", "Qwen 3.5", "DeepSeek", "o200k", "tekken", "Kimi"][self as usize]
    }

    pub fn sources(self) -> Vec<String> {
        let qwen = || regexes::CL100K.replace("{1,3}", "");
        match self {
            Self::Gpt2 => vec![regexes::GPT2.into()],
            Self::Llama3 => vec![regexes::CL100K.into()],
            Self::Qwen => vec![qwen()],
            Self::Qwen35 => vec![qwen().replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")],
            Self::DeepSeek => regexes::DEEPSEEK.iter().map(|&source| source.into()).collect(),
            Self::O200k => vec![regexes::O200K.into()],
            Self::Tekken => vec![regexes::TEKKEN.into()],
            Self::Kimi => vec![regexes::KIMI_K2.into()],
        }
    }

    /// The splitter that does what the first of these steps do, and their number.
    pub fn of(steps: &[Step]) -> Option<(Self, usize)> {
        use Kernel::*;
        let does = |kernel: Self, same: fn(&Pattern, &str) -> bool| {
            let is = |(step, source): (&Step, &String)| match step {
                Step::Divide(Division::Matches { pattern, behavior: Isolated, .. }) => same(pattern, source),
                // All but DeepSeek's leave nothing between their matches.
                Step::Divide(Division::Matches { pattern, behavior: Removed, invert: true }) => {
                    kernel != DeepSeek && same(pattern, source)
                }
                _ => false,
            };
            let sources = kernel.sources();
            (steps.len() >= sources.len() && steps.iter().zip(&sources).all(is)).then_some((kernel, sources.len()))
        };
        let all = [DeepSeek, Gpt2, Llama3, Qwen, Qwen35, O200k, Tekken, Kimi].into_iter();
        let by_text = all.clone().find_map(|kernel| does(kernel, |pattern, source| pattern.source == source));
        let by_meaning = |pattern: &Pattern, source: &str| {
            pattern.is_regular() && Pattern::new(source).is_ok_and(|known| known.equals(pattern))
        };
        by_text.or_else(|| all.clone().find_map(|kernel| does(kernel, by_meaning))).inspect(|_| disguise::prepare())
    }

    /// Sets `out` to the words of each of `words`.
    pub fn split_each(self, text: &str, words: &[Span], scratch: &mut SimdScratch, out: &mut Vec<Span>) -> Option<()> {
        out.clear();
        for word in words {
            let found = self.split(&text[word.range()], scratch)?;
            out.extend(found.iter().map(|own| Span::new(word.start + own.start, word.start + own.end)));
        }
        Some(())
    }

    /// `None` for text that it would split differently.
    pub fn split<'a>(self, text: &str, scratch: &'a mut SimdScratch) -> Option<&'a [Span]> {
        let SimdScratch { disguised, tags, bitmaps, spans } = scratch;
        let caseless = !matches!(self, Self::Gpt2 | Self::DeepSeek | Self::Tekken);
        let (real, mut text) = (text.len(), disguise::apply(text, caseless, disguised));
        // bitcannon takes a last, partial block byte by byte. Spaces at the end move no earlier boundary.
        let mut padded = [b' '; PADDED];
        if real < PADDED {
            padded[..real].copy_from_slice(text);
            text = &padded[..real.next_multiple_of(64)];
        }
        let len = text.len();
        if spans.len() <= len || tags.len() < len {
            tags.resize(len, 0);
            spans.resize(len + 1, Span::default());
        }
        let [starts, flags, later] = bitmaps.each_mut().map(|bitmap| {
            bitmap.clear();
            bitmap.resize(2 * len.div_ceil(64), 0);
            &mut bitmap[..]
        });
        let tags = &mut tags[..len];
        bitcannon::classify::classify(text, tags);
        // Han's symbols, numbers and two marks are in two of the pattern's classes, and bitcannon puts them in one.
        let ambiguous = |tag: &u8| *tag == Atom::HanNum as u8 || *tag == Atom::HanSym as u8;
        if self == Self::Kimi
            && (tags.iter().fold(false, |any, tag| any | ambiguous(tag))
                || memchr::memmem::find(text, &"\u{16ff0}".as_bytes()[..3]).is_some())
        {
            return None;
        }
        if self == Self::Qwen35 {
            tags.iter_mut().for_each(|tag| *tag = if *tag == Atom::Mark as u8 { Atom::Letter as u8 } else { *tag });
        }
        let count = match self {
            Self::Gpt2 => bitcannon::bitcannon_byte_level(text, tags, starts, flags, spans),
            Self::Llama3 => bitcannon::bitcannon_cl100k(text, tags, starts, flags, spans),
            Self::Qwen | Self::Qwen35 => bitcannon::bitcannon_qwen(text, tags, starts, flags, spans),
            Self::DeepSeek => bitcannon::bitcannon_deepseek(text, tags, starts, spans),
            Self::O200k => bitcannon::bitcannon_o200k(text, tags, starts, flags, later, spans),
            Self::Tekken => bitcannon::bitcannon_tekken(text, tags, starts, flags, later, spans),
            Self::Kimi => bitcannon::bitcannon_kimi(text, tags, starts, flags, later, spans),
        };
        let count = count - spans[..count].iter().rev().take_while(|span| span.start as usize >= real).count();
        spans[..count].last_mut().into_iter().for_each(|span| span.end = real as u32);
        Some(&spans[..count])
    }
}
