//! Timestamps: reading and writing them, their arithmetic, and their calendar fields.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{self, Date, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::conversions::conversion_error;
use super::duration::SECOND;
use super::operators::int_overflow;
use super::overload::Implementation::{Binary, Unary, UnaryOrBinary};
use super::overload::{Library, OptionalSecondFn};
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure};

const UNIX_EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const MAX_TIMESTAMP_BYTES: usize = 64;
/// The work for finding a time zone's rules, apart from reading its name.
const WORK_PER_ZONE_LOOKUP: usize = 256;

pub(super) fn register(library: &mut Library) {
    library.function("timestamp(string) -> timestamp", CostRule::Constant, Unary(string_to_timestamp));
    library.function("timestamp(int) -> timestamp", CostRule::Constant, Unary(int_to_timestamp));

    library.function("_+_(timestamp, duration) -> timestamp", CostRule::Constant, Binary(add_duration));
    library.function("_+_(duration, timestamp) -> timestamp", CostRule::Constant, Binary(add_to_duration));
    library.function("_-_(timestamp, duration) -> timestamp", CostRule::Constant, Binary(subtract_duration));
    library.function("_-_(timestamp, timestamp) -> duration", CostRule::Constant, Binary(subtract_timestamp));

    register_getter(library, "getFullYear", get_full_year);
    register_getter(library, "getMonth", get_month);
    register_getter(library, "getDayOfYear", get_day_of_year);
    register_getter(library, "getDayOfMonth", get_day_of_month);
    register_getter(library, "getDate", get_date);
    register_getter(library, "getDayOfWeek", get_day_of_week);
    register_getter(library, "getHours", get_hours);
    register_getter(library, "getMinutes", get_minutes);
    register_getter(library, "getSeconds", get_seconds);
    register_getter(library, "getMilliseconds", get_milliseconds);
}

/// Registers a getter twice: without an argument for UTC, and with the name of a time zone.
fn register_getter(library: &mut Library, name: &str, code: OptionalSecondFn) {
    library.method(&format!("timestamp.{name}() -> int"), CostRule::Constant, UnaryOrBinary(code));
    library.method(&format!("timestamp.{name}(string) -> int"), CostRule::Constant, UnaryOrBinary(code));
}

fn string_to_timestamp(_: &Meter, text: &Val) -> Outcome<'static> {
    Timestamp::parse(text.as_str()?)
        .map(Val::Timestamp)
        .ok_or_else(|| conversion_error("google.protobuf.Timestamp"))
}

fn int_to_timestamp(_: &Meter, unix_seconds: &Val) -> Outcome<'static> {
    Timestamp::after_epoch(SignedDuration::from_secs(unix_seconds.as_int()?)).map(Val::Timestamp)
}

fn add_duration(_: &Meter, timestamp: &Val, duration: &Val) -> Outcome<'static> {
    timestamp
        .as_timestamp()?
        .checked_add(SignedDuration::from_nanos(duration.as_duration()?))
        .map(Val::Timestamp)
}

fn add_to_duration(meter: &Meter, duration: &Val, timestamp: &Val) -> Outcome<'static> {
    add_duration(meter, timestamp, duration)
}

fn subtract_duration(_: &Meter, timestamp: &Val, duration: &Val) -> Outcome<'static> {
    timestamp
        .as_timestamp()?
        .checked_add(-SignedDuration::from_nanos(duration.as_duration()?))
        .map(Val::Timestamp)
}

fn subtract_timestamp(_: &Meter, end: &Val, start: &Val) -> Outcome<'static> {
    let elapsed = end.as_timestamp()?.utc.duration_since(start.as_timestamp()?.utc);
    elapsed.as_nanos().try_into().map(Val::Duration).map_err(|_| int_overflow())
}

fn get_full_year(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.year())))
}

/// January is zero.
fn get_month(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.month() - 1)))
}

/// The first of January is zero.
fn get_day_of_year(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.day_of_year() - 1)))
}

/// The first of the month is zero.
fn get_day_of_month(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.day() - 1)))
}

/// The first of the month is one.
fn get_date(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.day())))
}

/// Sunday is zero.
fn get_day_of_week(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.weekday().to_sunday_zero_offset())))
}

fn get_hours(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.hour())))
}

fn get_minutes(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.minute())))
}

fn get_seconds(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.second())))
}

fn get_milliseconds(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Outcome<'static> {
    let time = time_in_zone(meter, timestamp, zone)?;
    Ok(Val::Int(i64::from(time.millisecond())))
}

/// The date and time that a clock in `zone` shows at `timestamp`. Without a zone, the clock shows UTC.
fn time_in_zone(meter: &Meter, timestamp: &Val, zone: Option<&Val>) -> Result<DateTime> {
    let timestamp = timestamp.as_timestamp()?;
    let Some(zone) = zone else {
        return Ok(timestamp.utc);
    };
    meter.add_work(WORK_PER_ZONE_LOOKUP + zone.compared_bytes())?;
    Ok(timestamp.local_time(timestamp.offset_seconds_in(zone.as_str()?)?))
}

