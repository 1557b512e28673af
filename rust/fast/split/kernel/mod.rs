//! Kernels: splitters by bit masks, for patterns that mean what a popular one does, however they are spelled.
//!
//! A kernel takes the text in windows of 64 bytes.
//!
//! 1. `window` compares the bytes into a mask for each class of character.
//! 2. `rules` makes the mask of words' starts from those, by shifts and additions.
//! 3. The starts are written out without a branch, and the next window begins at the last of them.
//!
//! Where a window gets no further, at a rare character or in a long run of signs or spaces, the pipeline's own steps
//! split a stretch. That is the plain loop.

mod masks;
pub mod patterns;
mod rules;
#[cfg(test)]
mod tests;
mod window;

use fearless_simd::Simd;
use once_cell::race::OnceBox;
use tokenizers::SplitDelimiterBehavior::{Isolated, Removed};

use super::step::{Division, Step};
use crate::fast::pattern::{Classes, Pattern, Stretches};
use crate::fast::span::Span;
use crate::vector::vectorized;
use rules::{Cased, Digits, Found};
use window::{Class, WIDTH, Window};

#[derive(Clone, Copy)]
enum Rules {
    Gpt2,
    Llama3(Digits),
    O200k(Cased),
    DeepSeek,
}

pub struct Kernel {
    pub name: &'static str,
    sources: &'static [&'static str],
    rules: Rules,
    /// A character past ASCII has the class of the first of these sets that holds it, or else `Other`.
    sets: &'static [(&'static str, Class)],
    classes: OnceBox<Classes>,
}

const SPACE: (&str, Class) = (r"\s", Class::Space);
const NUMBER: (&str, Class) = (r"\p{N}", Class::Number);
const LETTER: (&str, Class) = (r"\p{L}", Class::Letter);
const LETTER_OR_MARK: (&str, Class) = (r"[\p{L}\p{M}]", Class::Letter);
const LOWER: (&str, Class) = (r"\p{Ll}", Class::Letter);
const UPPER: (&str, Class) = (r"[\p{Lu}\p{Lt}]", Class::Upper);
const CASELESS: (&str, Class) = (r"\p{L}", Class::Caseless);
const MARK: (&str, Class) = (r"\p{M}", Class::Mark);

static KERNELS: [Kernel; 8] = [
    Kernel::new(
        "DeepSeek",
        &patterns::DEEPSEEK,
        Rules::DeepSeek,
        &[
            (r"[[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]&&[\p{L}\p{M}]]", Class::Ideograph),
            (r"[[\x{3040}-\x{30ff}]&&[\p{P}\p{S}]]", Class::IdeographicSign),
            (r"[\x{3040}-\x{30ff}]", Class::Rare),
            SPACE,
            NUMBER,
            LETTER_OR_MARK,
            (r"[^\p{P}\p{S}]", Class::Unmatched),
        ],
    ),
    Kernel::new("GPT-2", &[patterns::GPT2], Rules::Gpt2, &[SPACE, NUMBER, LETTER]),
    Kernel::new("Llama 3", &[patterns::LLAMA3], Rules::Llama3(Digits::Three), &[SPACE, NUMBER, LETTER]),
    Kernel::new("Qwen", &[patterns::QWEN], Rules::Llama3(Digits::One), &[SPACE, NUMBER, LETTER]),
    Kernel::new("Qwen 3.5", &[patterns::QWEN35], Rules::Llama3(Digits::One), &[SPACE, NUMBER, LETTER_OR_MARK]),
    Kernel::new(
        "o200k",
        &[patterns::O200K],
        Rules::O200k(Cased { digits: Digits::Three, suffixes: true, slashes: true }),
        &[SPACE, NUMBER, LOWER, UPPER, CASELESS, MARK],
    ),
    Kernel::new(
        "tekken",
        &[patterns::TEKKEN],
        Rules::O200k(Cased { digits: Digits::One, suffixes: false, slashes: true }),
        &[SPACE, NUMBER, LOWER, UPPER, CASELESS, MARK],
    ),
    Kernel::new(
        "Kimi",
        &[patterns::KIMI],
        Rules::O200k(Cased { digits: Digits::Three, suffixes: true, slashes: false }),
        &[
            (r"[\p{Han}&&\p{L}]", Class::Ideograph),
            (r"\p{Han}", Class::Rare),
            SPACE,
            NUMBER,
            LOWER,
            UPPER,
            CASELESS,
            MARK,
        ],
    ),
];

#[derive(Default)]
pub struct KernelScratch {
    /// The text's start and the end of each word, then rubbish.
    bounds: Vec<u32>,
    plain: PlainScratch,
}

#[derive(Default)]
struct PlainScratch {
    words: [Vec<Span>; 2],
    stretches: Stretches,
    #[cfg(test)]
    runs: usize,
}

impl KernelScratch {
    pub fn largest(&self) -> usize {
        let words = self.plain.words.iter().map(|words| words.capacity() * size_of::<Span>());
        words.fold(self.plain.stretches.bytes().max(self.bounds.capacity() * size_of::<u32>()), usize::max)
    }
}

