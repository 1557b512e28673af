//! Where the post-processor puts special tokens, learnt by running it once on marker tokens.

use std::ops::Range;

use tokenizers::{Encoding, PostProcessor, PostProcessorWrapper, Token, TruncationParams};

use crate::error::{Error, Result, contain};
use crate::{Item, Options};

pub enum Source {
    Special(u32),
    /// The first or the second sequence.
    Sequence(usize),
}

pub struct Layout {
    /// Each with its type id.
    pub pieces: Vec<(Source, u32)>,
    pub n_sequences: usize,
}

pub struct Template {
    processor: Option<PostProcessorWrapper>,
    /// Indexed by whether there is a pair, then by whether special tokens are added.
    layouts: [[Result<Layout>; 2]; 2],
    /// Whether offsets depend on how tokens are spelled.
    pub trims_offsets: bool,
}

impl Layout {
    pub fn len(&self, kept: &[Range<usize>; 2]) -> usize {
        let len = |source: &Source| if let Source::Sequence(which) = source { kept[*which].len() } else { 1 };
        self.pieces.iter().map(|(source, _)| len(source)).sum()
    }
}

impl Template {
    pub fn new(processor: Option<PostProcessorWrapper>) -> Self {
        let layouts = [false, true].map(|pair| [false, true].map(|add| probe(processor.as_ref(), pair, add)));
        Self { trims_offsets: processor.as_ref().is_some_and(trims), processor, layouts }
    }

    pub fn layout(&self, pair: bool, add_special_tokens: bool) -> Result<&Layout> {
        self.layouts[usize::from(pair)][usize::from(add_special_tokens)].as_ref().map_err(Error::clone)
    }

    pub fn added(&self, pair: bool) -> usize {
        self.processor.as_ref().map_or(0, |processor| processor.added_tokens(pair))
    }

    /// The call's truncation, less the special tokens. As in transformers, a `max_length` below
    /// their number truncates nothing.
    pub fn room(&self, options: &Options, pair: bool) -> Option<TruncationParams> {
        let params = options.truncation.as_ref()?;
        let special = if options.add_special_tokens { self.added(pair) } else { 0 };
        Some(TruncationParams { max_length: params.max_length.checked_sub(special)?, ..*params })
    }

    pub fn process(&self, sequences: Item<Encoding>, add_special_tokens: bool) -> Result<Encoding> {
        process(self.processor.as_ref(), sequences, add_special_tokens)
    }
}

fn process(processor: Option<&PostProcessorWrapper>, sequences: Item<Encoding>, add: bool) -> Result<Encoding> {
    let Item { first, mut second } = sequences;
    contain(|| match processor {
        Some(processor) => Ok(processor.process(first, second, add)?),
        None => {
            second.iter_mut().for_each(set_second_type);
            let sequences = std::iter::once(first).chain(second).collect();
            Ok(<dyn PostProcessor>::default_process(sequences, add)?.swap_remove(0))
        }
    })
}

pub fn set_second_type(encoding: &mut Encoding) {
    encoding.set_type_ids(vec![1; encoding.len()]);
}

fn probe(processor: Option<&PostProcessorWrapper>, pair: bool, add: bool) -> Result<Layout> {
    let marker = |which: u32| Encoding::from_tokens(vec![Token::new(u32::MAX - which, String::new(), (0, 0))], 0);
    let markers = Item { first: marker(0), second: pair.then(|| marker(1)) };
    let result = process(processor, markers, add).map_err(|error| error.at("post_processor"))?;
    let source = |id: u32| match u32::MAX - id {
        which @ (0 | 1) => Source::Sequence(which as usize),
        _ => Source::Special(id),
    };
    let pieces = result.get_ids().iter().zip(result.get_type_ids()).map(|(&id, &type_id)| (source(id), type_id));
    Ok(Layout { pieces: pieces.collect(), n_sequences: result.n_sequences() })
}

fn trims(processor: &PostProcessorWrapper) -> bool {
    match processor {
        PostProcessorWrapper::ByteLevel(step) => step.trim_offsets,
        PostProcessorWrapper::Roberta(step) => step.trim_offsets,
        PostProcessorWrapper::Sequence(steps) => steps.as_ref().iter().any(trims),
        PostProcessorWrapper::Bert(_) | PostProcessorWrapper::Template(_) => false,
    }
}
