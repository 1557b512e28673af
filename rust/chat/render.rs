//! Statements: scopes, loops and macros.

use std::collections::VecDeque;
use std::ops::Range;

use super::program::{Block, Expr, For, Program, Slot, Start, Statement, Target};
use super::sequence::Sequence;
use super::turns::Tracer;
use super::value::{Budget, Entries, Few, Value};

/// Of expressions, blocks and macro calls inside each other. Python's own stack is far from full there.
const MOST_DEPTH: usize = 160;
const GLOBALS: [&str; 8] =
    ["range", "dict", "namespace", "raise_exception", "strftime_now", "lipsum", "cycler", "joiner"];

pub enum Flow {
    Next,
    Break,
    Continue,
}

pub struct LoopState<'a> {
    source: &'a For,
    /// The items that have not been taken, or that its filter has not been asked about. Jinja2 asks as late as it can.
    untested: Sequence<'a>,
    /// Those that have passed the filter, and whose turn has not come.
    ahead: VecDeque<Value<'a>>,
    previous: Value<'a>,
    index: usize,
    /// Once it has been asked for.
    length: Option<usize>,
    /// The macro call that it runs in, or `None` while its filter runs and once it has ended.
    call: Option<usize>,
}

pub struct Renderer<'a> {
    pub program: &'a Program,
    pub budget: Budget<'a>,
    /// The template's arguments. The last of a name counts.
    pub given: Entries<'a>,
    /// The time in each format that the template asks for.
    pub times: Entries<'a>,
    pub slots: Vec<Value<'a>>,
    pub namespaces: Vec<Vec<(Value<'a>, Value<'a>)>>,
    /// What lazy filters give. They run at once, which is the same as long as each is read only once.
    pub generators: Vec<Option<&'a [Value<'a>]>>,
    pub loops: Vec<LoopState<'a>>,
    pub out: String,
    /// While a block's text is captured, the length of the text that has really been written.
    pub written: Option<usize>,
    /// Where each generation block starts, in bytes, and its length in characters.
    pub generations: Vec<(usize, usize)>,
    pub tracer: Option<Box<Tracer>>,
    pub depth: usize,
    /// The number of macro calls under way.
    pub calls: usize,
}

impl<'a> Renderer<'a> {
    #[inline]
    pub fn deeper<T>(&mut self, run: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.budget.spend(1).filter(|()| self.depth < MOST_DEPTH)?;
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    pub fn block(&mut self, block: &'a Block) -> Option<Flow> {
        self.start(&block.starts)?;
        self.statements(&block.body)
    }

    fn start(&mut self, starts: &[(Slot, Start)]) -> Option<()> {
        self.budget.spend(starts.len())?;
        for (slot, start) in starts {
            self.slots[*slot] = match start {
                Start::Undefined => Value::Undefined,
                Start::Outer(outer) => self.slots[*outer],
                Start::Given(name) => {
                    self.budget.spend(self.given.len() / 4)?;
                    let given = self.given.iter().rfind(|pair| pair.0.str() == Some(name)).map(|pair| pair.1);
                    given
                        .or_else(|| GLOBALS.into_iter().find(|global| global == name).map(Value::Function))
                        .unwrap_or(Value::Undefined)
                }
            };
        }
        Some(())
    }

    /// The text that `run` writes. A jump out of it would drop that text, so it is left to Jinja2.
    pub fn captured(&mut self, run: impl FnOnce(&mut Self) -> Option<Flow>) -> Option<&'a str> {
        let (outer, written) = (std::mem::take(&mut self.out), self.written);
        self.written = written.or(Some(outer.len()));
        let Flow::Next = run(self)? else { return None };
        self.written = written;
        self.budget.text(&std::mem::replace(&mut self.out, outer))
    }

    fn statements(&mut self, body: &'a [Statement]) -> Option<Flow> {
        for statement in body {
            let flow = self.deeper(|this| this.statement(statement))?;
            if !matches!(flow, Flow::Next) {
                return Some(flow);
            }
        }
        Some(Flow::Next)
    }

    fn statement(&mut self, statement: &'a Statement) -> Option<Flow> {
        match statement {
            Statement::Print(parts) => {
                parts.iter().try_for_each(|part| self.print(part))?;
            }
            Statement::If(branches) => {
                for (test, body) in branches {
                    if self.value(test)?.is_true()? {
                        return self.statements(body);
                    }
                }
            }
            Statement::For(source) => return self.run_loop(source),
            Statement::Assign(target, value) => {
                let value = self.value(value)?;
                self.assign(target, value)?;
            }
            Statement::Generation(block) => {
                let text = self.captured(|this| this.block(block))?;
                self.budget.reserve(32)?;
                self.generations.push((self.written.unwrap_or(self.out.len()), text.chars().count()));
                self.budget.append(&mut self.out, text)?;
            }
            Statement::Break => return Some(Flow::Break),
            Statement::Continue => return Some(Flow::Continue),
            Statement::Unknown => return None,
        }
        Some(Flow::Next)
    }

