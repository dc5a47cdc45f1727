//! Translates text into a small alphabet, which has one letter for all the characters that an expression cannot tell
//! apart.
//!
//! ASCII stays as it is, so that most texts need no translation, and `\b` and line ends keep their meaning. The other
//! code points are cut into intervals at the edges of the expression's sets. Intervals that belong to exactly the same
//! sets share a letter. The letters are the characters from U+0080 upwards.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::{RegexError, StepBudget};

const FIRST_BEYOND_ASCII: u32 = 0x80;
/// What it costs to look at one interval for one set.
const STEPS_PER_INTERVAL: usize = 4;

#[derive(Debug)]
pub(super) struct Alphabet {
    /// The first code point of each interval, in ascending order. Together the intervals cover everything beyond ASCII.
    starts: Vec<u32>,
    /// The letter of each interval.
    letters: Vec<char>,
}

impl Alphabet {
    /// Makes the alphabet for an expression that has these sets, and also returns the sets in that alphabet.
    pub fn new(sets: &[ClassUnicode], budget: &mut StepBudget) -> Result<(Self, Vec<ClassUnicode>), RegexError> {
        let edges = sets.iter().flat_map(beyond_ascii).flat_map(|range| [range.start, range.end]);
        let mut starts: Vec<u32> = edges.chain([FIRST_BEYOND_ASCII]).collect();
        starts.sort_unstable();
        starts.dedup();

        // All intervals begin in one group. Each set then splits every group, by moving its own intervals to a new
        // group.
        let mut groups = vec![0; starts.len()];
        let mut group_count = 1;
        for set in sets {
            let mut moved_to = HashMap::new();
            for interval in intervals(&starts, set) {
                budget.spend(STEPS_PER_INTERVAL)?;
                let new_group = group_count + moved_to.len();
                groups[interval] = *moved_to.entry(groups[interval]).or_insert(new_group);
            }
            group_count += moved_to.len();
        }

        let mut unused_letters = '\u{80}'..=char::MAX;
        let mut letter_by_group = HashMap::new();
        let mut letters = Vec::new();
        for group in groups {
            let letter = letter_by_group.entry(group).or_insert_with(|| unused_letters.next());
            letters.push(letter.ok_or_else(|| RegexError::too_large(budget.source))?);
        }
        let alphabet = Self { starts, letters };
        let translated_sets = sets.iter().map(|set| alphabet.translate_set(set)).collect();
        Ok((alphabet, translated_sets))
    }

    fn translate_set(&self, set: &ClassUnicode) -> ClassUnicode {
        let ascii = set.iter().take_while(|range| range.start().is_ascii());
        let ascii = ascii.map(|range| ClassUnicodeRange::new(range.start(), range.end().min('\x7F')));
        let letters = intervals(&self.starts, set).map(|interval| self.letters[interval]);
        ClassUnicode::new(ascii.chain(letters.map(|letter| ClassUnicodeRange::new(letter, letter))))
    }

    /// The text in this alphabet. It has the same number of characters.
    pub fn translate<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if text.is_ascii() {
            return text.into();
        }
        let letter = |character: char| match self.starts.partition_point(|start| *start <= character.into()) {
            0 => character,
            next_interval => self.letters[next_interval - 1],
        };
        text.chars().map(letter).collect()
    }
}

/// The ranges of code points in a set, without ASCII.
fn beyond_ascii(set: &ClassUnicode) -> impl Iterator<Item = Range<u32>> {
    let ranges = set.iter().filter(|range| !range.end().is_ascii());
    ranges.map(|range| u32::from(range.start()).max(FIRST_BEYOND_ASCII)..u32::from(range.end()) + 1)
}

/// The indexes of the intervals that make up a set.
fn intervals(starts: &[u32], set: &ClassUnicode) -> impl Iterator<Item = usize> {
    let position = |edge: u32| starts.partition_point(|start| *start < edge);
    beyond_ascii(set).flat_map(move |range| position(range.start)..position(range.end))
}
