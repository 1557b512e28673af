//! Offsets and word ids: each step carries its bytes' origins along, and the model says which bytes a token has.

use super::draft::{self, Passage};
use super::model::Model;
use super::split::Place;
use super::{Encoder, POOL, Stages};
use crate::error::Result;
use crate::memory;
use crate::tokens::Aligned;
use crate::vocabulary::Vocabulary;

/// The characters of the input that these bytes stand for.
#[inline]
fn offsets(passage: Passage, start: usize, end: usize) -> (u32, u32) {
    let origins = passage.origins.unwrap_or_default();
    (origins[start], origins[end - 1] + 1)
}

impl Encoder {
    /// Whether `align` serves this pipeline.
    pub fn aligns(&self) -> bool {
        !self.normalizer.inserts_at_start() && !matches!(self.words.model, Model::Crate(_))
    }

    /// Appends the tokens of `text`.
    pub fn align(
        &self,
        text: &str,
        split_special_tokens: bool,
        vocabulary: &Vocabulary,
        out: &mut Aligned,
    ) -> Result<()> {
        POOL.with(|scratch| {
            let Stages { origins, normalize, split, model, counts, .. } = &mut scratch.stages;
            draft::number_chars(text, origins);
            let (source, mut word) = (Passage { text, origins: Some(origins) }, 0);
            self.pieces(source, Place::Start, split_special_tokens, normalize, |piece| {
                if let Some(id) = piece.token {
                    out.reserve(1);
                    if vocabulary.token(id) != Some(piece.passage.text) {
                        out.spellings.push((out.ids.len(), piece.passage.text.into()));
                    }
                    out.ids.push(id);
                    out.offsets.push(offsets(piece.passage, 0, piece.passage.text.len()));
                    out.words.push(word);
                    out.added_words.push(word);
                    word += 1;
                    return;
                }
                for (block, place) in self.blocks(&piece, true) {
                    let split = self.splitter.split(block, place, split);
                    let (passage, mut words, mut index) = (split.passage, split.words.iter(), out.ids.len());
                    counts.resize(split.parts.len(), 0);
                    self.words.encode_counting(passage.text, split.parts, model, &mut out.ids, |part, count| {
                        counts[part] = count as u32
                    });
                    out.reserve(0);
                    let mut word_end = 0;
                    for (part, &count) in split.parts.iter().zip(&*counts) {
                        if part.start >= word_end {
                            word_end = words.next().map_or(u32::MAX, |next| next.end);
                        }
                        let (base, text, ids) =
                            (part.start as usize, &passage.text[part.range()], &out.ids[index..][..count as usize]);
                        memory::claim(text.len(), 100);
                        self.words.model.locate(vocabulary, text, ids, |range, spelled_as_text| {
                            if spelled_as_text && vocabulary.token(out.ids[index]) != Some(&text[range.clone()]) {
                                out.spellings.push((index, text[range.clone()].into()));
                            }
                            out.offsets.push(offsets(passage, base + range.start, base + range.end));
                            out.words.push(word);
                            index += 1;
                        });
                        word += u32::from(part.end == word_end);
                    }
                }
            })
        })
    }
}
