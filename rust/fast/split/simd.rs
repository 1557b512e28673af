//! The regular expressions of byte-level tokenizers, run by bitcannon's SIMD splitters.

use bitcannon::{Span, regexes};

use super::disguise;
use super::span;

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Pattern {
    Gpt2,
    /// Each digit is a word, and GPT-2's pattern splits what lies between them.
    Gpt2AndDigits,
    Llama3,
    Qwen,
    DeepSeek,
    O200k,
    Tekken,
}

/// Text shorter than this is padded to whole blocks.
const PADDED: usize = 128;

#[derive(Default)]
pub struct SimdScratch {
    disguised: Vec<u8>,
    tags: Vec<u8>,
    bitmaps: [Vec<u64>; 3],
    spans: Vec<Span>,
    gathered: Vec<Span>,
}

impl SimdScratch {
    pub fn largest(&self) -> usize {
        size_of::<Span>() * self.spans.capacity().max(self.gathered.capacity())
    }
}

impl Pattern {
    /// Only the very same text counts: patterns that look alike split differently.
    pub fn of(regexes: &[&str]) -> Option<Self> {
        disguise::prepare();
        // DeepSeek's own files hold the line ends themselves, where others escape them.
        let escaped: Vec<_> = regexes.iter().map(|regex| regex.replace("\r\n", r"\r\n")).collect();
        Some(match escaped.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [regexes::GPT2] => Self::Gpt2,
            [regexes::CL100K] => Self::Llama3,
            [regex] if regex == regexes::CL100K.replace("{1,3}", "") => Self::Qwen,
            [regexes::O200K] => Self::O200k,
            [regexes::TEKKEN] => Self::Tekken,
            [regexes::DEEPSEEK_NUM, regexes::DEEPSEEK_CJK, regexes::DEEPSEEK_BIG] => Self::DeepSeek,
            _ => return None,
        })
    }

    pub fn split<'a>(self, text: &str, buffers: &'a mut SimdScratch) -> &'a [Span] {
        if self != Self::Gpt2AndDigits {
            return self.run(text, buffers);
        }
        let (mut words, mut start) = (std::mem::take(&mut buffers.gathered), 0);
        words.clear();
        for (at, digit) in text.match_indices(char::is_numeric).chain([(text.len(), "")]) {
            let between = if start < at { self.run(&text[start..at], buffers) } else { &[] };
            words.extend(between.iter().map(|word| span(start + word.start as usize, start + word.end as usize)));
            start = at + digit.len();
            words.extend((at < start).then(|| span(at, start)));
        }
        buffers.gathered = words;
        &buffers.gathered
    }

    fn run<'a>(self, text: &str, buffers: &'a mut SimdScratch) -> &'a [Span] {
        let SimdScratch { disguised, tags, bitmaps, spans, .. } = buffers;
        let (real, mut text) =
            (text.len(), disguise::apply(text, matches!(self, Self::Llama3 | Self::Qwen | Self::O200k), disguised));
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
        let count = match self {
            Self::Gpt2 | Self::Gpt2AndDigits => bitcannon::bitcannon_byte_level(text, tags, starts, flags, spans),
            Self::Llama3 => bitcannon::bitcannon_cl100k(text, tags, starts, flags, spans),
            Self::Qwen => bitcannon::bitcannon_qwen(text, tags, starts, flags, spans),
            Self::DeepSeek => bitcannon::bitcannon_deepseek(text, tags, starts, spans),
            Self::O200k => bitcannon::bitcannon_o200k(text, tags, starts, flags, later, spans),
            Self::Tekken => bitcannon::bitcannon_tekken(text, tags, starts, flags, later, spans),
        };
        let count = count - spans[..count].iter().rev().take_while(|span| span.start as usize >= real).count();
        spans[..count].last_mut().into_iter().for_each(|span| span.end = real as u32);
        &spans[..count]
    }
}
