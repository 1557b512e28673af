//! Ends a stream's text at the first of some strings.

/// Text goes in as it comes, and comes out once no stop can begin in it.
#[derive(Default)]
pub struct Stops {
    strings: Vec<String>,
    /// Whether the stop itself comes out.
    include: bool,
    held: String,
    found: Option<usize>,
}

impl Stops {
    /// None of them may be empty.
    pub fn new(strings: Vec<String>, include: bool) -> Self {
        Self { strings, include, ..Self::default() }
    }

    pub fn found(&self) -> Option<&str> {
        Some(&self.strings[self.found?])
    }

    pub fn holds_text(&self) -> bool {
        !self.held.is_empty()
    }

    /// Appends to `out` what `text` lets go.
    pub fn push(&mut self, text: &str, out: &mut String) {
        self.held.push_str(text);
        let held = self.held.as_bytes();
        // The one that ends first, so that the result does not depend on how tokens divide the text.
        let (mut first, mut undecided) = (None, held.len());
        for (index, stop) in self.strings.iter().map(String::as_bytes).enumerate() {
            for start in (0..held.len()).filter(|&start| held[start] == stop[0]) {
                if held[start..].starts_with(stop) {
                    let found = (start + stop.len(), start, index);
                    first = Some(first.map_or(found, |first| found.min(first)));
                } else if stop.starts_with(&held[start..]) {
                    undecided = undecided.min(start);
                }
            }
        }
        match first {
            Some((end, start, index)) => {
                out.push_str(&self.held[..if self.include { end } else { start }]);
                (self.found, self.held) = (Some(index), String::new());
            }
            None => out.push_str(self.held.drain(..undecided).as_str()),
        }
    }

    /// Appends what is held, since no more text will come.
    pub fn flush(&mut self, out: &mut String) {
        out.push_str(self.held.drain(..).as_str());
    }
}
