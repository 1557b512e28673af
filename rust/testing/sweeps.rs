//! Every code point through each splitter and normalizer, against the crate's own.

use tokenizers::{NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

use super::{EXAMPLES, Example};
use crate::bytes::unspell;
use crate::fast::Alphabet;
use crate::parallel;
use crate::pipeline::Parts;
use crate::tokens::Aligned;
use crate::vector::at_each_level;

/// The first code points on which `agrees` fails, given a text with each of them in `context`.
fn sweep(context: impl Fn(char) -> String + Sync, agrees: impl Fn(&str) -> bool + Sync) -> Vec<char> {
    // The later planes are ideographs, private use or unassigned, and most of the time.
    let sample = std::env::var_os("SAMPLE_EMPTY_PLANES").is_some();
    let wanted =
        |code: u32| !sample || code < 0x2_0000 || (0xe_0000..0xe_0200).contains(&code) || code.is_multiple_of(61);
    let chars = Vec::from_iter(('\0'..=char::MAX).filter(|&c| wanted(c.into())));
    let blocks = Vec::from_iter(chars.chunks(64));
    let failures = parallel::map(blocks.len(), usize::MAX, |index| {
        let all = agrees(&blocks[index].iter().map(|&c| context(c)).collect::<String>());
        Vec::from_iter(blocks[index].iter().copied().filter(|&c| !all && !agrees(&context(c))))
    });
    failures.into_iter().flatten().take(20).collect()
}

/// One pipeline for each distinct value of a part.
fn distinct(part: fn(&Parts) -> &[u8]) -> impl Iterator<Item = &'static Example> {
    let mut seen = std::collections::BTreeSet::from([&b"null"[..]]);
    EXAMPLES.iter().filter(move |example| seen.insert(part(&example.pipeline.parts)))
}

#[test]
fn every_code_point_splits_as_in_the_crate() {
    // Metaspace alone splits at one known character, which the random comparison covers.
    let by_class = |example: &&Example| {
        example.name != "gemma" && !example.pipeline.parts.pre_tokenizer.starts_with(b"{\"prepend")
    };
    for example in distinct(|parts| &parts.pre_tokenizer).filter(by_class) {
        let (fast, oracle) = (example.pipeline.fast.as_ref().unwrap(), example.oracle(&example.pipeline));
        // Beside both cases, a digit, punctuation and space, and in a contraction.
        let context = |c| format!("a{c}A{c}a1{c}!{c} {c}a'{c}e'l{c}\n");
        let failed = sweep(context, |text| {
            let mut want = PreTokenizedString::from(text);
            oracle.pre_tokenizer.as_ref().unwrap().pre_tokenize(&mut want).unwrap();
            let bytes = |word: &str| {
                let mut bytes = Vec::new();
                if fast.words.alphabet == Alphabet::Bytes && unspell(word, &mut bytes) { bytes } else { word.into() }
            };
            let want = want.get_splits(OffsetReferential::Normalized, OffsetType::None);
            let (want, mut agrees) = (Vec::from_iter(want.iter().map(|split| bytes(split.0))), true);
            at_each_level(|| agrees &= fast.words_of(text).iter().map(String::as_bytes).eq(&want));
            agrees
        });
        assert_eq!(failed, [], "{}", example.name);
    }
}

#[test]
fn every_code_point_is_normalized_and_aligned_as_in_the_crate() {
    let unnormalized =
        EXAMPLES.iter().filter(|example| ["prefix space, missing bytes", "mistral"].contains(&example.name));
    for Example { name, pipeline, .. } in distinct(|parts| &parts.normalizer).chain(unnormalized) {
        let oracle = EXAMPLES.iter().find(|example| example.name == *name).unwrap().oracle(pipeline);
        let (fast, vocabulary) = (pipeline.fast.as_ref().unwrap(), &pipeline.lexicon.vocabulary);
        // Alone, before and after a mark, between marks that reorder, and after a Hangul letter.
        let context = |c| format!("a{c}b {c}\u{301}\u{1d16d}{c}\u{1d165}\u{1100}{c} ");
        let failed = sweep(context, |text| {
            let (mut normal, mut want, mut got) =
                (NormalizedString::from(text), Aligned::default(), Aligned::default());
            oracle.normalizer.iter().for_each(|normalizer| normalizer.normalize(&mut normal).unwrap());
            oracle.encode(text, false, &mut want).unwrap();
            fast.align(text, false, vocabulary, &mut got).unwrap();
            fast.normalizer.normalized(text) == normal.get() && got == want
        });
        assert_eq!(failed, [], "{name}");
    }
}
