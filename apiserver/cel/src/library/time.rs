//! Timestamps and durations.

use std::fmt;

use jiff::civil::{self, Date, DateTime};
use jiff::fmt::temporal::{Pieces, PiecesOffset};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::conversions::unconvertible;
use super::operators::whole;
use super::{Code, Table};
use crate::EvaluationError;
use crate::cost::Meter;
use crate::run::{Outcome, Val, fail};

const SECOND: i64 = 1_000_000_000;
const EPOCH: DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);
/// Each unit's nanoseconds, the spellings that Go takes, and the further ones that the `duration` format takes.
const UNITS: [(i64, &str, &str); 8] = [
    (1, "ns", "nano"),
    (1000, "us µs μs", "micro"),
    (1_000_000, "ms", "milli"),
    (SECOND, "s", "sec"),
    (60 * SECOND, "m", "min"),
    (3600 * SECOND, "h", "hr hour"),
    (86_400 * SECOND, "", "d day"),
    (604_800 * SECOND, "", "w wk week"),
];

/// A moment in the years 1 to 9999. It remembers the offset that it was written with, to be written the same way.
#[derive(Clone, Copy, Debug)]
pub struct Instant {
    pub utc: DateTime,
    offset_seconds: i32,
}

pub(super) fn add(table: &mut Table) {
    table.add("timestamp(string) timestamp", |_, a| {
        Instant::parse(a[0].text()?)
            .map(Val::Timestamp)
            .ok_or_else(|| unconvertible("google.protobuf.Timestamp"))
    });
    table.add("timestamp(int) timestamp", |_, a| Instant::after_epoch(SignedDuration::from_secs(a[0].int()?)));
    table.add("duration(string) duration", |m, a| {
        m.work(a[0].length())?;
        go_duration(a[0].text()?)
            .map(Val::Duration)
            .ok_or_else(|| unconvertible("google.protobuf.Duration"))
    });
    table.add("_+_(timestamp, duration) timestamp", |_, a| {
        a[0].instant()?.plus(SignedDuration::from_nanos(a[1].duration()?))
    });
    table.add("_+_(duration, timestamp) timestamp", |_, a| {
        a[1].instant()?.plus(SignedDuration::from_nanos(a[0].duration()?))
    });
    table.add("_-_(timestamp, duration) timestamp", |_, a| {
        a[0].instant()?.plus(-SignedDuration::from_nanos(a[1].duration()?))
    });
    table.add("_-_(timestamp, timestamp) duration", |_, a| {
        let between = a[0].instant()?.utc.duration_since(a[1].instant()?.utc);
        Ok(Val::Duration(whole(between.as_nanos().try_into().ok())?.int()?))
    });

    let parts: [(&str, Code); 10] = [
        ("getFullYear", |m, a| part(m, a, |time| time.year())),
        ("getMonth", |m, a| part(m, a, |time| time.month() - 1)),
        ("getDayOfYear", |m, a| part(m, a, |time| time.day_of_year() - 1)),
        ("getDayOfMonth", |m, a| part(m, a, |time| time.day() - 1)),
        ("getDate", |m, a| part(m, a, |time| time.day())),
        ("getDayOfWeek", |m, a| part(m, a, |time| time.weekday().to_sunday_zero_offset())),
        ("getHours", |m, a| part(m, a, |time| time.hour())),
        ("getMinutes", |m, a| part(m, a, |time| time.minute())),
        ("getSeconds", |m, a| part(m, a, |time| time.second())),
        ("getMilliseconds", |m, a| part(m, a, |time| time.millisecond())),
    ];
    for (name, run) in parts {
        table.add(&format!("timestamp:{name}() int"), run);
        table.add(&format!("timestamp:{name}(string) int"), run);
    }
    table.add("duration:getHours() int", |_, a| Ok((a[0].duration()? / SECOND / 3600).into()));
    table.add("duration:getMinutes() int", |_, a| Ok((a[0].duration()? / SECOND / 60).into()));
    table.add("duration:getSeconds() int", |_, a| Ok((a[0].duration()? / SECOND).into()));
    table.add("duration:getMilliseconds() int", |_, a| Ok((a[0].duration()? / 1_000_000).into()));
}

fn part<T: Into<i64>>(meter: &Meter, arguments: &[Val], read: fn(DateTime) -> T) -> Outcome<'static> {
    let instant = arguments[0].instant()?;
    let offset = match arguments.get(1) {
        Some(zone) => meter.work(256 + zone.length()).and_then(|()| instant.offset_in(zone.text()?))?,
        None => 0,
    };
    Ok(Val::Int(read(instant.local(offset)).into()))
}

impl Instant {
    /// RFC 3339, as Go reads it.
    fn parse(text: &str) -> Option<Self> {
        let zone = text
            .get(19..)?
            .trim_start_matches(|each: char| each.is_ascii_digit() || matches!(each, '.' | ','));
        let exact = has_shape(text.get(..19)?, "0000-00-00T00:00:00") && !text[17..].starts_with('6');
        let zoned = zone == "Z" || has_shape(zone, "+00:00") || has_shape(zone, "-00:00");
        if exact && zoned { Self::parse_lenient(text) } else { None }
    }

