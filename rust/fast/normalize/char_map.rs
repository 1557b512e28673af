//! Normalizers that treat most characters one by one.
//!
//! The crate's own normalizer is asked about each character once and the answer is remembered, so
//! there is no second set of Unicode tables to drift. Characters that interact with their
//! neighbours, called joiners here, are normalized together with them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use once_cell::race::OnceBox;
use tokenizers::NormalizerWrapper::{self, BertNormalizer, NFC, NFD, NFKC, NFKD, Precompiled};
use tokenizers::{NormalizedString, Normalizer, normalizer::Range};
use unicode_normalization_alignments::char::canonical_combining_class;
use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick};
use unicode_segmentation::UnicodeSegmentation;

use crate::fast::draft::{Draft, Passage};
use crate::memory;

/// Characters are remembered in pages of this many, which are made when text first touches them.
const PAGE: usize = 512;

#[derive(bytemuck::Zeroable)]
struct Page {
    classes: [AtomicU8; PAGE],
    results: [[AtomicU64; 2]; PAGE],
}

const UNKNOWN: u8 = 0;
const SAME: u8 = 1;
const JOINER: u8 = 2;
/// The result is too long to remember.
const LONG: u8 = 3;
/// Plus the length of the result.
const MAPPED: u8 = 4;

pub struct CharMap {
    normalizer: NormalizerWrapper,
    pages: Box<[OnceBox<Page>]>,
    ascii_same: [bool; 256],
    all_ascii_same: bool,
}

impl CharMap {
    pub fn new(normalizer: NormalizerWrapper) -> Self {
        let pages = (0..=char::MAX as usize / PAGE).map(|_| OnceBox::new()).collect();
        let mut map = Self { normalizer, pages, ascii_same: [false; 256], all_ascii_same: false };
        map.ascii_same = std::array::from_fn(|byte| byte < 0x80 && map.class(byte as u8 as char) == SAME);
        map.all_ascii_same = !map.ascii_same[..0x80].contains(&false);
        map
    }

    /// Whether text can be cut beside `c`, given that its neighbour stands alone too.
    pub fn stands_alone(&self, c: char) -> bool {
        !matches!(self.class(c), JOINER | MAPPED)
    }

    /// Writes the result to `out`, or returns false if the text stays as it is.
    pub fn apply(&self, source: Passage, out: &mut Draft) -> bool {
        let (text, mut done) = (source.text, 0);
        // SentencePiece's maps move the origins of what is beside a character that they delete. So does BERT's
        // normalizer, by putting marks in order before it deletes some.
        let is_map = matches!(self.normalizer, Precompiled(_));
        let reorders = || {
            matches!(self.normalizer, BertNormalizer(_))
                && !text.is_ascii()
                && text.chars().any(|c| self.class(c) == JOINER)
        };
        let deleting_joins = source.origins.is_some() && (is_map || reorders());
        let joins = |class: u8| class == JOINER || (deleting_joins && class == MAPPED);
        loop {
            let at = done + self.unchanged(&text[done..]);
            let mut chars = text[at..].chars();
            let Some(c) = chars.next() else { break };
            let class = self.class(c);
            if joins(class) || class == LONG || chars.next().is_some_and(|next| joins(self.class(next))) {
                let base = if joins(class) { text[done..at].chars().next_back().map_or(0, char::len_utf8) } else { 0 };
                // With nothing before it, they move those of all the rest.
                let shifts_all = deleting_joins && is_map && at == 0 && joins(class);
                let end = if shifts_all { text.len() } else { at + self.cluster(&text[at..], joins) };
                out.keep(source.slice(done..at - base));
                self.put_cluster(source.slice(at - base..end), out);
                done = end;
            } else {
                let result = self.page(c).results[c as usize % PAGE].each_ref().map(|half| half.load(Relaxed));
                let result = &bytemuck::bytes_of(&result)[..usize::from(class - MAPPED)];
                out.keep(source.slice(done..at));
                match *result {
                    // Most are small letters and spaces, whose known length spares a call of `memcpy`.
                    [byte @ ..0x80] => out.put(char::from(byte).encode_utf8(&mut [0; 4]), source, at),
                    _ => out.put(std::str::from_utf8(result).expect("a string was remembered"), source, at),
                }
                done = at + c.len_utf8();
            }
        }
        if done > 0 {
            out.keep(source.slice(done..text.len()));
        }
        done > 0
    }

    fn put_cluster(&self, cluster: Passage, out: &mut Draft) {
        // One character can become 18, and the crate keeps two positions for each byte.
        memory::claim(cluster.text.len(), if cluster.origins.is_some() { 600 } else { 60 });
        let result = self.normalize(cluster.text);
        if result == cluster.text {
            return out.keep(cluster);
        }
        if cluster.origins.is_none() {
            return out.put(&result, cluster, 0);
        }
        let traced = self.by_crate(cluster.text);
        for (at, c) in traced.get().char_indices() {
            let from = traced.convert_offsets(Range::Normalized(at..at + 1)).map_or(0, |range| range.start);
            out.put(c.encode_utf8(&mut [0; 4]), cluster, from);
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
    fn cluster(&self, text: &str, joins: impl Fn(u8) -> bool) -> usize {
        let mut pairs = text.chars().zip(text.char_indices().skip(1));
        let cut = pairs.find(|&(before, (_, after))| self.stands_alone(before) && !joins(self.class(after)));
        cut.map_or(text.len(), |(_, (at, _))| at)
    }

    #[inline(always)]
    fn page(&self, c: char) -> &Page {
        self.pages[c as usize / PAGE].get_or_init(bytemuck::zeroed_box)
    }

    #[inline(always)]
    fn class(&self, c: char) -> u8 {
        match self.page(c).classes[c as usize % PAGE].load(Acquire) {
            UNKNOWN => self.learn(c),
            class => class,
        }
    }

    /// Threads that learn a character at once write the same values.
    #[cold]
    fn learn(&self, c: char) -> u8 {
        let (text, page) = (c.to_string(), self.page(c));
        let result = self.normalize(&text);
        let class = if self.joins(c, &result) {
            JOINER
        } else if result == text {
            SAME
        } else if result.len() > 16 {
            LONG
        } else {
            let mut halves = [0u64; 2];
            bytemuck::bytes_of_mut(&mut halves)[..result.len()].copy_from_slice(result.as_bytes());
            page.results[c as usize % PAGE].iter().zip(halves).for_each(|(stored, half)| stored.store(half, Relaxed));
            MAPPED + result.len() as u8
        };
        page.classes[c as usize % PAGE].store(class, Release);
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

    fn normalize(&self, text: &str) -> String {
        match &self.normalizer {
            NFC(_) => text.nfc().map(|(c, _)| c).collect(),
            NFD(_) => text.nfd().map(|(c, _)| c).collect(),
            NFKC(_) => text.nfkc().map(|(c, _)| c).collect(),
            NFKD(_) => text.nfkd().map(|(c, _)| c).collect(),
            Precompiled(map) => map.normalize_string(text),
            _ => self.by_crate(text).get().to_owned(),
        }
    }

    fn by_crate(&self, text: &str) -> NormalizedString {
        memory::claim(text.len(), 200);
        let mut text = NormalizedString::from(text);
        self.normalizer.normalize(&mut text).expect("these normalizers cannot fail");
        text
    }
}
