//! `str`, `repr` and `json.dumps`.

use std::fmt::Write;

use super::value::{Budget, MOST_NESTING, Value};

pub struct JsonStyle<'a> {
    pub ensure_ascii: bool,
    pub indent: Option<&'a str>,
    pub item_separator: &'a str,
    pub key_separator: &'a str,
    pub sort_keys: bool,
}

impl<'a> Budget<'a> {
    pub fn to_str(&self, value: Value<'a>) -> Option<&'a str> {
        if let Some(text) = value.text() {
            return Some(text);
        }
        let mut out = String::new();
        self.print(value, &mut out)?;
        self.text(&out)
    }

    #[inline]
    pub fn print(&self, value: Value, out: &mut String) -> Option<()> {
        match value {
            Value::Str(text) | Value::Markup(text) => self.append(out, text),
            Value::Undefined => Some(()),
            _ => self.repr(value, out, 0),
        }
    }

    fn repr(&self, value: Value, out: &mut String, depth: usize) -> Option<()> {
        self.spend(1).filter(|()| depth < MOST_NESTING)?;
        let comma = |index: usize, out: &mut String| self.append(out, if index > 0 { ", " } else { "" });
        match value {
            Value::Undefined => self.append(out, "Undefined"),
            Value::None => self.append(out, "None"),
            Value::Bool(truth) => self.append(out, if truth { "True" } else { "False" }),
            Value::Int(number) => self.append(out, &number.to_string()),
            Value::Big(digits) => self.append(out, digits),
            Value::Float(number) => self.append(out, &float(number)?),
            Value::Str(text) => self.reserve(4 * text.len() + 2).and_then(|()| quote(text, self.printable, out)),
            Value::List(items) | Value::Tuple(items) => {
                let tuple = matches!(value, Value::Tuple(_));
                out.push(if tuple { '(' } else { '[' });
                for (index, &item) in items.iter().enumerate() {
                    comma(index, out)?;
                    self.repr(item, out, depth + 1)?;
                }
                self.append(
                    out,
                    if !tuple {
                        "]"
                    } else if items.len() == 1 {
                        ",)"
                    } else {
                        ")"
                    },
                )
            }
            Value::Dict(pairs) => {
                out.push('{');
                for (index, &(key, item)) in pairs.iter().enumerate() {
                    comma(index, out)?;
                    self.repr(key, out, depth + 1)?;
                    out.push_str(": ");
                    self.repr(item, out, depth + 1)?;
                }
                self.append(out, "}")
            }
            _ => None,
        }
    }

    pub fn json(&self, value: Value, style: &JsonStyle, out: &mut String, depth: usize) -> Option<()> {
        self.spend(1).filter(|()| depth < MOST_NESTING)?;
        let line = |out: &mut String, depth: usize| match style.indent {
            Some(indent) => self.append(out, "\n").and_then(|()| (0..depth).try_for_each(|_| self.append(out, indent))),
            None => Some(()),
        };
        let before = |index: usize, out: &mut String| {
            self.append(out, if index > 0 { style.item_separator } else { "" }).and_then(|()| line(out, depth + 1))
        };
        match value {
            Value::None => self.append(out, "null"),
            Value::Bool(truth) => self.append(out, if truth { "true" } else { "false" }),
            Value::Int(_) | Value::Big(_) | Value::Float(_) => self.repr(value, out, depth),
            Value::Str(text) | Value::Markup(text) => self.json_string(text, style.ensure_ascii, out),
            Value::List([]) | Value::Tuple([]) => self.append(out, "[]"),
            Value::Dict([]) => self.append(out, "{}"),
            Value::List(items) | Value::Tuple(items) => {
                out.push('[');
                for (index, &item) in items.iter().enumerate() {
                    before(index, out)?;
                    self.json(item, style, out, depth + 1)?;
                }
                line(out, depth).and_then(|()| self.append(out, "]"))
            }
            Value::Dict(pairs) => {
                let sorted = if style.sort_keys {
                    Some(self.sorted(pairs.iter().map(|&pair| Some((pair.0, pair))), false)?)
                } else {
                    None
                };
                out.push('{');
                for (index, &(key, item)) in sorted.as_deref().unwrap_or(pairs).iter().enumerate() {
                    before(index, out)?;
                    match key {
                        Value::Int(number) => self.json_string(&number.to_string(), false, out)?,
                        _ => self.json_string(key.text()?, style.ensure_ascii, out)?,
                    }
                    self.append(out, style.key_separator)?;
                    self.json(item, style, out, depth + 1)?;
                }
                line(out, depth).and_then(|()| self.append(out, "}"))
            }
            _ => None,
        }
    }

    fn json_string(&self, mut text: &str, ensure_ascii: bool, out: &mut String) -> Option<()> {
        self.reserve(text.len() + 2)?;
        out.reserve(text.len() + 2);
        out.push('"');
        let last_plain = if ensure_ascii { 0x7e } else { 0xff };
        let escaped = |byte: u8| !(0x20..=last_plain).contains(&byte) | (byte == b'"') | (byte == b'\\');
        let is_plain = |block: &&[u8; 16]| !block.iter().fold(false, |any, &byte| any | escaped(byte));
        loop {
            let skipped = 16 * text.as_bytes().as_chunks().0.iter().take_while(is_plain).count();
            let plain = skipped + text.bytes().skip(skipped).take_while(|&byte| !escaped(byte)).count();
            out.push_str(&text[..plain]);
            let mut rest = text[plain..].chars();
            let Some(c) = rest.next() else { return self.append(out, "\"") };
            self.reserve(12)?;
            match c {
                '"' | '\\' => out.extend(['\\', c]),
                '\n' => out.push_str("\\n"),
                '\r' => out.push_str("\\r"),
                '\t' => out.push_str("\\t"),
                '\x08' => out.push_str("\\b"),
                '\x0c' => out.push_str("\\f"),
                _ => c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}")).ok()?,
            }
            text = rest.as_str();
        }
    }

