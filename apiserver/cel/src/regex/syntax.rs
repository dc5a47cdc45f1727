//! Reads Go's syntax. Groups leave no trace in the tree, since nothing here asks what they captured.

use std::collections::HashMap;

use regex_syntax::hir::{ClassUnicode, Look};

use super::classes::{self, STEPS_PER_RANGE};
use super::{Effort, RegexError};

/// For one count, and for the product of counts that nest.
const MAX_REPEATS: u32 = 1000;
/// Compiling recurses this far.
const MAX_HEIGHT: usize = 250;
const STEPS_PER_ITEM: usize = 64;

const BAD_COUNT: &str = "invalid repeat count";
const BAD_ESCAPE: &str = "invalid escape sequence";
const BAD_RANGE: &str = "invalid character class range";

type Parsed<T> = Result<T, RegexError>;

pub(super) struct Node {
    pub shape: Shape,
    height: usize,
    /// The largest product of counts within it.
    copies: u32,
}

pub(super) enum Shape {
    /// One character of the set with this index.
    Set(usize),
    Look(Look),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    Repeat {
        of: Box<Node>,
        min: u32,
        max: Option<u32>,
        greedy: bool,
    },
}

impl Node {
    fn leaf(shape: Shape) -> Self {
        Self { shape, height: 1, copies: 1 }
    }

    fn join(shape: fn(Vec<Self>) -> Shape, mut nodes: Vec<Self>) -> Self {
        if nodes.len() == 1 {
            return nodes.remove(0);
        }
        let height = 1 + nodes.iter().map(|node| node.height).max().unwrap_or(0);
        let copies = nodes.iter().map(|node| node.copies).max().unwrap_or(1);
        Self { shape: shape(nodes), height, copies }
    }
}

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
    alternatives: Vec<Node>,
    sequence: Vec<Node>,
}

impl Group {
    fn end_alternative(&mut self) {
        self.alternatives.push(Node::join(Shape::Sequence, std::mem::take(&mut self.sequence)));
    }

    fn finish(mut self) -> Node {
        self.end_alternative();
        Node::join(Shape::Choice, self.alternatives)
    }
}

struct Parser<'s, 'e> {
    source: &'s str,
    rest: &'s str,
    group: Group,
    outer_groups: Vec<Group>,
    /// Each distinct set, as its ranges, with its index.
    indexes: HashMap<Vec<(char, char)>, usize>,
    sets: Vec<ClassUnicode>,
    effort: &'e mut Effort<'s>,
}

/// The tree, and the sets that it refers to.
pub(super) fn parse<'s>(source: &'s str, effort: &mut Effort<'s>) -> Parsed<(Node, Vec<ClassUnicode>)> {
    let mut parser = Parser {
        source,
        rest: source,
        group: Group::default(),
        outer_groups: Vec::new(),
        indexes: HashMap::new(),
        sets: Vec::new(),
        effort,
    };
    let mut last_repeat = None;
    while !parser.rest.is_empty() {
        parser.effort.spend(STEPS_PER_ITEM)?;
        let start = parser.rest;
        if let Some((min, max)) = parser.counts()? {
            parser.repeat(min, max, start, last_repeat)?;
            last_repeat = Some(start);
        } else {
            parser.item()?;
            last_repeat = None;
        }
    }
    if !parser.outer_groups.is_empty() {
        return Err(RegexError::new("missing closing )", source));
    }
    Ok((parser.group.finish(), parser.sets))
}

