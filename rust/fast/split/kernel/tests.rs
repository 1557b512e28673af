//! Each kernel against the plain loop, at each level of instructions.

use tokenizers::SplitDelimiterBehavior::Isolated;

use super::{Division, KERNELS, Kernel, KernelScratch, Pattern, Span, Step, Stretches, WIDTH};
use crate::vector::at_each_level;

/// One of each class in each length of UTF-8, and what the rules single out.
#[rustfmt::skip]
const PIECES: [&str; 48] = [
    "a", "s", "l", "re", "A", "S", "LL", "é", "É", "ǅ", "ſ", "ª", "क", "𐐀", "𐐨", "\u{301}", "\u{fe0f}", "\u{16ff0}",
    "数", "の", "𠀀", "〇", "⺀", "・", "\u{3040}", "\u{3099}", "1", "٣", "Ⅷ", "𝟙", " ", " ", "\t", "\n", "\r", "\u{a0}", "\u{3000}",
    "'", "'", "/", "!", "«", "。", "👩", "\0", "\u{ad}", "\u{200b}", "\u{e0001}",
];

struct Trial {
    kernel: &'static Kernel,
    steps: Vec<Step>,
    scratch: KernelScratch,
}

impl Trial {
    fn all() -> impl Iterator<Item = Self> {
        let step = |source: &&str| {
            Step::Divide(Division::Matches {
                pattern: Pattern::new(source).unwrap(),
                behavior: Isolated,
                invert: false,
            })
        };
        KERNELS.iter().map(move |kernel| Self {
            kernel,
            steps: kernel.sources.iter().map(step).collect(),
            scratch: KernelScratch::default(),
        })
    }

    fn compare(&mut self, text: &str) {
        let whole = [Span::new(0, text.len())];
        let want = self.steps.iter().fold(whole.to_vec(), |words, step| {
            let (Step::Divide(division), mut next) = (step, Vec::new()) else { unreachable!() };
            division.apply(text, &words, &mut Stretches::default(), &mut next);
            next
        });
        let shown = |words: &[Span]| Vec::from_iter(words.iter().map(|word| text.get(word.range())));
        at_each_level(|| {
            let mut got = Vec::new();
            self.kernel.split(&self.steps, text, &whole, &mut self.scratch, &mut got);
            assert!(got == want, "{}: {:?} is not {:?}", self.kernel.name, shown(&got), shown(&want));
        });
    }
}

#[test]
fn every_three_pieces_split_alike() {
    for mut trial in Trial::all() {
        for case in 0..PIECES.len().pow(3) {
            let piece = |place: u32| PIECES[case / PIECES.len().pow(place) % PIECES.len()];
            trial.compare(&[piece(0), piece(1), piece(2)].concat());
        }
    }
}

#[test]
fn pieces_split_alike_at_every_place_around_a_windows_end() {
    let mut random = fastrand::Rng::with_seed(0);
    for mut trial in Trial::all() {
        for _ in 0..std::env::var("CASES").map_or(1500, |cases| cases.parse().unwrap()) {
            // Few kinds of piece in one text, so that they meet in every order.
            let kinds = [(); 5].map(|()| PIECES[random.usize(..PIECES.len())]);
            let mut piece = || kinds[random.usize(..kinds.len())];
            let (filler, probe) = ([piece(), piece()].concat(), String::from_iter((0..9).map(|_| piece())));
            for len in WIDTH - 20..WIDTH + 4 {
                let lead = "x".repeat(len % filler.len()) + &filler.repeat(len / filler.len());
                trial.compare(&(lead + &probe));
            }
        }
    }
}

#[test]
fn long_runs_split_alike_at_every_length() {
    let mut random = fastrand::Rng::with_seed(0);
    for mut trial in Trial::all() {
        for _ in 0..std::env::var("CASES").map_or(60, |cases| cases.parse().unwrap()) {
            let kinds = [(); 6].map(|()| PIECES[random.usize(..PIECES.len())]);
            let mut run = |_| kinds[random.usize(..kinds.len())].repeat([1, 1, 1, 2, 3, 20, 70][random.usize(..7)]);
            let text = String::from_iter((0..16).map(&mut run));
            (1..=text.len()).filter_map(|end| text.get(..end)).for_each(|start| trial.compare(start));
        }
    }
}

#[test]
fn ordinary_text_never_needs_the_plain_loop() {
    let lines = [
        "It's 1,250 km, and THEY'LL DRIVE ALL OF IT IN ONE NIGHT, WITHOUT A STOP FOR REST OR FOR FUEL.\n\n",
        "    if parseHTTPHeader(line) // 2:\r\n        return {\"a\": [10000, 2]}\n",
        "这是一个很长的句子它没有任何标点符号所以比一个窗口还要长得多得多，コーヒー・ブレイクです。",
        "«Достопримечательности» — हिन्दी भाषा 👩\u{a0}ok ",
    ];
    for mut trial in Trial::all() {
        trial.compare(&lines.concat().repeat(WIDTH));
        assert_eq!(trial.scratch.plain.runs, 0, "{}", trial.kernel.name);
        trial.compare(&"=".repeat(2 * WIDTH));
        assert_ne!(trial.scratch.plain.runs, 0, "{}", trial.kernel.name);
    }
}
