//! Regular expressions in Go's syntax, run by the `regex` crate.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};

use super::Table;
use super::strings::limit;
use crate::Error;
use crate::cost::{Meter, Price};
use crate::run::{Outcome, Val, fail};

/// The room in bytes for a compiled expression: enough for most, and the most for any.
const SMALL: usize = 32 << 10;
const LARGE: usize = 10 << 20;
const MAX_REPEATS: u32 = 1000;

#[derive(Debug)]
pub struct Pattern {
    source: String,
    regex: Regex,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self { source: source.to_owned(), regex: regex(source)? }))
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// A literal was compiled with its expression. Any other string is compiled now, at a price.
    fn of(value: &Val, meter: &Meter) -> Result<Arc<Self>, Error> {
        if let Val::Pattern(pattern) = value {
            return Ok(pattern.clone());
        }
        let source = value.text()?;
        if let Some(last) = meter.pattern.borrow().as_ref().filter(|last| last.source == source) {
            return Ok(last.clone());
        }
        meter.work(SMALL / 4 + 256 * source.len())?;
        let regex =
            build(source, SMALL).or_else(|_| meter.work(LARGE / 4).and_then(|()| regex(source).map_err(fail)))?;
        Ok(meter.pattern.borrow_mut().insert(Arc::new(Self { source: source.to_owned(), regex })).clone())
    }
}

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Match, "string:matches(string) bool", matches);
    table.priced(Price::Match, "matches(string, string) bool", matches);
    table.priced(Price::Find, "string:find(string) string", |m, a| {
        m.text(Pattern::of(&a[1], m)?.regex.find(a[0].text()?).map_or("", |found| found.as_str()))
    });
    table.priced(Price::Find, "string:findAll(string) list<string>", find_all);
    table.priced(Price::Find, "string:findAll(string, int) list<string>", find_all);
}

fn matches<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    Ok(Pattern::of(&arguments[1], meter)?.regex.is_match(arguments[0].text()?).into())
}

fn find_all<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let (pattern, text) = (Pattern::of(&arguments[1], meter)?, arguments[0].text()?);
    // Each search may read to the text's end before it settles on a short match.
    let each = |found: regex::Match| {
        meter.read(512 + (text.len() - found.end()) / 4).and_then(|()| meter.text(found.as_str()))
    };
    Ok(pattern.regex.find_iter(text).take(limit(arguments.get(2))?).map(each).collect::<Result<Vec<_>, _>>()?.into())
}

/// Compiles a regular expression that is written for Go.
pub fn regex(source: &str) -> Result<Regex, String> {
    build(source, LARGE)
}

fn build(source: &str, room: usize) -> Result<Regex, String> {
    let built = translate(source).and_then(|ours| {
        // The crate's message shows the translated text, and ends with a line that gives the cause.
        let cause = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        RegexBuilder::new(&ours).octal(true).size_limit(room).build().map_err(cause)
    });
    built.map_err(|cause| format!("error parsing regexp: {cause}"))
}

/// In Go, `\d` and its like are ASCII, classes neither nest nor combine, and a stray brace is a letter.
fn translate(source: &str) -> Result<String, String> {
    let (mut out, mut rest, mut repeated) = (String::new(), source, false);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        let count = if next == '{' { repeats(rest) } else { None };
        let follows_repeat = std::mem::replace(&mut repeated, count.is_some() || matches!(next, '*' | '+' | '?'));
        match next {
            _ if count > Some(MAX_REPEATS) => return Err("invalid repeat count".into()),
            _ if repeated && follows_repeat => return Err("invalid nested repetition operator".into()),
            _ if repeated => {
                let end = count.and_then(|_| rest.find('}')).map_or(0, |brace| brace + 1);
                let (tail, after) = rest.split_at(end + usize::from(rest[end..].starts_with('?')));
                out.push(next);
                out += tail;
                rest = after;
            }
            '(' if rest.starts_with('?') => {
                rest = &rest[1..];
                let after_flags = rest.trim_start_matches(['i', 'm', 's', 'U', '-']);
                if !(after_flags.starts_with([':', ')']) || rest.starts_with(['P', '<'])) {
                    return Err("invalid or unsupported Perl syntax".into());
                }
                out += "(?";
            }
            '\\' => out += &escape(&mut rest)?,
            '[' => out += &class(&mut rest)?,
            '{' => out += r"\{",
            _ => out.push(next),
        }
    }
    Ok(out)
}

