use std::sync::Arc;

use tokenizers::{Encoding, Token, TruncationDirection, TruncationParams, TruncationStrategy, truncate_encodings};

use super::pipelines::SAMPLE;
use super::{PIPELINES, compare, compare_on};
use crate::assemble::truncate;
use crate::encode::sequence::Enough;
use crate::{Input, Item, Snapshot, Text};

fn shared(snapshot: &Snapshot) -> Arc<Snapshot> {
    Arc::new(snapshot.changed(snapshot.parts.clone(), None).unwrap())
}

#[test]
fn every_test_pipeline_takes_the_fast_path() {
    for (name, snapshot) in &*PIPELINES {
        assert_eq!(snapshot.info().fast.err(), None, "{name}");
    }
}

#[test]
fn the_paths_agree_on_random_text_and_added_tokens() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..20_000 {
        let len = random.usize(..160);
        compare_on(&Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(len)));
    }
}

#[test]
fn the_paths_agree_on_text_of_many_blocks() {
    let text = SAMPLE.repeat(200) + &"a".repeat(9000) + &" ".repeat(300);
    for (name, snapshot) in &*PIPELINES {
        compare(&shared(snapshot), &text, false, 700, name);
    }
}

#[test]
fn truncation_stops_early_on_both_sides() {
    let units: Vec<u32> = "den fox qq quick 数据，语言。".repeat(1000).chars().map(u32::from).collect();
    for (name, snapshot) in PIPELINES.iter().filter(|(name, _)| *name != "unsplit unigram") {
        for drop in [TruncationDirection::Right, TruncationDirection::Left] {
            let tokens = snapshot.tokens(&Input::Text(Text::Ucs4(&units)), false, Some(Enough { count: 50, drop }));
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