impl<'s> Parser<'s, '_> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn take(&mut self, prefix: &str) -> bool {
        let Some(after) = self.rest.strip_prefix(prefix) else {
            return false;
        };
        self.rest = after;
        true
    }

    /// An error about what has been read since `rest` was `start`.
    fn error(&self, what: &'static str, start: &str) -> RegexError {
        RegexError::new(what, &start[..start.len() - self.rest.len()])
    }

    fn push(&mut self, node: Node) -> Parsed<()> {
        if node.height > MAX_HEIGHT {
            return Err(RegexError::new("expression nests too deeply", self.source));
        }
        self.group.sequence.push(node);
        Ok(())
    }

    fn push_look(&mut self, look: Look) -> Parsed<()> {
        self.push(Node::leaf(Shape::Look(look)))
    }

    fn push_set(&mut self, set: ClassUnicode) -> Parsed<()> {
        let ranges = set.iter().map(|range| (range.start(), range.end())).collect();
        let index = *self.indexes.entry(ranges).or_insert(self.sets.len());
        if index == self.sets.len() {
            self.sets.push(set);
        }
        self.push(Node::leaf(Shape::Set(index)))
    }

    fn push_character(&mut self, code: u32) -> Parsed<()> {
        let set = self.adjust(classes::range(code, code), false)?;
        self.push_set(set)
    }

    /// Adds the other cases if the flags say so, and only then negates.
    fn adjust(&mut self, mut set: ClassUnicode, negated: bool) -> Parsed<ClassUnicode> {
        self.effort.spend(STEPS_PER_RANGE * set.ranges().len())?;
        if self.group.flags.ignores_case {
            self.effort.spend(set.iter().map(|range| range.len()).sum())?;
            set.case_fold_simple();
        }
        if negated {
            set.negate();
        }
        Ok(set)
    }

    /// Reads an operator of repetition. A brace that begins none is an ordinary character.
    fn counts(&mut self) -> Parsed<Option<(u32, Option<u32>)>> {
        let start = self.rest;
        for (operator, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(operator) {
                return Ok(Some(counts));
            }
        }
        let Some((min, max, after)) = start.strip_prefix('{').and_then(braced_counts) else {
            return Ok(None);
        };
        self.rest = after;
        if min > MAX_REPEATS || max.is_some_and(|max| max > MAX_REPEATS || max < min) {
            return Err(self.error(BAD_COUNT, start));
        }
        Ok(Some((min, max)))
    }

    /// `start` is where the operator begins, and `last_repeat` where one just before it does.
    fn repeat(&mut self, min: u32, max: Option<u32>, start: &str, last_repeat: Option<&str>) -> Parsed<()> {
        let greedy = self.take("?") == self.group.flags.ungreedy;
        if let Some(earlier) = last_repeat {
            return Err(self.error("invalid nested repetition operator", earlier));
        }
        let Some(of) = self.group.sequence.pop() else {
            return Err(self.error("missing argument to repetition operator", start));
        };
        let copies = if max == Some(0) { 1 } else { of.copies * max.unwrap_or(min).max(1) };
        if copies > MAX_REPEATS {
            return Err(self.error(BAD_COUNT, start));
        }
        self.push(Node { height: of.height + 1, copies, shape: Shape::Repeat { of: Box::new(of), min, max, greedy } })
    }

    fn item(&mut self) -> Parsed<()> {
        let start = self.rest;
        let flags = self.group.flags;
        if let Some(set) = self.named_class()? {
            return self.push_set(set);
        }
        match self.next() {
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
            Some('[') => self.bracketed_class(start),
            Some('\\') => self.escaped_item(start),
            Some(other) => self.push_character(other.into()),
        }
    }

    fn escaped_item(&mut self, start: &'s str) -> Parsed<()> {
        let looks = [("A", Look::Start), ("z", Look::End), ("b", Look::WordAscii), ("B", Look::WordAsciiNegate)];
        for (letter, look) in looks {
            if self.take(letter) {
                return self.push_look(look);
            }
        }
        if self.take("Q") {
            let (literal, after) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            self.rest = after;
            self.effort.spend(STEPS_PER_ITEM * literal.len())?;
            return literal.chars().try_for_each(|character| self.push_character(character.into()));
        }
        let code = self.escaped_character(start)?;
        self.push_character(code)
    }

    fn open_group(&mut self, start: &str) -> Parsed<()> {
        let mut flags = self.group.flags;
        if self.take("?P<") || self.take("?<") {
            let (name, after) = self.rest.split_once('>').unwrap_or(("", ""));
            self.rest = after;
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(self.error("invalid named capture", start));
            }
        } else if self.take("?") && self.flags(&mut flags, start)? == ')' {
            self.group.flags = flags;
            return Ok(());
        }
        self.outer_groups.push(std::mem::replace(&mut self.group, Group { flags, ..Group::default() }));
        Ok(())
    }

    /// Reads flags such as `i-s`, and gives the `:` or `)` that ends them.
    fn flags(&mut self, flags: &mut Flags, start: &str) -> Parsed<char> {
        let mut on = true;
        let mut previous = None;
        loop {
            let next = self.next();
            match next {
                Some('i') => flags.ignores_case = on,
                Some('m') => flags.multi_line = on,
                Some('s') => flags.dot_matches_newline = on,
                Some('U') => flags.ungreedy = on,
                Some('-') if on => on = false,
                Some(end @ (':' | ')')) if previous != Some('-') => return Ok(end),
                _ => return Err(self.error("invalid or unsupported Perl syntax", start)),
            }
            previous = next;
        }
    }

    /// Reads a class such as `\d` or `\p{Greek}`, if one is next.
    fn named_class(&mut self) -> Parsed<Option<ClassUnicode>> {
        let start = self.rest;
        let Some(letter) = start.strip_prefix('\\').and_then(|after| after.chars().next()) else {
            return Ok(None);
        };
        if let Some(set) = classes::perl(letter) {
            self.rest = &start[2..];
            return self.adjust(set, letter.is_ascii_uppercase()).map(Some);
        }
        if !self.take(r"\p") && !self.take(r"\P") {
            return Ok(None);
        }
        let name = if self.take("{") {
            let (name, after) = self.rest.split_once('}').ok_or_else(|| RegexError::new(BAD_RANGE, start))?;
            self.rest = after;
            name
        } else {
            let from = self.rest;
            &from[..self.next().map_or(0, char::len_utf8)]
        };
        let set =
            classes::unicode(name.strip_prefix('^').unwrap_or(name)).ok_or_else(|| self.error(BAD_RANGE, start))?;
        self.adjust(set, (letter == 'P') != name.starts_with('^')).map(Some)
    }

    /// Reads a class such as `[:alpha:]`, if one is next.
    fn posix_class(&mut self) -> Parsed<Option<ClassUnicode>> {
        let start = self.rest;
        let Some(inside) = start.strip_prefix("[:") else { return Ok(None) };
        let Some((name, after)) = inside.split_once(":]") else {
            self.effort.spend(inside.len())?;
            return Ok(None);
        };
        self.rest = after;
        let set = classes::posix(name.strip_prefix('^').unwrap_or(name)).ok_or_else(|| self.error(BAD_RANGE, start))?;
        self.adjust(set, name.starts_with('^')).map(Some)
    }

    /// Classes neither nest nor combine, and a `]` that comes first is a member.
    fn bracketed_class(&mut self, start: &str) -> Parsed<()> {
        let negated = self.take("^");
        let mut ranges = Vec::new();
        loop {
            let member = match self.posix_class()? {
                Some(set) => set,
                None => match self.named_class()? {
                    Some(set) => set,
                    None => self.class_range(start)?,
                },
            };
            ranges.extend(member.iter());
            if self.take("]") {
                break;
            }
        }
        let mut set = ClassUnicode::new(ranges);
        if negated {
            set.negate();
        }
        self.push_set(set)
    }

    /// Reads `a` or `a-z`.
    fn class_range(&mut self, class: &str) -> Parsed<ClassUnicode> {
        let start = self.rest;
        let first = self.class_character(class)?;
        let is_range = !self.rest.starts_with("-]") && self.take("-");
        let last = if is_range { self.class_character(class)? } else { first };
        if last < first {
            return Err(self.error(BAD_RANGE, start));
        }
        self.adjust(classes::range(first, last), false)
    }

    fn class_character(&mut self, class: &str) -> Parsed<u32> {
        let start = self.rest;
        match self.next() {
            None => Err(RegexError::new("missing closing ]", class)),
            Some('\\') => self.escaped_character(start),
            Some(other) => Ok(other.into()),
        }
    }

    /// Reads what follows the backslash at `start`, and gives its code point.
    fn escaped_character(&mut self, start: &'s str) -> Parsed<u32> {
        let is_octal = |character: char| character.is_digit(8);
        let code = match self.next().ok_or_else(|| RegexError::new("trailing backslash at end of expression", ""))? {
            // One digit alone would be a reference to a group.
            '1'..='7' if !self.rest.starts_with(is_octal) => None,
            '0'..='7' => {
                let end = 1 + start[1..].chars().take(3).take_while(|each| is_octal(*each)).count();
                self.rest = &start[end..];
                u32::from_str_radix(&start[1..end], 8).ok()
            }
            'x' => self.hexadecimal(),
            'a' => Some(0x07),
            't' => Some(0x09),
            'n' => Some(0x0A),
            'v' => Some(0x0B),
            'f' => Some(0x0C),
            'r' => Some(0x0D),
            sign if sign.is_ascii() && !sign.is_ascii_alphanumeric() => Some(sign.into()),
            _ => None,
        };
        code.ok_or_else(|| self.error(BAD_ESCAPE, start))
    }

    /// Two digits, or any number of them in braces.
    fn hexadecimal(&mut self) -> Option<u32> {
        if !self.take("{") {
            let digits = [self.next()?, self.next()?];
            return Some(16 * digits[0].to_digit(16)? + digits[1].to_digit(16)?);
        }
        let mut code = self.next()?.to_digit(16)?;
        while !self.take("}") {
            code = 16 * code + self.next()?.to_digit(16)?;
            if code > char::MAX.into() {
                return None;
            }
        }
        Some(code)
    }
}

/// The counts in `2}`, `2,}` or `2,5}`, and what follows.
fn braced_counts(text: &str) -> Option<(u32, Option<u32>, &str)> {
    let (min, rest) = count(text)?;
    let (max, rest) = match rest.strip_prefix(',') {
        None => (Some(min), rest),
        Some(open) if open.starts_with('}') => (None, open),
        Some(bounded) => count(bounded).map(|(max, rest)| (Some(max), rest))?,
    };
    Some((min, max, rest.strip_prefix('}')?))
}

/// A number with no leading zero, and what follows.
fn count(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    match digits.as_bytes() {
        [] | [b'0', _, ..] => None,
        _ => Some((digits.parse().unwrap_or(u32::MAX), rest)),
    }
}
