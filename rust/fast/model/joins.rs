//! Which neighbouring characters some merge joins.
//!
//! Where none does, the two sides merge independently. The filters may claim a join that is not
//! there, which only costs time, but never miss one.

use crate::bytes::starts_char;
use crate::fast::split::MARK;

const FILTER_BITS: u32 = 20;

pub struct Joins {
    /// A Bloom filter of the pairs of whole characters.
    chars: Vec<u64>,
    /// For merges with part of a character on a side. Indexed by the two bytes around the joint,
    /// with a bit for each value of the byte after them.
    bytes: Vec<u64>,
    before_mark: Vec<char>,
}

fn filter_bit(before: char, after: char) -> usize {
    (((u64::from(before) << 21 | u64::from(after)).wrapping_mul(0x9e37_79b9_7f4a_7c15)) >> (64 - FILTER_BITS)) as usize
}

fn byte_pair(before: u8, after: u8) -> usize {
    usize::from(after) << 8 | usize::from(before)
}

impl Joins {
    pub fn new() -> Self {
        Self { chars: vec![0; 1 << FILTER_BITS >> 6], bytes: vec![0; 1 << 16], before_mark: Vec::new() }
    }

    pub fn insert(&mut self, left: &[u8], right: &[u8]) {
        let (Some(&last), Some(&first)) = (left.last(), right.first().filter(|&&byte| starts_char(byte))) else {
            return;
        };
        let head = |bytes: &[u8]| bytes[..bytes.len().min(4)].utf8_chunks().next()?.valid().chars().next();
        let tail = left.iter().rposition(|&byte| starts_char(byte)).map(|start| head(&left[start..]));
        match (tail, head(right)) {
            // The left side ends inside a character, where text is never cut.
            (Some(None), _) => {}
            (Some(Some(before)), Some(after)) => {
                let bit = filter_bit(before, after);
                self.chars[bit / 64] |= 1 << (bit % 64);
                self.before_mark.extend((after == MARK).then_some(before));
            }
            _ => self.bytes[byte_pair(last, first)] |= right.get(1).map_or(u64::MAX, |next| 1 << (next % 64)),
        }
    }

    /// Whether a merge may join `before` to `after`, which starts at byte `at` of `text`.
    #[inline(always)]
    pub fn crosses(&self, before: char, after: char, text: &[u8], at: usize) -> bool {
        let (bit, next) = (filter_bit(before, after), text.get(at + 1).copied().unwrap_or(0));
        (self.chars[bit / 64] >> (bit % 64) | self.bytes[byte_pair(text[at - 1], text[at])] >> (next % 64)) & 1 != 0
    }

    /// The same, whatever follows `after`.
    pub fn may_cross(&self, before: char, after: char) -> bool {
        let (pair, at) = (String::from_iter([before, after]).into_bytes(), before.len_utf8());
        self.crosses(before, after, &pair, at)
            || (after.is_ascii() && self.bytes[byte_pair(pair[at - 1], pair[at])] != 0)
    }

    /// Exactly the characters that some merge joins to a following `▁`.
    pub fn before_mark(&self) -> Vec<char> {
        std::collections::BTreeSet::from_iter(&self.before_mark).into_iter().copied().collect()
    }
}
