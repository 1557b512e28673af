//! Expressions: operators, attributes, items and calls.

use super::program::{Arguments, Expr, Operator};
use super::render::Renderer;
use super::value::{Few, Numbers, Value};

/// The arguments of a call, a filter or a test.
#[derive(Clone, Copy)]
pub struct Passed<'p, 'a> {
    pub positional: &'p [Value<'a>],
    pub named: &'p [(Value<'a>, Value<'a>)],
}

impl<'p, 'a> Passed<'p, 'a> {
    /// The value of each parameter, where one was passed.
    pub fn bind<const N: usize>(self, names: [&str; N]) -> Option<[Option<Value<'a>>; N]> {
        let mut values = std::array::from_fn(|index| self.positional.get(index).copied());
        for &(name, value) in self.named {
            let index = names.iter().position(|&own| name.str() == Some(own))?;
            values[index].replace(value).is_none().then_some(())?;
        }
        (self.positional.len() <= N).then_some(values)
    }

    /// For functions that take no keywords.
    pub fn only_positional(self) -> Option<&'p [Value<'a>]> {
        self.named.is_empty().then_some(self.positional)
    }
}

/// The sandbox's limit.
const MOST_RANGE: u32 = 100_000;

impl<'a> Renderer<'a> {
    #[inline]
    pub fn value(&mut self, expr: &'a Expr) -> Option<Value<'a>> {
        match expr {
            Expr::Str(text) => self.budget.spend(1).map(|()| Value::Str(text)),
            Expr::Load(slot) => self.budget.spend(1).map(|()| self.slots[*slot]),
            _ => self.deeper(|this| this.compute(expr)),
        }
    }

    #[inline]
    pub fn values(&mut self, exprs: &'a [Expr]) -> Option<Few<Value<'a>>> {
        let mut values = Few::new();
        for expr in exprs {
            values.push(self.value(expr)?);
        }
        Some(values)
    }

    fn listed(&mut self, exprs: &'a [Expr]) -> Option<&'a [Value<'a>]> {
        self.values(exprs).and_then(|values| self.budget.copied(&values))
    }

    fn passing<T>(
        &mut self,
        arguments: &'a Arguments,
        call: impl FnOnce(&mut Self, Passed<'_, 'a>) -> Option<T>,
    ) -> Option<T> {
        let (positional, mut named) = (self.values(&arguments.positional)?, Vec::new());
        for (name, expr) in &arguments.named {
            named.push((Value::Str(name), self.value(expr)?));
        }
        call(self, Passed { positional: &positional, named: &named })
    }

    fn compute(&mut self, expr: &'a Expr) -> Option<Value<'a>> {
        Some(match expr {
            Expr::None => Value::None,
            Expr::Undefined => Value::Undefined,
            Expr::Bool(truth) => Value::Bool(*truth),
            Expr::Int(number) => Value::Int(*number),
            Expr::Float(number) => Value::Float(*number),
            Expr::Str(_) | Expr::Load(_) => self.value(expr)?,
            Expr::Macro(index) => Value::Macro(*index),
            Expr::List(items) => Value::List(self.listed(items)?),
            Expr::Tuple(items) => Value::Tuple(self.listed(items)?),
            Expr::Dict(pairs) => {
                let pairs: Vec<_> = pairs
                    .iter()
                    .map(|(key, value)| Some((self.value(key)?, self.value(value)?)))
                    .collect::<Option<_>>()?;
                self.budget.dict(pairs)?
            }
            Expr::Captured(block) => Value::Str(self.captured(|this| this.block(block))?),
            Expr::Attribute(owner, name) => self.value(owner).and_then(|owner| self.attribute(owner, name))?,
            Expr::Item(parts) => {
                let (owner, key) = (self.value(&parts[0])?, self.value(&parts[1])?);
                let item = self.item(owner, key)?;
                self.tracer.iter_mut().for_each(|tracer| tracer.note_item(item));
                item
            }
            Expr::Slice(parts) => {
                self.values(&parts[..]).and_then(|parts| self.slice(parts[0], [parts[1], parts[2], parts[3]]))?
            }
            Expr::Call(callee, arguments) => self.call(callee, arguments)?,
            Expr::Filter(subject, name, arguments) => {
                let subject = self.value(subject)?;
                self.passing(arguments, |this, passed| this.filter(name, subject, passed))?
            }
            Expr::Test(subject, name, arguments) => {
                let subject = self.value(subject)?;
                Value::Bool(
                    self.passing(arguments, |this, passed| this.test(name, subject, passed.only_positional()?))?,
                )
            }
            Expr::Not(inner) => Value::Bool(!self.value(inner)?.is_true()?),
            Expr::Negate(inner) => match self.value(inner)? {
                Value::Float(number) => Value::Float(-number),
                other => Value::Int(other.int()?.checked_neg()?),
            },
            Expr::And(sides) | Expr::Or(sides) => {
                let left = self.value(&sides[0])?;
                if left.is_true()? == matches!(expr, Expr::And(_)) { self.value(&sides[1])? } else { left }
            }
            Expr::Choose(parts) => {
                let chosen = if self.value(&parts[0])?.is_true()? { 1 } else { 2 };
                self.value(&parts[chosen])?
            }
            Expr::Add(terms) => self.values(terms).and_then(|terms| self.sum(&terms))?,
            Expr::Arithmetic(operator, sides) => {
                let (left, right) = (self.value(&sides[0])?, self.value(&sides[1])?);
                self.arithmetic(*operator, left, right)?
            }
            Expr::Concat(parts) => self.values(parts).and_then(|parts| self.join(&parts, ""))?,
            Expr::Compare(first, rest) => {
                let mut left = self.value(first)?;
                for (name, right) in rest {
                    let right = self.value(right)?;
                    let holds =
                        if name == "notin" { !self.contains(right, left)? } else { self.test(name, left, &[right])? };
                    if !holds {
                        return Some(Value::Bool(false));
                    }
                    left = right;
                }
                Value::Bool(true)
            }
            Expr::Unknown => return None,
        })
    }

    /// Each as `str` gives it.
    pub fn join(&self, parts: &[Value<'a>], separator: &'a str) -> Option<Value<'a>> {
        let mut texts = Few::new();
        for (index, &part) in parts.iter().enumerate() {
            texts.extend((index > 0 && !separator.is_empty()).then_some(separator));
            texts.push(self.budget.to_str(part)?);
        }
        self.budget.concatenated(&texts).map(Value::Str)
    }

    pub fn sum(&self, terms: &[Value<'a>]) -> Option<Value<'a>> {
        if terms.iter().all(|term| term.str().is_some()) {
            return self.join(terms, "");
        }
        terms[1..].iter().try_fold(terms[0], |left, &right| {
            let chained = |left: &[Value<'a>], right: &[Value<'a>]| {
                self.budget.slice(left.iter().chain(right).copied().map(Some))
            };
            match (left, right) {
                (Value::Str(_), Value::Str(_)) => self.join(&[left, right], ""),
                (Value::Str(_) | Value::Markup(_), Value::Str(_) | Value::Markup(_)) => {
                    self.join(&[self.escaped(left)?, self.escaped(right)?], "")?.text().map(Value::Markup)
                }
                (Value::List(left), Value::List(right)) => chained(left, right).map(Value::List),
                (Value::Tuple(left), Value::Tuple(right)) => chained(left, right).map(Value::Tuple),
                (Value::Float(_), _) | (_, Value::Float(_)) => finite(left.float()? + right.float()?),
                _ => left.int()?.checked_add(right.int()?).map(Value::Int),
            }
        })
    }

    pub fn escaped(&self, value: Value<'a>) -> Option<Value<'a>> {
        if let Value::Markup(_) = value {
            return Some(value);
        }
        let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("'", "&#39;"), ("\"", "&#34;")];
        let text = entities
            .into_iter()
            .try_fold(self.budget.to_str(value)?, |text, (from, to)| self.replace(text, from, to, None)?.text());
        text.map(Value::Markup)
    }

    pub fn arithmetic(&self, operator: Operator, left: Value<'a>, right: Value<'a>) -> Option<Value<'a>> {
        let ints = left.int().zip(right.int());
        // Python rounds a quotient down.
        let remainder = |a: i64, b: i64| {
            a.checked_rem(b).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
        };
        match (operator, ints, left) {
            (Operator::Sub, Some((a, b)), _) => a.checked_sub(b).map(Value::Int),
            (Operator::Mul, Some((a, b)), _) => a.checked_mul(b).map(Value::Int),
            (Operator::Mod, Some((a, b)), _) => remainder(a, b).map(Value::Int),
            (Operator::FloorDiv, Some((a, b)), _) => a.checked_sub(remainder(a, b)?)?.checked_div(b).map(Value::Int),
            (Operator::Mul, _, Value::Str(text)) => {
                let count = usize::try_from(right.int()?).unwrap_or(0);
                self.budget.reserve(text.len().checked_mul(count)?)?;
                self.budget.text(&text.repeat(count)).map(Value::Str)
            }
            (Operator::Mod, _, Value::Str(format)) => match right {
                Value::Tuple(values) => self.format(format, values),
                _ => self.format(format, &[right]),
            },
            (Operator::Sub, ..) => finite(left.float()? - right.float()?),
            (Operator::Mul, ..) => finite(left.float()? * right.float()?),
            (Operator::Div, ..) => finite(left.float()? / right.float()?),
            _ => None,
        }
    }

    /// `needle in haystack`.
    pub fn contains(&mut self, haystack: Value<'a>, needle: Value<'a>) -> Option<bool> {
        match haystack {
            Value::Str(text) | Value::Markup(text) => {
                Some(self.budget.scan(text)?.contains(self.budget.scan(needle.text()?)?))
            }
            Value::Dict(pairs) => Some(self.budget.look_up(pairs, needle)?.is_some()),
            // A dict's keys refuse what cannot be hashed.
            Value::DictView(_) if needle.text().is_none() => None,
            _ => {
                for &item in self.items(haystack)? {
                    if self.budget.equal(item, needle, 0)? {
                        return Some(true);
                    }
                }
                Some(false)
            }
        }
    }

    /// `owner.name`: the attribute, else the item.
    fn attribute(&mut self, owner: Value<'a>, name: &str) -> Option<Value<'a>> {
        match owner {
            _ if name.starts_with('_') && (name.ends_with("__") || !matches!(owner, Value::Dict(_))) => None,
            Value::Dict(pairs) => match name {
                "items" | "keys" | "values" | "get" | "copy" | "fromkeys" => Some(Value::Function("")),
                // The sandbox hides what changes a dict.
                "pop" | "popitem" | "update" | "clear" | "setdefault" => Some(Value::Undefined),
                _ => Some(self.budget.look_up(pairs, Value::Str(name))?.unwrap_or(Value::Undefined)),
            },
            Value::Namespace(index) => {
                Some(self.budget.look_up(&self.namespaces[index], Value::Str(name))?.unwrap_or(Value::Undefined))
            }
            Value::Loop(which) => self.loop_attribute(which, name),
            Value::None
            | Value::Bool(_)
            | Value::Int(_)
            | Value::Big(_)
            | Value::Float(_)
            | Value::Str(_)
            | Value::Markup(_)
            | Value::List(_)
            | Value::Tuple(_)
            | Value::Generator(_) => {
                (!self.program.attributes.contains(self.budget.scan(name)?)).then_some(Value::Undefined)
            }
            _ => None,
        }
    }

    /// `owner[key]`: the item, else the attribute.
    pub fn item(&mut self, owner: Value<'a>, key: Value<'a>) -> Option<Value<'a>> {
        let position = |len: usize| {
            let index = key.int()?;
            Some(usize::try_from(if index < 0 { index + len as i64 } else { index }).unwrap_or(usize::MAX))
        };
        let found = match (owner, key) {
            (Value::Dict(pairs), _) => self.budget.look_up(pairs, key)?,
            (_, Value::Str(_)) | (Value::None | Value::Bool(_) | Value::Int(_) | Value::Float(_), Value::Int(_)) => {
                None
            }
            (Value::List(items) | Value::Tuple(items), _) => items.get(position(items.len())?).copied(),
            (Value::Range(numbers), _) => numbers.get(position(numbers.len as usize)?).map(Value::Int),
            (Value::Str(text), _) => text.split_inclusive(|_| true).nth(position(self.length(owner)?)?).map(Value::Str),
            _ => return None,
        };
        match (found, key.text()) {
            (None, Some(name)) => self.attribute(owner, name),
            _ => Some(found.unwrap_or(Value::Undefined)),
        }
    }

    pub fn length(&self, value: Value) -> Option<usize> {
        match value {
            Value::Undefined => Some(0),
            Value::Str(text) | Value::Markup(text) => Some(self.budget.scan(text)?.chars().count()),
            Value::List(items) | Value::Tuple(items) | Value::DictView(items) => Some(items.len()),
            Value::Range(numbers) => Some(numbers.len as usize),
            Value::Dict(pairs) => Some(pairs.len()),
            _ => None,
        }
    }

    pub fn slice(&mut self, owner: Value<'a>, [start, stop, step]: [Value; 3]) -> Option<Value<'a>> {
        let given = |bound: Value| if let Value::None = bound { Some(None) } else { bound.int().map(Some) };
        let (len, step) = (self.length(owner)? as i64, given(step)?.unwrap_or(1));
        let (lowest, highest) = if step < 0 { (-1, len - 1) } else { (0, len) };
        let clamped = |bound: i64| if bound < 0 { bound + len } else { bound }.clamp(lowest, highest);
        let start = given(start)?.map_or(if step < 0 { highest } else { lowest }, clamped);
        let stop = given(stop)?.map_or(if step < 0 { lowest } else { highest }, clamped);
        if let (Value::Str(text), 1) = (owner, step) {
            let byte = |chars: i64| {
                self.budget
                    .spend(chars as usize / 4)
                    .map(|()| text.char_indices().nth(chars as usize).map_or(text.len(), |(at, _)| at))
            };
            return Some(Value::Str(&text[byte(start)?..byte(stop.max(start))?]));
        }
        let items = self.items(owner)?;
        let picked = match step {
            1 => &items[start as usize..stop.max(start) as usize],
            _ => self.budget.slice(Numbers::new(start, stop, step)?.iter().map(|index| Some(items[index as usize])))?,
        };
        match owner {
            Value::List(_) => Some(Value::List(picked)),
            Value::Tuple(_) => Some(Value::Tuple(picked)),
            Value::Str(_) => self.join(picked, ""),
            _ => None,
        }
    }

    fn call(&mut self, callee: &'a Expr, arguments: &'a Arguments) -> Option<Value<'a>> {
        if let Expr::Attribute(owner, name) = callee {
            let owner = self.value(owner)?;
            return self.passing(arguments, |this, passed| this.method(owner, name, passed));
        }
        let callee = self.value(callee)?;
        self.passing(arguments, |this, passed| this.call_function(callee, passed))
    }

    fn call_function(&mut self, callee: Value<'a>, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
        match (callee, passed.positional) {
            (Value::Macro(index), _) => self.call_macro(index, passed.positional, passed.named),
            (Value::Function(name @ ("dict" | "namespace")), [] | [Value::Dict(_)]) => {
                let first = if let [Value::Dict(pairs)] = passed.positional { *pairs } else { &[] };
                let Value::Dict(pairs) = self.budget.dict(first.iter().chain(passed.named).copied())? else {
                    return None;
                };
                if name == "dict" {
                    return Some(Value::Dict(pairs));
                }
                self.budget.reserve(size_of_val(pairs) + 128)?;
                pairs.iter().all(|pair| pair.0.str().is_some_and(|name| !name.starts_with('_'))).then_some(())?;
                self.namespaces.push(pairs.to_vec());
                Some(Value::Namespace(self.namespaces.len() - 1))
            }
            (Value::Function("range"), _) => {
                let numbers = match passed.only_positional()? {
                    [stop] => Numbers::new(0, stop.int()?, 1)?,
                    [start, stop] => Numbers::new(start.int()?, stop.int()?, 1)?,
                    [start, stop, step] => Numbers::new(start.int()?, stop.int()?, step.int()?)?,
                    _ => return None,
                };
                (numbers.len <= MOST_RANGE).then_some(Value::Range(numbers))
            }
            (Value::Function("strftime_now"), &[format]) if passed.named.is_empty() => {
                self.budget.look_up(self.times, format)?
            }
            _ => None,
        }
    }
}

fn finite<'a>(number: f64) -> Option<Value<'a>> {
    number.is_finite().then_some(Value::Float(number))
}