/// A moment in the years 1 to 9999.
///
/// It is a civil time in UTC, because jiff's own `Timestamp` ends a day before the year 9999 does.
#[derive(Clone, Copy, Debug)]
pub struct Timestamp {
    pub utc: DateTime,
    /// The offset from UTC that the timestamp was written with. It affects only how the timestamp is written back.
    offset_seconds: i32,
}

impl Timestamp {
    /// Reads RFC 3339 as Go does. jiff accepts much more, so the form is checked first.
    fn parse(text: &str) -> Option<Self> {
        const DATE_TIME: &str = "0000-00-00T00:00:00";
        let (date_time, rest) = text.split_at_checked(DATE_TIME.len())?;
        if !has_form(date_time, DATE_TIME) {
            return None;
        }
        let has_leap_second = date_time[DATE_TIME.len() - 2..].starts_with('6');
        let zone =
            rest.trim_start_matches(|character: char| character.is_ascii_digit() || matches!(character, '.' | ','));
        let has_zone = zone == "Z" || has_form(zone, "+00:00") || has_form(zone, "-00:00");
        if has_zone && !has_leap_second {
            Self::parse_lenient(text)
        } else {
            None
        }
    }

    /// Reads a field of the format `date` or `date-time`. A missing time is midnight, and a missing offset is UTC.
    pub fn parse_lenient(text: &str) -> Option<Self> {
        if text.len() > MAX_TIMESTAMP_BYTES {
            return None;
        }
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset_seconds = pieces.offset().map_or(0, |offset| offset.to_numeric_offset().seconds());
        Self { utc: local, offset_seconds }
            .checked_add(-SignedDuration::from_secs(offset_seconds.into()))
            .ok()
    }

    pub(super) fn after_epoch(duration: SignedDuration) -> Result<Self> {
        Self { utc: UNIX_EPOCH, offset_seconds: 0 }.checked_add(duration)
    }

    /// The Unix time, rounded down to a second.
    pub fn unix_seconds(self) -> i64 {
        self.utc.duration_since(UNIX_EPOCH).as_nanos().div_euclid(SECOND.into()) as i64
    }

    fn checked_add(self, duration: SignedDuration) -> Result<Self> {
        match self.utc.checked_add(duration) {
            Ok(utc) if utc.year() >= 1 => Ok(Self { utc, ..self }),
            _ => Err(failure("timestamp overflow")),
        }
    }

    /// The time on a clock that is this many seconds ahead of UTC.
    fn local_time(self, offset_seconds: i32) -> DateTime {
        self.utc.saturating_add(SignedDuration::from_secs(offset_seconds.into()))
    }

    /// How far `zone` is ahead of UTC at this moment. `zone` is a name such as `Europe/Oslo`, or an offset such as
    /// `-03:30`.
    fn offset_seconds_in(self, zone: &str) -> Result<i32> {
        let unknown_zone = || failure(format!("unknown time zone {zone}"));
        if let Some((hours, minutes)) = zone.split_once(':') {
            let parse = |text: &str| text.parse::<i16>().map(i32::from).map_err(|_| unknown_zone());
            // The sign is written once, before the hours.
            let minutes_sign = if zone.starts_with('-') { -1 } else { 1 };
            return Ok(parse(hours)? * 3600 + minutes_sign * parse(minutes)? * 60);
        }

        // Every server of a cluster must give the same answer, so the machine's own zone does not count.
        if zone.is_empty() || zone == "Local" {
            return Ok(0);
        }
        // jiff ignores the case of a name, and Go does not.
        let rules = TimeZone::get(zone)
            .ok()
            .filter(|rules| rules.iana_name() == Some(zone))
            .ok_or_else(unknown_zone)?;
        let moment = jiff::Timestamp::from_second(self.unix_seconds()).unwrap_or(jiff::Timestamp::MAX);
        Ok(rules.to_offset(moment).seconds())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let local = self.local_time(self.offset_seconds);
        if self.offset_seconds == 0 {
            return write!(formatter, "{local}Z");
        }
        let sign = if self.offset_seconds < 0 { '-' } else { '+' };
        let minutes = self.offset_seconds.abs() / 60;
        write!(formatter, "{local}{sign}{:02}:{:02}", minutes / 60, minutes % 60)
    }
}

/// Whether `text` has the format `date`.
pub(super) fn is_date(text: &str) -> bool {
    has_form(text, "0000-00-00") && text.parse::<Date>().is_ok()
}

/// Whether `text` has the format `date-time`, in which `T` and `Z` may be in lower case.
pub(super) fn is_date_time(text: &str) -> bool {
    Timestamp::parse(&text.to_ascii_uppercase()).is_some()
}

/// Whether `text` equals `form`, in which a zero stands for any digit.
fn has_form(text: &str, form: &str) -> bool {
    let fits = |(byte, expected): (u8, u8)| {
        if expected == b'0' {
            byte.is_ascii_digit()
        } else {
            byte == expected
        }
    };
    text.len() == form.len() && text.bytes().zip(form.bytes()).all(fits)
}
