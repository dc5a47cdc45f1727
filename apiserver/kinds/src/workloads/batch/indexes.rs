//! Sets of a Job's indexes, as they are written: `1,3-5,7`.

use std::ops::RangeInclusive;

use keelson_model::names::Check;

use crate::rules::require;

type Range = RangeInclusive<i64>;

fn ranges(text: &str, completions: i64) -> impl Iterator<Item = Result<Range, &'static str>> {
    let index = move |text: &str| {
        let index = text.parse().ok().filter(|index| (0..completions).contains(index));
        index.ok_or("every index must be a number below `completions`")
    };
    text.split(',').filter(move |_| !text.is_empty()).map(move |part| match part.split_once('-') {
        None => index(part).map(|only| only..=only),
        Some((first, last)) => {
            let (first, last) = (index(first)?, index(last)?);
            require(first < last, "a range must rise").map(|()| first..=last)
        }
    })
}

/// How many indexes a set has.
pub fn count(text: &str, completions: i64) -> Result<i64, &'static str> {
    let (mut total, mut previous) = (0, -1);
    for range in ranges(text, completions) {
        let (first, last) = range?.into_inner();
        require(previous < first, "the indexes must be in increasing order")?;
        (total, previous) = (total + last - first + 1, last);
    }
    Ok(total)
}

/// Passes over what cannot be read, which `count` reports.
pub fn disjoint(left: &str, right: &str, completions: i64) -> Check {
    let [mut left, mut right] = [left, right].map(|text| ranges(text, completions).flatten().peekable());
    while let (Some(one), Some(other)) = (left.peek(), right.peek()) {
        require(one.end() < other.start() || other.end() < one.start(), "failedIndexes and completedIndexes overlap")?;
        if one.start() <= other.start() {
            left.next()
        } else {
            right.next()
        };
    }
    Ok(())
}
