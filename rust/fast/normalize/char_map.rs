//! Normalizers that treat most characters one by one.
//!
//! The crate's own normalizer is asked about each character once and the answer is remembered, so
//! there is no second set of Unicode tables to drift. Characters that interact with their
//! neighbours, called joiners here, are normalized together with them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use tokenizers::NormalizerWrapper::{self, BertNormalizer, NFC, NFD, NFKC, NFKD, Precompiled};
use unicode_normalization_alignments::char::canonical_combining_class;
use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick};
use unicode_segmentation::UnicodeSegmentation;

use super::finish;

/// Planes 0 and 1 are remembered. Pages of the tables that no text touches cost no memory.
const REMEMBERED: usize = 0x2_0000;

const UNKNOWN: u8 = 0;
const SAME: u8 = 1;
const JOINER: u8 = 2;
/// The result is too long to remember.
const LONG: u8 = 3;
/// Plus the length of the result.
const MAPPED: u8 = 4;

pub struct CharMap {
    normalizer: NormalizerWrapper,
    classes: Box<[AtomicU8]>,
    results: Box<[[AtomicU64; 2]]>,
    ascii_same: [bool; 256],
    all_ascii_same: bool,
}

impl CharMap {
    pub fn new(normalizer: NormalizerWrapper) -> Self {
        let (classes, results) = (bytemuck::zeroed_slice_box(REMEMBERED), bytemuck::zeroed_slice_box(REMEMBERED));
        let mut map = Self { normalizer, classes, results, ascii_same: [false; 256], all_ascii_same: false };
        map.ascii_same = std::array::from_fn(|byte| byte < 0x80 && map.class(byte as u8 as char) == SAME);
        map.all_ascii_same = !map.ascii_same[..0x80].contains(&false);
        map
    }

    /// Whether text can be cut beside `c`, given that its neighbour stands alone too.
    pub fn stands_alone(&self, c: char) -> bool {
        !matches!(self.class(c), JOINER | MAPPED)
    }

    /// Writes the result to `out`, or returns false if the text stays as it is.
    pub fn apply(&self, text: &str, out: &mut String) -> bool {
        let mut rest = text;
        loop {
            let (same, changing) = rest.split_at(self.unchanged(rest));
            let mut chars = changing.chars();
            let Some(c) = chars.next() else { return finish(rest, text, out) };
            let class = self.class(c);
            if class == JOINER || class == LONG || chars.clone().next().is_some_and(|next| self.class(next) == JOINER) {
                let base = if class == JOINER { same.chars().next_back().map_or(0, char::len_utf8) } else { 0 };
                let (start, end) = (same.len() - base, same.len() + self.cluster(changing));
                out.push_str(&rest[..start]);
                self.normalize(&rest[start..end], out);
                rest = &rest[end..];
            } else {
                let result = self.results[c as usize].each_ref().map(|half| half.load(Relaxed));
                let result = &bytemuck::bytes_of(&result)[..usize::from(class - MAPPED)];
                out.push_str(same);
                out.push_str(std::str::from_utf8(result).expect("a string was remembered"));
                rest = chars.as_str();
            }
        }
    }

    /// The length of the start of `text` that maps to itself.
    #[inline(always)]
    fn unchanged(&self, text: &str) -> usize {
        let (bytes, mut at) = (text.as_bytes(), 0);
        loop {
            if self.all_ascii_same {
                at += 16 * bytes[at..].as_chunks::<16>().0.iter().take_while(|block| block.is_ascii()).count();
            }
            at += bytes[at..].iter().take_while(|&&byte| self.ascii_same[usize::from(byte)]).count();
            let mut chars = text[at..].chars();
            loop {
                match chars.next() {
                    Some(c) if self.class(c) != SAME => return at,
                    Some(c) if c.is_ascii() => break,
                    Some(c) => at += c.len_utf8(),
                    None => return at,
                }
            }
        }
    }

    /// The length of `text` up to the first place where it can be cut.
    fn cluster(&self, text: &str) -> usize {
        let mut pairs = text.chars().zip(text.char_indices().skip(1));
        let cut = pairs.find(|&(before, (_, after))| self.stands_alone(before) && self.class(after) != JOINER);
        cut.map_or(text.len(), |(_, (at, _))| at)
    }

    #[inline(always)]
    fn class(&self, c: char) -> u8 {
        match self.classes.get(c as usize).map(|class| class.load(Acquire)) {
            None | Some(UNKNOWN) => self.learn(c),
            Some(class) => class,
        }
    }

    /// Threads that learn a character at once write the same values.
    #[cold]
    fn learn(&self, c: char) -> u8 {
        let (text, mut result) = (c.to_string(), String::new());
        self.normalize(&text, &mut result);
        let class = match self.results.get(c as usize) {
            _ if self.joins(c, &result) => JOINER,
            _ if result == text => SAME,
            Some(slot) if result.len() <= 16 => {
                let mut halves = [0u64; 2];
                bytemuck::bytes_of_mut(&mut halves)[..result.len()].copy_from_slice(result.as_bytes());
                slot.iter().zip(halves).for_each(|(slot, half)| slot.store(half, Relaxed));
                MAPPED + result.len() as u8
            }
            _ if result.is_empty() => JOINER,
            _ => LONG,
        };
        if let Some(slot) = self.classes.get(c as usize) {
            slot.store(class, Release);
        }
        class
    }

    fn joins(&self, c: char, result: &str) -> bool {
        let reorders = |c: char| canonical_combining_class(c) != 0;
        let composes = |(c, _)| reorders(c) || is_nfc_quick(std::iter::once(c)) == IsNormalized::Maybe;
        let one_grapheme = |pair: [char; 2]| String::from_iter(pair).graphemes(true).count() == 1;
        match &self.normalizer {
            NFC(_) | NFD(_) => std::iter::once(c).nfd().next().is_some_and(composes),
            NFKC(_) | NFKD(_) => std::iter::once(c).nfkd().next().is_some_and(composes),
            // Marks that survive accent stripping are still put in canonical order.
            BertNormalizer(bert) => bert.strip_accents.unwrap_or(bert.lowercase) && result.chars().any(reorders),
            Precompiled(_) => [['a', c], [c, 'a'], [c, c], [c, '\n']].into_iter().any(one_grapheme),
            _ => false,
        }
    }

    fn normalize(&self, text: &str, out: &mut String) {
        match &self.normalizer {
            NFC(_) => out.extend(text.nfc().map(|(c, _)| c)),
            NFD(_) => out.extend(text.nfd().map(|(c, _)| c)),
            NFKC(_) => out.extend(text.nfkc().map(|(c, _)| c)),
            NFKD(_) => out.extend(text.nfkd().map(|(c, _)| c)),
            Precompiled(map) => out.push_str(&map.normalize_string(text)),
            other => out.push_str(&by_crate(other, text)),
        }
    }
}

pub fn by_crate(normalizer: &NormalizerWrapper, text: &str) -> String {
    let mut text = tokenizers::NormalizedString::from(text);
    tokenizers::Normalizer::normalize(normalizer, &mut text).expect("the crate's normalizers do not fail");
    text.get().to_owned()
}
