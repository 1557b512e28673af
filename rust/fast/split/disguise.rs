//! Makes bitcannon split as the crate's Oniguruma does.
//!
//! bitcannon has Unicode 17 and folds case in ASCII only; Oniguruma has Unicode 16 and folds `ſ` to
//! `s`. Where they would differ, bitcannon is shown other characters of the same length.

use std::sync::LazyLock;

use bitcannon::classify::{Atom, classify};
use foldhash::HashMap;
use regex_syntax::hir::{Class, HirKind};

struct Disguises {
    by_char: HashMap<char, &'static str>,
    /// For each first byte of those characters, a bit for each second byte.
    starts: [u64; 256],
}

static DISGUISES: LazyLock<Disguises> = LazyLock::new(|| {
    let parsed = regex_syntax::parse(r"[\p{Cn}&&[\x00-\x{3FFFF}]]").expect("a valid class");
    let HirKind::Class(Class::Unicode(unassigned)) = parsed.kind() else { unreachable!("a class was parsed") };
    let text: String = unassigned.iter().flat_map(|range| range.start()..=range.end()).collect();
    let mut tags = vec![0; text.len()];
    classify(text.as_bytes(), &mut tags);
    let new = text.char_indices().filter(|&(at, _)| tags[at] != Atom::Control as u8);
    let private_use = new.map(|(_, c)| (c, if c.len_utf8() == 3 { "\u{e000}" } else { "\u{f0000}" }));
    // U+0295 was lower case until Unicode 17, and `'ll` is a contraction as long as `'ſ`.
    let by_char: HashMap<_, _> = private_use.chain([('\u{295}', "ß"), ('ſ', "ll")]).collect();
    let mut starts = [0; 256];
    for c in by_char.keys() {
        let mut bytes = [0; 4];
        c.encode_utf8(&mut bytes);
        starts[usize::from(bytes[0])] |= 1 << (bytes[1] % 64);
    }
    Disguises { by_char, starts }
});

pub fn prepare() {
    LazyLock::force(&DISGUISES);
}

/// `text`, or a disguised `copy` of it. `caseless` is whether the pattern's contractions are.
pub fn apply<'a>(text: &'a str, caseless: bool, copy: &'a mut Vec<u8>) -> &'a [u8] {
    const BLOCK: usize = 32;
    let (bytes, Disguises { by_char, starts }) = (text.as_bytes(), &*DISGUISES);
    let suspect = |pair: &[u8]| starts[usize::from(pair[0])] >> (pair[1] % 64) & 1;
    copy.clear();
    for (index, _) in bytes.chunks(BLOCK).enumerate().filter(|(_, block)| !block.is_ascii()) {
        let pairs = bytes[index * BLOCK..].windows(2).take(BLOCK);
        if pairs.clone().fold(0, |any, pair| any | suspect(pair)) == 0 {
            continue;
        }
        for (at, _) in (index * BLOCK..).zip(pairs).filter(|(_, pair)| suspect(pair) != 0) {
            let c = text[at..].chars().next().filter(|&c| c != 'ſ' || (caseless && text[..at].ends_with('\'')));
            if let Some(disguise) = c.and_then(|c| by_char.get(&c)) {
                if copy.is_empty() {
                    copy.extend(bytes);
                }
                copy[at..at + disguise.len()].copy_from_slice(disguise.as_bytes());
            }
        }
    }
    if copy.is_empty() { bytes } else { copy }
}
