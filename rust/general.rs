//! The general path: the tokenizers crate's own steps, through shared references only.

use std::sync::Arc;

use tokenizers::models::wordlevel::WordLevel;
use tokenizers::normalizers::ByteLevel as ByteNormalizer;
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, whitespace::Whitespace};
use tokenizers::{AddedToken, AddedVocabulary, Decoder, Encoding, Model, ModelWrapper, NormalizerWrapper};
use tokenizers::{OffsetReferential, OffsetType, PreTokenizer, PreTokenizerWrapper};

use crate::error::{Result, contain};
use crate::lexicon::{Lexicon, distinct};
use crate::memory;
use crate::tokens::Aligned;
use crate::vocabulary::Vocabulary;

/// The most that the crate was seen to need for a byte of text.
const BYTES_PER_BYTE: usize = 500;

pub struct General {
    lexicon: Arc<Lexicon>,
    pub model: Arc<ModelWrapper>,
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    /// Without and with `split_special_tokens`.
    added: [AddedVocabulary; 2],
}

impl General {
    /// The two steps are given as JSON.
    pub fn new(
        lexicon: Arc<Lexicon>,
        model: Arc<ModelWrapper>,
        normalizer: &[u8],
        pre_tokenizer: &[u8],
    ) -> Result<Self> {
        let normalizer: Option<NormalizerWrapper> = serde_json::from_slice(normalizer)?;
        // The crate takes a token's id from the model if it is there, so a placeholder dictates them.
        let ids = lexicon.added.iter().map(|added| (added.token.content.clone(), added.id));
        let placeholder = WordLevel::builder().vocab(ids.collect()).build()?;
        let tokens = [false, true]
            .into_iter()
            .flat_map(|normalized| distinct(lexicon.matchable(normalized)))
            .map(|added| added.token.clone());
        let mut matching = AddedVocabulary::new();
        matching.add_tokens(tokens, &placeholder, normalizer.as_ref())?;
        let mut splitting = matching.clone();
        splitting.set_encode_special_tokens(true);
        let pre_tokenizer = serde_json::from_slice(pre_tokenizer)?;
        Ok(Self { lexicon, model, normalizer, pre_tokenizer, added: [matching, splitting] })
    }

    /// Appends the tokens of `text`.
    pub fn encode(&self, text: &str, split_special_tokens: bool, out: &mut Aligned) -> Result<()> {
        contain(|| {
            memory::claim(text.len(), BYTES_PER_BYTE);
            let added = &self.added[usize::from(split_special_tokens)];
            let mut words = added.extract_and_normalize(self.normalizer.as_ref(), text);
            if let Some(pre_tokenizer) = &self.pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut words)?;
            }
            let splits = words.get_splits(OffsetReferential::Normalized, OffsetType::None).into_iter().zip(0..);
            out.added_words.extend(splits.filter(|((_, _, tokens), _)| tokens.is_some()).map(|(_, word)| word));
            words.tokenize(|word| self.model.tokenize(word.get()))?;
            append(&words.into_encoding(None, 0, OffsetType::Char)?, &self.lexicon.vocabulary, out);
            Ok(())
        })
    }
}

/// Appends the tokens of one text as the crate or its Python package encoded it.
pub fn append(encoding: &Encoding, vocabulary: &Vocabulary, out: &mut Aligned) {
    for (&id, token) in encoding.get_ids().iter().zip(encoding.get_tokens()) {
        if vocabulary.token(id) != Some(token) {
            out.spellings.push((out.ids.len(), token.as_str().into()));
        }
        out.ids.push(id);
    }
    out.offsets.extend(encoding.get_offsets().iter().map(|&(start, end)| (start as u32, end as u32)));
    out.words.extend(encoding.get_word_ids().iter().map(|word| word.unwrap_or_default()));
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
