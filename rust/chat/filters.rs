//! Jinja2's filters and tests, and transformers' `tojson`.

use super::expression::Passed;
use super::numbers;
use super::print::JsonStyle;
use super::program::Operator;
use super::render::Renderer;
use super::value::{Value, is_space};

/// Whether an optional argument is given and true.
fn set(argument: Option<Value>) -> Option<bool> {
    argument.map_or(Some(false), Value::is_true)
}

fn not_none(argument: Option<Value>) -> Option<Value> {
    argument.filter(|value| !matches!(value, Value::None))
}

impl<'a> Renderer<'a> {
    pub fn filter(&mut self, name: &str, subject: Value<'a>, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
        let bare = passed.positional.is_empty() && passed.named.is_empty();
        // These keep `Markup` what it is.
        let like_subject = |value: Value<'a>| {
            value.text().map(if let Value::Markup(_) = subject { Value::Markup } else { Value::Str })
        };
        match name {
            "length" | "count" if bare => Some(Value::Int(self.length(subject)? as i64)),
            "string" if bare => like_subject(Value::Str(self.budget.to_str(subject)?)),
            "safe" if bare => self.budget.to_str(subject).map(Value::Markup),
            "e" | "escape" if bare => self.escaped(subject),
            "upper" | "lower" | "capitalize" if bare => {
                like_subject(self.string_method(self.budget.to_str(subject)?, name, &[])?)
            }
            "trim" if bare || subject.str().is_some() => {
                let ([chars], text) = (passed.bind(["chars"])?, self.budget.scan(self.budget.to_str(subject)?)?);
                like_subject(self.string_method(text, "strip", chars.as_slice())?)
            }
            "title" if bare => self.titled(subject.str()?, |before| is_space(before) || "-({[<".contains(before)),
            "replace" => {
                let [old, new, count] = passed.bind(["old", "new", "count"])?;
                let [text, old, new] = [subject, old?, new?].map(|value| self.budget.to_str(value));
                let most = not_none(count).map_or(Some(-1), Value::int)?;
                self.replace(text?, old?, new?, most.try_into().ok())
            }
            "format" => self.format(subject.str()?, passed.only_positional()?),
            "indent" => self.indent(subject.str()?, passed),
            "tojson" => self.to_json(subject, passed),
            "default" | "d" => {
                let [default, boolean] = passed.bind(["default_value", "boolean"])?;
                let missing = matches!(subject, Value::Undefined) || (set(boolean)? && !subject.is_true()?);
                Some(if missing { default.unwrap_or(Value::Str("")) } else { subject })
            }
            "int" => numbers::int(subject, passed),
            "float" => numbers::float(subject, passed),
            "round" => numbers::round(subject, passed),
            "abs" if bare => numbers::abs(subject),
            "min" | "max" => {
                let ([case_sensitive, attribute], items) =
                    (passed.bind(["case_sensitive", "attribute"])?, self.items(subject)?);
                let sorted = self.sort(items, attribute, set(case_sensitive)?, Some(Value::Bool(name == "max")))?;
                Some(self.items(sorted)?.first().copied().unwrap_or(Value::Undefined))
            }
            "sum" => {
                let [attribute, start] = passed.bind(["attribute", "start"])?;
                let items = self.each(subject, |this, item| this.follow(item, attribute).map(Some))?;
                let terms = [&[start.unwrap_or(Value::Int(0))], items].concat();
                // Python refuses to sum strings, and its releases differ on the last digit of several floats.
                let has_floats = terms.iter().any(|term| matches!(term, Value::Float(_)));
                (terms[0].text().is_none() && !(has_floats && terms.len() > 2 + usize::from(start.is_none())))
                    .then_some(())?;
                self.sum(&terms)
            }
            "list" if bare => self.items(subject).map(Value::List),
            "first" if bare => Some(self.items(subject)?.first().copied().unwrap_or(Value::Undefined)),
            "last" if bare && self.length(subject).is_some() => {
                Some(self.items(subject)?.last().copied().unwrap_or(Value::Undefined))
            }
            "join" => {
                let [separator, attribute] = passed.bind(["d", "attribute"])?;
                let parts = self.each(subject, |this, item| this.follow(item, attribute).map(Some))?;
                self.join(parts, self.budget.to_str(separator.unwrap_or(Value::Str("")))?)
            }
            "sort" => {
                let [reverse, case_sensitive, attribute] = passed.bind(["reverse", "case_sensitive", "attribute"])?;
                let items = self.items(subject)?;
                self.sort(items, attribute, set(case_sensitive)?, reverse)
            }
            "dictsort" => {
                let [case_sensitive, None, reverse] = passed.bind(["case_sensitive", "by", "reverse"])? else {
                    return None;
                };
                self.sort(self.pairs(subject)?, Some(Value::Int(0)), set(case_sensitive)?, reverse)
            }
            "reverse" if bare && subject.str().is_some() => {
                self.slice(subject, [Value::None, Value::None, Value::Int(-1)])
            }
            _ => {
                let items = self.lazy_filter(name, subject, passed, bare)?;
                self.budget.reserve(32)?;
                self.generators.push(Some(items));
                Some(Value::Generator(self.generators.len() - 1))
            }
        }
    }

    /// The items of a filter that gives an iterator.
    fn lazy_filter(
        &mut self,
        name: &str,
        subject: Value<'a>,
        passed: Passed<'_, 'a>,
        bare: bool,
    ) -> Option<&'a [Value<'a>]> {
        match (name, passed.positional) {
            ("items", _) if bare => {
                if let Value::Undefined = subject {
                    Some(&[])
                } else {
                    self.pairs(subject)
                }
            }
            ("reverse", _) if bare && self.length(subject).is_some() => {
                let items = self.items(subject)?;
                self.budget.slice(items.iter().rev().copied().map(Some))
            }
            ("map" | "select" | "reject" | "selectattr" | "rejectattr", _) if !subject.is_true()? => Some(&[]),
            ("map", []) => {
                let [attribute @ Some(_), default] = passed.bind(["attribute", "default"])? else { return None };
                // Jinja2 puts the default in after each part of a path.
                (default.is_none() || !attribute?.str()?.contains('.')).then_some(())?;
                self.each(subject, |this, item| match this.follow(item, attribute)? {
                    Value::Undefined => Some(not_none(default).or(Some(Value::Undefined))),
                    found => Some(Some(found)),
                })
            }
            ("map", [filter, positional @ ..]) => {
                let passed = Passed { positional, ..passed };
                self.each(subject, |this, item| this.deeper(|this| this.filter(filter.str()?, item, passed)).map(Some))
            }
            ("select" | "reject" | "selectattr" | "rejectattr", _) => {
                let (path, test) = passed.only_positional()?.split_at_checked(name.ends_with("attr").into())?;
                self.each(subject, |this, item| {
                    let tested = this.follow(item, path.first().copied())?;
                    let holds = match test {
                        [] => tested.is_true()?,
                        [test, arguments @ ..] => this.test(test.str()?, tested, arguments)?,
                    };
                    Some((holds == name.starts_with("select")).then_some(item))
                })
            }
            ("unique", _) => {
                let ([case_sensitive, attribute], mut seen) =
                    (passed.bind(["case_sensitive", "attribute"])?, Vec::new());
                self.each(subject, |this, item| {
                    let key = this
                        .key(item, attribute, set(case_sensitive)?)
                        .filter(|key| matches!(key, Value::Str(_) | Value::Int(_)))?;
                    let new = this.budget.look_up(&seen, key)?.is_none();
                    seen.extend(new.then_some((key, key)));
                    Some(new.then_some(item))
                })
            }
            _ => None,
        }
    }

    /// What `keep` gives for each item, where it gives something.
    fn each(
        &mut self,
        subject: Value<'a>,
        mut keep: impl FnMut(&mut Self, Value<'a>) -> Option<Option<Value<'a>>>,
    ) -> Option<&'a [Value<'a>]> {
        let kept: Vec<_> = self.items(subject)?.iter().map(|&item| keep(self, item)).collect::<Option<_>>()?;
        self.budget.slice(kept.into_iter().filter(Option::is_some))
    }

    /// The part of `item` that a filter's `attribute` names, such as "function.name".
    fn follow(&mut self, item: Value<'a>, attribute: Option<Value<'a>>) -> Option<Value<'a>> {
        // Jinja2 may read these later, when they have changed.
        let mut step = |owner, key| {
            if let Value::Namespace(_) | Value::Loop(_) = owner {
                None
            } else {
                self.budget.spend(1).and(self.item(owner, key))
            }
        };
        match not_none(attribute) {
            None => Some(item),
            Some(Value::Str(path)) if path.is_ascii() && !path.contains(',') && path.len() < 256 => {
                path.split('.').try_fold(item, |owner, part| {
                    let number = !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
                    step(owner, if number { Value::Int(part.parse().ok()?) } else { Value::Str(part) })
                })
            }
            Some(index) => step(item, Value::Int(index.int()?)),
        }
    }

    fn key(&mut self, item: Value<'a>, attribute: Option<Value<'a>>, case_sensitive: bool) -> Option<Value<'a>> {
        match self.follow(item, attribute)? {
            Value::Str(text) | Value::Markup(text) if !case_sensitive => self.string_method(text, "lower", &[]),
            key => Some(key),
        }
    }

    fn sort(
        &mut self,
        items: &[Value<'a>],
        attribute: Option<Value<'a>>,
        case_sensitive: bool,
        reverse: Option<Value>,
    ) -> Option<Value<'a>> {
        let keyed = Vec::from_iter(items.iter().map(|&item| Some((self.key(item, attribute, case_sensitive)?, item))));
        let sorted =
            self.budget.sorted(keyed.into_iter(), i32::try_from(reverse.map_or(Some(0), Value::int)?).ok()? != 0)?;
        self.budget.slice(sorted.into_iter().map(Some)).map(Value::List)
    }

    /// A number of spaces, or a string.
    fn indentation(&self, width: Value<'a>) -> Option<&'a str> {
        width.str().or_else(|| self.arithmetic(Operator::Mul, Value::Str(" "), width)?.str())
    }

    fn indent(&self, text: &str, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
        let [width, first, blank] = passed.bind(["width", "first", "blank"])?;
        let (indentation, first, blank) = (self.indentation(width.unwrap_or(Value::Int(4)))?, set(first)?, set(blank)?);
        // Python's other ends of lines.
        (!text.contains(['\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}']))
            .then_some(())?;
        let mut out = String::new();
        for (index, line) in text.split('\n').enumerate() {
            let indented = if index == 0 { first } else { blank || !line.is_empty() };
            let parts = [if index > 0 { "\n" } else { "" }, if indented { indentation } else { "" }, line];
            parts.into_iter().try_for_each(|part| self.budget.append(&mut out, part))?;
        }
        self.budget.text(&out).map(Value::Str)
    }

    fn to_json(&self, subject: Value<'a>, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
        let [ensure_ascii, indent, separators, sort_keys] =
            passed.bind(["ensure_ascii", "indent", "separators", "sort_keys"])?;
        let indent = match not_none(indent) {
            Some(width) => Some(self.indentation(width)?),
            None => None,
        };
        let (item_separator, key_separator) = match not_none(separators) {
            Some(Value::Tuple([item, key]) | Value::List([item, key])) => (item.str()?, key.str()?),
            Some(_) => return None,
            None => (if indent.is_some() { "," } else { ", " }, ": "),
        };
        let style = JsonStyle {
            ensure_ascii: set(ensure_ascii)?,
            indent,
            item_separator,
            key_separator,
            sort_keys: set(sort_keys)?,
        };
        let mut out = String::with_capacity(1000);
        self.budget.json(subject, &style, &mut out, 0)?;
        self.budget.text(&out).map(Value::Str)
    }

    pub fn test(&mut self, name: &str, subject: Value<'a>, arguments: &[Value<'a>]) -> Option<bool> {
        use Value::*;
        let has_items = matches!(subject, Undefined | Str(_) | Markup(_) | List(_) | Tuple(_) | Dict(_) | Range(_));
        let remainder = |divisor| self.arithmetic(Operator::Mod, Int(subject.int()?), divisor)?.int();
        Some(match (name, arguments) {
            ("eq" | "equalto" | "==", &[other]) => self.budget.equal(subject, other, 0)?,
            ("ne" | "!=", &[other]) => !self.budget.equal(subject, other, 0)?,
            ("defined", []) => !matches!(subject, Undefined),
            ("undefined", []) => matches!(subject, Undefined),
            ("none", []) | ("sameas", [None]) => matches!(subject, None),
            ("true", []) | ("sameas", [Bool(true)]) => matches!(subject, Bool(true)),
            ("false", []) | ("sameas", [Bool(false)]) => matches!(subject, Bool(false)),
            ("boolean", []) => matches!(subject, Bool(_)),
            ("string", []) => subject.text().is_some(),
            ("mapping", []) => matches!(subject, Dict(_)),
            ("integer", []) => matches!(subject, Int(_) | Big(_)),
            ("float", []) => matches!(subject, Float(_)),
            ("number", []) => matches!(subject, Bool(_) | Int(_) | Big(_) | Float(_)),
            ("sequence" | "iterable", []) if matches!(subject, Loop(_)) => return Option::None,
            ("sequence", []) => has_items,
            ("iterable", []) => has_items || matches!(subject, DictView(_) | Generator(_)),
            ("even", []) => remainder(Int(2))? == 0,
            ("odd", []) => remainder(Int(2))? == 1,
            ("divisibleby", &[divisor]) => remainder(divisor)? == 0,
            ("in", &[haystack]) => self.contains(haystack, subject)?,
            ("lt" | "lessthan" | "<", &[other]) => self.budget.order(subject, other)?.is_lt(),
            ("le" | "<=", &[other]) => self.budget.order(subject, other)?.is_le(),
            ("gt" | "greaterthan" | ">", &[other]) => self.budget.order(subject, other)?.is_gt(),
            ("ge" | ">=", &[other]) => self.budget.order(subject, other)?.is_ge(),
            _ => return Option::None,
        })
    }
}
