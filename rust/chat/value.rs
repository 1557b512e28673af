//! Python's values, and the budget that all work on them is charged to.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;

use bumpalo::Bump;
use smallvec::SmallVec;

use super::texts::Growing;

pub type Entries<'a> = &'a [(Value<'a>, Value<'a>)];

/// For what is needed only briefly, since the arena frees nothing before the render ends.
pub type Few<T> = SmallVec<[T; 6]>;

/// Those that can change are indexes into the renderer's tables.
#[derive(Clone, Copy)]
// With a tag of one byte, values are moved in odd pieces, which stalls the processor.
#[repr(u64)]
pub enum Value<'a> {
    Undefined,
    None,
    Bool(bool),
    Int(i64),
    /// The digits of an int beyond 64 bits, which can be printed but not computed with.
    Big(&'a str),
    Float(f64),
    Str(&'a str),
    Markup(&'a str),
    List(&'a [Value<'a>]),
    Tuple(&'a [Value<'a>]),
    /// Its keys are `Str` or `Int`.
    Dict(Entries<'a>),
    /// A dict's keys, values or items.
    DictView(&'a [Value<'a>]),
    Range(Numbers),
    Generator(usize),
    Namespace(usize),
    Loop(usize),
    Macro(usize),
    /// A global function of this name, or for "", a dict's method that is not being called.
    Function(&'static str),
}

/// Python's `range`.
#[derive(Clone, Copy)]
pub struct Numbers {
    pub start: i64,
    step: i32,
    pub len: u32,
}

impl Numbers {
    pub fn new(start: i64, stop: i64, step: i64) -> Option<Self> {
        let distance = stop.checked_sub(start)?.checked_mul(step.signum())?.max(0).unsigned_abs();
        let len = (step != 0).then(|| distance.div_ceil(step.unsigned_abs()))?;
        Some(Self { start, step: step.try_into().ok()?, len: len.try_into().ok()? })
    }

    pub fn get(self, index: usize) -> Option<i64> {
        (index < self.len as usize).then(|| self.start + index as i64 * i64::from(self.step))
    }

    pub fn iter(self) -> impl Iterator<Item = i64> {
        (0..).map_while(move |index| self.get(index))
    }
}

/// Of values inside values.
pub const MOST_NESTING: usize = 48;
/// Between two calls of `Limits::may_go_on`. They take about 50 ms.
const STRETCH: usize = 10_000_000;

/// What takes more is left to Jinja2.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub steps: usize,
    /// Of all values and text.
    pub bytes: usize,
    pub may_go_on: &'a (dyn Fn() -> bool + Sync),
}

impl Limits<'_> {
    /// For an input of any size.
    pub const LEAST: Self = Self { steps: STRETCH, bytes: 128 << 20, may_go_on: &|| true };

    /// They let a template go through the whole input for each item of its lists, so that length alone never ends a render.
    pub fn for_input(items: usize, bytes: usize) -> Self {
        let one_pass = 64 * items + bytes / 16;
        let lists = items.saturating_mul(items).saturating_mul(size_of::<Value>()).min(256 << 20);
        let steps = one_pass.saturating_mul(items + 256).saturating_add(Self::LEAST.steps);
        Self { steps, bytes: Self::LEAST.bytes + 16 * bytes + lists, ..Self::LEAST }
    }
}

pub struct Budget<'a> {
    pub(super) arena: &'a Bump,
    /// Those of this stretch, and those after it.
    steps: Cell<usize>,
    later_steps: Cell<usize>,
    bytes: Cell<usize>,
    limits: Limits<'a>,
    pub(super) growing: RefCell<Growing>,
    /// As `Program::printable`.
    pub(super) printable: &'a [u32],
}

impl<'a> Budget<'a> {
    pub fn new(arena: &'a Bump, limits: Limits<'a>) -> Self {
        let first = limits.steps.min(STRETCH);
        let [steps, later_steps, bytes] = [first, limits.steps - first, limits.bytes].map(Cell::new);
        Self { arena, steps, later_steps, bytes, limits, growing: RefCell::default(), printable: &[] }
    }

