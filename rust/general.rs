//! The general path: the tokenizers crate's own steps, through shared references only.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokenizers::models::wordlevel::WordLevel;
use tokenizers::normalizers::ByteLevel as ByteNormalizer;
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, whitespace::Whitespace};
use tokenizers::{AddedToken, AddedVocabulary, Decoder, Encoding, Model, OffsetType, PreTokenizer};
use tokenizers::{TruncationDirection, TruncationParams, TruncationStrategy};

use crate::error::{Result, contain};
use crate::snapshot::Snapshot;

/// Whether the installed tokenizers package stops at the first word past `max_length`, as 0.23.2 does.
/// That changes overflow windows, word ids and how a pair is cut, so we must stop there too.
pub static PACKAGE_STOPS: AtomicBool = AtomicBool::new(false);

/// After how many tokens the package stops, and at which end.
pub type Stop = (usize, TruncationDirection);

/// Where the package stops in the first or the second sequence.
pub fn stop(truncation: Option<&TruncationParams>, which: usize) -> Option<Stop> {
    let params = truncation.filter(|_| PACKAGE_STOPS.load(Relaxed))?;
    (which == 1 || params.strategy != TruncationStrategy::OnlySecond).then_some((params.max_length, params.direction))
}

/// Encodes one text, or the pre-split word number `word`.
pub fn encode(
    snapshot: &Snapshot,
    text: &str,
    word: Option<u32>,
    split_special_tokens: bool,
    stop: Option<Stop>,
) -> Result<Encoding> {
    contain(|| {
        let added = snapshot.added.general(split_special_tokens);
        let mut pieces = added.extract_and_normalize(snapshot.normalizer.general.as_ref(), text);
        if let Some(pre_tokenizer) = &*snapshot.pre_tokenizer {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        snapshot.vocabulary.model.tokenize_in_pretokenized(&mut pieces, stop)?;
        Ok(pieces.into_encoding(word, 0, OffsetType::Char)?)
    })
}

pub fn decode(snapshot: &Snapshot, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
    let tokens = ids.iter().filter_map(|&id| snapshot.id_to_token(id));
    snapshot.decoding.join(tokens.filter(|token| !(skip_special_tokens && snapshot.added.is_special(token))).collect())
}

/// Keeps the crate away from rayon, and fills its lazy statics now: a child forked while another
/// thread fills one would wait for it forever.
pub fn prepare() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        tokenizers::utils::parallelism::set_parallelism(false);
        let touch = || -> tokenizers::Result<()> {
            let (mut added, normalizer) = (AddedVocabulary::new(), Some(&ByteNormalizer));
            let token = AddedToken::from("b", true).single_word(true).lstrip(true).rstrip(true);
            added.add_tokens([token], &WordLevel::default(), normalizer)?;
            let mut pieces = added.extract_and_normalize(normalizer, "a b c");
            Whitespace.pre_tokenize(&mut pieces)?;
            ByteLevel::default().pre_tokenize(&mut pieces)?;
            ByteLevel::default().decode(vec!["a".into()]).map(drop)
        };
        touch().expect("a fixed input encodes");
    });
}
