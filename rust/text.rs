//! Text as CPython stores it, turned into UTF-8 only as far as it is needed.

use std::ops::Range;

use crate::bytes::starts_char;
use crate::error::{Error, Result};
use crate::utf8;

/// One code point a unit, in the narrowest of three widths, of which the wide ones may hold surrogates. Or bytes.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Latin1(&'a [u8]),
    Ucs2(&'a [u16]),
    Ucs4(&'a [u32]),
    /// As Arrow stores it, which may not be valid. Only its ASCII counts as characters that it can be cut at.
    Utf8(&'a [u8]),
}

macro_rules! with_units {
    ($text:expr, $units:ident => $body:expr) => {
        match $text {
            Text::Latin1($units) | Text::Utf8($units) => $body,
            Text::Ucs2($units) => $body,
            Text::Ucs4($units) => $body,
        }
    };
}

impl<'a> Text<'a> {
    pub fn len(self) -> usize {
        with_units!(self, units => units.len())
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::Latin1(units) => Self::Latin1(&units[range]),
            Self::Ucs2(units) => Self::Ucs2(&units[range]),
            Self::Ucs4(units) => Self::Ucs4(&units[range]),
            Self::Utf8(bytes) => Self::Utf8(&bytes[range]),
        }
    }

    pub fn char_at(self, index: usize) -> Option<char> {
        let found = with_units!(self, units => char::from_u32(code(*units.get(index)?)));
        found.filter(|c| c.is_ascii() || !matches!(self, Self::Utf8(_)))
    }

    pub fn count_chars(self) -> usize {
        if let Self::Utf8(bytes) = self { bytes.iter().filter(|&&byte| starts_char(byte)).count() } else { self.len() }
    }

    pub fn count_non_ascii(self) -> usize {
        with_units!(self, units => {
            let count = |run: &[_]| run.iter().fold(0u16, |n, &unit| n + u16::from(code(unit) > 0x7f));
            units.chunks(1 << 15).map(|run| usize::from(count(run))).sum()
        })
    }

    /// Fails on a surrogate, as transformers does even in the part that truncation drops.
    pub fn validate(self) -> Result<()> {
        let found = match self {
            Self::Latin1(_) => None,
            Self::Utf8(bytes) => return checked_utf8(bytes).map(drop),
            Self::Ucs2(units) => find(units, |unit| unit & 0xf800 == 0xd800),
            Self::Ucs4(units) => find(units, |unit| (unit & !0x7ff == 0xd800) | (unit > 0x10_ffff)),
        };
        found.map_or(Ok(()), |index| {
            let unit = with_units!(self, units => code(units[index]));
            Err(Error::Type(format!("character {index} is the lone surrogate U+{unit:04X}, which is not valid text")))
        })
    }

    /// The text in UTF-8. ASCII is borrowed, and anything else is written to `buffer`.
    pub fn to_utf8<'b>(self, buffer: &'b mut Vec<u8>) -> Result<&'b str>
    where
        'a: 'b,
    {
        let encoded = match self {
            Self::Utf8(bytes) => return checked_utf8(bytes),
            Self::Latin1(units) => utf8::of_ascii(units).or_else(|| utf8::encode(units, buffer)),
            Self::Ucs2(units) => utf8::encode(units, buffer),
            Self::Ucs4(units) => utf8::encode(units, buffer),
        };
        encoded.ok_or_else(|| self.validate().expect_err("a unit is no character"))
    }
}

fn checked_utf8(bytes: &[u8]) -> Result<&str> {
    let invalid = |at| Error::Value(format!("byte {at} is not valid UTF-8"));
    simdutf8::compat::from_utf8(bytes).map_err(|error| invalid(error.valid_up_to()))
}

fn code(unit: impl Into<u32>) -> u32 {
    unit.into()
}

fn find<U: Copy>(units: &[U], bad: impl Fn(U) -> bool) -> Option<usize> {
    units.iter().fold(false, |any, &unit| any | bad(unit)).then(|| units.iter().position(|&unit| bad(unit)))?
}
