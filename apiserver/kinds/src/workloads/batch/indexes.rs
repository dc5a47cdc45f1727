//! Sets of a Job's indexes, as they are written: `1,3-5,7`.

use std::ops::RangeInclusive;

use keelson_model::go_format::Quoted;
use keelson_model::names::{Check, Violations};

type Range = RangeInclusive<i64>;

fn ranges(text: &str, completions: i64) -> impl Iterator<Item = Result<Range, Violations>> {
    let parts = if text.is_empty() { None } else { Some(text.split(',')) };
    parts.into_iter().flatten().map(move |part| range(part, completions))
}

fn range(text: &str, completions: i64) -> Result<Range, Violations> {
    let Some((first, last)) = text.split_once('-') else {
        return index(text, completions).map(|only| only..=only);
    };
    if last.contains('-') {
        let rule = "an index interval can have at most two parts separated by '-'";
        return Err(format!("the fragment {} violates the requirement that {rule}", Quoted(text)).into());
    }
    let first = index(first, completions)?;
    let last = index(last, completions)?;
    increasing(first, last).map(|()| first..=last)
}

fn index(text: &str, completions: i64) -> Result<i64, Violations> {
    match text.parse() {
        Ok(index) if index < completions => Ok(index),
        Ok(_) => Err(format!("too large index: {}", Quoted(text)).into()),
        Err(_) => Err(format!("cannot convert string to integer for index: {}", Quoted(text)).into()),
    }
}

fn increasing(previous: i64, current: i64) -> Check {
    if previous < current {
        return Ok(());
    }
    Err(format!("non-increasing order, previous: {previous}, current: {current}").into())
}

/// How many indexes a set has. `field` is what a fault calls the set.
pub fn count(field: &str, text: &str, completions: i64) -> Result<i64, Violations> {
    let named = |faults: Violations| faults.prefixed(&format!("error parsing {field}: "));
    let mut total = 0;
    let mut previous = -1;
    for range in ranges(text, completions) {
        let (first, last) = range.map_err(named)?.into_inner();
        increasing(previous, first).map_err(named)?;
        total += last - first + 1;
        previous = last;
    }
    Ok(total)
}

/// Passes over what cannot be read, which `count` reports.
pub fn disjoint(left: &str, right: &str, completions: i64) -> Check {
    let [mut left, mut right] = [left, right].map(|text| ranges(text, completions).flatten().peekable());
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
