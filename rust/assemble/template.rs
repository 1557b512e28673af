//! Where the post-processor puts special tokens, learnt by running it on marker tokens.

use std::collections::BTreeMap;
use std::ops::Range;

use once_cell::race::OnceBox;
use tokenizers::{Encoding, PostProcessor, PostProcessorWrapper, Token, TruncationParams};

use crate::error::{Error, Result, contain};
use crate::tokens::Item;

pub enum Source {
    Special {
        id: u32,
        token: String,
    },
    /// The first or the second sequence.
    Sequence(usize),
}

pub struct Slot {
    pub source: Source,
    pub type_id: u32,
}

pub struct Layout {
    pub slots: Vec<Slot>,
    /// The slots that the crate counts to each sequence id.
    pub sequences: BTreeMap<usize, Range<usize>>,
    /// The steps that take spaces out of offsets.
    pub trims: Vec<Trim>,
}

pub struct Trim {
    /// Whether a first token keeps one leading space.
    pub add_prefix_space: bool,
    /// For each sequence, whether an earlier step has put a special token before it.
    pub preceded: [bool; 2],
}

/// The layouts of one kind of call. Overflow windows have their own, since processors treat them differently.
struct Layouts {
    kept: Layout,
    /// For a window of the first and of the second sequence, if it appears exactly once.
    overflow: [Option<Layout>; 2],
}

pub struct Template {
    processor: Option<PostProcessorWrapper>,
    /// Indexed by whether there is a pair, then by whether special tokens are added.
    layouts: [[OnceBox<Result<Layouts>>; 2]; 2],
}

impl Template {
    pub fn new(processor: Option<PostProcessorWrapper>) -> Self {
        Self { layouts: Default::default(), processor }
    }

    /// Each is probed when it is first needed, since some programs replace the processor before every call.
    #[inline]
    fn layouts(&self, pair: bool, add: bool) -> &Result<Layouts> {
        let probe = || probe(self.processor.as_ref(), pair, add).map_err(|error| error.at("post_processor"));
        self.layouts[usize::from(pair)][usize::from(add)].get_or_init(|| Box::new(probe()))
    }

    #[inline]
    pub fn layout(&self, pair: bool, add_special_tokens: bool) -> Result<&Layout> {
        self.layouts(pair, add_special_tokens).as_ref().map(|layouts| &layouts.kept).map_err(Clone::clone)
    }

    pub fn overflow_layout(&self, pair: bool, add_special_tokens: bool, which: usize) -> Option<&Layout> {
        self.layouts(pair, add_special_tokens).as_ref().ok()?.overflow[which].as_ref()
    }

    pub fn added(&self, pair: bool) -> usize {
        self.processor.as_ref().map_or(0, |processor| processor.added_tokens(pair))
    }

    /// The call's truncation, less the special tokens. As in transformers, a `max_length` below
    /// their number truncates nothing.
    pub fn room(
        &self,
        params: Option<&TruncationParams>,
        pair: bool,
        add_special_tokens: bool,
    ) -> Option<TruncationParams> {
        let params = params?;
        let special = if add_special_tokens { self.added(pair) } else { 0 };
        Some(TruncationParams { max_length: params.max_length.checked_sub(special)?, ..*params })
    }

    pub fn process(&self, sequences: Item<Encoding>, add_special_tokens: bool) -> Result<Encoding> {
        process(self.processor.as_ref(), sequences, add_special_tokens)
    }
}

fn process(processor: Option<&PostProcessorWrapper>, sequences: Item<Encoding>, add: bool) -> Result<Encoding> {
    let Item { first, second } = sequences;
    contain(|| match processor {
        Some(processor) => Ok(processor.process(first, second, add)?),
        None => {
            Ok(<dyn PostProcessor>::default_process(std::iter::once(first).chain(second).collect(), add)?.remove(0))
        }
    })
}

fn probe(processor: Option<&PostProcessorWrapper>, pair: bool, add: bool) -> Result<Layouts> {
    let marker = |which: u32| Encoding::from_tokens(vec![Token::new(u32::MAX - which, String::new(), (0, 0))], which);
    let run = |overflowing: Option<u32>| {
        let sequence = |which: u32| {
            let mut sequence = marker(which);
            sequence.get_overflowing_mut().extend((overflowing == Some(which)).then(|| marker(which)));
            sequence
        };
        process(processor, Item { first: sequence(0), second: pair.then(|| sequence(1)) }, add)
    };
    let mut overflow = [None, None];
    for which in 0..=u32::from(pair) {
        if let [window] = &run(Some(which))?.get_overflowing()[..] {
            overflow[which as usize] = Some(layout_of(window, processor, add)?);
        }
    }
    Ok(Layouts { kept: layout_of(&run(None)?, processor, add)?, overflow })
}

fn layout_of(markers: &Encoding, processor: Option<&PostProcessorWrapper>, add: bool) -> Result<Layout> {
    let mut slots = Vec::new();
    for ((&id, token), &type_id) in markers.get_ids().iter().zip(markers.get_tokens()).zip(markers.get_type_ids()) {
        let source = match u32::MAX - id {
            which @ (0 | 1) => Source::Sequence(which as usize),
            _ => Source::Special { id, token: token.clone() },
        };
        slots.push(Slot { source, type_id });
    }
    if markers.get_tokens().len() != markers.len() {
        return Err(Error::Value("a special token has not as many spellings as ids".into()));
    }
    // The crate shows these ranges only in its JSON.
    #[derive(serde::Deserialize)]
    struct Shown {
        sequence_ranges: BTreeMap<usize, Range<usize>>,
    }
    let sequences = serde_json::from_slice::<Shown>(&serde_json::to_vec(markers)?)?.sequence_ranges;
    let mut trims = Vec::new();
    if let Some(processor) = processor {
        find_trims(processor, add, &mut [false; 2], &mut trims);
    }
    Ok(Layout { slots, sequences, trims })
}

fn find_trims(processor: &PostProcessorWrapper, add: bool, preceded: &mut [bool; 2], trims: &mut Vec<Trim>) {
    let mut trim =
        |on: bool, add_prefix_space| trims.extend(on.then_some(Trim { add_prefix_space, preceded: *preceded }));
    match processor {
        PostProcessorWrapper::ByteLevel(step) => trim(step.trim_offsets, step.add_prefix_space),
        PostProcessorWrapper::Roberta(step) => {
            trim(step.trim_offsets, step.add_prefix_space);
            *preceded = [add; 2];
        }
        PostProcessorWrapper::Bert(_) => preceded[0] = add,
        PostProcessorWrapper::Sequence(steps) => {
            steps.as_ref().iter().for_each(|step| find_trims(step, add, preceded, trims))
        }
        PostProcessorWrapper::Template(_) => {}
    }
}
