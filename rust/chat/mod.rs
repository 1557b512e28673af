//! Chat templates: an evaluator of Jinja2's own tree, with Python's meaning.
//!
//! Every function here gives `None` for whatever it is not sure of: an unknown construct or value, anything
//! on which Jinja2 would raise, and a spent budget. transformers then renders the template itself.

mod expression;
mod filters;
mod methods;
mod print;
mod program;
mod render;
mod value;

use bumpalo::Bump;

pub use program::Program;
use render::{Flow, Renderer};
pub use value::{Budget, MOST_NESTING, Pairs, STEPS, Value};

pub struct Rendered {
    pub text: String,
    /// The characters in each `{% generation %}` block.
    pub generations: Vec<(usize, usize)>,
}

/// `messages` are as the caller gave them, and `given` are the template's other arguments.
pub fn render(program: &Program, messages: &[Value], given: Pairs, times: Pairs, steps: usize) -> Option<Rendered> {
    let arena = Bump::with_capacity(1 << 14);
    let budget = Budget::new(&arena, steps);
    let messages = budget.slice(messages.iter().map(|&message| prepared(message, &budget)))?;
    let given =
        budget.slice(given.iter().copied().chain([(Value::Str("messages"), Value::List(messages))]).map(Some))?;
    let mut renderer = Renderer {
        program,
        budget,
        given,
        times,
        slots: vec![Value::Undefined; program.slots],
        namespaces: Vec::new(),
        generators: Vec::new(),
        loops: Vec::new(),
        out: String::with_capacity(1024),
        written: None,
        generations: Vec::new(),
        depth: 0,
        calls: 0,
    };
    let Flow::Next = renderer.block(&program.root)? else { return None };
    let (text, mut bytes, mut chars) = (renderer.out, 0, 0);
    let generations = renderer.generations.into_iter().map(|(start, len)| {
        chars += text[std::mem::replace(&mut bytes, start)..start].chars().count();
        (chars, chars + len)
    });
    Some(Rendered { generations: generations.collect(), text })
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
