//! Made-up patterns, and sequences of normalizers and pre-tokenizers.

use serde_json::{Value, json};

use super::Choices;
use crate::pipeline::Parts;

#[rustfmt::skip]
const ATOMS: [&str; 40] = [
    "a", "b", "g", " ", " ", "'", "s", "t", "e", r"\n", "数", "▁", r"\.", ",", ".", r"\u0301",
    r"\s", r"\s", r"\S", r"\w", r"\W", r"\d", r"\p{L}", r"\p{L}", r"\p{N}", r"\p{M}", r"\P{Ll}", r"\p{Han}", r"\h",
    r"[\r\n]", r"[^\s\p{L}\p{N}]", r"[^\r\n\p{L}\p{N}]", "[a-g]", "[^a ]", r"[\p{L}&&[^\p{Lu}]]", "[[:punct:]]", "[sdmt]",
    r"[\p{P}\p{S}]", "ß", r"\x{1F469}",
];
const ANCHORS: [&str; 8] = ["^", "$", r"\b", r"\B", r"\A", r"\z", r"\Z", "(?i)"];
const GROUPS: [&str; 10] = ["(?:", "(?:", "(", "(?i:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"];
#[rustfmt::skip]
const REPEATS: [&str; 32] = [
    "", "", "", "", "", "", "", "", "", "", "", "", "+", "+", "+", "+", "*", "*", "?", "?",
    "++", "*+", "?+", "+?", "*?", "??", "{2}", "{1,3}", "{2,}", "{,2}?", "{1,3}+", "{2}?",
];
const BEHAVIORS: [&str; 6] = ["Isolated", "Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"];

impl Choices<'_> {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.next() % from.len()]
    }

    fn flag(&mut self) -> bool {
        self.next() % 2 == 1
    }

    fn alternatives(&mut self, depth: usize) -> String {
        let branch = |choices: &mut Self| {
            let term = |choices: &mut Self| match choices.next() % 16 {
                15 => choices.pick(&ANCHORS).to_owned(),
                12..15 if depth > 0 => {
                    let (opening, inside) = (choices.pick(&GROUPS), choices.alternatives(depth - 1));
                    format!(
                        "{opening}{inside}){}",
                        if opening.ends_with(['=', '!']) { "" } else { choices.pick(&REPEATS) }
                    )
                }
                11 => format!("{}{})", choices.pick(&GROUPS[5..9]), choices.pick(&ATOMS)),
                _ => [choices.pick(&ATOMS), choices.pick(&REPEATS)].concat(),
            };
            (0..choices.pick(&[1, 1, 2, 2, 3])).map(|_| term(choices)).collect::<String>()
        };
        Vec::from_iter((0..1 + self.next() % (depth + 2)).map(|_| branch(self))).join("|")
    }

    fn pattern(&mut self) -> Value {
        if self.next() % 8 == 7 {
            return json!({"String": self.pick(&[" ", "ab", "a", ". ", "▁", "数据", ""])});
        }
        let regex = self.alternatives(2);
        json!({"Regex": if onig::Regex::new(&regex).is_ok() { &regex } else { r"\s+" }})
    }

    fn normalizer(&mut self) -> Value {
        let text = ["", " ", "▁", "xy", "é"];
        match self.next() % 12 {
            0..3 => json!({"type": "Replace", "pattern": self.pattern(), "content": self.pick(&text)}),
            3 => json!({"type": "Prepend", "prepend": self.pick(&text)}),
            4 => json!({"type": "Strip", "strip_left": self.flag(), "strip_right": self.flag()}),
            5 => super::examples::precompiled(),
            6 => json!({
                "type": "BertNormalizer", "clean_text": self.flag(), "handle_chinese_chars": self.flag(),
                "strip_accents": self.flag(), "lowercase": self.flag(),
            }),
            _ => {
                json!({"type": self.pick(&["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"])})
            }
        }
    }

    fn pre_tokenizer(&mut self) -> Value {
        match self.next() % 16 {
            0..7 => {
                json!({"type": "Split", "pattern": self.pattern(), "behavior": self.pick(&BEHAVIORS), "invert": self.flag()})
            }
            7 => json!({"type": "Punctuation", "behavior": self.pick(&BEHAVIORS)}),
            8 => json!({"type": "Digits", "individual_digits": self.flag()}),
            9 | 10 => json!({
                "type": "Metaspace", "replacement": self.pick(&["▁", "▁", "_", " "]), "split": self.flag(),
                "prepend_scheme": self.pick(&["always", "first", "never"]),
            }),
            11 => self.byte_level(),
            12 => json!({"type": "CharDelimiterSplit", "delimiter": self.pick(&[" ", "a", "，"])}),
            13 => json!({"type": self.pick(&["FixedLength", "UnicodeScripts"]), "length": 1 + self.next() % 5}),
            _ => json!({"type": self.pick(&["Whitespace", "WhitespaceSplit", "BertPreTokenizer"])}),
        }
    }

    fn byte_level(&mut self) -> Value {
        json!({"type": "ByteLevel", "add_prefix_space": self.flag(), "trim_offsets": true, "use_regex": self.flag()})
    }
}

/// Perhaps replaces the normalizer or the pre-tokenizer, and returns the JSON of what is new.
pub(super) fn vary(parts: &mut Parts, choices: &mut Choices) -> String {
    let (choice, mut made_up) = (choices.next() % 8, String::new());
    if choice >= 6 {
        let steps = Vec::from_iter((0..1 + choices.next() % 3).map(|_| choices.normalizer()));
        made_up = json!({"type": "Sequence", "normalizers": steps}).to_string();
        parts.normalizer = made_up.as_bytes().into();
    }
    if (3..7).contains(&choice) {
        let mut steps = Vec::from_iter((0..choices.pick(&[1, 1, 2, 3])).map(|_| choices.pre_tokenizer()));
        // A byte-level model keeps its alphabet, which is slow to change.
        steps.extend(String::from_utf8_lossy(&parts.pre_tokenizer).contains("ByteLevel").then(|| choices.byte_level()));
        let json = json!({"type": "Sequence", "pretokenizers": steps}).to_string();
        parts.pre_tokenizer = json.as_bytes().into();
        made_up += &json;
    }
    made_up
}