    pub fn bytes_used(&self) -> usize {
        self.limits.bytes - self.bytes.get()
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> Option<()> {
        match self.steps.get().checked_sub(steps) {
            Some(left) => self.steps.set(left),
            None => self.next_stretch(steps)?,
        }
        Some(())
    }

    #[cold]
    fn next_stretch(&self, steps: usize) -> Option<()> {
        let left = self.later_steps.take().checked_sub(steps).filter(|_| (self.limits.may_go_on)())?;
        self.steps.set(left.min(STRETCH));
        self.later_steps.set(left - self.steps.get());
        Some(())
    }

    /// For reading through text.
    #[inline]
    pub fn scan<'t>(&self, text: &'t str) -> Option<&'t str> {
        self.spend(text.len() / 16).map(|()| text)
    }

    /// Before that much is allocated.
    #[inline]
    pub fn reserve(&self, bytes: usize) -> Option<()> {
        self.bytes.set(self.bytes.get().checked_sub(bytes)?);
        self.spend(bytes / 64)
    }

    #[inline]
    pub fn append(&self, out: &mut String, text: &str) -> Option<()> {
        self.reserve(text.len()).map(|()| out.push_str(text))
    }

    #[inline]
    pub fn text(&self, text: &str) -> Option<&'a str> {
        self.reserve(text.len())?;
        Some(self.arena.try_alloc_str(text).ok()?)
    }

    pub fn slice<T: Copy>(&self, items: impl IntoIterator<Item = Option<T>>) -> Option<&'a [T]> {
        let mut all = Few::new();
        for item in items {
            self.reserve(size_of::<T>())?;
            all.push(item?);
        }
        Some(self.arena.try_alloc_slice_copy(&all).ok()?)
    }

    #[inline]
    pub fn copied<T: Copy>(&self, items: &[T]) -> Option<&'a [T]> {
        self.reserve(size_of_val(items))?;
        Some(self.arena.try_alloc_slice_copy(items).ok()?)
    }

    /// `==`.
    pub fn equal(&self, left: Value, right: Value, depth: usize) -> Option<bool> {
        use Value::*;
        self.spend(1).filter(|()| depth < MOST_NESTING)?;
        Some(match (left, right) {
            (Str(left) | Markup(left), Str(right) | Markup(right)) => {
                left.len() == right.len() && self.scan(left)? == right
            }
            (Undefined, Undefined) | (None, None) => true,
            (Big(left), Big(right)) => left == right,
            (Big(_), Float(_)) | (Float(_), Big(_)) => return Option::None,
            (Bool(_) | Int(_) | Float(_), Bool(_) | Int(_) | Float(_)) => self.order(left, right)?.is_eq(),
            (List(left), List(right)) | (Tuple(left), Tuple(right)) if left.len() == right.len() => {
                for (&left, &right) in left.iter().zip(right) {
                    if !self.equal(left, right, depth + 1)? {
                        return Some(false);
                    }
                }
                true
            }
            (Dict(left), Dict(right)) if left.len() == right.len() => {
                for &(key, value) in left {
                    match self.look_up(right, key)? {
                        Some(other) if self.equal(value, other, depth + 1)? => {}
                        _ => return Some(false),
                    }
                }
                true
            }
            _ if left.is_data() || right.is_data() => false,
            _ => return Option::None,
        })
    }

    /// `<` and its relatives, on numbers or on strings.
    pub fn order(&self, left: Value, right: Value) -> Option<Ordering> {
        match (left.text().zip(right.text()), left.int().zip(right.int())) {
            (Some((left, right)), _) => Some(self.scan(left)?.cmp(right)),
            (_, Some((left, right))) => Some(left.cmp(&right)),
            _ => left.float()?.partial_cmp(&right.float()?),
        }
    }

    /// The inner `None` is a missing key.
    #[inline]
    pub fn look_up<'v>(&self, pairs: &[(Value<'v>, Value<'v>)], key: Value) -> Option<Option<Value<'v>>> {
        self.spend(pairs.len() * (1 + key.text().map_or(0, str::len) / 16) / 4)?;
        let found = match key {
            Value::Str(name) | Value::Markup(name) => {
                pairs.iter().find(|pair| matches!(pair.0, Value::Str(own) if own == name))
            }
            Value::Int(number) => pairs.iter().find(|pair| matches!(pair.0, Value::Int(own) if own == number)),
            Value::None | Value::Undefined => None,
            _ => return None,
        };
        Some(found.map(|pair| pair.1))
    }

    /// As `dict(pairs)`: a later value takes an earlier key's place.
    pub fn dict(&self, pairs: impl IntoIterator<Item = (Value<'a>, Value<'a>)>) -> Option<Value<'a>> {
        let mut unique = Few::<(Value, Value)>::new();
        for (key, value) in pairs {
            matches!(key, Value::Str(_) | Value::Int(_)).then_some(())?;
            match self.look_up(&unique, key)? {
                Some(_) => unique.iter_mut().find(|pair| self.equal(pair.0, key, 0) == Some(true))?.1 = value,
                None => unique.push((key, value)),
            }
        }
        self.copied(&unique).map(Value::Dict)
    }
}

impl<'a> Value<'a> {
    /// Whether it equals only values of its own kind, by content.
    fn is_data(self) -> bool {
        use Value::*;
        !matches!(self, DictView(_) | Range(_) | Generator(_) | Namespace(_) | Loop(_) | Macro(_) | Function(_))
    }

    pub fn text(self) -> Option<&'a str> {
        if let Self::Str(text) | Self::Markup(text) = self { Some(text) } else { None }
    }

    /// A plain string. `Markup` escapes the arguments of many methods.
    pub fn str(self) -> Option<&'a str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    pub fn int(self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(number),
            Self::Bool(truth) => Some(truth.into()),
            _ => None,
        }
    }

    /// A number that a float holds exactly.
    pub fn float(self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(number).filter(|number| !number.is_nan()),
            _ => self.int().filter(|number| number.unsigned_abs() <= 1 << 53).map(|number| number as f64),
        }
    }

    #[inline]
    pub fn is_true(self) -> Option<bool> {
        use Value::*;
        Some(match self {
            Undefined | None => false,
            Bool(truth) => truth,
            Int(number) => number != 0,
            Float(number) => number != 0.0,
            Str(text) | Markup(text) => !text.is_empty(),
            List(items) | Tuple(items) | DictView(items) => !items.is_empty(),
            Range(numbers) => numbers.len > 0,
            Dict(pairs) => !pairs.is_empty(),
            Big(_) | Generator(_) | Namespace(_) | Macro(_) | Function(_) => true,
            // It would read the loop to its end.
            Loop(_) => return Option::None,
        })
    }
}

/// Python's `str.isspace`.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}
