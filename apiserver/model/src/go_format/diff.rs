//! Unified diffs with the hunks that upstream shows.
//!
//! Lines are paired by the Ratcliff and Obershelp method: the longest common run first, then the same on both sides of
//! it. A shortest diff, as the usual crates make, pairs other lines wherever brackets repeat.

use std::collections::HashMap;
use std::ops::Range;

const CONTEXT_LINES: usize = 3;
/// From this length on, a line that makes up over a hundredth of the new text cannot begin a match.
const MIN_LINES_TO_SKIP_COMMON: usize = 200;
/// How many lines one diff may visit. What is unpaired by then is shown as replaced.
const MAX_STEPS: usize = 2_000_000;

/// A range of lines in each of the two texts.
#[derive(Clone)]
struct Span {
    old: Range<usize>,
    new: Range<usize>,
}

struct Matcher<'a> {
    old: &'a [&'a str],
    new: &'a [&'a str],
    /// Where each line occurs in the new text.
    positions: HashMap<&'a str, Vec<usize>>,
    steps: usize,
}

pub fn unified(old: &str, new: &str) -> String {
    let old: Vec<_> = old.lines().collect();
    let new: Vec<_> = new.lines().collect();
    let changes = Matcher::new(&old, &new).changes();
    let mut text = String::new();
    for hunk in changes.chunk_by(|one, next| next.old.start - one.old.end <= 2 * CONTEXT_LINES) {
        let first = &hunk[0];
        let last = &hunk[hunk.len() - 1];
        let before = first.old.start.min(CONTEXT_LINES);
        let after = (old.len() - last.old.end).min(CONTEXT_LINES);
        let old_lines = first.old.start - before..last.old.end + after;
        let new_lines = first.new.start - before..last.new.end + after;
        text += &format!("@@ -{} +{} @@\n", heading(&old_lines), heading(&new_lines));
        let mut written = old_lines.start;
        for change in hunk {
            push_lines(&mut text, ' ', &old[written..change.old.start]);
            push_lines(&mut text, '-', &old[change.old.clone()]);
            push_lines(&mut text, '+', &new[change.new.clone()]);
            written = change.old.end;
        }
        push_lines(&mut text, ' ', &old[written..old_lines.end]);
    }
    text
}

fn heading(lines: &Range<usize>) -> String {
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
            positions.retain(|_, places| places.len() <= new.len() / 100 + 1);
        }
        Self { old, new, positions, steps: 0 }
    }

    /// The spans that have no line in common, in order.
    fn changes(mut self) -> Vec<Span> {
        let mut changes = Vec::new();
        let mut pending = vec![Span { old: 0..self.old.len(), new: 0..self.new.len() }];
        while let Some(span) = pending.pop() {
            let common = self.longest_run(&span);
            if !common.old.is_empty() {
                pending.push(Span { old: common.old.end..span.old.end, new: common.new.end..span.new.end });
                pending.push(Span { old: span.old.start..common.old.start, new: span.new.start..common.new.start });
            } else if !span.old.is_empty() || !span.new.is_empty() {
                changes.push(span);
            }
        }
        changes
    }

    /// Of runs that are equally long, the earliest.
    fn longest_run(&mut self, within: &Span) -> Span {
        let mut best = Span { old: within.old.start..within.old.start, new: within.new.start..within.new.start };
        // The length of each run that reaches the previous old line, by the new line after its end.
        let mut runs = HashMap::new();
        for old_index in within.old.clone() {
            let places = self.positions.get(self.old[old_index]).map_or(&[][..], Vec::as_slice);
            self.steps += 1 + places.len();
            if self.steps > MAX_STEPS {
                break;
            }
            let mut longer = HashMap::new();
            for &new_index in places.iter().filter(|index| within.new.contains(index)) {
                let length = runs.get(&new_index).unwrap_or(&0) + 1;
                longer.insert(new_index + 1, length);
                if length > best.old.len() {
                    best =
                        Span { old: old_index + 1 - length..old_index + 1, new: new_index + 1 - length..new_index + 1 };
                }
            }
            runs = longer;
        }
        self.widen(best, within)
    }

    /// Takes in the equal lines at both ends that were too common to be looked up.
    fn widen(&self, run: Span, within: &Span) -> Span {
        let is_equal = |(old, new): &(usize, usize)| self.old[*old] == self.new[*new];
        let above = (within.old.start..run.old.start).rev().zip((within.new.start..run.new.start).rev());
        let above = above.take_while(is_equal).count();
        let below = (run.old.end..within.old.end).zip(run.new.end..within.new.end).take_while(is_equal).count();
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
