//! Gives one letter to all the characters that an expression cannot tell apart.
//!
//! ASCII stays as it is, so that most texts need no respelling and `\b` and line ends keep their meaning.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::{Effort, RegexError};

const FIRST_BEYOND_ASCII: u32 = 0x80;
/// What it costs to look at one interval for one set.
const STEPS_PER_INTERVAL: usize = 4;

#[derive(Debug)]
pub(super) struct Alphabet {
    /// The first code points of intervals that together are all but ASCII, ascending. No set divides an interval.
    starts: Vec<u32>,
    /// The letter of each interval.
    letters: Vec<char>,
}

impl Alphabet {
    /// Also gives the sets in the new letters.
    pub fn new(sets: &[ClassUnicode], effort: &mut Effort) -> Result<(Self, Vec<ClassUnicode>), RegexError> {
        let edges = sets.iter().flat_map(beyond_ascii).flat_map(|range| [range.start, range.end]);
        let mut starts: Vec<u32> = edges.chain([FIRST_BEYOND_ASCII]).collect();
        starts.sort_unstable();
        starts.dedup();

        // All intervals begin in one group. Each set moves its part of every group to a new one.
        let mut groups = vec![0; starts.len()];
        let mut group_count = 1;
        for set in sets {
            let mut moved_to = HashMap::new();
            for interval in intervals(&starts, set) {
                effort.spend(STEPS_PER_INTERVAL)?;
                let unused = group_count + moved_to.len();
                groups[interval] = *moved_to.entry(groups[interval]).or_insert(unused);
            }
            group_count += moved_to.len();
        }

        let mut unused = '\u{80}'..=char::MAX;
        let mut letter_of = HashMap::new();
        let mut letters = Vec::new();
        for group in groups {
            let letter = letter_of.entry(group).or_insert_with(|| unused.next());
            letters.push(letter.ok_or_else(|| RegexError::too_large(effort.source))?);
        }
        let alphabet = Self { starts, letters };
        let respelled = sets.iter().map(|set| alphabet.respell(set)).collect();
        Ok((alphabet, respelled))
    }

    fn respell(&self, set: &ClassUnicode) -> ClassUnicode {
        let ascii = set.iter().take_while(|range| range.start().is_ascii());
        let ascii = ascii.map(|range| ClassUnicodeRange::new(range.start(), range.end().min('\x7F')));
        let letters = intervals(&self.starts, set).map(|interval| self.letters[interval]);
        ClassUnicode::new(ascii.chain(letters.map(|letter| ClassUnicodeRange::new(letter, letter))))
    }

    /// The text in this alphabet, with as many characters.
    pub fn spell<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if text.is_ascii() {
            return text.into();
        }
        let letter = |character: char| match self.starts.partition_point(|start| *start <= character.into()) {
            0 => character,
            following => self.letters[following - 1],
        };
        text.chars().map(letter).collect()
    }
}

fn beyond_ascii(set: &ClassUnicode) -> impl Iterator<Item = Range<u32>> {
    let ranges = set.iter().filter(|range| !range.end().is_ascii());
    ranges.map(|range| u32::from(range.start()).max(FIRST_BEYOND_ASCII)..u32::from(range.end()) + 1)
}

/// The intervals that make up a set.
fn intervals(starts: &[u32], set: &ClassUnicode) -> impl Iterator<Item = usize> {
    let position = |edge: u32| starts.partition_point(|start| *start < edge);
    beyond_ascii(set).flat_map(move |range| position(range.start)..position(range.end))
}
