//! Short texts encoded as one, since each alone has too few cache misses to overlap them.

use super::split::Place;
use super::{Encoder, POOL, Scratch, Stages};
use crate::error::Result;
use crate::fast::span::Span;
use crate::text::Text;

#[derive(Default)]
pub struct GroupScratch {
    text: String,
    spans: Vec<Span>,
    ids: Vec<u32>,
    /// Each text's index with an added token or a number of words, in order.
    plan: Vec<(usize, Next)>,
}

enum Next {
    Token(u32),
    Words(usize),
}

impl GroupScratch {
    pub fn largest(&self) -> usize {
        self.text
            .capacity()
            .max(self.spans.capacity() * size_of::<Span>())
            .max(self.plan.capacity() * size_of::<(usize, Next)>())
    }
}

impl Encoder {
    /// The ids of all texts, and where each one's end.
    pub fn encode_group(&self, texts: &[Text], split_special_tokens: bool) -> Result<(Vec<u32>, Vec<usize>)> {
        POOL.with(|Scratch { utf8, stages: Stages { origins, counts, normalize, split, model, group } }| {
            let GroupScratch { text: joined, spans, ids, plan } = group;
            joined.clear();
            spans.clear();
            ids.clear();
            plan.clear();
            for (index, text) in texts.iter().enumerate() {
                let source = self.source(text.to_utf8(utf8)?, Place::Start, origins);
                self.pieces(source, Place::Start, split_special_tokens, normalize, |piece| {
                    if let Some(id) = piece.token {
                        return plan.push((index, Next::Token(id)));
                    }
                    let (split, base) = (self.splitter.split(piece.passage, piece.place, split), joined.len() as u32);
                    joined.push_str(split.passage.text);
                    spans.extend(split.parts.iter().map(|part| part.shifted(base)));
                    plan.push((index, Next::Words(split.parts.len())));
                })?;
            }
            counts.resize(spans.len(), 0);
            self.words.encode_counting(joined, spans, model, ids, |word, count| counts[word] = count as u32);
            let (mut all, mut ends) = (Vec::with_capacity(ids.len() + plan.len()), Vec::with_capacity(texts.len()));
            let (mut counts, mut ids) = (counts.iter(), &ids[..]);
            for (index, step) in plan {
                ends.resize(*index, all.len());
                all.extend_from_slice(match step {
                    Next::Token(id) => std::slice::from_ref(id),
                    Next::Words(words) => {
                        let count = counts.by_ref().take(*words).sum::<u32>() as usize;
                        ids.split_off(..count).expect("the counts add up to the ids")
                    }
                });
            }
            ends.resize(texts.len(), all.len());
            Ok((all, ends))
        })
    }
}
