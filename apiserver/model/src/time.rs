//! Times as Kubernetes writes them: RFC 3339 in UTC, to the second or to the microsecond.
//!
//! jiff does the calendar arithmetic. Its parser and its `Timestamp` are not used, because the parser accepts more than
//! Go's does, and a `Timestamp` ends a day before `9999-12-31T23:59:59Z`, which objects use to mean "never".

use std::ops::{Range, RangeInclusive};

use jiff::civil::{self, DateTime};
use jiff::{SignedDuration, Timestamp};

const UNIX_EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
/// The Unix times from the start of the year 0 to the end of the year 9999.
const VALID_SECONDS: RangeInclusive<i64> = -62_167_219_200..=253_402_300_799;
/// Go's zero time, the first moment of the year 1, which is written as `null`.
const ZERO_SECONDS: i64 = -62_135_596_800;
const NANOSECONDS_PER_SECOND: u32 = 1_000_000_000;

/// A moment in the years 0 to 9999, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    /// Unix time, within [`VALID_SECONDS`].
    seconds: i64,
    /// Always less than a second.
    nanoseconds: u32,
}

impl Time {
    /// Reads the system's clock.
    pub fn now() -> Self {
        let now = Timestamp::now();
        Self { seconds: now.as_second(), nanoseconds: now.subsec_nanosecond().unsigned_abs() }
    }

    /// Reads RFC 3339 as Go does, which is stricter than the RFC: `T` and `Z` are capitals, and no minute has a leap
    /// second. The fraction of a second is optional and may have any number of digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (local, rest) = text.as_bytes().split_at_checked("2006-01-02T15:04:05".len())?;
        let (nanoseconds, zone) = split_fraction(rest)?;
        let local_seconds = parse_date_time(local)?.duration_since(UNIX_EPOCH).as_secs();
        Self::from_unix(local_seconds - parse_offset_seconds(zone)?, nanoseconds)
    }

    /// Like [`Self::parse`], but the fraction must have exactly six digits.
    pub(crate) fn parse_micro(text: &str) -> Option<Self> {
        let (_, after_point) = text.split_once('.')?;
        let fraction_digits = after_point.bytes().take_while(u8::is_ascii_digit).count();
        if fraction_digits == 6 { Self::parse(text) } else { None }
    }

    /// Returns `None` if the year is out of range, or if `nanoseconds` make up a second or more.
    pub fn from_unix(seconds: i64, nanoseconds: u32) -> Option<Self> {
        let is_valid = VALID_SECONDS.contains(&seconds) && nanoseconds < NANOSECONDS_PER_SECOND;
        is_valid.then_some(Self { seconds, nanoseconds })
    }

    /// The Unix time in whole seconds.
    pub fn seconds(self) -> i64 {
        self.seconds
    }

    /// The fraction of the second, in microseconds.
    pub(crate) fn microseconds(self) -> u32 {
        self.nanoseconds / 1000
    }

    /// Whether this is Go's zero time, to the microsecond.
    pub(crate) fn is_zero(self) -> bool {
        self.seconds == ZERO_SECONDS && self.microseconds() == 0
    }

    /// The text of a `metav1.Time`, such as `2020-01-02T03:04:05Z`.
    pub fn text(self) -> String {
        let utc = UNIX_EPOCH + SignedDuration::from_secs(self.seconds);
        let century = (utc.year() / 100) as i8;
        let year = (utc.year() % 100) as i8;

        // Objects are full of times, and padding each number through `format!` costs several times as much as this.
        let mut text = String::with_capacity(27);
        for (number, separator) in [
            (century, ""),
            (year, "-"),
            (utc.month(), "-"),
            (utc.day(), "T"),
            (utc.hour(), ":"),
            (utc.minute(), ":"),
            (utc.second(), "Z"),
        ] {
            let number = number.unsigned_abs();
            text.push(char::from(b'0' + number / 10));
            text.push(char::from(b'0' + number % 10));
            text.push_str(separator);
        }
        text
    }

    /// The text of a `metav1.MicroTime`, such as `2020-01-02T03:04:05.000006Z`.
    pub fn micro_text(self) -> String {
        format!("{}.{:06}Z", self.text().trim_end_matches('Z'), self.microseconds())
    }
}

