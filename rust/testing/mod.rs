//! Holds the fast path against the general one. The Rust tests and the fuzzer share this.

mod examples;
mod generate;
#[cfg(test)]
mod sweeps;
#[cfg(test)]
mod tests;

use tokenizers::{AddedToken, TruncationDirection};

use crate::encode::{self, Input};
use crate::fast::{Normalizer, Quota};
use crate::general::General;
use crate::lexicon::Added;
use crate::pipeline::{Additions, Pipeline};
use crate::text::Text;
use crate::tokens::Aligned;
use crate::vector::at_each_level;
pub use examples::{EXAMPLES, Example};

/// Pieces that splitters, normalizers and added tokens get wrong.
#[rustfmt::skip]
const AWKWARD: [&str; 96] = [
    " ", " ", " ", "  ", "\n", "\r\n", "\r", "\t", "\n\n", "\u{a0}", "\u{3000}", "\u{2028}", "\u{85}", "\x1c", "\0", "\x04",
    "the", "The", "HTTP", "camel", "ab", " ab", "ab cd", "ab\ncd", "ab,cd", "a", "b", "g", "ing", "##", "_", "ggggg",
    "'", "'s", "'S", "'ll", "'rE", "'ſ", "’", "/", ".", ",", "!?", "``", "<", ">", "<s>", "<0x41>",
    "1", "23", "4567", "٣", "½", "Ⅷ", "İ", "ǅ", "ß", "Σ", "ﬁ", "Å", "é", "й",
    "\u{301}", "\u{323}", "\u{344}", "\u{34f}", "\u{1d165}", "\u{1d16d}", "\u{94d}", "\u{93e}", "क", "\u{600}", "\u{200d}", "\u{fe0f}", "\u{feff}", "\u{fffd}",
    "数据", "数据，语言", "。", "の", "が", "ー", "ｶﾞ", "각", "\u{1100}", "\u{1161}", "\u{11a8}", "▁", "Ġ", "👩", "🇫", "язык да",
    "Ⓐ", "\u{200b}", "\u{f73}", "〇",
];

/// Reads choices from arbitrary bytes, and zeros once they run out.
struct Choices<'a>(std::slice::Iter<'a, u8>);

impl Choices<'_> {
    fn next(&mut self) -> usize {
        self.0.next().map_or(0, |&byte| byte.into())
    }

    fn piece(&mut self) -> String {
        match self.next() {
            choice @ 0..192 => AWKWARD[choice % 96].into(),
            192..208 => AWKWARD[self.next() % 96].repeat(self.next() % 80),
            208..232 => examples::SAMPLE.split_inclusive(' ').skip(self.next() % 64).take(4).collect(),
            232..244 => char::from(self.next() as u8).into(),
            choice => {
                char::from_u32(((choice % 3) << 16 | self.next() << 8 | self.next()) as u32).into_iter().collect()
            }
        }
    }
}

/// Picks a pipeline, perhaps other steps for it, added tokens and a text from `data`, and panics if the paths disagree.
pub fn compare_on(data: &[u8]) {
    let mut choices = Choices(data.iter());
    let base = &EXAMPLES[choices.next() % EXAMPLES.len()];
    let mut parts = base.pipeline.parts.clone();
    let made_up = generate::vary(&mut parts, &mut choices);
    let (vocabulary, mut added) = (&base.pipeline.lexicon.vocabulary, Vec::<Added>::new());
    for _ in 0..choices.next() % 4 {
        let flags = choices.next();
        let content: String = (0..1 + flags / 128).map(|_| choices.piece()).collect();
        let [single_word, lstrip, rstrip, normalized, special] = [1, 2, 4, 8, 16].map(|bit| flags & bit != 0);
        if !content.is_empty() && added.iter().all(|spec| spec.token.content != content) {
            let id = vocabulary.id(&content).unwrap_or((vocabulary.id_limit() + added.len()) as u32);
            let token = AddedToken { content: content.clone(), single_word, lstrip, rstrip, normalized, special };
            added.push(Added { id, token, shown: content, pattern: String::new() });
        }
    }
    let (split_special_tokens, count) = (choices.next() % 4 == 0, choices.next() % 12);
    let mut text = String::new();
    while choices.0.len() > 0 {
        match added.get(choices.next() % 16) {
            Some(spec) => text.push_str(&spec.token.content),
            None => text.push_str(&choices.piece()),
        }
    }
    let context = format!("{} {made_up}, {text:?}, split_special_tokens={split_special_tokens}, {added:?}", base.name);
    let inserts = Normalizer::new(&serde_json::from_slice(&parts.normalizer).unwrap()).unwrap().inserts_at_start();
    let built = base.pipeline.changed(parts, Additions::All(added));
    let Ok(pipeline) = built else {
        // The crate cannot normalize every added token.
        return assert!(built.is_err_and(|error| error.to_string().contains("cannot process")) && inserts, "{context}");
    };
    if let Ok(oracle) = crate::error::contain(|| Ok(base.oracle(&pipeline))) {
        compare(&pipeline, &oracle, &text, split_special_tokens, count, &context);
    }
}

