use tokenizers::{Encoding, Token, TruncationDirection, TruncationParams, TruncationStrategy, truncate_encodings};

use super::examples::SAMPLE;
use super::{EXAMPLES, Example, compare, compare_on};
use crate::assemble::truncate;
use crate::encode::{self, Input};
use crate::fast::{Quota, patterns};
use crate::pipeline::{Additions, Parts};
use crate::text::Text;
use crate::tokens::Item;

#[test]
fn each_module_uses_only_those_below_it() {
    fn source(path: &std::path::Path) -> String {
        match std::fs::read_dir(path) {
            Ok(files) => files.map(|file| source(&file.unwrap().path())).collect(),
            Err(_) => std::fs::read_to_string(path.with_extension("rs")).unwrap(),
        }
    }
    let modules = Vec::from_iter(
        include_str!("../lib.rs").lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')),
    );
    assert!(modules.len() > 10);
    for (index, module) in modules.iter().enumerate() {
        let source = source(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("rust").join(module));
        for used in source.split(concat!("crate", "::")).skip(1) {
            let names =
                used.strip_prefix('{').map_or_else(|| used.split([':', ';']).next(), |list| list.split('}').next());
            let above = names.unwrap().split(", ").find(|name| modules[..index].contains(name));
            assert_eq!(above, None, "{module} uses it");
        }
    }
}

#[test]
fn every_test_pipeline_takes_the_fast_path() {
    for Example { name, pipeline, .. } in &*EXAMPLES {
        assert_eq!(pipeline.info().fast.err(), None, "{name}");
    }
}

#[test]
fn a_pattern_takes_the_quickest_way_that_is_exact() {
    let base = &EXAMPLES[0].pipeline;
    let way = |regex: &str, behavior: &str, invert: bool| {
        let split =
            serde_json::json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert});
        let parts = Parts { pre_tokenizer: split.to_string().as_bytes().into(), ..base.parts.clone() };
        base.changed(parts, Additions::More(Vec::new())).unwrap().info().fast.unwrap()
    };
    let respelled = patterns::LLAMA3.replace("?\\p{L}+", "?+\\p{L}++").replace("{1,3}", "\\p{N}{,2}");
    for (regex, behavior, invert, want) in [
        (patterns::O200K, "Removed", true, "o200k's pattern, with SIMD"),
        (&respelled, "Isolated", false, "Llama 3's pattern, with SIMD"),
        (&respelled.replace("{,2}", "{,3}"), "Isolated", false, "a DFA runs"),
        (patterns::LLAMA3, "Contiguous", false, "a DFA runs"),
        (r"\b\w+(?<!s)$|^\s*+", "Isolated", false, "a DFA runs"),
        (r"\d(?=\d\d)", "Isolated", false, "Oniguruma for some matches"),
        (r"[ab]*a[ab]{30}", "Isolated", false, "Oniguruma for some matches"),
        (r"(a)\1", "Isolated", false, "that Oniguruma runs"),
    ] {
        let got = way(regex, behavior, invert);
        assert!(got.ends_with(want), "{regex}: {got}");
    }
}

#[test]
fn the_paths_agree_on_random_text_and_added_tokens() {
    let (mut random, mut failures) = (fastrand::Rng::with_seed(0), Vec::new());
    for _ in 0..std::env::var("CASES").map_or(12_000, |cases| cases.parse().unwrap()) {
        let len = random.usize(..200);
        let data = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(len));
        failures.extend(std::panic::catch_unwind(|| compare_on(&data)).err().map(|panic| {
            match panic.downcast::<String>() {
                Ok(message) => *message,
                Err(_) => format!("a panic on {data:?}"),
            }
        }));
    }
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} failures. The shortest:\n{}",
        failures.len(),
        failures[..failures.len().min(8)].join("\n")
    );
}

#[test]
fn the_paths_agree_on_text_of_many_blocks() {
    let text = SAMPLE.repeat(200) + &"a".repeat(9000) + &" ".repeat(300);
    for example in &*EXAMPLES {
        compare(&example.pipeline, &example.oracle(&example.pipeline), &text, false, 700, example.name);
    }
}

#[test]
fn truncation_stops_early_on_both_sides() {
    let units: Vec<u32> = "den fox qq quick 数据，语言。".repeat(1000).chars().map(u32::from).collect();
    for Example { name, pipeline, .. } in
        EXAMPLES.iter().filter(|example| !["unsplit unigram", "classes"].contains(&example.name))
    {
        for drop in [TruncationDirection::Right, TruncationDirection::Left] {
            let tokens = encode::tokens(
                pipeline,
                &Input::Text(Text::Ucs4(&units)),
                false,
                Some(Quota { tokens: 50, dropped: drop }),
                None,
            );
            assert!(tokens.unwrap().ids().len() < 1000, "{name} {drop:?}");
        }
    }
}

#[test]
fn truncation_by_lengths_matches_the_crate() {
    use TruncationStrategy::*;
    let encoding = |len| Encoding::from_tokens(vec![Token::new(0, String::new(), (0, 0)); len], 0);
    for case in 0..9 * 10 * 12 * 3 * 3 {
        let (first, second, max_length) = (case % 9, (case / 9 % 10usize).checked_sub(1), case / 90 % 12);
        let (stride, strategy) = (case / 1080 % 3, [LongestFirst, OnlyFirst, OnlySecond][case / 3240]);
        let params = TruncationParams { max_length, stride, strategy, direction: TruncationDirection::Right };
        let want = crate::error::contain(|| Ok(truncate_encodings(encoding(first), second.map(encoding), &params)?));
        let want = want.ok().map(|(a, b)| (a.len(), b.map_or(0, |b| b.len()), a.get_overflowing().len() + 1));
        let got = truncate::kept(&Item { first, second }, Some(&params)).ok();
        let got = got.map(|[a, b]| (a.len(), b.len(), truncate::windows(first, a.len(), stride)));
        assert_eq!(got, want, "{first} and {second:?} tokens, {params:?}");
    }
}
