//! Chat templates: an evaluator of Jinja2's own tree, with Python's meaning.
//!
//! Every function here gives `None` for whatever it is not sure of: an unknown construct or value, anything
//! on which Jinja2 would raise, and a spent budget. transformers then renders the template itself.

mod expression;
mod filters;
mod methods;
mod numbers;
mod print;
mod program;
mod render;
mod sequence;
mod texts;
mod trace;
mod turns;
mod value;

use bumpalo::Bump;

pub use program::Program;
use render::{Flow, Renderer};
pub use trace::{Reply, Trace};
pub use turns::Stretch;
use turns::Tracer;
pub use value::{Budget, Entries, Few, Limits, MOST_NESTING, Value, is_space};

pub struct Rendered {
    pub text: String,
    /// The characters in each `{% generation %}` block.
    pub generations: Vec<(usize, usize)>,
    /// If it was asked for.
    pub trace: Option<Trace>,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub messages: Value<'a>,
    /// Whether the messages are still as the caller gave them.
    pub prepare: bool,
    /// Whether `Rendered::trace` is wanted.
    pub trace: bool,
    /// The template's other arguments.
    pub given: Entries<'a>,
    /// The time in each format that the template asks for.
    pub times: Entries<'a>,
    /// The size of all this, which is about that of the text.
    pub bytes: usize,
}

/// Runs code that recurses as deep as a template's limits allow, on another stack if the thread's is too small.
pub fn with_stack<R>(run: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(384 << 10, 1 << 20, run)
}

pub fn render(program: &Program, request: Request, limits: Limits) -> Option<Rendered> {
    with_stack(|| render_here(program, request, limits))
}

fn render_here(program: &Program, request: Request, limits: Limits) -> Option<Rendered> {
    let (arena, Request { messages, prepare, trace, given, times, bytes }) = (Bump::with_capacity(1 << 12), request);
    let mut budget = Budget::new(&arena, limits);
    budget.printable = &program.printable;
    let messages = match messages {
        _ if !prepare => messages,
        Value::List(all) | Value::Tuple(all) => {
            Value::List(budget.slice(all.iter().map(|&one| prepared(one, &budget)))?)
        }
        _ => return None,
    };
    let given = budget.slice(given.iter().copied().chain([(Value::Str("messages"), messages)]).map(Some))?;
    let mut renderer = Renderer {
        program,
        budget,
        given,
        times,
        slots: vec![Value::Undefined; program.slots],
        namespaces: Vec::new(),
        generators: Vec::new(),
        loops: Vec::new(),
        out: String::with_capacity(1024 + bytes),
        written: None,
        generations: Vec::new(),
        tracer: if let (Value::List(all) | Value::Tuple(all), true) = (messages, trace) {
            Some(Box::new(Tracer::new(all)))
        } else {
            None
        },
        depth: 0,
        calls: 0,
    };
    let Flow::Next = renderer.block(&program.root)? else { return None };
    let (text, mut bytes, mut chars) = (renderer.out, 0, 0);
    let generations = renderer.generations.into_iter().map(|(start, len)| {
        chars += text[std::mem::replace(&mut bytes, start)..start].chars().count();
        (chars, chars + len)
    });
    let trace = match (renderer.tracer, messages) {
        (Some(tracer), Value::List(all) | Value::Tuple(all)) => {
            Some(Trace::new(all, tracer.stretches(all.len()), &text))
        }
        _ => None,
    };
    Some(Rendered { generations: generations.collect(), trace, text })
}

/// A message as transformers hands it to a template: without keys whose value is `None`, and with its
/// reasoning under both of the usual names.
fn prepared<'a>(message: Value<'a>, budget: &Budget<'a>) -> Option<Value<'a>> {
    let Value::Dict(mut pairs) = message else { return None };
    let present = |pair: &(Value, Value)| !matches!(pair.1, Value::None);
    if !pairs.iter().all(present) {
        pairs = budget.slice(pairs.iter().copied().filter(present).map(Some))?;
    }
    for name in ["reasoning_content", "thinking", "reasoning"] {
        if let Some(reasoning) = budget.look_up(pairs, Value::Str(name))? {
            let [first, last] = ["thinking", "reasoning_content"].map(|name| [(Value::Str(name), reasoning)]);
            return budget.dict(first.iter().chain(pairs).chain(&last).copied());
        }
    }
    Some(Value::Dict(pairs))
}

/// 1 for each token that overlaps a generation block, as transformers works it out.
pub fn assistant_mask(offsets: &[(u32, u32)], generations: &[(usize, usize)]) -> Vec<u32> {
    let mut blocks = generations.iter().peekable();
    let each = offsets.iter().map(|&(start, end)| {
        while blocks.next_if(|block| start as usize >= block.1).is_some() {}
        u32::from(blocks.peek().is_some_and(|block| end as usize > block.0))
    });
    each.collect()
}
