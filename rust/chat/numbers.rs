//! Jinja2's filters that make numbers.

use super::expression::Passed;
use super::value::Value;

/// Floats hold every int below this, with room for the digits that rounding adds.
const EXACT: f64 = 1e15;

/// Python's `float`. The inner `None` is a value that it refuses.
fn to_float(value: Value) -> Option<Option<f64>> {
    match value {
        Value::Str(text) | Value::Markup(text) => {
            let text = Some(text).filter(|text| text.len() <= 400)?.trim_matches([' ', '\t', '\n', '\r']);
            // Python also reads underscores, other scripts' digits, and other white space.
            let is_doubtful = |c: char| c == '_' || c.is_control() || (!c.is_ascii() && !c.is_alphabetic());
            if text.contains(is_doubtful) {
                return None;
            }
            text.parse().map_or(Some(None), |number: f64| number.is_finite().then_some(Some(number)))
        }
        Value::None | Value::List(_) | Value::Tuple(_) | Value::Dict(_) => Some(None),
        _ => value.float().map(Some),
    }
}

pub fn float<'a>(subject: Value<'a>, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
    let [default] = passed.bind(["default"])?;
    Some(to_float(subject)?.map_or(default.unwrap_or(Value::Float(0.0)), Value::Float))
}

pub fn int<'a>(subject: Value<'a>, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
    let [default] = passed.bind(["default"])?;
    if let Some(number) = subject.int().or_else(|| subject.text().filter(|text| text.len() < 40)?.parse().ok()) {
        return Some(Value::Int(number));
    }
    match to_float(subject)? {
        Some(number) => (number.abs() < EXACT).then_some(Value::Int(number as i64)),
        None => Some(default.unwrap_or(Value::Int(0))),
    }
}

pub fn abs(subject: Value) -> Option<Value> {
    match subject {
        Value::Float(number) => Some(Value::Float(number.abs())),
        _ => subject.int()?.checked_abs().map(Value::Int),
    }
}

pub fn round<'a>(subject: Value<'a>, passed: Passed<'_, 'a>) -> Option<Value<'a>> {
    let [precision, method] = passed.bind(["precision", "method"])?;
    let digits = u32::try_from(precision.map_or(Some(0), Value::int)?).ok().filter(|&digits| digits <= 15)?;
    let scale = 10u64.pow(digits) as f64;
    let scaled = || Some(subject.float()? * scale).filter(|scaled| scaled.abs() < EXACT);
    // Python goes through an int, which has no negative zero.
    let unscaled = |whole: f64| Value::Float((whole + 0.0) / scale);
    match (method.map_or(Some("common"), Value::str)?, subject) {
        // Both languages round the float's exact value, and a tie to the even digit.
        ("common", Value::Float(number)) => format!("{number:.0$}", digits as usize).parse().ok().map(Value::Float),
        ("common", _) => subject.int().map(Value::Int),
        ("ceil", _) => scaled().map(f64::ceil).map(unscaled),
        ("floor", _) => scaled().map(f64::floor).map(unscaled),
        _ => None,
    }
}
