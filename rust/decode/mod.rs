//! Ids to text: from a flat table of each token's bytes where the decoder allows, else by the crate.

mod rules;
mod stream;
mod table;

use std::sync::Arc;

use tokenizers::{Decoder, DecoderWrapper, Model};

use crate::added::Added;
use crate::error::{Result, contain};
use crate::vocabulary::Vocabulary;
use crate::{Snapshot, general};
use rules::Rules;
pub use stream::Stream;
use table::{Pieces, Table};

pub struct Decoding {
    decoder: Arc<Option<DecoderWrapper>>,
    table: Option<Table>,
}

/// A vocabulary with ids beyond this is too sparse for a table.
const MAX_TABLE_IDS: usize = 1 << 23;

impl Decoding {
    pub fn new(decoder: Option<DecoderWrapper>, vocabulary: &Vocabulary, added: &Added) -> Result<Self> {
        let table = Rules::of(decoder.as_ref()).filter(|_| vocabulary.id_limit <= MAX_TABLE_IDS).map(|rules| {
            let tokens = (0..vocabulary.id_limit as u32).map(|id| vocabulary.model.id_to_token(id));
            let pieces = Pieces::new(&rules, tokens)?;
            Table::new(Arc::new(rules), Arc::new(pieces), vocabulary, added)
        });
        Ok(Self { decoder: Arc::new(decoder), table: table.transpose()? })
    }

    pub fn with_added(&self, vocabulary: &Vocabulary, added: &Added) -> Result<Self> {
        let table = self.table.as_ref().map(|table| table.with_added(vocabulary, added));
        Ok(Self { decoder: self.decoder.clone(), table: table.transpose()? })
    }

    pub fn join(&self, tokens: Vec<String>) -> Result<String> {
        match &*self.decoder {
            Some(decoder) => contain(|| Ok(decoder.decode(tokens)?)),
            None => Ok(tokens.join(" ")),
        }
    }

    pub fn has_table(&self) -> bool {
        self.table.is_some()
    }
}

impl Snapshot {
    pub fn decode(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        match &self.decoding.table {
            Some(table) => table.decode(self, ids, skip_special_tokens),
            None => general::decode(self, ids, skip_special_tokens),
        }
    }
}
