//! The syntax of a CronJob's schedule, and the names of time zones. Nothing here computes a time.

use std::sync::LazyLock;

use keelson_model::go_format::Quoted;
use keelson_model::names::{Check, Violations};
use regex::Regex;

use crate::rules::require;

const SHORTHANDS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// The least and the most of each field, and the names of its values from the least on.
const FIELDS: [(i64, i64, &[&str]); 5] = [(0, 59, &[]), (0, 23, &[]), (1, 31, &[]), (1, 12, &MONTHS), (0, 6, &DAYS)];

static DURATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$").expect("the pattern is well formed")
});

pub fn schedule(mut text: &str) -> Check {
    if let Some(zoned) = text.strip_prefix("TZ=").or(text.strip_prefix("CRON_TZ=")) {
        let (zone, rest) = zoned.split_once(' ').ok_or("a schedule must follow the time zone")?;
        if !matches!(zone, "" | "Local") {
            known_zone(zone).map_err(|faults| faults.prefixed(&format!("provided bad location {zone}: ")))?;
        }
        text = rest.trim();
    }
    if let Some(period) = text.strip_prefix("@every ") {
        return duration(period).map_err(|faults| faults.prefixed(&format!("failed to parse duration {text}: ")));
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
        field.split(',').filter(|part| !part.is_empty()).try_for_each(|part| range(part, bounds))?;
    }
    Ok(())
}

fn duration(text: &str) -> Check {
    if DURATION.is_match(text) {
        return Ok(());
    }
    let lacks_unit = text.ends_with(|last: char| last.is_ascii_digit()) && DURATION.is_match(&format!("{text}s"));
    let fault = if lacks_unit { "missing unit in" } else { "invalid" };
    Err(format!("time: {fault} duration {}", Quoted(text)).into())
}

fn range(text: &str, (least, most, names): (i64, i64, &[&str])) -> Check {
    let value = |word: &str| match names.iter().zip(least..).find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some((_, number)) => Ok(number),
        None => number(word),
    };
    let fault = |what: &str| Err(format!("{what}: {text}").into());
    let (span, step) = text.split_once('/').unwrap_or((text, "1"));
    let (first, last) = match span.split('-').collect::<Vec<_>>()[..] {
        ["*" | "?", ..] => (least, most),
        [only] if span != text => (value(only)?, most),
        [only] => (value(only)?, value(only)?),
        [first, last] => (value(first)?, value(last)?),
        _ => return fault("too many hyphens"),
    };
    if step.contains('/') {
        return fault("too many slashes");
    }
    let step = number(step)?;
    if first < least {
        fault(&format!("beginning of range ({first}) below minimum ({least})"))
    } else if last > most {
        fault(&format!("end of range ({last}) above maximum ({most})"))
    } else if first > last {
        fault(&format!("beginning of range ({first}) beyond end of range ({last})"))
    } else if step == 0 {
        fault("step of range should be a positive number")
    } else {
        Ok(())
    }
}

fn number(word: &str) -> Result<i64, Violations> {
    match word.parse() {
        Ok(number @ 0..) => Ok(number),
        Ok(number) => Err(format!("negative number ({number}) not allowed: {word}").into()),
        Err(_) => {
            Err(format!("failed to parse int from {word}: strconv.Atoi: parsing {}: invalid syntax", Quoted(word))
                .into())
        }
    }
}

pub fn time_zone(name: &str) -> Check {
    require(!name.is_empty(), "timeZone must be nil or non-empty string")?;
    let is_local = name.eq_ignore_ascii_case("Local");
    require(!is_local, "timeZone must be an explicit time zone as defined in https://www.iana.org/time-zones")?;
    known_zone(name)
}

/// A name in the IANA database, in its exact case.
fn known_zone(name: &str) -> Check {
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
            assert_eq!(schedule(good), Ok(()), "{good}");
        }
        for bad in
            ["* * * *", "60 * * * *", "* * 0 * *", "* * * * 7", "*/0 * * * *", "2-1 * * * *", "@every 1d", "TZ=UTC"]
        {
            assert!(schedule(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_zone_is_named_exactly() {
        let zones = ["Europe/Paris", "UTC", "Etc/GMT+1", "europe/paris", "Local", "", "../UTC"];
        assert_eq!(zones.map(|zone| time_zone(zone).is_ok()), [true, true, true, false, false, false, false]);
    }
}