    fn print(&mut self, expr: &'a Expr) -> Option<()> {
        let value = match expr {
            // Most text is written as a sum, which need not be put together first.
            Expr::Add(terms) => {
                let terms = self.values(terms)?;
                if terms.iter().all(|term| term.str().is_some()) {
                    return terms.iter().try_for_each(|&term| self.budget.print(term, &mut self.out));
                }
                self.sum(&terms)?
            }
            _ => self.value(expr)?,
        };
        self.budget.print(value, &mut self.out)
    }

    fn assign(&mut self, target: &'a Target, value: Value<'a>) -> Option<()> {
        match target {
            Target::Slot(slot) => self.slots[*slot] = value,
            Target::Attribute(slot, name) => {
                let Value::Namespace(index) = self.slots[*slot] else { return None };
                let attributes = &mut self.namespaces[index];
                self.budget.spend(attributes.len() / 4)?;
                match attributes.iter_mut().find(|pair| pair.0.str() == Some(name)) {
                    Some(pair) => pair.1 = value,
                    None => attributes.push((Value::Str(name), value)),
                }
            }
            Target::Unpack(targets) => {
                let items = self.items(value).filter(|items| items.len() == targets.len())?;
                targets.iter().zip(items).try_for_each(|(target, &item)| self.assign(target, item))?;
            }
        }
        Some(())
    }

