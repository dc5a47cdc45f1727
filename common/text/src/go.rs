//! Booleans, durations and URL paths as Go writes them. They appear in flags, annotations, queries and expressions.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const SECOND: i128 = 1_000_000_000;
const HOUR: i128 = 3600 * SECOND;

/// Digits of a fraction beyond these are worth less than a nanosecond in any unit.
const MAX_FRACTION_DIGITS: usize = 18;

/// The bytes that Go's `net/url` escapes in a path.
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

/// Percent-encodes a URL's path as Go's `net/url` does. Slashes stay as they are.
pub fn escape_url_path(path: &[u8]) -> String {
    percent_encode(path, ESCAPED_IN_PATHS).to_string()
}

/// Reads one of the words that Go's `strconv.ParseBool` accepts.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Why a text is not a duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    /// A number is missing or malformed.
    #[error("expected a duration such as 30s or 1h30m")]
    Malformed,
    /// A number is not followed by a unit.
    #[error("a number needs a unit, such as ms, s, m or h")]
    MissingUnit,
    /// A number is followed by something other than a unit.
    #[error("unknown unit: use ns, us, ms, s, m or h")]
    UnknownUnit,
    /// The nanoseconds do not fit in an `i64`.
    #[error("a duration cannot be longer than 292 years")]
    Overflow,
    /// A setting was given a duration below zero.
    #[error("the duration cannot be negative")]
    Negative,
}

/// Reads exactly what Go's `time.ParseDuration` accepts, such as `1h30m` or `-1.5s`, in nanoseconds.
pub fn parse_nanoseconds(text: &str) -> Result<i64, DurationError> {
    sum_terms(text, nanoseconds_in)
}

/// Reads a setting. It is a duration of Go's that is not negative, and may also count days, as in `30d`.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let nanoseconds = sum_terms(text.trim(), |unit| match unit {
        "d" => Some(24 * HOUR),
        _ => nanoseconds_in(unit),
    })?;
    u64::try_from(nanoseconds).map(Duration::from_nanos).map_err(|_| DurationError::Negative)
}

fn nanoseconds_in(unit: &str) -> Option<i128> {
    match unit {
        "ns" => Some(1),
        // The micro sign and the Greek letter are different characters.
        "us" | "\u{b5}s" | "\u{3bc}s" => Some(1000),
        "ms" => Some(1_000_000),
        "s" => Some(SECOND),
        "m" => Some(60 * SECOND),
        "h" => Some(HOUR),
        _ => None,
    }
}

/// Adds up the terms of a duration, each a number and a unit. One sign stands before them all.
fn sum_terms(text: &str, nanoseconds_in: impl Fn(&str) -> Option<i128>) -> Result<i64, DurationError> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Ok(0);
    }
    let mut total = 0_i128;
    loop {
        let (number, after_number) = split_before(rest, |character| !is_numeric(character));
        let (unit, after_unit) = split_before(after_number, is_numeric);
        let number = Decimal::parse(number)?;
        if unit.is_empty() {
            return Err(DurationError::MissingUnit);
        }
        let unit = nanoseconds_in(unit).ok_or(DurationError::UnknownUnit)?;
        total = number.times(unit).and_then(|term| total.checked_add(term)).ok_or(DurationError::Overflow)?;
        rest = after_unit;
        if rest.is_empty() {
            break;
        }
    }
    if text.starts_with('-') {
        total = -total;
    }
    i64::try_from(total).map_err(|_| DurationError::Overflow)
}

fn split_before(text: &str, ends: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(ends).unwrap_or(text.len()))
}

/// The number `digits / 10^scale`. A float would round the nanoseconds of a long duration.
struct Decimal {
    digits: i128,
    scale: u32,
}

impl Decimal {
    fn parse(text: &str) -> Result<Self, DurationError> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
            return Err(DurationError::Malformed);
        }
        let fraction = fraction.get(..MAX_FRACTION_DIGITS).unwrap_or(fraction);
        let digits = [whole, fraction].concat().parse().map_err(|_| DurationError::Overflow)?;
        Ok(Self { digits, scale: fraction.len() as u32 })
    }

    fn times(&self, factor: i128) -> Option<i128> {
        Some(self.digits.checked_mul(factor)? / 10_i128.pow(self.scale))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        let cases = [
            ("0", Ok(0)),
            ("-1.5s", Ok(-1_500_000_000)),
            ("30m1h", Ok(5_400_000_000_000)),
            (".5us1.ns", Ok(501)),
            ("2562047h47m16.854775807s", Ok(i64::MAX)),
            ("2562047h47m16.854775808s", Err(DurationError::Overflow)),
            ("", Err(DurationError::Malformed)),
            (".s", Err(DurationError::Malformed)),
            ("1h30", Err(DurationError::MissingUnit)),
            ("1d", Err(DurationError::UnknownUnit)),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_nanoseconds(text), expected, "{text}");
        }
    }

    #[test]
    fn a_setting_counts_days_and_is_never_negative() {
        assert_eq!(parse_duration("1d12h "), Ok(Duration::from_secs(36 * 3600)));
        assert_eq!(parse_duration("-1s"), Err(DurationError::Negative));
    }
}
