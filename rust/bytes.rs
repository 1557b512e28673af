//! Bytes of text: finding a frequent one, and the characters in which byte-level vocabularies spell them.

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

const fn printable(byte: usize) -> bool {
    matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff)
}

/// Printable bytes stand for themselves, and the 68 others follow in order from U+0100.
const BYTE_OF: [Option<u8>; 256 + 68] = {
    let (mut table, mut next, mut byte) = ([None; 256 + 68], 256, 0);
    while byte < 256 {
        table[if printable(byte) { byte } else { next }] = Some(byte as u8);
        next += !printable(byte) as usize;
        byte += 1;
    }
    table
};

/// Appends the bytes that a token spells, unless it has a character from outside the alphabet.
pub fn unspell(token: &str, bytes: &mut Vec<u8>) -> bool {
    let start = bytes.len();
    for c in token.chars() {
        let Some(&Some(byte)) = BYTE_OF.get(c as usize) else {
            bytes.truncate(start);
            return false;
        };
        bytes.push(byte);
    }
    true
}

/// `String::from_utf8_lossy`, but several times as fast on valid text.
pub fn lossy(bytes: &[u8]) -> String {
    // A byte that is not valid takes three.
    crate::memory::claim(bytes.len(), 3);
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned)
}

pub fn starts_char(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

/// The character that spells a byte.
pub fn spell(byte: u8) -> char {
    const CHAR_OF: [char; 256] = {
        let (mut table, mut code) = (['\0'; 256], 0);
        while code < BYTE_OF.len() {
            if let Some(byte) = BYTE_OF[code] {
                table[byte as usize] = char::from_u32(code as u32).unwrap();
            }
            code += 1;
        }
        table
    };
    CHAR_OF[usize::from(byte)]
}

/// The places of a byte as frequent as a space. One mask for 64 bytes costs less than a search for each.
#[inline(always)]
pub fn places_of(byte: u8, text: &[u8]) -> impl Iterator<Item = usize> {
    // The baseline's instructions can be inlined into any caller.
    let mask = move |block: &[u8; 64]| dispatch!(Level::baseline(), simd => u8x64::from_slice(simd, block).simd_eq(byte).to_bitmask());
    let (blocks, rest) = text.as_chunks();
    let mut last = [!byte; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut block, mut found) = (0, 0u64);
    std::iter::from_fn(move || {
        while found == 0 && block <= blocks.len() {
            (found, block) = (mask(blocks.get(block).unwrap_or(&last)), block + 1);
        }
        let place = (found != 0).then(|| 64 * (block - 1) + found.trailing_zeros() as usize);
        found &= found.wrapping_sub(1);
        place
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_place_of_a_byte_is_found_at_any_length() {
        let mut random = fastrand::Rng::with_seed(0);
        for len in 0..300 {
            let text = Vec::from_iter((0..len).map(|_| [0, b' ', !b' ', b'a'][random.usize(..4)]));
            assert!(super::places_of(b' ', &text).eq(memchr::memchr_iter(b' ', &text)));
        }
    }
}
