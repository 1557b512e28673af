//! Text as CPython stores it, turned into UTF-8 only as far as it is needed.

use std::ops::Range;

use crate::bytes::starts_char;
use crate::error::{Error, Result};
use crate::memory;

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

/// Units tested at once. The tests on a block compile to a few SIMD instructions.
const BLOCK: usize = 16;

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
        if let Self::Utf8(bytes) = self {
            return checked_utf8(bytes);
        }
        self.validate()?;
        let bytes = match self {
            Self::Latin1(units) if units.is_ascii() => units,
            _ => with_units!(self, units => transcode(units, buffer)),
        };
        Ok(simdutf8::basic::from_utf8(bytes).expect("scalar values were encoded"))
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

/// CPython's own encoder is several times slower and keeps its result alive with the string.
fn transcode<'b, U>(units: &[U], buffer: &'b mut Vec<u8>) -> &'b [u8]
where
    U: Copy + Default + Into<u32> + std::ops::BitOr<Output = U>,
{
    let room = units.len() * (size_of::<U>() + 1).min(4) + 4;
    if buffer.len() < room {
        memory::claim(room, 1);
        *buffer = vec![0; room];
    }
    let out = buffer.as_mut_slice();
    let (blocks, rest) = units.as_chunks::<BLOCK>();
    let mut end = 0;
    for block in blocks {
        if code(block.iter().fold(U::default(), |bits, &unit| bits | unit)) < 0x80 {
            out[end..end + BLOCK].copy_from_slice(&block.map(|unit| code(unit) as u8));
            end += BLOCK;
        } else {
            end = block.iter().fold(end, |end, &unit| put(code(unit), out, end));
        }
    }
    end = rest.iter().fold(end, |end, &unit| put(code(unit), out, end));
    &out[..end]
}

/// Writes four bytes at `at`, and returns where the character's own bytes end.
#[inline(always)]
fn put(c: u32, out: &mut [u8], at: usize) -> usize {
    let tail = |shift: u32| 0x80 | (c >> shift) & 0x3f;
    let (bytes, len) = match c {
        0..0x80 => (c, 1),
        0x80..0x800 => (0xc0 | c >> 6 | tail(0) << 8, 2),
        0x800..0x1_0000 => (0xe0 | c >> 12 | tail(6) << 8 | tail(0) << 16, 3),
        _ => (0xf0 | c >> 18 | tail(12) << 8 | tail(6) << 16 | tail(0) << 24, 4),
    };
    out[at..at + 4].copy_from_slice(&bytes.to_le_bytes());
    at + len
}
