//! Parses sets of a Job's indexes, which are written as increasing intervals: `1,3-5,7`.

use std::ops::RangeInclusive;

use keelson_model::go_format::Quoted;
use keelson_model::names::{Check, Violations};

type Range = RangeInclusive<i64>;

/// An empty text is the empty set. Every index must be below `completions`.
fn parse_ranges(text: &str, completions: i64) -> impl Iterator<Item = Result<Range, Violations>> {
    let parts = if text.is_empty() { None } else { Some(text.split(',')) };
    parts.into_iter().flatten().map(move |part| parse_range(part, completions))
}

fn parse_range(text: &str, completions: i64) -> Result<Range, Violations> {
    let Some((first, last)) = text.split_once('-') else {
        return parse_index(text, completions).map(|only| only..=only);
    };
    if last.contains('-') {
        let rule = "an index interval can have at most two parts separated by '-'";
        return Err(format!("the fragment {} violates the requirement that {rule}", Quoted(text)).into());
    }
    let first = parse_index(first, completions)?;
    let last = parse_index(last, completions)?;
    check_increasing(first, last).map(|()| first..=last)
}

fn parse_index(text: &str, completions: i64) -> Result<i64, Violations> {
    match text.parse() {
        Ok(index) if index < completions => Ok(index),
        Ok(_) => Err(format!("too large index: {}", Quoted(text)).into()),
        Err(_) => Err(format!("cannot convert string to integer for index: {}", Quoted(text)).into()),
    }
}

fn check_increasing(previous: i64, current: i64) -> Check {
    if previous < current {
        return Ok(());
    }
    Err(format!("non-increasing order, previous: {previous}, current: {current}").into())
}

/// Validates a set, and returns how many indexes it has. `field` is what an error calls the set.
pub fn count(field: &str, text: &str, completions: i64) -> Result<i64, Violations> {
    let with_field = |violations: Violations| violations.prefixed(&format!("error parsing {field}: "));
    let mut total = 0;
    let mut previous = -1;
    for range in parse_ranges(text, completions) {
        let (first, last) = range.map_err(with_field)?.into_inner();
        check_increasing(previous, first).map_err(with_field)?;
        total += last - first + 1;
        previous = last;
    }
    Ok(total)
}

/// Checks that two sets share no index. It skips intervals that cannot be parsed, which [`count`] reports.
pub fn check_disjoint(left: &str, right: &str, completions: i64) -> Check {
    let mut left = parse_ranges(left, completions).flatten().peekable();
    let mut right = parse_ranges(right, completions).flatten().peekable();
    while let (Some(one), Some(other)) = (left.peek(), right.peek()) {
        if one.start() <= other.end() && other.start() <= one.end() {
            let index = one.start().max(other.start());
            return Err(format!("failedIndexes and completedIndexes overlap at index: {index}").into());
        }
        if one.start() <= other.start() {
            left.next();
        } else {
            right.next();
        }
    }
    Ok(())
}