    /// Also takes a date alone, or a time with no offset, as in UTC.
    pub fn parse_lenient(text: &str) -> Option<Self> {
        let pieces = Pieces::parse(text.get(..64).unwrap_or(text)).ok().filter(|_| text.len() <= 64)?;
        let offset_seconds = pieces.offset().as_ref().map(PiecesOffset::to_numeric_offset).map_or(0, Offset::seconds);
        let local = Self { utc: pieces.date().to_datetime(pieces.time().unwrap_or_default()), offset_seconds };
        local.plus(SignedDuration::from_secs((-offset_seconds).into())).ok()?.instant().ok()
    }

    pub(super) fn after_epoch(duration: SignedDuration) -> Outcome<'static> {
        Self { utc: EPOCH, offset_seconds: 0 }.plus(duration)
    }

    pub fn unix_seconds(self) -> i64 {
        self.utc.duration_since(EPOCH).as_nanos().div_euclid(SECOND.into()) as i64
    }

    fn plus(self, duration: SignedDuration) -> Outcome<'static> {
        let utc = self.utc.checked_add(duration).ok().filter(|utc| utc.year() >= 1);
        Ok(Val::Timestamp(Self { utc: utc.ok_or_else(|| fail("timestamp overflow"))?, ..self }))
    }

    fn local(self, offset_seconds: i32) -> DateTime {
        self.utc.saturating_add(SignedDuration::from_secs(offset_seconds.into()))
    }

    /// `zone` is a name such as `Europe/Oslo`, or an offset such as `-03:30`.
    fn offset_in(self, zone: &str) -> Result<i32, EvaluationError> {
        let unknown = || fail(format!("unknown time zone {zone}"));
        let Some((hours, minutes)) = zone.split_once(':') else {
            let rules = match zone {
                // Every server of a cluster must give the same answer, so the machine's own zone does not count.
                "" | "Local" => TimeZone::UTC,
                _ => TimeZone::get(zone).ok().filter(|rules| rules.iana_name() == Some(zone)).ok_or_else(unknown)?,
            };
            return Ok(rules
                .to_offset(Timestamp::from_second(self.unix_seconds()).unwrap_or(Timestamp::MAX))
                .seconds());
        };
        let number = |text: &str| text.parse::<i16>().map(i32::from).map_err(|_| unknown());
        Ok(number(hours)? * 3600 + number(minutes)? * if zone.starts_with('-') { -60 } else { 60 })
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let local = self.local(self.offset_seconds);
        let minutes = self.offset_seconds.abs() / 60;
        match self.offset_seconds.signum() {
            0 => write!(formatter, "{local}Z"),
            sign => {
                write!(formatter, "{local}{}{:02}:{:02}", if sign < 0 { '-' } else { '+' }, minutes / 60, minutes % 60)
            }
        }
    }
}

/// Whether `text` is `shape` with any digit for each zero.
fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| {
        if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted }
    };
    text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
}

pub fn is_date(text: &str) -> bool {
    has_shape(text, "0000-00-00") && text.parse::<Date>().is_ok()
}

pub fn is_date_time(text: &str) -> bool {
    Instant::parse(&text.to_ascii_uppercase()).is_some()
}

pub fn duration_text(nanoseconds: i64) -> String {
    format!("{}s", (nanoseconds / SECOND) as f64 + (nanoseconds % SECOND) as f64 / 1e9)
}

fn leading(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|each| !wanted(each)).unwrap_or(text.len()))
}

/// Such as `1h30m` or `-1.5s`.
fn go_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0_i128;
    loop {
        let in_number = |each: char| each.is_ascii_digit() || each == '.';
        let (number, after) = leading(rest, in_number);
        let (unit, after) = leading(after, |each| !in_number(each));
        let unit = i128::from(UNITS.iter().find(|each| each.1.split_whitespace().any(|name| name == unit))?.0);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = fraction.get(..18).unwrap_or(fraction);
        let digits: i128 = [whole, fraction].concat().parse().ok()?;
        total = total.checked_add(digits.checked_mul(unit)? / 10_i128.pow(fraction.len() as u32))?;
        rest = after;
        if rest.is_empty() {
            return if text.starts_with('-') { -total } else { total }.try_into().ok();
        }
    }
}

/// A string of the format `duration`: as Go has it, or such as `3d` and `2 weeks 1 hour`.
pub fn lenient_duration(text: &str) -> Option<i64> {
    const LONGEST: usize = 256;
    if text.len() > LONGEST {
        return None;
    }
    go_duration(text).or_else(|| {
        let mut total = None;
        let mut rest = text;
        while !rest.is_empty() {
            let (number, after) = leading(leading(rest, |each| !each.is_ascii_digit()).1, |each| each.is_ascii_digit());
            let (unit, after) = leading(after.trim_start(), char::is_alphabetic);
            let unit = unit.to_lowercase();
            let spells = |name: &str| unit == name || name.len() > 2 && unit.starts_with(name);
            if let Some(found) =
                UNITS.iter().find(|each| each.1.split_whitespace().chain(each.2.split(' ')).any(spells))
            {
                total = Some(number.parse::<i64>().ok()?.checked_mul(found.0)?.checked_add(total.unwrap_or(0))?);
            }
            rest = after;
        }
        total
    })
}