/// The largest count in `2}`, `2,}` or `2,5}`.
fn repeats(rest: &str) -> Option<u32> {
    let (counts, after) = rest.split_at(rest.find(|each: char| !each.is_ascii_digit() && each != ',')?);
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    let most = if most.is_empty() { 0 } else { most.parse().ok()? };
    after.starts_with('}').then_some(least.parse::<u32>().ok()?.max(most))
}

/// What follows a backslash.
fn escape(rest: &mut &str) -> Result<String, String> {
    let next = rest.chars().next().ok_or("trailing backslash at end of expression")?;
    *rest = &rest[next.len_utf8()..];
    let negation = if next.is_ascii_uppercase() { "^" } else { "" };
    Ok(match next {
        'd' | 'D' => format!("[{negation}0-9]"),
        'w' | 'W' => format!("[{negation}0-9A-Za-z_]"),
        's' | 'S' => format!(r"[{negation}\t\n\f\r ]"),
        'b' | 'B' => format!(r"(?-u:\{next})"),
        'Q' => {
            let (literal, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            *rest = after;
            regex::escape(literal)
        }
        'p' | 'P' | 'x' if rest.starts_with('{') => {
            let (name, after) = rest[1..].split_once('}').ok_or("invalid character class range")?;
            *rest = after;
            match name.strip_prefix('^') {
                Some(name) => format!(r"[^\{next}{{{name}}}]"),
                None => format!(r"\{next}{{{name}}}"),
            }
        }
        'u' | 'U' | '8' | '9' => return Err(format!(r"invalid escape sequence: `\{next}`")),
        '1'..='7' if !rest.starts_with(|each| ('0'..='7').contains(&each)) => {
            return Err(format!(r"invalid escape sequence: `\{next}`"));
        }
        '<' | '>' => next.into(),
        _ => format!(r"\{next}"),
    })
}

/// What follows an opening square bracket.
fn class(rest: &mut &str) -> Result<String, String> {
    let negated = rest.starts_with('^');
    *rest = &rest[usize::from(negated)..];
    let mut members = String::new();
    while members.is_empty() || !rest.starts_with(']') {
        let first = class_member(rest)?;
        members += &first;
        let is_set = first.starts_with('[') || first.starts_with(r"\p") || first.starts_with(r"\P");
        if !is_set && let Some(after) = rest.strip_prefix('-').filter(|after| !after.starts_with(']')) {
            *rest = after;
            members.extend(["-", &class_member(rest)?]);
        }
    }
    *rest = &rest[1..];
    Ok(format!("[{}{members}]", if negated { "^" } else { "" }))
}

fn class_member(rest: &mut &str) -> Result<String, String> {
    let next = rest.chars().next().ok_or("missing closing ]")?;
    *rest = &rest[next.len_utf8()..];
    let name = rest
        .strip_prefix(':')
        .map(|name| name.split_at(name.bytes().take_while(|byte| byte.is_ascii_lowercase() || *byte == b'^').count()));
    match name {
        Some((name, after)) if next == '[' && after.starts_with(":]") => {
            *rest = &after[2..];
            Ok(format!("[:{name}:]"))
        }
        _ if next == '\\' => escape(rest),
        _ => Ok(regex::escape(next.encode_utf8(&mut [0; 4]))),
    }
}

#[test]
fn what_go_refuses_is_refused() {
    for source in ["a**", "a+*", "a*??", "a{2}{3}", "a{2}+", "a{1001}", "(?x)a", "(?=a)"] {
        assert!(regex(source).is_err(), "{source}");
    }
    for source in ["a*?", "a{1,2}?", "(a*)*", r"\**a", "[*]*a", "(?i)A", "(?s-i:a)+", "(?P<n>a)?", "a{*"] {
        assert!(regex(source).unwrap().is_match("a"), "{source}");
    }
}