    /// What iterating over a value gives.
    fn sequence(&mut self, value: Value<'a>) -> Option<Sequence<'a>> {
        Some(match value {
            Value::Undefined => Sequence::Listed(&[]),
            Value::List(items) | Value::Tuple(items) | Value::DictView(items) => Sequence::Listed(items),
            Value::Dict(pairs) => Sequence::Listed(self.budget.slice(pairs.iter().map(|pair| Some(pair.0)))?),
            Value::Generator(index) => Sequence::Listed(self.generators[index].take()?),
            Value::Range(numbers) => Sequence::Numbers(numbers),
            Value::Str(text) => Sequence::Characters(text),
            _ => return None,
        })
    }

    pub fn items(&mut self, value: Value<'a>) -> Option<&'a [Value<'a>]> {
        let items = match self.sequence(value)? {
            Sequence::Listed(items) => items,
            unlisted => self.budget.slice(unlisted.map(Some))?,
        };
        self.budget.spend(items.len()).map(|()| items)
    }

    fn run_loop(&mut self, source: &'a For) -> Option<Flow> {
        let items = self.value(&source.items)?;
        let (untested, which, call) = (self.sequence(items)?, self.loops.len(), Some(self.calls));
        let (ahead, previous) = (VecDeque::new(), Value::Undefined);
        self.loops.push(LoopState { source, untested, ahead, previous, index: 0, length: None, call });
        let (mut index, mut previous, mut finished_a_turn) = (0, previous, false);
        while let Some(item) = self.next_item(which)? {
            (self.loops[which].index, self.loops[which].previous) = (index, previous);
            self.assign(&source.target, item)?;
            if let Some(slot) = source.state {
                self.slots[slot] = Value::Loop(which);
            }
            // Jinja2 runs the else block unless some turn has reached the end of the body.
            let flow = if self.tracer.is_some() { self.traced_turn(which, item) } else { self.block(&source.block) };
            match flow? {
                Flow::Next => finished_a_turn = true,
                Flow::Continue => {}
                Flow::Break => break,
            }
            (index, previous) = (index + 1, item);
        }
        // Its place stays taken only if a variable may still refer to it, or to a later one.
        if source.state.is_none() && self.loops.len() == which + 1 {
            self.loops.pop();
        } else {
            self.budget.reserve(size_of::<LoopState>())?;
            (self.loops[which].call, self.loops[which].ahead) = (None, VecDeque::new());
        }
        if finished_a_turn { Some(Flow::Next) } else { self.block(&source.otherwise) }
    }

    #[cold]
    fn traced_turn(&mut self, which: usize, item: Value<'a>) -> Option<Flow> {
        let (start, source) = (self.out.len(), self.loops[which].source);
        self.tracer.as_mut()?.begin_turn();
        let flow = self.block(&source.block)?;
        let bytes = self.tracer.as_mut()?.end_turn(
            std::ptr::from_ref(source).addr(),
            item,
            self.written.is_none().then_some((start, self.out.len())),
        );
        self.budget.reserve(bytes).map(|()| flow)
    }

    /// The inner `None` is past the end.
    #[inline]
    fn next_item(&mut self, which: usize) -> Option<Option<Value<'a>>> {
        self.budget.spend(1)?;
        if self.loops[which].source.filter.is_none() {
            return Some(self.loops[which].untested.next());
        }
        self.look_ahead(which, 1).map(|()| self.loops[which].ahead.pop_front())
    }

    /// Asks the filter, if there is one, until `count` items have passed it.
    fn look_ahead(&mut self, which: usize, count: usize) -> Option<()> {
        let LoopState { source, call, .. } = self.loops[which];
        let Some(filter) = &source.filter else { return Some(()) };
        // The filter's variables are those of the loop's own call.
        (call == Some(self.calls)).then_some(())?;
        // Jinja2 raises if the filter asks its own loop to look ahead.
        self.loops[which].call = None;
        while self.loops[which].ahead.len() < count
            && let Some(item) = self.loops[which].untested.next()
        {
            self.start(&filter.starts)?;
            // Jinja2 packs what it has unpacked into a tuple.
            matches!((&filter.target, item), (Target::Slot(_), _) | (_, Value::Tuple(_))).then_some(())?;
            self.assign(&filter.target, item)?;
            if self.value(&filter.test)?.is_true()? {
                self.budget.reserve(if count > 1 { size_of::<Value>() } else { 0 })?;
                self.loops[which].ahead.push_back(item);
            }
        }
        self.loops[which].call = call;
        Some(())
    }

    pub fn loop_attribute(&mut self, which: usize, name: &str) -> Option<Value<'a>> {
        let index = self.loops[which].call.map(|_| self.loops[which].index)?;
        let number = |number: usize| Some(Value::Int(number as i64));
        match name {
            "index0" => number(index),
            "index" => number(index + 1),
            "first" => Some(Value::Bool(index == 0)),
            "previtem" => Some(self.loops[which].previous),
            "last" | "nextitem" => {
                self.look_ahead(which, 1)?;
                let LoopState { ref ahead, mut untested, .. } = self.loops[which];
                let next = ahead.front().copied().or_else(|| untested.next());
                Some(if name == "last" { Value::Bool(next.is_none()) } else { next.unwrap_or(Value::Undefined) })
            }
            "length" | "revindex" | "revindex0" => {
                self.look_ahead(which, usize::MAX)?;
                let LoopState { ahead, untested, length, .. } = &mut self.loops[which];
                if let (Sequence::Characters(text), None) = (*untested, *length) {
                    self.budget.scan(text)?;
                }
                let length = *length.get_or_insert_with(|| index + 1 + ahead.len() + untested.len());
                number(if name == "length" { length } else { length - index - usize::from(name == "revindex0") })
            }
            _ => None,
        }
    }

    pub fn call_macro(
        &mut self,
        index: usize,
        positional: &[Value<'a>],
        named: &[(Value<'a>, Value<'a>)],
    ) -> Option<Value<'a>> {
        let called = &self.program.macros[index];
        let by_name = called.parameters.get(positional.len()..)?;
        let found = by_name.iter().map(|parameter| self.budget.look_up(named, Value::Str(&parameter.name)));
        let values: Few<Option<Value>> =
            positional.iter().map(|&value| Some(Some(value))).chain(found).collect::<Option<_>>()?;
        (values.iter().flatten().count() == positional.len() + named.len()).then_some(())?;
        let own: Range<Slot> = called.slots.clone();
        self.budget.spend(own.len() / 4)?;
        let saved = self.slots[own.clone()].to_vec();
        self.calls += 1;
        let text = self.captured(|this| {
            for (parameter, value) in called.parameters.iter().zip(&values) {
                this.slots[parameter.slot] = value.unwrap_or(Value::Undefined);
            }
            this.start(&called.block.starts)?;
            for (parameter, _) in called.parameters.iter().zip(&values).filter(|(_, value)| value.is_none()) {
                this.slots[parameter.slot] = this.value(parameter.default.as_ref().unwrap_or(&Expr::Undefined))?;
            }
            this.statements(&called.block.body)
        })?;
        self.calls -= 1;
        self.slots[own].copy_from_slice(&saved);
        Some(Value::Str(text))
    }
}
