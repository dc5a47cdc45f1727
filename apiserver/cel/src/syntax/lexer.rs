//! Splits an expression into identifiers, symbols and literals, and drops white space and comments.

use super::Issue;
use crate::eval::Val;

/// The operators and the punctuation. A symbol comes before any shorter symbol that it begins with.
const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "(", ")", "[", "]", "{", "}", ".", ",", "?", ":", "+", "-", "*", "/",
    "%", "!",
];

#[derive(Debug)]
pub struct Token<'s> {
    pub kind: TokenKind,
    /// The token as it is written, with any quotes.
    pub text: &'s str,
    pub offset: usize,
}

#[derive(Debug)]
pub enum TokenKind {
    Identifier,
    /// One of [`SYMBOLS`], or `in`.
    Symbol,
    /// The magnitude of an `int`. Whether it fits 64 bits depends on the sign before it, which is another token.
    Int(u64),
    /// Any other literal.
    Literal(Val<'static>),
}

#[derive(Debug, thiserror::Error)]
enum LexError {
    #[error("Syntax error: token recognition error at: '{}'", .0.replace('\n', r"\n"))]
    Unrecognized(String),
    #[error("invalid {0} literal")]
    InvalidNumber(&'static str),
}

/// A token's kind and its length in bytes.
type Lexed = Result<(TokenKind, usize), LexError>;

pub fn tokenize(source: &str) -> Result<Vec<Token<'_>>, Issue> {
    let mut tokens = Vec::new();
    let mut rest = source;
    loop {
        rest = rest.trim_ascii_start();
        if rest.is_empty() {
            return Ok(tokens);
        }
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, next_line)| next_line);
            continue;
        }
        let offset = source.len() - rest.len();
        let (kind, length) = lex_token(rest).map_err(|error| Issue::new(offset, error.to_string()))?;
        tokens.push(Token { kind, text: &rest[..length], offset });
        rest = &rest[length..];
    }
}

/// Reads the token with which `text` begins.
fn lex_token(text: &str) -> Lexed {
    let is_number = text.strip_prefix('.').unwrap_or(text).starts_with(|first: char| first.is_ascii_digit());
    if is_number {
        return lex_number(text);
    }

    let (word, after_word) = text.split_at(count_leading(text, |byte| byte.is_ascii_alphanumeric() || *byte == b'_'));
    if after_word.starts_with(['"', '\''])
        && let Some(style) = QuotedStyle::from_prefix(word)
    {
        return match lex_quoted(after_word, style) {
            Some((value, length)) => Ok((TokenKind::Literal(value), word.len() + length)),
            None => Err(LexError::Unrecognized(broken_string(after_word).to_owned())),
        };
    }

    let kind = match word {
        "" => return lex_symbol(text),
        "true" => TokenKind::Literal(Val::Bool(true)),
        "false" => TokenKind::Literal(Val::Bool(false)),
        "null" => TokenKind::Literal(Val::Null),
        "in" => TokenKind::Symbol,
        _ => TokenKind::Identifier,
    };
    Ok((kind, word.len()))
}

fn lex_symbol(text: &str) -> Lexed {
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
        return Ok((TokenKind::Symbol, symbol.len()));
    }
    // Upstream shows the first half of `==`, `&&` or `||` together with the character after it.
    let shown_characters = if text.starts_with(['=', '&', '|']) { 2 } else { 1 };
    Err(LexError::Unrecognized(text.chars().take(shown_characters).collect()))
}

fn lex_number(text: &str) -> Lexed {
    if let Some(after_prefix) = text.strip_prefix("0x") {
        let digit_count = count_leading(after_prefix, u8::is_ascii_hexdigit);
        return lex_integer(text, "0x".len(), digit_count, 16);
    }

    let digit_count = count_leading(text, u8::is_ascii_digit);
    let fraction_end = digit_count + number_part_length(&text[digit_count..], &["."]);
    let end = fraction_end + number_part_length(&text[fraction_end..], &["e", "E", "e+", "E+", "e-", "E-"]);
    if end == digit_count {
        return lex_integer(text, 0, digit_count, 10);
    }
    match text[..end].parse::<f64>() {
        Ok(value) if value.is_finite() => Ok((TokenKind::Literal(Val::Double(value)), end)),
        _ => Err(LexError::InvalidNumber("double")),
    }
}

