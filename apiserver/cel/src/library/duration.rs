//! Durations, which are signed 64-bit counts of nanoseconds. Their arithmetic is in [`operators`](super::operators).

use keelson_text::go;

use super::conversions::conversion_error;
use super::overload::Implementation::Unary;
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Val};

const MILLISECOND: i64 = 1_000_000;
pub(super) const SECOND: i64 = 1000 * MILLISECOND;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// The longest string of the format `duration`.
const MAX_FORMAT_BYTES: usize = 256;

/// A unit of OpenAPI's format `duration`.
struct Unit {
    nanoseconds: i64,
    /// The names that must match exactly.
    symbols: &'static [&'static str],
    /// The names that need only begin the word, so that `sec` covers `seconds`.
    stems: &'static [&'static str],
}

const UNITS: [Unit; 8] = [
    Unit { nanoseconds: 1, symbols: &["ns"], stems: &["nano"] },
    // The micro sign and the Greek letter are different characters.
    Unit { nanoseconds: 1000, symbols: &["us"], stems: &["\u{b5}s", "\u{3bc}s", "micro"] },
    Unit { nanoseconds: MILLISECOND, symbols: &["ms"], stems: &["milli"] },
    Unit { nanoseconds: SECOND, symbols: &["s"], stems: &["sec"] },
    Unit { nanoseconds: MINUTE, symbols: &["m"], stems: &["min"] },
    Unit { nanoseconds: HOUR, symbols: &["h", "hr"], stems: &["hour"] },
    Unit { nanoseconds: DAY, symbols: &["d"], stems: &["day"] },
    Unit { nanoseconds: 7 * DAY, symbols: &["w", "wk"], stems: &["week"] },
];

pub(super) fn register(library: &mut Library) {
    library.function("duration(string) -> duration", CostRule::Constant, Unary(string_to_duration));

    // Each of these gives the whole duration in its unit, and not one component of it.
    library.method("duration.getHours() -> int", CostRule::Constant, Unary(in_units::<HOUR>));
    library.method("duration.getMinutes() -> int", CostRule::Constant, Unary(in_units::<MINUTE>));
    library.method("duration.getSeconds() -> int", CostRule::Constant, Unary(in_units::<SECOND>));
    library.method("duration.getMilliseconds() -> int", CostRule::Constant, Unary(in_units::<MILLISECOND>));
}

/// Reads Go's syntax, such as `1h30m` or `-1.5s`.
fn string_to_duration(meter: &Meter, text: &Val) -> Outcome<'static> {
    meter.add_work(text.compared_bytes())?;
    go::parse_nanoseconds(text.as_str()?)
        .map(Val::Duration)
        .map_err(|_| conversion_error("google.protobuf.Duration"))
}

fn in_units<const UNIT: i64>(_: &Meter, duration: &Val) -> Outcome<'static> {
    Ok(Val::Int(duration.as_duration()? / UNIT))
}

/// Writes a duration as CEL does: in seconds, such as `5400s` or `0.5s`.
pub fn format_duration(nanoseconds: i64) -> String {
    let seconds = (nanoseconds / SECOND) as f64 + (nanoseconds % SECOND) as f64 / SECOND as f64;
    format!("{seconds}s")
}

/// Reads a string of OpenAPI's format `duration`, in nanoseconds. It is either in Go's syntax, or in a looser one that
/// also has `3d` and `2 weeks 1 hour`.
pub fn parse_duration_format(text: &str) -> Option<i64> {
    if text.len() > MAX_FORMAT_BYTES {
        return None;
    }
    go::parse_nanoseconds(text).ok().or_else(|| sum_loose_terms(text))
}

/// Adds up every whole number that a known unit follows, and ignores all other text. There must be at least one.
fn sum_loose_terms(text: &str) -> Option<i64> {
    let mut total = None;
    let mut rest = text;
    while !rest.is_empty() {
        let from_number = rest.trim_start_matches(|character: char| !character.is_ascii_digit());
        let (number, after_number) = split_leading(from_number, |character| character.is_ascii_digit());
        let (word, after_word) = split_leading(after_number.trim_start(), char::is_alphabetic);
        if let Some(unit) = find_unit(&word.to_lowercase()) {
            let term = number.parse::<i64>().ok()?.checked_mul(unit.nanoseconds)?;
            total = Some(term.checked_add(total.unwrap_or(0))?);
        }
        rest = after_word;
    }
    total
}

fn find_unit(word: &str) -> Option<&'static Unit> {
    UNITS
        .iter()
        .find(|unit| unit.symbols.contains(&word) || unit.stems.iter().any(|stem| word.starts_with(stem)))
}

/// Splits a text before its first character that does not match.
fn split_leading(text: &str, matches: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !matches(character)).unwrap_or(text.len()))
}