/// Reads the 19 bytes of `2006-01-02T15:04:05`.
fn parse_date_time(text: &[u8]) -> Option<DateTime> {
    if [text[4], text[7], text[10], text[13], text[16]] != *b"--T::" {
        return None;
    }
    let two_digits = |range: Range<usize>| parse_digits(&text[range]).map(|number| number as i8);
    let year = parse_digits(&text[0..4])?;
    let month = two_digits(5..7)?;
    let day = two_digits(8..10)?;
    let hour = two_digits(11..13)?;
    let minute = two_digits(14..16)?;
    let second = two_digits(17..19)?;
    DateTime::new(year, month, day, hour, minute, second, 0).ok()
}

/// Splits off an optional fraction of a second, and gives it in nanoseconds. Digits after the ninth are dropped.
fn split_fraction(text: &[u8]) -> Option<(u32, &[u8])> {
    let Some(after_point) = text.strip_prefix(b".") else {
        return Some((0, text));
    };
    let (digits, rest) = after_point.split_at(after_point.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if digits.is_empty() {
        return None;
    }
    let mut nanoseconds = 0;
    let mut place_value = NANOSECONDS_PER_SECOND;
    for digit in digits {
        place_value /= 10;
        nanoseconds += u32::from(digit - b'0') * place_value;
    }
    Some((nanoseconds, rest))
}

/// Reads `Z`, `+07:00` or `-07:00` as seconds east of UTC.
fn parse_offset_seconds(zone: &[u8]) -> Option<i64> {
    let sign = match zone {
        b"Z" => return Some(0),
        [b'+', _, _, b':', _, _] => 1,
        [b'-', _, _, b':', _, _] => -1,
        _ => return None,
    };
    let hours = i64::from(parse_digits(&zone[1..3])?);
    let minutes = i64::from(parse_digits(&zone[4..6])?);
    (hours < 24 && minutes < 60).then_some(sign * (hours * 60 + minutes) * 60)
}

/// Reads at most four decimal digits, with no sign.
fn parse_digits(digits: &[u8]) -> Option<i16> {
    let mut number = 0;
    for digit in digits {
        if !digit.is_ascii_digit() {
            return None;
        }
        number = number * 10 + i16::from(digit - b'0');
    }
    Some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_converted_to_utc_over_the_whole_range_of_years() {
        for (given, expected) in [
            ("2020-02-29T03:04:05Z", "2020-02-29T03:04:05.000000Z"),
            ("2020-01-01T00:00:00.5+23:59", "2019-12-31T00:01:00.500000Z"),
            ("1969-12-31T23:59:59.1234567891234-00:00", "1969-12-31T23:59:59.123456Z"),
            ("0000-01-01T00:00:00Z", "0000-01-01T00:00:00.000000Z"),
            ("9999-12-31T23:59:59.999999999Z", "9999-12-31T23:59:59.999999Z"),
        ] {
            assert_eq!(Time::parse(given).map(Time::micro_text).as_deref(), Some(expected), "{given}");
        }
        assert!(Time::parse("0001-01-01T00:00:00Z").unwrap().is_zero());
    }

    #[test]
    fn other_spellings_and_years_are_refused() {
        for text in [
            "2021-02-29T03:04:05Z",
            "2020-01-02t03:04:05Z",
            "2020-01-02 03:04:05Z",
            "2020-01-02T03:04:05z",
            "2020-01-02T03:04:05",
            "2020-01-02T03:04:05.Z",
            "2020-01-02T03:04:05,1Z",
            "2020-01-02T24:00:00Z",
            "2016-12-31T23:59:60Z",
            "2020-01-02T03:04:05+0100",
            "2020-01-02T03:04:05+24:00",
            "2020-01-02T03:04:05+01:60",
            "2020-01-02T03:04:05Z[UTC]",
            "+020-01-02T03:04:05Z",
            "0000-01-01T00:00:00+00:01",
            "9999-12-31T23:59:59-00:01",
        ] {
            assert_eq!(Time::parse(text), None, "{text}");
        }
    }
}