impl Kernel {
    const fn new(
        name: &'static str,
        sources: &'static [&'static str],
        rules: Rules,
        sets: &'static [(&'static str, Class)],
    ) -> Self {
        Self { name, sources, rules, sets, classes: OnceBox::new() }
    }

    /// The kernel that does what the first of these steps do, and their number.
    pub fn of(steps: &[Step]) -> Option<(&'static Self, usize)> {
        let does = |kernel: &Self, same: fn(&Pattern, &str) -> bool| {
            let is = |(step, source): (&Step, &&str)| match step {
                Step::Divide(Division::Matches { pattern, behavior: Isolated, .. }) => same(pattern, source),
                // All but DeepSeek's leave nothing between their matches.
                Step::Divide(Division::Matches { pattern, behavior: Removed, invert: true }) => {
                    !matches!(kernel.rules, Rules::DeepSeek) && same(pattern, source)
                }
                _ => false,
            };
            steps.len() >= kernel.sources.len() && steps.iter().zip(kernel.sources).all(is)
        };
        let by_meaning = |pattern: &Pattern, source: &str| {
            pattern.is_regular() && Pattern::new(source).is_ok_and(|known| known.equals(pattern))
        };
        let by_text = KERNELS.iter().find(|kernel| does(kernel, |pattern, source| pattern.source == source));
        let kernel = by_text.or_else(|| KERNELS.iter().find(|kernel| does(kernel, by_meaning)))?;
        // Made now, so that the first call is as quick as any.
        kernel.classes();
        Some((kernel, kernel.sources.len()))
    }

    fn classes(&self) -> &Classes {
        let sets = || Vec::from_iter(self.sets.iter().map(|&(source, class)| (source, class as u8)));
        self.classes.get_or_init(|| Box::new(Classes::numbered(&sets(), Class::Other as u8)))
    }

    /// Appends the words of each of `words`. `steps` are those that the kernel stands for.
    pub fn split(&self, steps: &[Step], text: &str, words: &[Span], scratch: &mut KernelScratch, out: &mut Vec<Span>) {
        vectorized!(simd => for word in words {
            let count = self.find_bounds(simd, steps, &text[word.range()], scratch);
            let (starts, ends) = (&scratch.bounds[..count], &scratch.bounds[1..=count]);
            out.extend(starts.iter().zip(ends).map(|(&start, &end)| Span { start, end }.shifted(word.start)));
        })
    }

    /// Fills `bounds`, and returns the number of words. `text` must not be empty.
    #[inline(always)]
    fn find_bounds<S: Simd>(&self, simd: S, steps: &[Step], text: &str, scratch: &mut KernelScratch) -> usize {
        let KernelScratch { bounds, plain } = scratch;
        if bounds.len() < text.len() + 2 * WIDTH {
            bounds.resize(text.len() + 2 * WIDTH, 0);
        }
        let (classes, mut at, mut count) = (self.classes(), 0, 1);
        loop {
            let window = Window::new(simd, &text[at..], classes);
            let Found { starts, resumable, known } = match self.rules {
                Rules::Gpt2 => rules::gpt2(&window),
                Rules::Llama3(digits) => rules::llama3(&window, digits),
                Rules::O200k(family) => rules::o200k(&window, family),
                Rules::DeepSeek => rules::deepseek(&window),
            };
            // The window's own start is written already, or is none.
            let starts = starts & window.in_text & !1;
            if window.in_text < known {
                count += write_places(starts, at, &mut bounds[count..]);
                bounds[count] = text.len() as u32;
                return count;
            }
            // White space is split by what follows it, so a run of it at the end waits for the next window.
            let certain = known & masks::up_to_and_past(known & !window.spaces());
            count += write_places(starts & certain, at, &mut bounds[count..]);
            let step = ((starts | resumable & !window.inner) & certain | 1).ilog2() as usize;
            if step > 0 {
                at += step;
                continue;
            }
            for word in plain.split_some(steps, &text[at..]) {
                bounds[count] = at as u32 + word.end;
                count += 1;
            }
            at = bounds[count - 1] as usize;
            if at == text.len() {
                return count - 1;
            }
        }
    }
}

/// Writes `base` plus each place in `mask` to `out`, with rubbish after them, and returns their number.
#[inline(always)]
fn write_places(mask: u64, base: usize, out: &mut [u32]) -> usize {
    /// The places of the bits of each byte.
    static PLACES: [[u8; 8]; 256] = {
        let (mut table, mut byte) = ([[0; 8]; 256], 0u32);
        while byte < 256 {
            let (mut rest, mut nth) = (byte, 0);
            while rest != 0 {
                table[byte as usize][nth] = rest.trailing_zeros() as u8;
                (rest, nth) = (rest & (rest - 1), nth + 1);
            }
            byte += 1;
        }
        table
    };
    let (out, mut count) = (&mut out[..WIDTH], 0);
    for (byte, offset) in mask.to_le_bytes().into_iter().zip((0..).step_by(8)) {
        let places = PLACES[usize::from(byte)].map(|place| base as u32 + offset + u32::from(place));
        out[count..count + 8].copy_from_slice(&places);
        count += byte.count_ones() as usize;
    }
    count
}

impl PlainScratch {
    /// The first words of `text`, at least one.
    #[cold]
    fn split_some(&mut self, steps: &[Step], text: &str) -> &[Span] {
        /// At the end of a stretch, so many words may be split otherwise than in the whole text.
        const UNCERTAIN: usize = 2;
        #[cfg(test)]
        {
            self.runs += 1;
        }
        let ([words, next_words], mut size) = (&mut self.words, 2 * WIDTH);
        loop {
            let end = (size..text.len()).find(|&end| text.is_char_boundary(end)).unwrap_or(text.len());
            words.clear();
            words.push(Span::new(0, end));
            for step in steps {
                let Step::Divide(division) = step else { unreachable!("a kernel stands for divisions") };
                next_words.clear();
                division.apply(&text[..end], words, &mut self.stretches, next_words);
                std::mem::swap(words, next_words);
            }
            if end == text.len() {
                return words;
            }
            if words.len() > UNCERTAIN {
                return &words[..words.len() - UNCERTAIN];
            }
            size *= 2;
        }
    }
}
