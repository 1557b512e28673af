//! The methods of strings and dicts.

use super::expression::Passed;
use super::render::Renderer;
use super::value::{Value, is_space};

impl<'a> Renderer<'a> {
    pub fn method(&mut self, owner: Value<'a>, name: &str, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
        match (owner, name, passed.only_positional()?) {
            (Value::Dict(pairs), "get", &[key]) => Some(self.budget.look_up(pairs, key)?.unwrap_or(Value::None)),
            (Value::Dict(pairs), "get", &[key, default]) => Some(self.budget.look_up(pairs, key)?.unwrap_or(default)),
            (Value::Dict(_), "keys", []) => self.items(owner).map(Value::DictView),
            (Value::Dict(pairs), "values", []) => {
                self.budget.slice(pairs.iter().map(|pair| Some(pair.1))).map(Value::DictView)
            }
            (Value::Dict(_), "items", []) => self.pairs(owner).map(Value::DictView),
            (Value::Str(text), _, arguments) => self.string_method(self.budget.scan(text)?, name, arguments),
            _ => None,
        }
    }

    /// A dict's items.
    pub fn pairs(&self, dict: Value<'a>) -> Option<&'a [Value<'a>]> {
        let Value::Dict(pairs) = dict else { return None };
        let flat = self.budget.slice(pairs.iter().flat_map(|&(key, value)| [Some(key), Some(value)]))?;
        self.budget.slice(flat.chunks(2).map(|pair| Some(Value::Tuple(pair))))
    }

    pub fn string_method(&mut self, text: &'a str, name: &str, arguments: &[Value<'a>]) -> Option<Value<'a>> {
        let owned = |text: &str| self.budget.text(text).map(Value::Str);
        let most = |count: &[Value]| match count {
            [] => Some(None),
            [count] => Some(usize::try_from(count.int()?).ok()),
            _ => None,
        };
        match (name, arguments) {
            ("strip" | "lstrip" | "rstrip", [] | [Value::None | Value::Str(_)]) => {
                let chars = arguments.first().and_then(|chars| chars.str());
                self.budget.spend(chars.map_or(0, |chars| chars.len() * text.len() / 256))?;
                let stripped = |c: char| chars.map_or_else(|| is_space(c), |chars| chars.contains(c));
                let text = if name == "rstrip" { text } else { text.trim_start_matches(stripped) };
                Some(Value::Str(if name == "lstrip" { text } else { text.trim_end_matches(stripped) }))
            }
            ("startswith" | "endswith", [ends]) => {
                for end in if let Value::Tuple(several) = ends { several } else { arguments } {
                    let end = self.budget.spend(1).and(self.budget.scan(end.text()?))?;
                    if (name == "startswith" && text.starts_with(end)) || (name == "endswith" && text.ends_with(end)) {
                        return Some(Value::Bool(true));
                    }
                }
                Some(Value::Bool(false))
            }
            ("split", [] | [Value::None]) => self.strings(text.split(is_space).filter(|word| !word.is_empty())),
            ("split" | "rsplit", [Value::Str(separator), count @ ..]) if !separator.is_empty() => {
                let (parts, separator) =
                    (most(count)?.map_or(usize::MAX, |count| count + 1), self.budget.scan(separator)?);
                if name == "split" {
                    return self.strings(text.splitn(parts, separator));
                }
                let Value::List(backwards) = self.strings(text.rsplitn(parts, separator))? else { return None };
                self.budget.slice(backwards.iter().rev().copied().map(Some)).map(Value::List)
            }
            ("replace", [Value::Str(old), Value::Str(new), count @ ..]) => self.replace(text, old, new, most(count)?),
            ("find", [Value::Str(part)]) => {
                Some(Value::Int(text.find(self.budget.scan(part)?).map_or(-1, |at| text[..at].chars().count() as i64)))
            }
            ("join", &[parts]) => {
                let parts = self.items(parts).filter(|parts| parts.iter().all(|part| part.str().is_some()))?;
                self.join(parts, text)
            }
            // Beyond ASCII, case depends on the release of Python.
            ("upper", []) if text.chars().all(|c| c.is_ascii() || is_caseless(c)) => owned(&text.to_ascii_uppercase()),
            ("lower", []) if text.chars().all(|c| c.is_ascii() || is_caseless(c)) => owned(&text.to_ascii_lowercase()),
            ("capitalize", []) => self.titled(text, |_| false),
            ("title", []) => self.titled(text, |before| !before.is_ascii_alphabetic()),
            _ => None,
        }
    }

    fn strings(&self, parts: impl Iterator<Item = &'a str>) -> Option<Value<'a>> {
        self.budget.slice(parts.map(|part| Some(Value::Str(part)))).map(Value::List)
    }

    /// ASCII text in lower case, but for its first letter and those after a character that `starts_word`.
    pub fn titled(&self, text: &str, starts_word: impl Fn(char) -> bool) -> Option<Value<'a>> {
        text.is_ascii().then_some(())?;
        let capital = std::iter::once(true).chain(text.chars().map(starts_word));
        let cased = text
            .chars()
            .zip(capital)
            .map(|(c, capital)| if capital { c.to_ascii_uppercase() } else { c.to_ascii_lowercase() });
        self.budget.text(&cased.collect::<String>()).map(Value::Str)
    }

    pub fn replace(&self, text: &'a str, old: &str, new: &str, most: Option<usize>) -> Option<Value<'a>> {
        let (mut out, mut done) = (String::new(), 0);
        for (at, _) in self.budget.scan(text)?.match_indices(self.budget.scan(old)?).take(most.unwrap_or(usize::MAX)) {
            self.budget.spend(1)?;
            self.budget.append(&mut out, &text[done..at])?;
            self.budget.append(&mut out, new)?;
            done = at + old.len();
        }
        if done == 0 && out.is_empty() {
            return Some(Value::Str(text));
        }
        self.budget.append(&mut out, &text[done..])?;
        self.budget.text(&out).map(Value::Str)
    }

    /// `format % values`, with `%s`, `%d` and `%%`.
    pub fn format(&self, mut format: &str, values: &[Value]) -> Option<Value<'a>> {
        let (mut out, mut values) = (String::new(), values.iter());
        while let Some((before, after)) = format.split_once('%') {
            self.budget.append(&mut out, before)?;
            let value = match after.as_bytes().first()? {
                b'%' => Value::Str("%"),
                b's' => *values.next()?,
                b'd' => Value::Int(values.next()?.int()?),
                _ => return None,
            };
            self.budget.spend(1).and(self.budget.print(value, &mut out))?;
            format = &after[1..];
        }
        self.budget.append(&mut out, format).filter(|()| values.next().is_none())?;
        self.budget.text(&out).map(Value::Str)
    }
}

fn is_caseless(c: char) -> bool {
    c.to_lowercase().eq([c]) && c.to_uppercase().eq([c])
}