    /// Python's stable sort of items by their keys, which must be all strings or all numbers.
    pub fn sorted<'v, T>(&self, keyed: impl Iterator<Item = Option<(Value<'v>, T)>>, reverse: bool) -> Option<Vec<T>> {
        let mut keyed: Vec<_> = keyed.collect::<Option<_>>()?;
        let size = keyed.iter().map(|(key, _)| 1 + key.text().map_or(0, str::len) / 16).sum::<usize>();
        self.spend(size * keyed.len().max(2).ilog2() as usize)?;
        let directed = |order: std::cmp::Ordering| if reverse { order.reverse() } else { order };
        if keyed.iter().all(|(key, _)| key.text().is_some()) {
            keyed.sort_by(|a, b| directed(a.0.text().cmp(&b.0.text())));
        } else {
            keyed.iter().try_for_each(|(key, _)| key.float().map(drop))?;
            keyed.sort_by(|a, b| directed(a.0.float().partial_cmp(&b.0.float()).expect("none is NaN")));
        }
        Some(keyed.into_iter().map(|(_, item)| item).collect())
    }
}

/// Python's `repr` of a finite float.
fn float(number: f64) -> Option<String> {
    let shortest = format!("{:e}", Some(number.abs()).filter(|number| number.is_finite())?);
    // Of two shortest forms that are equally near, Python takes the even one, as rounding does.
    let rounded = format!("{:.*e}", shortest.find('e')?.saturating_sub(2), number.abs());
    let (mantissa, exponent) =
        if rounded.parse() == Ok(number.abs()) { &rounded } else { &shortest }.split_once('e')?;
    let (exponent, digits) = (exponent.parse::<i32>().ok()?, mantissa.replace('.', ""));
    let (sign, whole) = (if number.is_sign_negative() { "-" } else { "" }, exponent.unsigned_abs() as usize + 1);
    Some(match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat(whole - 2)),
        0..16 if digits.len() > whole => format!("{sign}{}.{}", &digits[..whole], &digits[whole..]),
        0..16 => format!("{sign}{digits:0<whole$}.0"),
        _ => format!("{sign}{mantissa}e{exponent:+03}"),
    })
}

/// Python's `repr` of a string.
fn quote(text: &str, printable: &[u32], out: &mut String) -> Option<()> {
    let mark = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    out.push(mark);
    for c in text.chars() {
        match c {
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if c == mark || c == '\\' => out.extend(['\\', c]),
            ' '..='~' => out.push(c),
            _ => match (printable.partition_point(|&edge| edge <= c.into()), u32::from(c)) {
                // The last two planes are for private use, and never printable.
                (edges, ..0xf_0000) if edges == printable.len() => return None,
                (edges, ..0xf_0000) if edges % 2 == 1 => out.push(c),
                (_, code @ ..0x100) => out.push_str(&format!("\\x{code:02x}")),
                (_, code @ ..0x1_0000) => out.push_str(&format!("\\u{code:04x}")),
                (_, code) => out.push_str(&format!("\\U{code:08x}")),
            },
        }
    }
    out.push(mark);
    Some(())
}