/// Reads an integer whose digits follow a prefix of `prefix_length` bytes. With the suffix `u`, it is a `uint`.
fn lex_integer(text: &str, prefix_length: usize, digit_count: usize, radix: u32) -> Lexed {
    let end = prefix_length + digit_count;
    let magnitude = u64::from_str_radix(&text[prefix_length..end], radix);
    if text[end..].starts_with(['u', 'U']) {
        let value = magnitude.map_err(|_| LexError::InvalidNumber("uint"))?;
        return Ok((TokenKind::Literal(Val::Uint(value)), end + 1));
    }
    Ok((TokenKind::Int(magnitude.map_err(|_| LexError::InvalidNumber("int"))?), end))
}

/// The length of a fraction or an exponent, which is one of `markers` and at least one digit. It is zero if `text` does
/// not begin with such a part.
fn number_part_length(text: &str, markers: &[&str]) -> usize {
    for marker in markers {
        let digit_count = text.strip_prefix(marker).map_or(0, |rest| count_leading(rest, u8::is_ascii_digit));
        if digit_count > 0 {
            return marker.len() + digit_count;
        }
    }
    0
}

fn count_leading(text: &str, matches: impl Fn(&u8) -> bool) -> usize {
    text.bytes().take_while(matches).count()
}

/// What the letters before a quote say about the literal.
#[derive(Clone, Copy)]
struct QuotedStyle {
    /// With `r`, a backslash is an ordinary character.
    is_raw: bool,
    /// With `b`, the literal is bytes instead of a string.
    is_bytes: bool,
}

impl QuotedStyle {
    fn from_prefix(prefix: &str) -> Option<Self> {
        let is_valid = ["", "r", "b", "br"].iter().any(|valid| valid.eq_ignore_ascii_case(prefix));
        is_valid.then_some(Self { is_raw: prefix.contains(['r', 'R']), is_bytes: prefix.contains(['b', 'B']) })
    }
}

/// Reads the string or bytes with whose opening quote `text` begins, and gives the value and the literal's length.
fn lex_quoted(text: &str, style: QuotedStyle) -> Option<(Val<'static>, usize)> {
    let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| text.starts_with(quote))?;
    let is_multi_line = quote.len() == 3;
    let push_character =
        |content: &mut Vec<u8>, character: char| content.extend(character.encode_utf8(&mut [0; 4]).bytes());

    let mut content = Vec::new();
    let mut rest = &text[quote.len()..];
    while !rest.starts_with(quote) {
        let character = rest.chars().next()?;
        rest = &rest[character.len_utf8()..];
        match character {
            '\n' | '\r' if !is_multi_line => return None,
            // Every kind of line end becomes a line feed.
            '\r' => {
                rest = rest.strip_prefix('\n').unwrap_or(rest);
                content.push(b'\n');
            }
            '\\' if !style.is_raw => {
                let is_unicode_escape = rest.starts_with(['u', 'U']);
                let (code, length) = read_escape(rest)?;
                rest = &rest[length..];
                if !style.is_bytes {
                    push_character(&mut content, char::from_u32(code)?);
                } else if is_unicode_escape {
                    return None;
                } else {
                    content.push(u8::try_from(code).ok()?);
                }
            }
            _ => push_character(&mut content, character),
        }
    }

    let value = if style.is_bytes {
        Val::Bytes(content.into())
    } else {
        String::from_utf8(content).ok()?.into()
    };
    Some((value, text.len() - rest.len() + quote.len()))
}

/// Reads what follows a backslash, and gives the code that it stands for and its length.
fn read_escape(text: &str) -> Option<(u32, usize)> {
    let read_digits = |start, end, radix| {
        let digits: &str = text.get(start..end)?;
        // `from_str_radix` would accept a sign.
        if digits.starts_with('+') {
            return None;
        }
        Some((u32::from_str_radix(digits, radix).ok()?, end))
    };
    let character = match text.chars().next()? {
        'x' | 'X' => return read_digits(1, 3, 16),
        'u' => return read_digits(1, 5, 16),
        'U' => return read_digits(1, 9, 16),
        '0'..='3' => return read_digits(0, 3, 8),
        'a' => '\x07',
        'b' => '\x08',
        't' => '\t',
        'n' => '\n',
        'v' => '\x0b',
        'f' => '\x0c',
        'r' => '\r',
        itself @ ('\\' | '\'' | '"' | '`' | '?') => itself,
        _ => return None,
    };
    Some((character.into(), 1))
}

/// The part of an unreadable string that an error shows: up to its first invalid escape, or to the end of its line.
fn broken_string(text: &str) -> &str {
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        if character == '\n' {
            return &text[..=offset];
        }
        if character == '\\'
            && let Some((offset, escaped)) = characters.next()
            && read_escape(&text[offset..]).is_none()
        {
            return &text[..offset + escaped.len_utf8()];
        }
    }
    text
}
