//! Sorts 64 bytes of text into masks, one for each class of character.

use fearless_simd::{prelude::*, u8x64};

use super::masks::{past, places};
use crate::fast::pattern::Classes;

pub const WIDTH: usize = 64;

/// What a character past ASCII is to a pattern. Each pattern has only some of these.
#[derive(Clone, Copy)]
pub enum Class {
    Other,
    Number,
    Space,
    /// Where a pattern tells cases apart, only the lower case.
    Letter,
    Upper,
    Caseless,
    Mark,
    /// The letters, and the other characters, of scripts that a pattern sets apart.
    Ideograph,
    IdeographicSign,
    /// No alternative of the pattern starts with it, unless a letter follows.
    Unmatched,
    /// It is in several of the pattern's sets, and is left to the plain loop.
    Rare,
}

/// Every byte of a character has the character's class.
pub struct Window<'a, S: Simd> {
    /// All the text from the window's start on.
    pub text: &'a [u8],
    /// Zero past the text's end.
    bytes: u8x64<S>,
    pub in_text: u64,
    /// The bytes of each character but its first.
    pub inner: u64,
    past_ascii: [u64; 16],
}

impl<'a, S: Simd> Window<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, text: &'a str, classes: &Classes) -> Self {
        let (bytes, in_text) = match text.as_bytes().first_chunk::<WIDTH>() {
            Some(whole) => (u8x64::from_slice(simd, whole), u64::MAX),
            None => {
                let mut padded = [0; WIDTH];
                padded[..text.len()].copy_from_slice(text.as_bytes());
                (u8x64::from_slice(simd, &padded), (1 << text.len()) - 1)
            }
        };
        let mut window = Self { text: text.as_bytes(), bytes, in_text, inner: 0, past_ascii: [0; 16] };
        let high = window.within(0x80, 0xff);
        if high != 0 {
            window.inner = window.within(0x80, 0xbf);
            for at in places(high & !window.inner) {
                let (class, len) = classes.at(text, at);
                window.past_ascii[class % 16] |= ((1 << len) - 1) << at;
            }
        }
        window
    }

    #[inline(always)]
    pub fn of(&self, class: Class) -> u64 {
        self.past_ascii[class as usize]
    }

    #[inline(always)]
    pub fn equal(&self, byte: u8) -> u64 {
        self.bytes.simd_eq(byte).to_bitmask()
    }

    #[inline(always)]
    pub fn within(&self, first: u8, last: u8) -> u64 {
        (self.bytes - first).simd_le(last - first).to_bitmask()
    }

    #[inline(always)]
    pub fn ascii_letters(&self) -> u64 {
        ((self.bytes | 0x20) - b'a').simd_le(b'z' - b'a').to_bitmask()
    }

    #[inline(always)]
    pub fn line_ends(&self) -> u64 {
        (self.bytes.simd_eq(b'\n') | self.bytes.simd_eq(b'\r')).to_bitmask()
    }

    #[inline(always)]
    pub fn numbers(&self) -> u64 {
        self.within(b'0', b'9') | self.of(Class::Number)
    }

    #[inline(always)]
    pub fn spaces(&self) -> u64 {
        self.within(b'\t', b'\r') | self.equal(b' ') | self.of(Class::Space)
    }

    /// From the first bytes of characters to those of the next ones.
    #[inline(always)]
    pub fn next_chars(&self, firsts: u64) -> u64 {
        past(self.inner, firsts << 1)
    }

    /// From the last bytes of characters to their first.
    #[inline(always)]
    pub fn first_bytes(&self, lasts: u64) -> u64 {
        let back = |mask: u64| mask & !self.inner | (mask & self.inner) >> 1;
        back(back(back(lasts)))
    }
}
