//! Parses the syntax of Go's `regexp` package, and refuses what Go refuses, with the same messages.
//!
//! The parser keeps its open groups on a stack of its own, so it does not recurse. Many of its methods take `start`,
//! which is what `rest` was when the current construct began. An error quotes the text from there.

use std::collections::HashMap;

use regex_syntax::hir::{ClassUnicode, Look};

use super::classes::{self, STEPS_PER_RANGE};
use super::tree::{Counts, Node, NodeKind};
use super::{RegexError, StepBudget};

/// The limit for one repeat count, and for the product of counts that are nested.
const MAX_REPEATS: u32 = 1000;
/// The limit on the height of the tree. Compiling recurses this far.
const MAX_HEIGHT: usize = 250;
/// What it costs to parse and hold one item, such as a character or a parenthesis.
const STEPS_PER_ITEM: usize = 64;

const INVALID_COUNT: &str = "invalid repeat count";
const INVALID_ESCAPE: &str = "invalid escape sequence";
const INVALID_RANGE: &str = "invalid character class range";

type Parsed<T> = Result<T, RegexError>;

/// The flags `i`, `m`, `s` and `U`.
#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    multi_line: bool,
    dot_matches_newline: bool,
    ungreedy: bool,
}

/// What has been read within one pair of parentheses.
#[derive(Default)]
struct Group {
    flags: Flags,
    /// The alternatives that a `|` has ended.
    alternatives: Vec<Node>,
    /// The items of the current alternative.
    sequence: Vec<Node>,
}

impl Group {
    fn end_alternative(&mut self) {
        self.alternatives.push(Node::join(NodeKind::Concatenation, std::mem::take(&mut self.sequence)));
    }

    fn finish(mut self) -> Node {
        self.end_alternative();
        Node::join(NodeKind::Alternation, self.alternatives)
    }
}

struct Parser<'s, 'e> {
    source: &'s str,
    /// The part of `source` that has not been read yet.
    rest: &'s str,
    /// The innermost open group. The whole expression counts as a group.
    group: Group,
    outer_groups: Vec<Group>,
    /// The index in `sets` of each distinct set, by its ranges.
    set_indexes: HashMap<Vec<(char, char)>, usize>,
    sets: Vec<ClassUnicode>,
    budget: &'e mut StepBudget<'s>,
}

/// Returns the tree, and the sets of characters that it refers to by index.
pub(super) fn parse<'s>(source: &'s str, budget: &mut StepBudget<'s>) -> Parsed<(Node, Vec<ClassUnicode>)> {
    let mut parser = Parser {
        source,
        rest: source,
        group: Group::default(),
        outer_groups: Vec::new(),
        set_indexes: HashMap::new(),
        sets: Vec::new(),
        budget,
    };
    let mut previous_repeat = None;
    while !parser.rest.is_empty() {
        parser.budget.spend(STEPS_PER_ITEM)?;
        let start = parser.rest;
        if let Some(counts) = parser.parse_repeat_counts()? {
            parser.apply_repeat(counts, start, previous_repeat)?;
            previous_repeat = Some(start);
        } else {
            parser.parse_item()?;
            previous_repeat = None;
        }
    }
    if !parser.outer_groups.is_empty() {
        return Err(RegexError::new("missing closing )", source));
    }
    Ok((parser.group.finish(), parser.sets))
}

