//! The regular expressions of byte-level tokenizers, run by bitcannon's SIMD splitters.

use std::sync::LazyLock;

use bitcannon::{Span, regexes};
use regex_syntax::hir::{Class, HirKind};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Pattern {
    Gpt2,
    Llama3,
    Qwen,
    DeepSeek,
    O200k,
    Tekken,
}

#[derive(Default)]
pub struct Buffers {
    disguised: Vec<u8>,
    tags: Vec<u8>,
    bitmaps: [Vec<u64>; 3],
    pub spans: Vec<Span>,
}

/// A bit for each code point of planes 0 to 3 that Unicode 16 leaves unassigned.
static UNASSIGNED: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let mut bits = vec![0; 0x4_0000 / 64];
    let parsed = regex_syntax::parse(r"\p{Cn}").expect("a valid class");
    let HirKind::Class(Class::Unicode(class)) = parsed.kind() else { unreachable!("a class was parsed") };
    for code in
        class.iter().flat_map(|range| range.start() as usize..=range.end() as usize).take_while(|&code| code < 0x4_0000)
    {
        bits[code / 64] |= 1 << (code % 64);
    }
    bits
});

impl Pattern {
    /// Only the very same text counts: patterns that look alike split differently.
    pub fn of(regexes: &[&str]) -> Option<Self> {
        LazyLock::force(&UNASSIGNED);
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

    /// bitcannon has Unicode 17 and folds case in ASCII only; the crate's Oniguruma has Unicode 16
    /// and folds `ſ` to `s`. Where they would differ, bitcannon is shown characters of the same
    /// length that it splits as Oniguruma splits the real ones.
    fn disguise<'a>(self, text: &'a str, copy: &'a mut Vec<u8>) -> &'a [u8] {
        // The first bytes of such characters. 0xe4 to 0xe9 start ideographs, which are all assigned.
        let suspect = |byte: u8| (byte == 0xc5) | (byte == 0xca) | (byte.wrapping_sub(0xe0) < 4) | (byte >= 0xea);
        let unassigned =
            |c: char| UNASSIGNED.get(c as usize / 64).is_some_and(|bits| bits >> (c as usize % 64) & 1 != 0);
        copy.clear();
        for (index, block) in text.as_bytes().chunks(32).enumerate() {
            if !block.iter().fold(false, |any, &byte| any | suspect(byte)) {
                continue;
            }
            for at in (index * 32..).zip(block).filter_map(|(at, &byte)| suspect(byte).then_some(at)) {
                let disguise = match text[at..].chars().next() {
                    Some('ſ')
                        if matches!(self, Self::Llama3 | Self::Qwen | Self::O200k) && text[..at].ends_with('\'') =>
                    {
                        "ll"
                    }
                    // Lower case until Unicode 17.
                    Some('\u{295}') => "ß",
                    // DeepSeek's pattern names the kana blocks whole, gaps included.
                    Some('\u{3040}'..='\u{30ff}') => continue,
                    Some(c) if unassigned(c) => {
                        if c.len_utf8() == 3 {
                            "\u{e000}"
                        } else {
                            "\u{f0000}"
                        }
                    }
                    _ => continue,
                };
                if copy.is_empty() {
                    copy.extend(text.as_bytes());
                }
                copy[at..at + disguise.len()].copy_from_slice(disguise.as_bytes());
            }
        }
        if copy.is_empty() { text.as_bytes() } else { copy }
    }

    pub fn split<'a>(self, text: &str, buffers: &'a mut Buffers) -> &'a [Span] {
        let Buffers { disguised, tags, bitmaps, spans } = buffers;
        let (text, len) = (self.disguise(text, disguised), text.len());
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
            Self::Gpt2 => bitcannon::bitcannon_byte_level(text, tags, starts, flags, spans),
            Self::Llama3 => bitcannon::bitcannon_cl100k(text, tags, starts, flags, spans),
            Self::Qwen => bitcannon::bitcannon_qwen(text, tags, starts, flags, spans),
            Self::DeepSeek => bitcannon::bitcannon_deepseek(text, tags, starts, spans),
            Self::O200k => bitcannon::bitcannon_o200k(text, tags, starts, flags, later, spans),
            Self::Tekken => bitcannon::bitcannon_tekken(text, tags, starts, flags, later, spans),
        };
        &spans[..count]
    }
}
