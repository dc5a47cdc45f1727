//! The syntax of a CronJob's schedule, and the names of time zones. Nothing here computes a time.

use std::sync::LazyLock;

use keelson_model::names::Check;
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
            time_zone(zone)?;
        }
        text = rest.trim();
    }
    if let Some(period) = text.strip_prefix("@every ") {
        return require(DURATION.is_match(period), "failed to parse duration");
    } else if text.starts_with('@') {
        return require(SHORTHANDS.contains(&text), "unrecognized descriptor");
    }
    require(text.split_whitespace().count() == FIELDS.len(), "expected exactly 5 fields")?;
    for (field, bounds) in text.split_whitespace().zip(FIELDS) {
        field.split(',').filter(|part| !part.is_empty()).try_for_each(|part| range(part, bounds))?;
    }
    Ok(())
}

fn range(text: &str, (least, most, names): (i64, i64, &[&str])) -> Check {
    let (span, step) = text.split_once('/').unwrap_or((text, "1"));
    require(step.parse::<i64>().is_ok_and(|step| step > 0), "step of range should be a positive number")?;
    let (first, last) = span.split_once('-').unwrap_or((span, span));
    if matches!(first, "*" | "?") {
        return Ok(());
    }
    let value = |word: &str| {
        let named = names.iter().zip(least..).find(|(name, _)| name.eq_ignore_ascii_case(word));
        let number = named.map(|(_, number)| number).or(word.parse().ok()).filter(|_| !word.contains('-'));
        number.filter(|number| (least..=most).contains(number)).ok_or("a value is not one that its field can have")
    };
    require(value(first)? <= value(last)?, "beginning of range is beyond its end")
}

/// A name in the IANA database, in its exact case.
pub fn time_zone(name: &str) -> Check {
    let known = jiff::tz::TimeZone::get(name).is_ok_and(|zone| zone.iana_name() == Some(name));
    require(known, "unknown time zone")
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