fn compare(pipeline: &Pipeline, oracle: &General, text: &str, split_special_tokens: bool, count: usize, context: &str) {
    let units: Vec<u32> = text.chars().map(u32::from).collect();
    let input = Input::Text(Text::Ucs4(&units));
    let tokens = |quota, scope| {
        crate::error::contain(|| {
            Ok(encode::tokens(pipeline, &input, split_special_tokens, quota, scope)?.ids().to_vec())
        })
    };
    let fast = |quota| tokens(quota, None);
    let mut want = Aligned::default();
    // Where the crate fails, any result will do.
    if oracle.encode(text, split_special_tokens, &mut want).is_err() {
        return drop(fast(None));
    }
    let all = &want.ids[..];
    at_each_level(|| assert_eq!(fast(None).as_deref(), Ok(all), "ids of {context}"));
    for pass in ["stored", "reused"] {
        assert_eq!(tokens(None, Some(encode::Scope(1))).as_deref(), Ok(all), "{pass} turns of {context}");
    }
    assert_eq!(
        encode::aligned(pipeline, &input, split_special_tokens, None).as_ref(),
        Ok(&want),
        "offsets of {context}"
    );
    if let Ok(fast) = &pipeline.fast {
        let group = fast.encode_group(&[Text::Ucs4(&units); 2], split_special_tokens);
        assert_eq!(group.unwrap(), (all.repeat(2), vec![all.len(), 2 * all.len()]), "a group of {context}");
    }
    for dropped in [TruncationDirection::Right, TruncationDirection::Left] {
        let some = fast(Some(Quota { tokens: count, dropped })).unwrap();
        let kept = if dropped == TruncationDirection::Right { all.starts_with(&some) } else { all.ends_with(&some) };
        assert!(kept && some.len() >= all.len().min(count + 1), "{dropped:?} stop after {count} in {context}");
    }
    compare_decoding(pipeline, &all[count.min(all.len()) % 3..], split_special_tokens, context);
}

fn compare_decoding(pipeline: &Pipeline, ids: &[u32], skip: bool, context: &str) {
    let decoding = &pipeline.decoding;
    let want = decoding.decode_by_crate(ids, skip).unwrap();
    assert_eq!(decoding.decode(ids, skip).unwrap(), want, "decoding {ids:?} of {context}");
    let mut stream = decoding.stream(skip).unwrap();
    let step = |&id: &u32| {
        let shortcut = decoding.ascii_text(id, skip).filter(|_| stream.is_idle());
        let text = stream.step(&[id]).unwrap().to_owned();
        assert!(shortcut.is_none_or(|bytes| bytes == text.as_bytes() && stream.is_idle()), "{id} in {context}");
        text
    };
    let streamed = ids.iter().map(step).collect::<String>() + stream.finish();
    // The valid start of an invalid run of fallback bytes has gone out before the run is spoiled.
    let spoiled = pipeline.lexicon.id("<0x80>").is_some() && want.contains('\u{fffd}');
    assert!(spoiled || streamed == want, "streaming {ids:?} gave {streamed:?} in {context}");
}
