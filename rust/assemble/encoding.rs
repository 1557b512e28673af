//! The crate's `Encoding` of a row, built only on demand.

use tokenizers::{Encoding, PaddingParams, TruncationParams, truncate_encodings};

use super::row::{Column, Row, spelling};
use super::template::Template;
use crate::error::Result;
use crate::memory;
use crate::tokens::{Aligned, Item};
use crate::vocabulary::Vocabulary;

/// An `Encoding`, its JSON, and the one that Python makes of that.
const BYTES_PER_TOKEN: usize = 400;

impl Row<'_> {
    /// Without overflow windows. Unless `spelled`, its tokens are empty strings.
    pub fn encoding(&self, vocabulary: &Vocabulary, spelled: bool) -> Encoding {
        memory::claim(self.padded_len(), BYTES_PER_TOKEN);
        let ids = self.column(Column::Ids);
        let spell =
            |(&id, own): (&u32, Option<&str>)| own.or_else(|| vocabulary.token(id)).unwrap_or_default().to_owned();
        let tokens = if spelled {
            ids.iter().zip(self.own_spellings()).map(spell).collect()
        } else {
            vec![String::new(); ids.len()]
        };
        Encoding::new(
            ids,
            self.column(Column::TypeIds),
            tokens,
            self.words(),
            self.offsets(vocabulary).into_iter().map(widened).collect(),
            self.column(Column::SpecialTokensMask),
            self.column(Column::AttentionMask),
            Vec::new(),
            self.sequences().collect(),
        )
    }
}

/// An item with its overflow windows of `tokens` tokens in all. The crate builds them, because those
/// of a pair have windows of their own, in an order that depends on the template.
pub fn with_windows(
    row: &Row,
    (template, add_special_tokens): (&Template, bool),
    room: &TruncationParams,
    vocabulary: &Vocabulary,
    tokens: usize,
) -> Result<Encoding> {
    memory::claim(tokens, BYTES_PER_TOKEN);
    let whole =
        |which: usize| whole(row.tokens.get(which).aligned().expect("it was aligned"), which as u32, vocabulary);
    let (first, second) = truncate_encodings(whole(0), row.tokens.second.as_ref().map(|_| whole(1)), room)?;
    let mut encoding = template.process(Item { first, second }, add_special_tokens)?;
    if let Some(PaddingParams { pad_id, pad_type_id, pad_token, direction, .. }) = row.padding {
        encoding.pad(row.width, *pad_id, *pad_type_id, pad_token, *direction);
    }
    Ok(encoding)
}

fn whole(aligned: &Aligned, type_id: u32, vocabulary: &Vocabulary) -> Encoding {
    let token = |at: usize| {
        let spelled = spelling(aligned, at, vocabulary).to_owned();
        (aligned.ids[at], spelled, widened(aligned.offsets[at]), Some(aligned.words[at]), type_id)
    };
    (0..aligned.ids.len()).map(token).collect()
}

fn widened((start, end): (u32, u32)) -> (usize, usize) {
    (start as usize, end as usize)
}
