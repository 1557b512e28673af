//! Every code point through each splitter and normalizer, against the crate's own.

use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

use super::split::Place;
use super::{Alphabet, unspell};
use crate::testing::PIPELINES;
use crate::{Snapshot, parallel};

/// The code points on which `agrees` fails, given a text with each of them in `context`.
fn sweep(context: impl Fn(char) -> String + Sync, agrees: impl Fn(&str) -> bool + Sync) -> Vec<char> {
    // Unassigned and private-use planes are two thirds of the time.
    let sample = std::env::var_os("SAMPLE_EMPTY_PLANES").is_some();
    let wanted = |code: u32| !sample || matches!(code >> 16, 0..=3 | 14) || code.is_multiple_of(61);
    let chars = Vec::from_iter(('\0'..=char::MAX).filter(|&c| wanted(c.into())));
    let blocks = Vec::from_iter(chars.chunks(64));
    let failures = parallel::map(blocks.len(), usize::MAX, |index| {
        let all = agrees(&blocks[index].iter().map(|&c| context(c)).collect::<String>());
        Vec::from_iter(blocks[index].iter().copied().filter(|&c| !all && !agrees(&context(c))))
    });
    failures.concat()
}

/// One pipeline for each distinct value of a part.
fn distinct(part: fn(&Snapshot) -> &[u8]) -> impl Iterator<Item = &'static (&'static str, Snapshot)> {
    let mut seen = std::collections::BTreeSet::from([&b"null"[..]]);
    PIPELINES.iter().filter(move |(_, snapshot)| seen.insert(part(snapshot)))
}

#[test]
fn every_code_point_splits_as_in_the_crate() {
    let mut failures = Vec::new();
    // The others split at one known character, which the random comparison covers.
    let by_class = ["gpt2", "digits", "llama3", "qwen", "deepseek", "o200k", "tekken", "bert uncased", "t5"];
    for (name, snapshot) in PIPELINES.iter().filter(|(name, _)| by_class.contains(name)) {
        let fast = snapshot.fast.as_ref().as_ref().unwrap();
        // Beside both cases, a digit, punctuation and space, and in a contraction.
        let context = |c| format!("a{c}A{c}a1{c}!{c} {c}a'{c}e'l{c}\n");
        let failed = sweep(context, |text| {
            let mut want = PreTokenizedString::from(text);
            snapshot.pre_tokenizer.as_ref().as_ref().unwrap().pre_tokenize(&mut want).unwrap();
            let bytes =
                |word: &str| if fast.words.alphabet == Alphabet::Bytes { unspell(word).unwrap() } else { word.into() };
            let mut got: Vec<Vec<u8>> = Vec::new();
            fast.splitter.split(text, Place::Start, &mut Default::default(), |text, spans| {
                got.extend(spans.iter().map(|span| text[span.range()].into()));
            });
            want.get_splits(OffsetReferential::Original, OffsetType::None).iter().map(|split| bytes(split.0)).eq(got)
        });
        failures.extend(
            failed
                .first()
                .map(|_| (name, failed.len(), failed.iter().take(20).map(|&c| u32::from(c)).collect::<Vec<_>>())),
        );
    }
    assert!(failures.is_empty(), "{failures:x?}");
}

#[test]
fn every_code_point_normalizes_as_in_the_crate() {
    for (name, snapshot) in distinct(|snapshot| &snapshot.parts.normalizer) {
        let (fast, general) =
            (snapshot.normalizer.fast.as_ref().unwrap(), snapshot.normalizer.general.as_ref().unwrap());
        // Alone, before and after a mark, between marks that reorder, and after a Hangul letter.
        let context = |c| format!("a{c}b {c}\u{301}\u{1d16d}{c}\u{1d165}\u{1100}{c} ");
        let failed = sweep(context, |text| {
            fast.apply(text, false, &mut Default::default()).unwrap_or(text)
                == crate::added::normalize(general, text).unwrap()
        });
        assert_eq!(failed, [], "{name}");
    }
}
