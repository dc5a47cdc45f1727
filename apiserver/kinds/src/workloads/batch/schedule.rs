//! Checks the syntax of a CronJob's schedule, and the names of time zones. Nothing here computes a time.
//!
//! The grammar and the messages are those of robfig/cron, with which the CronJob controller parses a schedule.

use keelson_model::go_format::Quoted;
use keelson_model::names::{Check, Violations};
use keelson_text::go::parse_nanoseconds;

use crate::rules::require;

const SHORTHANDS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// Minute, hour, day of the month, month, and day of the week.
const FIELDS: [Bounds; 5] = [
    Bounds { min: 0, max: 59, names: &[] },
    Bounds { min: 0, max: 23, names: &[] },
    Bounds { min: 1, max: 31, names: &[] },
    Bounds { min: 1, max: 12, names: &MONTHS },
    Bounds { min: 0, max: 6, names: &DAYS },
];

/// The values that one field of a schedule may have.
#[derive(Clone, Copy)]
struct Bounds {
    min: i64,
    max: i64,
    /// Names that may stand for the values from `min` on.
    names: &'static [&'static str],
}

/// A schedule is five fields, a shorthand such as `@daily`, or `@every` and a duration. A time zone may come first.
pub fn check_schedule(mut text: &str) -> Check {
    if let Some(zoned) = text.strip_prefix("TZ=").or(text.strip_prefix("CRON_TZ=")) {
        let (zone, rest) = zoned.split_once(' ').ok_or("a schedule must follow the time zone")?;
        if !matches!(zone, "" | "Local") {
            check_known_zone(zone)
                .map_err(|violations| violations.prefixed(&format!("provided bad location {zone}: ")))?;
        }
        text = rest.trim();
    }
    if let Some(period) = text.strip_prefix("@every ") {
        return check_duration(period)
            .map_err(|violations| violations.prefixed(&format!("failed to parse duration {text}: ")));
    }
    if text.starts_with('@') {
        return if SHORTHANDS.contains(&text) {
            Ok(())
        } else {
            Err(format!("unrecognized descriptor: {text}").into())
        };
    }
    let fields: Vec<_> = text.split_whitespace().collect();
    if fields.len() != FIELDS.len() {
        return Err(format!("expected exactly 5 fields, found {}: [{}]", fields.len(), fields.join(" ")).into());
    }
    for (field, bounds) in fields.into_iter().zip(FIELDS) {
        for part in field.split(',').filter(|part| !part.is_empty()) {
            check_range(part, bounds)?;
        }
    }
    Ok(())
}

/// The error has the words of Go's `time.ParseDuration`.
fn check_duration(text: &str) -> Check {
    if parse_nanoseconds(text).is_ok() {
        return Ok(());
    }
    let ends_with_digit = text.ends_with(|last: char| last.is_ascii_digit());
    let lacks_unit = ends_with_digit && parse_nanoseconds(&format!("{text}s")).is_ok();
    let violation = if lacks_unit { "missing unit in" } else { "invalid" };
    Err(format!("time: {violation} duration {}", Quoted(text)).into())
}

/// Checks `*`, `5` or `1-5`, perhaps followed by a step such as `/2`.
fn check_range(text: &str, Bounds { min, max, names }: Bounds) -> Check {
    let value = |word: &str| match names.iter().zip(min..).find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some((_, number)) => Ok(number),
        None => parse_number(word),
    };
    let violation = |what: &str| Err(format!("{what}: {text}").into());
    let (span, step) = text.split_once('/').unwrap_or((text, "1"));
    let (first, last) = match span.split('-').collect::<Vec<_>>()[..] {
        ["*" | "?", ..] => (min, max),
        // With a step, a single value is where the range begins: `5/10` means `5-59/10`.
        [only] if span != text => (value(only)?, max),
        [only] => (value(only)?, value(only)?),
        [first, last] => (value(first)?, value(last)?),
        _ => return violation("too many hyphens"),
    };
    if step.contains('/') {
        return violation("too many slashes");
    }
    let step = parse_number(step)?;
    if first < min {
        violation(&format!("beginning of range ({first}) below minimum ({min})"))
    } else if last > max {
        violation(&format!("end of range ({last}) above maximum ({max})"))
    } else if first > last {
        violation(&format!("beginning of range ({first}) beyond end of range ({last})"))
    } else if step == 0 {
        violation("step of range should be a positive number")
    } else {
        Ok(())
    }
}

fn parse_number(word: &str) -> Result<i64, Violations> {
    match word.parse() {
        Ok(number @ 0..) => Ok(number),
        Ok(number) => Err(format!("negative number ({number}) not allowed: {word}").into()),
        Err(_) => {
            Err(format!("failed to parse int from {word}: strconv.Atoi: parsing {}: invalid syntax", Quoted(word))
                .into())
        }
    }
}

/// Checks `spec.timeZone`.
pub fn check_time_zone(name: &str) -> Check {
    require(!name.is_empty(), "timeZone must be nil or non-empty string")?;
    let is_local = name.eq_ignore_ascii_case("Local");
    require(!is_local, "timeZone must be an explicit time zone as defined in https://www.iana.org/time-zones")?;
    check_known_zone(name)
}

/// The name must be in the IANA database, in exactly this case.
fn check_known_zone(name: &str) -> Check {
    let is_known = jiff::tz::TimeZone::get(name).is_ok_and(|zone| zone.iana_name() == Some(name));
    if is_known {
        Ok(())
    } else {
        Err(format!("unknown time zone {name}").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_read_as_the_controller_reads_them() {
        for good in
            ["* * * * *", "0,5-9/2 ? 31 JAN-dec sun", " 5/10 0 1 1 6,", "@daily", "@every 1h.5m", "TZ=UTC @hourly"]
        {
            assert_eq!(check_schedule(good), Ok(()), "{good}");
        }
        for bad in
            ["* * * *", "60 * * * *", "* * 0 * *", "* * * * 7", "*/0 * * * *", "2-1 * * * *", "@every 1d", "TZ=UTC"]
        {
            assert!(check_schedule(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_period_is_refused_in_the_words_of_go() {
        for (period, expected) in [
            ("1h30", r#"time: missing unit in duration "1h30""#),
            ("soon", r#"time: invalid duration "soon""#),
            ("9999999h", r#"time: invalid duration "9999999h""#),
        ] {
            assert_eq!(check_duration(period).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn a_zone_is_named_exactly() {
        let zones = ["Europe/Paris", "UTC", "Etc/GMT+1", "europe/paris", "Local", "", "../UTC"];
        assert_eq!(zones.map(|zone| check_time_zone(zone).is_ok()), [true, true, true, false, false, false, false]);
    }
}
