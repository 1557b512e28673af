//! Sorts all characters into the few classes that a pattern can tell apart.
//!
//! Oniguruma says where its properties begin and end, and is then asked about one character between each
//! two such edges. So no other table of Unicode has a say.

use std::collections::BTreeSet;

use onig::{Regex, SearchOptions};

#[derive(PartialEq)]
pub enum Set {
    /// A pattern of Oniguruma's that matches one character.
    Source(String),
    Ranges(Vec<(char, char)>),
}

/// The code points at which some set of a pattern may begin or end.
#[derive(Default)]
pub struct Edges {
    codes: Vec<u32>,
    properties: BTreeSet<i32>,
}

impl Edges {
    pub fn add_char(&mut self, c: char) {
        self.codes.extend([u32::from(c), u32::from(c) + 1]);
    }

    pub fn add_property(&mut self, name: &str) -> Option<()> {
        let (mut ranges, mut first_multibyte, name) = (std::ptr::null(), 0, name.as_bytes().as_ptr_range());
        // SAFETY: the encoding is a constant table, and its two functions only read the name and write
        // the given places. The ranges are static: a count, then that many first and last code points.
        let ranges = unsafe {
            let utf8 = &raw mut onig_sys::OnigEncodingUTF8;
            let property = (*utf8).property_name_to_ctype?(utf8, name.start.cast_mut(), name.end.cast_mut());
            if property < 0 || (*utf8).get_ctype_code_range?(property as _, &mut first_multibyte, &mut ranges) != 0 {
                return None;
            }
            let count = if self.properties.insert(property) { *ranges as usize } else { 0 };
            std::slice::from_raw_parts(ranges.add(1), 2 * count)
        };
        self.codes.extend(ranges.chunks(2).flat_map(|range| [range[0], range[1].saturating_add(1)]));
        Some(())
    }
}

/// A bit for each set that a character is in.
pub type Membership = u128;

pub struct Classes {
    pub memberships: Vec<Membership>,
    /// The first character of each run of one class, with that class.
    pub runs: Vec<(char, u8)>,
    basic_plane: Box<[u8; 1 << 16]>,
}

impl Classes {
    /// `None` if there are too many sets or classes.
    pub fn new(sets: &[Set], mut edges: Edges) -> Option<Self> {
        if sets.len() > Membership::BITS as usize {
            return None;
        }
        for set in sets {
            if let Set::Ranges(ranges) = set {
                ranges.iter().flat_map(|&(first, last)| [first, last]).for_each(|c| edges.add_char(c));
            }
        }
        // Oniguruma has separate tables for Latin-1.
        let edges =
            BTreeSet::from_iter(edges.codes.into_iter().chain(0..=0x100).chain([0xe000]).filter_map(char::from_u32));
        let mut found = vec![0; edges.len()];
        for (bit, set) in sets.iter().enumerate() {
            let members = set.members(edges.iter().copied())?;
            found
                .iter_mut()
                .zip(members)
                .for_each(|(membership, member)| *membership |= Membership::from(member) << bit);
        }
        let (mut memberships, mut runs) = (Vec::new(), Vec::<(char, u8)>::new());
        for (first, membership) in edges.into_iter().zip(found) {
            let class = memberships.iter().position(|&known| known == membership).unwrap_or(memberships.len());
            memberships.extend((class == memberships.len()).then_some(membership));
            runs.push((first, class.try_into().ok()?));
        }
        Some(Self::of_runs(memberships, runs))
    }

    pub(super) fn of_runs(memberships: Vec<Membership>, mut runs: Vec<(char, u8)>) -> Self {
        runs.dedup_by_key(|run| run.1);
        let mut basic_plane: Box<[u8; 1 << 16]> = bytemuck::zeroed_box();
        let ends = runs.iter().skip(1).map(|run| run.0 as usize).chain([usize::MAX]);
        for (&(first, class), end) in runs.iter().zip(ends).take_while(|(run, _)| (run.0 as usize) < 1 << 16) {
            basic_plane[first as usize..end.min(1 << 16)].fill(class);
        }
        Self { memberships, runs, basic_plane }
    }

    #[inline(always)]
    pub fn of(&self, c: char) -> usize {
        match self.basic_plane.get(c as usize) {
            Some(&class) => class.into(),
            None => self.runs[self.runs.partition_point(|run| run.0 <= c) - 1].1.into(),
        }
    }

    /// The class and the length of the character at `at`.
    #[inline(always)]
    pub fn at(&self, text: &str, at: usize) -> (usize, usize) {
        let (bytes, basic) = (text.as_bytes(), |code: usize| usize::from(self.basic_plane[code & 0xffff]));
        let (first, tail) = (usize::from(bytes[at]), |index: usize| usize::from(bytes[at + index] & 0x3f));
        match first {
            0..0x80 => (basic(first), 1),
            0x80..0xe0 => (basic((first & 0x1f) << 6 | tail(1)), 2),
            0xe0..0xf0 => (basic(first << 12 | tail(1) << 6 | tail(2)), 3),
            _ => (text[at..].chars().next().map_or(0, |c| self.of(c)), 4),
        }
    }
}

impl Set {
    /// The characters that pass a test, which none after `last` does. The sweeps check that.
    pub fn of(test: impl Fn(char) -> bool, last: char) -> Self {
        let mut ranges = Vec::<(char, char)>::new();
        for c in ('\0'..=last).filter(|&c| test(c)) {
            match ranges.last_mut() {
                Some(range) if range.1 as u32 + 1 == c as u32 => range.1 = c,
                _ => ranges.push((c, c)),
            }
        }
        Self::Ranges(ranges)
    }

    fn members(&self, chars: impl Iterator<Item = char>) -> Option<Vec<bool>> {
        Some(match self {
            Self::Ranges(ranges) => {
                let member =
                    |c| ranges.get(ranges.partition_point(|range| range.1 < c)).is_some_and(|range| range.0 <= c);
                chars.map(member).collect()
            }
            Self::Source(source) => {
                let regex = Regex::new(source).ok()?;
                let member = |c: char| {
                    regex.match_with_options(c.encode_utf8(&mut [0; 4]), 0, SearchOptions::SEARCH_OPTION_NONE, None)
                };
                chars.map(|c| member(c).is_some()).collect()
            }
        })
    }
}
