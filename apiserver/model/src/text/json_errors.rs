//! Translates serde_json's errors into the messages of Go's JSON decoder.

use crate::DecodeError;

/// The error that Go would give for `json`, on which serde_json failed with `error`.
pub(super) fn translate(json: &[u8], error: &serde_json::Error) -> DecodeError {
    if error.is_eof() {
        return DecodeError("unexpected end of JSON input".to_owned());
    }

    // serde_json tells its kinds of syntax error apart only by their text.
    let message = error.to_string();
    let problem = message.split(" at line").next().unwrap_or_default();
    if error.is_data() {
        // The only errors of this category are those of the budget, whose text is already ours.
        return DecodeError(problem.to_owned());
    }
    if problem == "number out of range" {
        return DecodeError("json: cannot unmarshal number into Go value of type float64".to_owned());
    }

    let (before, bad_byte) = locate(json, error);
    let context = match problem {
        "recursion limit exceeded" => "exceeded max depth",
        "expected ident" => &literal_context(before),
        "expected `:`" => "after object key",
        "expected `,` or `}`" => "after object key:value pair",
        "expected `,` or `]`" => "after array element",
        "key must be a string" => "looking for beginning of object key string",
        "trailing comma" if bad_byte == b'}' => "looking for beginning of object key string",
        "trailing characters" => "after top-level value",
        "invalid escape" => "in string escape code",
        // For Go, a number ends after a leading zero, so the next digit is outside of it.
        "invalid number" if bad_byte.is_ascii_digit() => "after object key:value pair",
        "invalid number" => "in numeric literal",
        _ if problem.starts_with("control character") => "in string literal",
        _ => "looking for beginning of value",
    };
    DecodeError(format!("invalid character '{}' {context}", quote_byte(bad_byte)))
}

/// The text before the byte at which the parser stopped, and that byte.
fn locate<'a>(json: &'a [u8], error: &serde_json::Error) -> (&'a [u8], u8) {
    let earlier_lines = json.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    let consumed = earlier_lines.map(<[u8]>::len).sum::<usize>() + error.column();
    match json.get(..consumed) {
        Some([before @ .., last]) => (before, *last),
        _ => (&[], b' '),
    }
}

/// Describes a misspelt `true`, `false` or `null`. `before` ends with the part of the word that was right.
fn literal_context(before: &[u8]) -> String {
    let prefix = before.rsplit(|byte| !byte.is_ascii_lowercase()).next().unwrap_or_default();
    let literal = ["true", "false", "null"].into_iter().find(|literal| literal.as_bytes().starts_with(prefix));
    let literal = literal.unwrap_or_default();
    let expected = literal.chars().nth(prefix.len()).unwrap_or(' ');
    format!("in literal {literal} (expecting '{expected}')")
}

/// A byte as Go shows it between single quotes. Go takes a byte above ASCII as a character of Latin-1.
fn quote_byte(byte: u8) -> String {
    match byte {
        b'"' | 0xA1.. => char::from(byte).to_string(),
        _ => byte.escape_ascii().to_string(),
    }
}
