//! Cuts an expression into words, signs and literals.

use super::Mistake;
use crate::run::Val;

const SIGNS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "(", ")", "[", "]", "{", "}", ".", ",", "?", ":", "+", "-", "*", "/",
    "%", "!",
];

#[derive(Debug)]
pub struct Token<'s> {
    pub class: Class,
    pub text: &'s str,
    pub at: usize,
}

#[derive(Debug)]
pub enum Class {
    Word,
    Sign,
    /// Its magnitude: whether it fits depends on a sign before it.
    Int(u64),
    Literal(Val<'static>),
}

pub fn tokens(source: &str) -> Result<Vec<Token<'_>>, Mistake> {
    let mut tokens = Vec::new();
    let mut rest = source;
    loop {
        rest = rest.trim_ascii_start();
        let at = source.len() - rest.len();
        if rest.is_empty() {
            return Ok(tokens);
        } else if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
            continue;
        }
        let (class, length) = token(rest).map_err(|what| Mistake::new(at, what))?;
        tokens.push(Token { class, text: &rest[..length], at });
        rest = &rest[length..];
    }
}

fn token(rest: &str) -> Result<(Class, usize), String> {
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|first: char| first.is_ascii_digit()) {
        return number(rest);
    }
    let (word, after) = rest.split_at(run(rest, |byte| byte.is_ascii_alphanumeric() || *byte == b'_'));
    if after.starts_with(['"', '\'']) && ["", "r", "b", "br"].iter().any(|prefix| prefix.eq_ignore_ascii_case(word)) {
        let found = quoted(after, word.contains(['r', 'R']), word.contains(['b', 'B']));
        let (value, length) = found.ok_or_else(|| unrecognized(broken_string(after)))?;
        return Ok((Class::Literal(value), word.len() + length));
    }
    let class = match word {
        "" => {
            // The first half of `==`, `&&` or `||` is shown with the character after it.
            let shown = if rest.starts_with(['=', '&', '|']) { 2 } else { 1 };
            let unknown = || unrecognized(&format!("{rest:.shown$}"));
            return SIGNS
                .iter()
                .find(|sign| rest.starts_with(**sign))
                .map(|sign| (Class::Sign, sign.len()))
                .ok_or_else(unknown);
        }
        "true" | "false" => Class::Literal(Val::Bool(word == "true")),
        "null" => Class::Literal(Val::Null),
        "in" => Class::Sign,
        _ => Class::Word,
    };
    Ok((class, word.len()))
}

fn unrecognized(text: &str) -> String {
    let shown = text.replace('\n', r"\n");
    format!("Syntax error: token recognition error at: '{shown}'")
}

/// A string that cannot be read, as far as its first wrong escape or the end of its line.
fn broken_string(text: &str) -> &str {
    let mut characters = text.char_indices();
    while let Some((at, next)) = characters.next() {
        if next == '\n' {
            return &text[..=at];
        }
        if next == '\\'
            && let Some((at, escaped)) = characters.next()
            && escape(&text[at..]).is_none()
        {
            return &text[..at + escaped.len_utf8()];
        }
    }
    text
}

fn run(text: &str, wanted: impl Fn(&u8) -> bool) -> usize {
    text.bytes().take_while(wanted).count()
}

fn number(rest: &str) -> Result<(Class, usize), String> {
    let digits = |from: usize| from + run(&rest[from..], u8::is_ascii_digit);
    let (start, radix, whole) = match rest.strip_prefix("0x") {
        Some(hex) => (2, 16, 2 + run(hex, u8::is_ascii_hexdigit)),
        None => (0, 10, digits(0)),
    };
    let mut end = whole;
    for starts in [&["."][..], &["e", "E", "e+", "E+", "e-", "E-"]] {
        let mut marks = starts
            .iter()
            .filter(|mark| radix == 10 && rest[end..].starts_with(**mark))
            .map(|mark| end + mark.len());
        end = marks.find(|after| digits(*after) > *after).map_or(end, digits);
    }
    if end > whole {
        let value = rest[..end]
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())
            .ok_or("invalid double literal")?;
        return Ok((Class::Literal(Val::Double(value)), end));
    }
    let magnitude = u64::from_str_radix(&rest[start..end], radix);
    if rest[end..].starts_with(['u', 'U']) {
        return Ok((Class::Literal(Val::Uint(magnitude.map_err(|_| "invalid uint literal")?)), end + 1));
    }
    Ok((Class::Int(magnitude.map_err(|_| "invalid int literal")?), end))
}

fn quoted(text: &str, raw: bool, bytes: bool) -> Option<(Val<'static>, usize)> {
    let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| text.starts_with(quote))?;
    let mut out = Vec::new();
    let mut rest = &text[quote.len()..];
    while !rest.starts_with(quote) {
        let mut next = rest.chars().next()?;
        rest = &rest[next.len_utf8()..];
        if next == '\n' || next == '\r' {
            if quote.len() == 1 {
                return None;
            } else if next == '\r' {
                rest = rest.strip_prefix('\n').unwrap_or(rest);
            }
            next = '\n';
        } else if next == '\\' && !raw {
            if bytes && rest.starts_with(['u', 'U']) {
                return None;
            }
            let (code, length) = escape(rest)?;
            rest = &rest[length..];
            if bytes {
                out.push(u8::try_from(code).ok()?);
                continue;
            }
            next = char::from_u32(code)?;
        }
        out.extend(next.encode_utf8(&mut [0; 4]).bytes());
    }
    let value = if bytes {
        Val::Bytes(out.into())
    } else {
        String::from_utf8(out).ok()?.into()
    };
    Some((value, text.len() - rest.len() + quote.len()))
}

/// The code that follows a backslash, and how many bytes spell it.
fn escape(rest: &str) -> Option<(u32, usize)> {
    let coded = |start, end, radix| {
        let digits = rest.get(start..end).filter(|digits: &&str| !digits.starts_with('+'))?;
        Some((u32::from_str_radix(digits, radix).ok()?, end))
    };
    match rest.chars().next()? {
        'x' | 'X' => coded(1, 3, 16),
        'u' => coded(1, 5, 16),
        'U' => coded(1, 9, 16),
        '0'..='3' => coded(0, 3, 8),
        same @ ('\\' | '\'' | '"' | '`' | '?') => Some((same.into(), 1)),
        letter => "abtnvfr".find(letter).map(|place| (7 + place as u32, 1)),
    }
}
