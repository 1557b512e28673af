//! Where words start in a window, for each family of patterns.
//!
//! A window starts where a word does, or where starting afresh gives the same words, so nothing before it counts.

use fearless_simd::Simd;

use super::masks::{below, fill, firsts, past, places, stopped};
use super::window::{Class, Window};

pub struct Found {
    /// Right, except inside white space that reaches the end of `known`.
    pub starts: u64,
    /// Bytes inside a word at whose character the next window may start.
    pub resumable: u64,
    /// The bytes before the first rare character.
    pub known: u64,
}

/// ```text
/// text       It's  42 ok!!
/// runs       1.11..1..1.1.    the first of each run of letters, numbers or signs
/// joined     1.11.......1.    less those that a blank joins
/// gaps       ....11..1....    the first of white space, and its last before a word
/// starts     1.1.11..1..1.    a contraction is one word
/// ```
#[inline(always)]
pub fn gpt2<S: Simd>(window: &Window<S>) -> Found {
    let (letters, numbers, spaces) =
        (window.ascii_letters() | window.of(Class::Letter), window.numbers(), window.spaces());
    let solid = window.in_text & !spaces;
    let signs = solid & !(letters | numbers);
    let runs = firsts(letters) | firsts(numbers) | firsts(signs);
    let joined = runs & !(window.equal(b' ') << 1);
    let gaps = firsts(spaces) | window.first_bytes(spaces & solid >> 1);
    with_contractions(window, joined | gaps, letters, Case::Lower)
}

/// Llama 3's pattern and Qwen's, with `digits` to a word.
///
/// ```text
/// text       x = (a+1234);¶  it'll do      ¶ is a line end
/// sign runs  ..1.1.1....1......1.....
/// signs      ......1....1......1.....      less those that a blank joins
/// letters    1....1..................      less those that white space, or one of `signs`, joins
/// numbers    .......1..1.............
/// gaps       .1.1..........11.....1..
/// starts     11.1.111..11..11..1..1..
/// ```
#[inline(always)]
pub fn llama3<S: Simd>(window: &Window<S>, digits: Digits) -> Found {
    let (letters, numbers, spaces) =
        (window.ascii_letters() | window.of(Class::Letter), window.numbers(), window.spaces());
    let (solid, line_ends) = (window.in_text & !spaces, window.line_ends());
    let signs = solid & !(letters | numbers);
    let tails = fill(line_ends, line_ends & signs << 1);
    let sign_starts = firsts(signs) & !(window.equal(b' ') << 1);
    let prefixed = (spaces & !line_ends) << 1 | window.next_chars(sign_starts);
    let starts = sign_starts
        | firsts(letters) & !prefixed
        | number_starts(window, numbers, digits)
        | gap_starts(window, spaces & !tails, solid);
    with_contractions(window, starts, letters, Case::Any)
}

/// What sets the patterns of o200k's family apart.
#[derive(Clone, Copy)]
pub struct Cased {
    pub digits: Digits,
    /// Whether a contraction ends the word before it.
    pub suffixes: bool,
    /// Whether slashes count among the line ends after signs.
    pub slashes: bool,
}

/// o200k's pattern, tekken's and Kimi's. They are like Llama 3's, but a word is capitals and then small letters. A
/// letter without case counts as either.
///
/// ```text
/// text       getHTTPName's xAB xaB         x has no case
/// small      111.....111........1.         from a small letter on, until a capital
/// capitals   ...1................1         after those
/// left over  ...............1.....         capitals at the end, after a letter without case
/// starts     1..1.........1.1.1..1
/// ```
#[inline(always)]
pub fn o200k<S: Simd>(window: &Window<S>, family: Cased) -> Found {
    let (numbers, spaces, line_ends) = (window.numbers(), window.spaces(), window.line_ends());
    let (solid, ideographs) = (window.in_text & !spaces, window.of(Class::Ideograph));
    let lower = window.within(b'a', b'z') | window.of(Class::Letter);
    let upper = window.within(b'A', b'Z') | window.of(Class::Upper);
    let caseless = window.of(Class::Caseless) | window.of(Class::Mark);
    let signs = solid & !(lower | upper | caseless | numbers | ideographs);
    // After a sign, a mark may be a letter or another sign.
    let known = before_first(window.of(Class::Rare) | window.of(Class::Mark) & signs << 1);

    let suffixes = if family.suffixes { suffixes(window, lower | upper | caseless) } else { 0 };
    let (lower, upper, signs) = (lower & !suffixes, upper & !suffixes, signs & !suffixes);
    let letters = lower | upper | caseless;
    let small = fill(lower | caseless, lower);
    let capitals = upper & small << 1;
    // In a whole window, a run of capitals that reaches its end may go on.
    let left_over = stopped(upper, upper & caseless << 1, known & !letters);

    let slashes = if family.slashes { window.equal(b'/') } else { 0 };
    let tails = fill(line_ends | slashes, line_ends & signs << 1);
    let sign_starts = firsts(signs & !tails) & !(window.equal(b' ') << 1);
    let prefixed = (spaces & !line_ends) << 1 | window.next_chars(sign_starts);
    let starts = sign_starts
        | firsts(letters) & !prefixed
        | capitals
        | left_over
        | firsts(ideographs)
        | number_starts(window, numbers, family.digits)
        | gap_starts(window, spaces & !tails, solid);
    Found { starts, resumable: lower | caseless & !small | ideographs, known }
}

