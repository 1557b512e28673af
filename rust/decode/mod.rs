//! Ids to text: from a flat table of each token's bytes where the decoder allows, else by the crate.

mod rules;
mod spelled;
mod stops;
mod stream;
mod table;

use std::sync::Arc;

use once_cell::race::OnceBox;
use tokenizers::{Decoder, DecoderWrapper};

use crate::bytes::{lossy, unspell};
use crate::error::{Result, contain};
use crate::lexicon::Lexicon;
use crate::memory;
use rules::Rules;
pub use spelled::Spelled;
pub use stops::Stops;
pub use stream::Stream;
use table::Table;

pub struct Decoding {
    lexicon: Arc<Lexicon>,
    decoder: Arc<Option<DecoderWrapper>>,
    /// Made on first use from one with other added tokens, since those often come one at a time.
    table: OnceBox<Option<Arc<Table>>>,
    earlier_table: Option<Arc<Table>>,
}

/// A vocabulary with ids beyond this is too sparse for a table.
const MAX_TABLE_IDS: usize = 1 << 23;

impl Decoding {
    pub fn new(decoder: Option<DecoderWrapper>, lexicon: Arc<Lexicon>) -> Result<Self> {
        let table = match Rules::of(decoder.as_ref()) {
            Some(rules) if lexicon.vocabulary.id_limit() <= MAX_TABLE_IDS => Some(Table::new(rules, lexicon.clone())?),
            _ => None,
        };
        let earlier_table = table.map(Arc::new);
        Ok(Self {
            lexicon,
            decoder: Arc::new(decoder),
            table: OnceBox::with_value(earlier_table.clone().into()),
            earlier_table,
        })
    }

    /// The same decoder with other added tokens.
    pub fn with_tokens(&self, lexicon: Arc<Lexicon>) -> Self {
        let earlier_table = self.table.get().unwrap_or(&self.earlier_table).clone();
        Self { lexicon, decoder: self.decoder.clone(), earlier_table, table: OnceBox::new() }
    }

    /// A token that the table cannot take is left to the crate, which names the fault.
    #[inline]
    fn table(&self) -> Option<&Arc<Table>> {
        let build =
            || contain(|| self.earlier_table.as_ref().map(|table| table.with_tokens(self.lexicon.clone())).transpose());
        self.table.get_or_init(|| Box::new(build().ok().flatten().map(Arc::new))).as_ref()
    }

    pub fn has_table(&self) -> bool {
        self.table().is_some()
    }

    pub fn decode(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        match self.table() {
            Some(table) => table.decode(ids, skip_special_tokens),
            None => self.decode_by_crate(ids, skip_special_tokens),
        }
    }

    pub fn decode_by_crate(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        let tokens = ids.iter().filter_map(|&id| self.lexicon.token(id));
        memory::claim(tokens.clone().map(|token| token.len() + 32).sum(), 6);
        self.join(
            tokens.filter(|token| !(skip_special_tokens && self.lexicon.is_special(token))).map(Into::into).collect(),
        )
    }

    /// The same as `join`, but quick for a byte-level decoder, or if these are all tokens.
    pub fn join_known(&self, tokens: &[&str]) -> Result<String> {
        if self.table().is_some_and(|table| table.rules.only_unspells()) {
            let mut bytes = Vec::new();
            memory::reserve(&mut bytes, tokens.iter().map(|token| token.len()).sum());
            for token in tokens {
                if !unspell(token, &mut bytes) {
                    bytes.extend_from_slice(token.as_bytes());
                }
            }
            return Ok(lossy(&bytes));
        }
        let id = |&token: &&str| self.lexicon.id(token).filter(|&id| self.lexicon.token(id) == Some(token));
        match tokens.iter().map(id).collect::<Option<Vec<u32>>>() {
            Some(ids) => self.decode(&ids, false),
            None => self.join(tokens.iter().map(|&token| token.into()).collect()),
        }
    }

    /// Gives `read` what a token adds to the middle of a text, unless there is no table.
    pub fn with_bytes<R>(&self, id: u32, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        Some(match self.table()?.get(id, false) {
            Some(table::Stored::Short(cell, len)) => read(&cell[..len]),
            Some(table::Stored::Long(bytes)) => read(bytes),
            Some(table::Stored::Fallback(byte)) => read(&[byte]),
            None => read(&[]),
        })
    }

    fn join(&self, tokens: Vec<String>) -> Result<String> {
        match &*self.decoder {
            Some(decoder) => contain(|| Ok(decoder.decode(tokens)?)),
            None => Ok(tokens.join(" ")),
        }
    }

    /// `None` if the decoder lets later tokens change earlier text.
    pub fn stream(&self, skip_special_tokens: bool) -> Option<Stream> {
        Some(Stream::new(self.table()?.clone(), skip_special_tokens))
    }

    /// The text of a short ASCII token in the middle of a stream.
    #[inline]
    pub fn ascii_text(&self, id: u32, skip_special_tokens: bool) -> Option<&[u8]> {
        match self.table()?.get(id, skip_special_tokens)? {
            table::Stored::Short(cell, len) if cell.is_ascii() => Some(&cell[..len]),
            _ => None,
        }
    }
}

/// transformers' `clean_up_tokenization`: the spaces before punctuation and in contractions go.
pub fn cleaned_up(mut text: String) -> String {
    memory::claim(text.len(), 2);
    for spaced in [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"] {
        if text.contains(spaced) {
            text = text.replace(spaced, spaced.trim());
        }
    }
    text
}
