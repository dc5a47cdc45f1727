//! Unified diffs with the hunks that upstream shows.
//!
//! Lines are paired by the Ratcliff and Obershelp method: the longest common run first, then the same on both sides of
//! it. A shortest diff, as the usual crates make, pairs other lines wherever brackets repeat.

use std::collections::HashMap;
use std::ops::Range;

/// How many unchanged lines are shown before and after each change.
const CONTEXT_LINES: usize = 3;
/// If the new text has this many lines, a line that makes up over a hundredth of it cannot begin a match.
const MIN_LINES_TO_SKIP_COMMON: usize = 200;
/// How many lines one diff may visit. Lines that are unpaired by then are shown as replaced.
const MAX_STEPS: usize = 2_000_000;

/// A range of lines in each of the two texts.
#[derive(Clone)]
struct Span {
    old: Range<usize>,
    new: Range<usize>,
}

/// Pairs the lines of two texts.
struct Matcher<'a> {
    old: &'a [&'a str],
    new: &'a [&'a str],
    /// The indexes at which each line occurs in the new text. Lines that are too common are left out.
    positions: HashMap<&'a str, Vec<usize>>,
    /// How many lines have been visited so far.
    steps: usize,
}

/// The hunks that turn `old` into `new`, without a header that names the files.
pub fn unified(old: &str, new: &str) -> String {
    let old: Vec<_> = old.lines().collect();
    let new: Vec<_> = new.lines().collect();
    let changes = Matcher::new(&old, &new).changes();
    let mut text = String::new();
    for hunk in changes.chunk_by(|change, next| next.old.start - change.old.end <= 2 * CONTEXT_LINES) {
        let first = &hunk[0];
        let last = &hunk[hunk.len() - 1];
        let before = first.old.start.min(CONTEXT_LINES);
        let after = (old.len() - last.old.end).min(CONTEXT_LINES);
        let old_lines = first.old.start - before..last.old.end + after;
        let new_lines = first.new.start - before..last.new.end + after;
        text += &format!("@@ -{} +{} @@\n", format_range(&old_lines), format_range(&new_lines));
        let mut next_old_line = old_lines.start;
        for change in hunk {
            push_lines(&mut text, ' ', &old[next_old_line..change.old.start]);
            push_lines(&mut text, '-', &old[change.old.clone()]);
            push_lines(&mut text, '+', &new[change.new.clone()]);
            next_old_line = change.old.end;
        }
        push_lines(&mut text, ' ', &old[next_old_line..old_lines.end]);
    }
    text
}

/// A range of lines as a hunk's `@@` line gives it.
fn format_range(lines: &Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn push_lines(text: &mut String, mark: char, lines: &[&str]) {
    for line in lines {
        text.push(mark);
        text.push_str(line);
        text.push('\n');
    }
}

impl<'a> Matcher<'a> {
    fn new(old: &'a [&'a str], new: &'a [&'a str]) -> Self {
        let mut positions: HashMap<_, Vec<_>> = HashMap::new();
        for (index, line) in new.iter().enumerate() {
            positions.entry(*line).or_default().push(index);
        }
        if new.len() >= MIN_LINES_TO_SKIP_COMMON {
            positions.retain(|_, new_indexes| new_indexes.len() <= new.len() / 100 + 1);
        }
        Self { old, new, positions, steps: 0 }
    }

    /// The spans in which the two texts have no line in common, in order.
    fn changes(mut self) -> Vec<Span> {
        let mut changes = Vec::new();
        let mut pending = vec![Span { old: 0..self.old.len(), new: 0..self.new.len() }];
        while let Some(span) = pending.pop() {
            let common = self.longest_common_run(&span);
            if !common.old.is_empty() {
                pending.push(Span { old: common.old.end..span.old.end, new: common.new.end..span.new.end });
                pending.push(Span { old: span.old.start..common.old.start, new: span.new.start..common.new.start });
            } else if !span.old.is_empty() || !span.new.is_empty() {
                changes.push(span);
            }
        }
        changes
    }

    /// Finds the longest run of equal lines within a span. Of several that are equally long, it takes the earliest.
    fn longest_common_run(&mut self, within: &Span) -> Span {
        let mut best = Span { old: within.old.start..within.old.start, new: within.new.start..within.new.start };
        // The lengths of the runs that end at the previous old line. The key is the new line that would continue the
        // run.
        let mut previous_runs = HashMap::new();
        for old_index in within.old.clone() {
            let new_indexes = self.positions.get(self.old[old_index]).map_or(&[][..], Vec::as_slice);
            self.steps += 1 + new_indexes.len();
            if self.steps > MAX_STEPS {
                break;
            }
            let mut current_runs = HashMap::new();
            for &new_index in new_indexes.iter().filter(|index| within.new.contains(index)) {
                let length = previous_runs.get(&new_index).unwrap_or(&0) + 1;
                current_runs.insert(new_index + 1, length);
                if length > best.old.len() {
                    best =
                        Span { old: old_index + 1 - length..old_index + 1, new: new_index + 1 - length..new_index + 1 };
                }
            }
            previous_runs = current_runs;
        }
        self.extend_run(best, within)
    }

    /// Extends a run at both ends over the equal lines that were too common to be looked up.
    fn extend_run(&self, run: Span, within: &Span) -> Span {
        let is_equal = |&(old_index, new_index): &(usize, usize)| self.old[old_index] == self.new[new_index];
        let pairs_above = (within.old.start..run.old.start).rev().zip((within.new.start..run.new.start).rev());
        let pairs_below = (run.old.end..within.old.end).zip(run.new.end..within.new.end);
        let above = pairs_above.take_while(is_equal).count();
        let below = pairs_below.take_while(is_equal).count();
        Span {
            old: run.old.start - above..run.old.end + below,
            new: run.new.start - above..run.new.end + below,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(letters: &str) -> String {
        letters.chars().flat_map(|letter| [letter, '\n']).collect()
    }

    #[test]
    fn distant_changes_get_hunks_of_their_own() {
        let diff = unified(&lines("abcdefghijk"), &lines("aBcdefghijkl"));
        assert_eq!(diff, "@@ -1,5 +1,5 @@\n a\n-b\n+B\n c\n d\n e\n@@ -9,3 +9,4 @@\n i\n j\n k\n+l\n");
        assert_eq!(unified("a\n", "a\n"), "");
    }

    #[test]
    fn texts_that_are_costly_to_pair_still_give_every_change() {
        let numbered = |step: usize| (0..50_000).map(|line| format!("{}\n", line * step % 1009)).collect::<String>();
        let diff = unified(&numbered(1), &numbered(7));
        let count = |mark| diff.lines().filter(|line| line.starts_with(mark)).count();
        assert!(count('-') > 40_000);
        assert_eq!(count('-'), count('+'));
    }
}