/// DeepSeek's three patterns. Numbers and ideographs are cut out first, so nothing joins them.
///
/// ```text
/// text       a.bcé  12  (x)
/// signs      .1...........1                less those that a blank joins
/// letters    1...1.......1.                an ASCII sign joins only ASCII letters
/// gaps       .....1...11...                the last blank before a number is no word of its own
/// starts     11..11.1.11.11
/// ```
#[inline(always)]
pub fn deepseek<S: Simd>(window: &Window<S>) -> Found {
    let (numbers, spaces, line_ends) = (window.numbers(), window.spaces(), window.line_ends());
    let (ascii_letters, ideographs) = (window.ascii_letters(), window.of(Class::Ideograph));
    let letters = ascii_letters | window.of(Class::Letter);
    let visible = window.within(b'!', b'~');
    let signs = visible & !(letters | numbers) | window.of(Class::Other);
    let unmatched = window.in_text & window.within(0, 0x7f) & !(visible | spaces) | window.of(Class::Unmatched);

    let tails = fill(line_ends, line_ends & signs << 1);
    let sign_starts = firsts(signs) & !(window.equal(b' ') << 1);
    let after_ascii_sign = ascii_letters & (sign_starts & visible) << 1;
    let prefixed = (spaces & !line_ends | unmatched) << 1 | after_ascii_sign;
    let starts = sign_starts
        | firsts(letters) & !prefixed
        | past(ascii_letters, after_ascii_sign)
        | firsts(unmatched)
        | window.first_bytes(unmatched & letters >> 1)
        | firsts(ideographs)
        | firsts(window.of(Class::IdeographicSign))
        | number_starts(window, numbers, Digits::Three)
        | gap_starts(window, spaces & !tails, letters | signs | unmatched);
    Found { starts, resumable: window.of(Class::Letter) | ideographs, known: before_first(window.of(Class::Rare)) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Digits {
    One,
    Three,
}

#[inline(always)]
fn number_starts<S: Simd>(window: &Window<S>, numbers: u64, digits: Digits) -> u64 {
    if digits == Digits::One {
        return numbers & !window.inner;
    }
    let next = |digits: u64| window.next_chars(digits) & numbers;
    let (mut starts, mut latest) = (0, firsts(numbers));
    loop {
        (starts, latest) = (starts | latest, next(next(next(latest))));
        if latest == 0 {
            return starts;
        }
    }
}

/// The words of `\s*[\r\n]+|\s+(?!\S)|\s+` in `gaps`, whose last character before `solid` starts a word.
///
/// ```text
/// text       a ¶ ¶   b
/// firsts     .1.......
/// indents    .....1...      after the last line end
/// lasts      .......1.
/// ```
#[inline(always)]
fn gap_starts<S: Simd>(window: &Window<S>, gaps: u64, solid: u64) -> u64 {
    let line_ends = window.line_ends();
    let inline = gaps & !line_ends;
    let after_line_end = inline & line_ends << 1;
    let indents = after_line_end & !stopped(inline, after_line_end, line_ends);
    firsts(gaps) | indents | window.first_bytes(inline & solid >> 1)
}

/// Makes a word of each contraction whose apostrophe is among `starts`.
#[inline(always)]
fn with_contractions<S: Simd>(window: &Window<S>, mut starts: u64, letters: u64, case: Case) -> Found {
    let apostrophes = window.equal(b'\'');
    for at in places(apostrophes & starts & letters >> 1) {
        if let Some(len) = contraction(&window.text[at..], case) {
            starts = starts & !(2 << at) | (1 << len) << at;
        }
    }
    // The window may end inside a contraction.
    Found { starts, resumable: letters & !(apostrophes << 1 | apostrophes << 2), known: u64::MAX }
}

/// The bytes of the contractions that follow `letters`. One contraction cannot take another.
#[inline(always)]
fn suffixes<S: Simd>(window: &Window<S>, letters: u64) -> u64 {
    let mut found = 0u64;
    for at in places(window.equal(b'\'') & letters << 1) {
        if let Some(len) = contraction(&window.text[at..], Case::Any).filter(|_| found << 1 & 1 << at == 0) {
            found |= below(len) << at;
        }
    }
    found
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Lower,
    Any,
}

/// The length of the contraction at the start of `text`, whose first byte is an apostrophe.
#[inline(always)]
fn contraction(text: &[u8], case: Case) -> Option<usize> {
    let letter = |at: usize| text.get(at).map(|byte| if case == Case::Any { byte.to_ascii_lowercase() } else { *byte });
    match (letter(1)?, letter(2)) {
        (b's' | b't' | b'm' | b'd', _) => Some(2),
        (b'r' | b'v', Some(b'e')) | (b'l', Some(b'l')) => Some(3),
        // Oniguruma folds the long s to an s.
        _ => (case == Case::Any && text.starts_with("'ſ".as_bytes())).then_some(3),
    }
}

/// Everything, if `mask` is empty.
#[inline(always)]
fn before_first(mask: u64) -> u64 {
    !mask & mask.wrapping_sub(1)
}