impl<'s> Parser<'s, '_> {
    fn next_character(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Consumes `prefix` if it comes next, and returns whether it did.
    fn skip(&mut self, prefix: &str) -> bool {
        let Some(after) = self.rest.strip_prefix(prefix) else {
            return false;
        };
        self.rest = after;
        true
    }

    /// An error that quotes what has been read since `start`.
    fn error(&self, problem: &'static str, start: &str) -> RegexError {
        RegexError::new(problem, &start[..start.len() - self.rest.len()])
    }

    fn push(&mut self, node: Node) -> Parsed<()> {
        if node.height > MAX_HEIGHT {
            return Err(RegexError::new("expression nests too deeply", self.source));
        }
        self.group.sequence.push(node);
        Ok(())
    }

    fn push_look(&mut self, look: Look) -> Parsed<()> {
        self.push(Node::leaf(NodeKind::Look(look)))
    }

    fn push_set(&mut self, set: ClassUnicode) -> Parsed<()> {
        let ranges = set.iter().map(|range| (range.start(), range.end())).collect();
        let index = *self.set_indexes.entry(ranges).or_insert(self.sets.len());
        if index == self.sets.len() {
            self.sets.push(set);
        }
        self.push(Node::leaf(NodeKind::Set(index)))
    }

    fn push_character(&mut self, code: u32) -> Parsed<()> {
        let set = self.fold_and_negate(classes::range(code, code), false)?;
        self.push_set(set)
    }

    /// Adds the other cases of each letter if the flags say so, and only then negates the set.
    fn fold_and_negate(&mut self, mut set: ClassUnicode, is_negated: bool) -> Parsed<ClassUnicode> {
        self.budget.spend(STEPS_PER_RANGE * set.ranges().len())?;
        if self.group.flags.ignores_case {
            self.budget.spend(set.iter().map(|range| range.len()).sum())?;
            set.case_fold_simple();
        }
        if is_negated {
            set.negate();
        }
        Ok(set)
    }

    /// Reads a repetition operator, if one comes next. A brace that does not begin one is an ordinary character.
    fn parse_repeat_counts(&mut self) -> Parsed<Option<Counts>> {
        let start = self.rest;
        let counts = if self.skip("*") {
            Counts { min: 0, max: None }
        } else if self.skip("+") {
            Counts { min: 1, max: None }
        } else if self.skip("?") {
            Counts { min: 0, max: Some(1) }
        } else if let Some((counts, after)) = start.strip_prefix('{').and_then(split_braced_counts) {
            self.rest = after;
            counts
        } else {
            return Ok(None);
        };
        if counts.min > MAX_REPEATS || counts.max.is_some_and(|max| max > MAX_REPEATS || max < counts.min) {
            return Err(self.error(INVALID_COUNT, start));
        }
        Ok(Some(counts))
    }

    /// Repeats the last item. `previous_repeat` is the start of another repetition operator directly before this one.
    fn apply_repeat(&mut self, counts: Counts, start: &str, previous_repeat: Option<&str>) -> Parsed<()> {
        // A question mark after the operator reverses the default, and so does the flag `U`.
        let greedy = self.skip("?") == self.group.flags.ungreedy;
        if let Some(previous_start) = previous_repeat {
            return Err(self.error("invalid nested repetition operator", previous_start));
        }
        let Some(operand) = self.group.sequence.pop() else {
            return Err(self.error("missing argument to repetition operator", start));
        };
        let node = Node::repeat(operand, counts, greedy);
        if node.copies > MAX_REPEATS {
            return Err(self.error(INVALID_COUNT, start));
        }
        self.push(node)
    }

    /// Reads anything but a repetition operator.
    fn parse_item(&mut self) -> Parsed<()> {
        let start = self.rest;
        let flags = self.group.flags;
        if let Some(set) = self.parse_named_class()? {
            return self.push_set(set);
        }
        match self.next_character() {
            None => Ok(()),
            Some('(') => self.open_group(start),
            Some(')') => {
                let outer = self.outer_groups.pop().ok_or_else(|| RegexError::new("unexpected )", self.source))?;
                let inner = std::mem::replace(&mut self.group, outer);
                self.push(inner.finish())
            }
            Some('|') => {
                self.group.end_alternative();
                Ok(())
            }
            Some('^') => self.push_look(if flags.multi_line { Look::StartLF } else { Look::Start }),
            Some('$') => self.push_look(if flags.multi_line { Look::EndLF } else { Look::End }),
            Some('.') => {
                let newline = u32::from('\n');
                let mut set = if flags.dot_matches_newline {
                    ClassUnicode::empty()
                } else {
                    classes::range(newline, newline)
                };
                set.negate();
                self.push_set(set)
            }
            Some('[') => self.parse_bracketed_class(start),
            Some('\\') => self.parse_escaped_item(start),
            Some(other) => self.push_character(other.into()),
        }
    }

    /// Reads what follows a backslash outside of brackets, other than a class.
    fn parse_escaped_item(&mut self, start: &'s str) -> Parsed<()> {
        let looks = [("A", Look::Start), ("z", Look::End), ("b", Look::WordAscii), ("B", Look::WordAsciiNegate)];
        for (letter, look) in looks {
            if self.skip(letter) {
                return self.push_look(look);
            }
        }
        if self.skip("Q") {
            let (literal, after) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            self.rest = after;
            self.budget.spend(STEPS_PER_ITEM * literal.len())?;
            return literal.chars().try_for_each(|character| self.push_character(character.into()));
        }
        let code = self.parse_escaped_character(start)?;
        self.push_character(code)
    }

    /// Reads what follows an opening parenthesis. `(?flags)` opens no group, and changes the flags of the current one.
    fn open_group(&mut self, start: &str) -> Parsed<()> {
        let mut flags = self.group.flags;
        if self.skip("?P<") || self.skip("?<") {
            let (name, after) = self.rest.split_once('>').unwrap_or(("", ""));
            self.rest = after;
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(self.error("invalid named capture", start));
            }
        } else if self.skip("?") && self.parse_flags(&mut flags, start)? == ')' {
            self.group.flags = flags;
            return Ok(());
        }
        self.outer_groups.push(std::mem::replace(&mut self.group, Group { flags, ..Group::default() }));
        Ok(())
    }

    /// Reads flags such as `i-s`, and returns the `:` or `)` that ends them.
    fn parse_flags(&mut self, flags: &mut Flags, start: &str) -> Parsed<char> {
        let mut is_enabling = true;
        let mut previous = None;
        loop {
            let next = self.next_character();
            match next {
                Some('i') => flags.ignores_case = is_enabling,
                Some('m') => flags.multi_line = is_enabling,
                Some('s') => flags.dot_matches_newline = is_enabling,
                Some('U') => flags.ungreedy = is_enabling,
                Some('-') if is_enabling => is_enabling = false,
                Some(end @ (':' | ')')) if previous != Some('-') => return Ok(end),
                _ => return Err(self.error("invalid or unsupported Perl syntax", start)),
            }
            previous = next;
        }
    }

    /// Reads a class such as `\d` or `\p{Greek}`, if one is next.
    fn parse_named_class(&mut self) -> Parsed<Option<ClassUnicode>> {
        let start = self.rest;
        let Some(letter) = start.strip_prefix('\\').and_then(|after| after.chars().next()) else {
            return Ok(None);
        };
        if let Some(set) = classes::perl(letter) {
            self.rest = &start[2..];
            return self.fold_and_negate(set, letter.is_ascii_uppercase()).map(Some);
        }
        if !self.skip(r"\p") && !self.skip(r"\P") {
            return Ok(None);
        }
        let name = if self.skip("{") {
            let (name, after) = self.rest.split_once('}').ok_or_else(|| RegexError::new(INVALID_RANGE, start))?;
            self.rest = after;
            name
        } else {
            let from = self.rest;
            &from[..self.next_character().map_or(0, char::len_utf8)]
        };
        let set =
            classes::unicode(name.strip_prefix('^').unwrap_or(name)).ok_or_else(|| self.error(INVALID_RANGE, start))?;
        // Both `\P` and a caret negate, so together they cancel out.
        let is_negated = (letter == 'P') != name.starts_with('^');
        self.fold_and_negate(set, is_negated).map(Some)
    }

    /// Reads a class such as `[:alpha:]`, if one is next.
    fn parse_posix_class(&mut self) -> Parsed<Option<ClassUnicode>> {
        let start = self.rest;
        let Some(inside) = start.strip_prefix("[:") else { return Ok(None) };
        let Some((name, after)) = inside.split_once(":]") else {
            // The search read to the end of the expression. Many such searches would take quadratic time.
            self.budget.spend(inside.len())?;
            return Ok(None);
        };
        self.rest = after;
        let set =
            classes::posix(name.strip_prefix('^').unwrap_or(name)).ok_or_else(|| self.error(INVALID_RANGE, start))?;
        self.fold_and_negate(set, name.starts_with('^')).map(Some)
    }

    /// Reads what follows `[`. Classes neither nest nor combine, and a `]` that comes first is a member.
    fn parse_bracketed_class(&mut self, start: &str) -> Parsed<()> {
        let is_negated = self.skip("^");
        let mut ranges = Vec::new();
        loop {
            let member = if let Some(set) = self.parse_posix_class()? {
                set
            } else if let Some(set) = self.parse_named_class()? {
                set
            } else {
                self.parse_class_range(start)?
            };
            ranges.extend(member.iter());
            if self.skip("]") {
                break;
            }
        }
        let mut set = ClassUnicode::new(ranges);
        if is_negated {
            set.negate();
        }
        self.push_set(set)
    }

    /// Reads `a` or `a-z`.
    fn parse_class_range(&mut self, class_start: &str) -> Parsed<ClassUnicode> {
        let start = self.rest;
        let first = self.parse_class_character(class_start)?;
        let is_range = !self.rest.starts_with("-]") && self.skip("-");
        let last = if is_range {
            self.parse_class_character(class_start)?
        } else {
            first
        };
        if last < first {
            return Err(self.error(INVALID_RANGE, start));
        }
        self.fold_and_negate(classes::range(first, last), false)
    }

    fn parse_class_character(&mut self, class_start: &str) -> Parsed<u32> {
        let start = self.rest;
        match self.next_character() {
            None => Err(RegexError::new("missing closing ]", class_start)),
            Some('\\') => self.parse_escaped_character(start),
            Some(other) => Ok(other.into()),
        }
    }

    /// Reads what follows the backslash at `start`, and gives its code point.
    fn parse_escaped_character(&mut self, start: &'s str) -> Parsed<u32> {
        let is_octal = |character: char| character.is_digit(8);
        let code = match self
            .next_character()
            .ok_or_else(|| RegexError::new("trailing backslash at end of expression", ""))?
        {
            // One digit alone would be a backreference, which Go does not support.
            '1'..='7' if !self.rest.starts_with(is_octal) => None,
            '0'..='7' => {
                let end = 1 + start[1..].chars().take(3).take_while(|character| is_octal(*character)).count();
                self.rest = &start[end..];
                u32::from_str_radix(&start[1..end], 8).ok()
            }
            'x' => self.parse_hex_escape(),
            'a' => Some(0x07),
            't' => Some(0x09),
            'n' => Some(0x0A),
            'v' => Some(0x0B),
            'f' => Some(0x0C),
            'r' => Some(0x0D),
            sign if sign.is_ascii() && !sign.is_ascii_alphanumeric() => Some(sign.into()),
            _ => None,
        };
        code.ok_or_else(|| self.error(INVALID_ESCAPE, start))
    }

    /// Reads what follows `\x`: two digits, or any number of digits in braces.
    fn parse_hex_escape(&mut self) -> Option<u32> {
        if !self.skip("{") {
            let high = self.next_character()?;
            let low = self.next_character()?;
            return Some(16 * high.to_digit(16)? + low.to_digit(16)?);
        }
        let mut code = self.next_character()?.to_digit(16)?;
        while !self.skip("}") {
            code = 16 * code + self.next_character()?.to_digit(16)?;
            if code > char::MAX.into() {
                return None;
            }
        }
        Some(code)
    }
}

/// Splits off the counts in `2}`, `2,}` or `2,5}`.
fn split_braced_counts(text: &str) -> Option<(Counts, &str)> {
    let (min, rest) = split_count(text)?;
    let (max, rest) = match rest.strip_prefix(',') {
        None => (Some(min), rest),
        Some(rest) if rest.starts_with('}') => (None, rest),
        Some(rest) => split_count(rest).map(|(max, rest)| (Some(max), rest))?,
    };
    Some((Counts { min, max }, rest.strip_prefix('}')?))
}

/// Splits off a number that has no leading zero. One that is too large saturates.
fn split_count(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    match digits.as_bytes() {
        [] | [b'0', _, ..] => None,
        _ => Some((digits.parse().unwrap_or(u32::MAX), rest)),
    }
}
