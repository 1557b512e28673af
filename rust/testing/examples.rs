//! A small tokenizer of every shape that the fast path takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{ModelWrapper, NormalizedString, Normalizer};

use crate::fast::patterns;
use crate::general::General;
use crate::pipeline::{Parts, Pipeline};

pub struct Example {
    pub name: &'static str,
    pub pipeline: Pipeline,
    /// As the crate itself reads the JSON.
    model: Arc<ModelWrapper>,
}

impl Example {
    /// The crate's steps, for this example's pipeline or one made from it.
    pub fn oracle(&self, pipeline: &Pipeline) -> General {
        let Parts { normalizer, pre_tokenizer, .. } = &pipeline.parts;
        General::new(pipeline.lexicon.clone(), self.model.clone(), normalizer, pre_tokenizer).unwrap()
    }
}

pub const SAMPLE: &str = "The quick brown fox's den, and the other foxes' dens, aren't where they'll look. \
    Testing the tester is resting   in nesting.\n\n    def camelCase(x): return x // 1234567 + 3.14\r\n\
    数据，语言。数据库の言語が 数据 язык да языки данные क्षेत्र कार्य 각 가각 é café naïve 👩‍👩‍👧 👩 ====== aaaaaa gggg ";

const QWEN35: &str = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?[\p{M}\p{L}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const POSSESSIVE: &str = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s++$|\s*[\r\n]|\s+(?!\S)|\s";
/// Every kind of class, each of which makes words of its own.
const CLASSES: &str = r"(?i:[a-k])|\p{Han}+|[[:punct:]]|[\p{Lu}&&[^\p{Greek}]]\p{Ll}*|\h|\d+|[\w&&\P{L}]|\b\w|\p{InThai}|\s|[一-龥\x{1F600}-\x{1F64F}]|\p{S}.";

/// Merges grown from random neighbours in `SAMPLE`. They cross words and split characters, and their
/// ranks are out of order, so they are harder than any that training gives.
fn merges(symbols: Vec<String>) -> Vec<(String, String)> {
    let (mut merges, mut state) = (Vec::new(), 1u64);
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    for _ in 0..3 {
        let mut symbols = symbols.clone();
        for _ in 0..symbols.len() / 2 {
            let at = random(symbols.len() - 1);
            let pair = (symbols[at].clone(), symbols.remove(at + 1));
            symbols[at].push_str(&pair.1);
            if !merges.contains(&pair) {
                merges.insert(merges.len() - random(4).min(merges.len()), pair);
            }
        }
    }
    merges
}

fn numbered(tokens: impl IntoIterator<Item = String>) -> BTreeMap<String, usize> {
    BTreeSet::from_iter(tokens).into_iter().zip(0..).collect()
}

fn bpe(text: &str, alphabet: Vec<String>, settings: Value) -> Value {
    let symbols: Vec<String> = text.chars().map(String::from).collect();
    let merges = merges(symbols.clone());
    let vocab = numbered(alphabet.into_iter().chain(symbols).chain(merges.iter().map(|(a, b)| format!("{a}{b}"))));
    let mut model = json!({"type": "BPE", "vocab": vocab, "merges": merges, "fuse_unk": false, "byte_fallback": false, "ignore_merges": false});
    model.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    model
}

fn byte_bpe(ignore_merges: bool, without: &str) -> Value {
    let mut text = NormalizedString::from(SAMPLE);
    tokenizers::normalizers::ByteLevel.normalize(&mut text).unwrap();
    let alphabet = ByteLevel::alphabet().into_iter().filter(|&c| !without.contains(c)).map(String::from).collect();
    bpe(text.get(), alphabet, json!({"ignore_merges": ignore_merges}))
}

/// BPE over bytes with an unknown token, or over characters with none.
fn affixed(bytes: bool, prefix: &str, suffix: &str) -> Value {
    let mut text = NormalizedString::from(SAMPLE);
    if bytes {
        tokenizers::normalizers::ByteLevel.normalize(&mut text).unwrap();
    }
    let forms = |token: &str| {
        [token.into(), format!("{prefix}{token}")]
            .into_iter()
            .flat_map(|form: String| [format!("{form}{suffix}"), form])
    };
    let vocab = numbered(pieces(text.get()).iter().flat_map(|piece| forms(piece)).chain(["<unk>".into()]));
    let mut all = Vec::new();
    for (left, right) in merges(text.get().chars().map(String::from).collect()) {
        for left in [format!("{prefix}{left}"), left] {
            all.extend([(left.clone(), format!("{prefix}{right}")), (left, format!("{prefix}{right}{suffix}"))]);
        }
    }
    json!({
        "type": "BPE", "vocab": vocab, "merges": all, "unk_token": bytes.then_some("<unk>"), "fuse_unk": true,
        "continuing_subword_prefix": prefix, "end_of_word_suffix": suffix,
    })
}

fn fallback_bytes() -> impl Iterator<Item = String> {
    (0..=255).map(|byte| format!("<0x{byte:02X}>"))
}

fn pieces(text: &str) -> Vec<String> {
    let symbols: Vec<String> = text.chars().map(String::from).collect();
    merges(symbols.clone()).into_iter().map(|(a, b)| a + &b).chain(symbols).collect()
}

fn unigram(byte_fallback: bool) -> Value {
    let tokens = ["<unk>".into()]
        .into_iter()
        .chain(pieces(&SAMPLE.replace(' ', "▁")))
        .chain(fallback_bytes().filter(|_| byte_fallback));
    // Few distinct scores, so that there are many ties.
    let vocab: Vec<_> = tokens.enumerate().map(|(id, token)| json!([token, -0.1 * (1 + id * 7 % 5) as f64])).collect();
    json!({"type": "Unigram", "vocab": vocab, "unk_id": 0, "byte_fallback": byte_fallback})
}

fn wordpiece() -> Value {
    let tokens = pieces(&SAMPLE.to_lowercase()).into_iter().flat_map(|piece| [format!("##{piece}"), piece]);
    let vocab = numbered(tokens.chain(["[UNK]".into()]));
    json!({"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 12})
}

/// A SentencePiece character map with the kinds of rule that real ones have.
pub fn precompiled() -> Value {
    let rules = BTreeMap::from([
        ("\n", " "),
        ("\r", " "),
        ("\t", " "),
        ("\x04", ""),
        ("\u{a0}", " "),
        ("\u{feff}", ""),
        ("，", ","),
        ("ﬁ", "fi"),
        ("½", "1⁄2"),
        ("a\u{301}", "á"),
        ("b\u{323}", "ḅ"),
        ("\u{344}", "\u{308}\u{301}"),
        ("ｶ", "カ"),
        ("\u{1100}\u{1161}", "가"),
        ("Å", "Å"),
        ("▁", " "),
    ]);
    let mut results = String::new();
    let keys = Vec::from_iter(rules.into_iter().map(|(from, to)| {
        results.extend([to, "\0"]);
        (from, (results.len() - to.len() - 1) as u32)
    }));
    let trie = yada::builder::DoubleArrayBuilder::build(&keys).unwrap();
    let map = [&(trie.len() as u32).to_le_bytes(), &trie[..], results.as_bytes()].concat();
    serde_json::to_value(tokenizers::normalizers::Precompiled::from(&map).unwrap()).unwrap()
}

pub static EXAMPLES: LazyLock<Vec<Example>> = LazyLock::new(|| {
    let kind = |name: &str| json!({"type": name});
    let bytes = |prefix: bool, regex: bool| json!({"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": true, "use_regex": regex});
    let split = |regexes: &[&str]| {
        let splits = regexes.iter().map(
            |regex| json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false}),
        );
        json!({"type": "Sequence", "pretokenizers": Vec::from_iter(splits.chain([bytes(false, false)]))})
    };
    let replace = |kind: &str, from: &str, to: &str| json!({"type": "Replace", "pattern": {kind: from}, "content": to});
    let normalizers = |steps: &[Value]| json!({"type": "Sequence", "normalizers": steps});
    let metaspace = |scheme: &str, split: bool| json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split});
    let bert = |on: bool| json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": on});
    let marked = SAMPLE.replace(' ', "▁");
    let fallback = || bpe(&marked, fallback_bytes().collect(), json!({"byte_fallback": true, "fuse_unk": true}));
    let unknown = |fuse: bool| bpe(&marked, vec!["<unk>".into()], json!({"unk_token": "<unk>", "fuse_unk": fuse}));
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    let spm = || json!({"type": "Sequence", "decoders": [replace("String", "▁", " "), kind("ByteFallback"), kind("Fuse"), strip]});
    let hashes = || json!({"type": "WordPiece", "prefix": "##", "cleanup": true});
    let (unbytes, unmark, none) = (|| bytes(true, true), || metaspace("always", true), || Value::Null);
    let trim = json!({"type": "Strip", "strip_left": true, "strip_right": true});
    let digits = json!({"type": "Digits", "individual_digits": true});
    let digits = json!({"type": "Sequence", "pretokenizers": [digits, bytes(false, true)]});
    let pre_tokenizers = |steps: &[Value]| json!({"type": "Sequence", "pretokenizers": steps});
    let word_level =
        json!({"type": "WordLevel", "vocab": numbered(SAMPLE.split(' ').map(Into::into)), "unk_token": "den,"});
    let albert = [
        replace("String", "``", "\""),
        kind("NFKD"),
        kind("StripAccents"),
        kind("Lowercase"),
        precompiled(),
        replace("Regex", " {2,}", " "),
    ];
    [
        ("gpt2", byte_bpe(false, ""), none(), bytes(false, true), unbytes()),
        ("prefix space, missing bytes", byte_bpe(false, "ĄÄ_"), none(), bytes(true, true), unbytes()),
        ("digits", byte_bpe(false, ""), none(), digits, unbytes()),
        ("llama3", byte_bpe(true, ""), none(), split(&[patterns::LLAMA3]), unbytes()),
        ("qwen", byte_bpe(false, ""), kind("NFC"), split(&[patterns::QWEN]), unbytes()),
        ("deepseek", byte_bpe(false, ""), normalizers(&[]), split(&patterns::DEEPSEEK), unbytes()),
        ("o200k", byte_bpe(true, "Ą"), none(), split(&[patterns::O200K]), unbytes()),
        ("tekken", byte_bpe(true, ""), none(), split(&[patterns::TEKKEN]), unbytes()),
        (
            "bytes after NFD",
            byte_bpe(false, ""),
            normalizers(&[kind("NFD"), trim.clone()]),
            bytes(false, true),
            unbytes(),
        ),
        ("qwen3.5", byte_bpe(false, ""), none(), split(&[QWEN35]), unbytes()),
        ("kimi", byte_bpe(true, ""), none(), split(&[patterns::KIMI]), unbytes()),
        ("possessive", byte_bpe(true, ""), none(), split(&[POSSESSIVE]), unbytes()),
        ("classes", byte_bpe(false, ""), none(), split(&[r"\d{1,3}(?=(?:\d{3})*\b)", CLASSES]), unbytes()),
        ("clip", affixed(true, "", "</w>"), kind("Lowercase"), bytes(false, true), unbytes()),
        ("both affixes", affixed(false, "##", "a"), none(), kind("Whitespace"), hashes()),
        (
            "word level",
            word_level,
            none(),
            pre_tokenizers(&[json!({"type": "Punctuation", "behavior": "Contiguous"}), kind("WhitespaceSplit")]),
            none(),
        ),
        (
            "some fallback bytes",
            bpe(&marked, fallback_bytes().step_by(2).collect(), json!({"byte_fallback": true})),
            none(),
            unmark(),
            spm(),
        ),
        ("mistral", fallback(), none(), metaspace("first", false), spm()),
        (
            "llama2",
            fallback(),
            normalizers(&[json!({"type": "Prepend", "prepend": "▁"}), replace("String", " ", "▁")]),
            none(),
            spm(),
        ),
        (
            "gemma",
            fallback(),
            replace("String", " ", "▁"),
            json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false}),
            spm(),
        ),
        ("nllb", unknown(true), normalizers(&[precompiled(), replace("Regex", " {2,}", " ")]), unmark(), unmark()),
        ("unfused unknowns", unknown(false), kind("NFKC"), metaspace("always", false), none()),
        ("bert uncased", wordpiece(), bert(true), kind("BertPreTokenizer"), hashes()),
        ("bert cased", wordpiece(), bert(false), kind("BertPreTokenizer"), hashes()),
        (
            "t5",
            unigram(false),
            precompiled(),
            json!({"type": "Sequence", "pretokenizers": [kind("WhitespaceSplit"), unmark()]}),
            unmark(),
        ),
        ("albert", unigram(false), normalizers(&albert), unmark(), unmark()),
        ("unsplit unigram", unigram(true), normalizers(&[kind("Nmt"), trim]), metaspace("never", false), spm()),
    ]
    .into_iter()
    .map(|(name, model, normalizer, pre_tokenizer, decoder)| {
        let [normalizer, pre_tokenizer, post_processor, decoder] =
            [normalizer, pre_tokenizer, none(), decoder].map(|part| Arc::from(part.to_string().as_bytes()));
        let parts = Parts { normalizer, pre_tokenizer, post_processor, decoder };
        let pipeline = Pipeline::new(model.to_string().as_bytes(), parts, Vec::new()).unwrap();
        Example { name, pipeline, model: serde_json::from_str::<ModelWrapper>(&model.to_string()).unwrap().into() }
    })
    .collect()
});
