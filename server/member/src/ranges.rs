//! Sets of keys, kept as merged ranges. They hold a user's permissions, and the keys that a transaction deletes.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use keelson_engine::Span;

/// The exclusive end of a range. An open end sorts after every key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RangeEnd {
    /// The first key that is past the range.
    Key(Vec<u8>),
    Open,
}

impl RangeEnd {
    pub fn of(span: Span<'_>) -> Self {
        match span {
            // Appending a zero byte gives the next possible key.
            Span::One(key) => Self::Key([key, &[0]].concat()),
            Span::Between(_, end) => Self::Key(end.to_vec()),
            Span::From(_) => Self::Open,
        }
    }

    /// Whether a range with this end contains `key`, given that it starts early enough.
    pub fn is_after(&self, key: &[u8]) -> bool {
        match self {
            Self::Key(end) => &end[..] > key,
            Self::Open => true,
        }
    }

    /// Whether a range with this end overlaps or touches a later range that begins at `start`.
    fn reaches(&self, start: &[u8]) -> bool {
        match self {
            Self::Key(end) => &end[..] >= start,
            Self::Open => true,
        }
    }
}

/// A set of keys.
#[derive(Clone, Debug, Default)]
pub(crate) struct RangeSet {
    /// The end of each range, by its first key. No range is empty, and no two overlap or touch.
    ends: BTreeMap<Vec<u8>, RangeEnd>,
}

impl RangeSet {
    pub fn add(&mut self, span: Span<'_>) {
        if !is_empty(span) {
            self.insert(span.start().to_vec(), RangeEnd::of(span));
        }
    }

    pub fn add_all(&mut self, mut other: Self) {
        // The smaller set is merged into the larger, so that nested transactions do not take quadratic time.
        if other.ends.len() > self.ends.len() {
            std::mem::swap(self, &mut other);
        }
        for (start, end) in other.ends {
            self.insert(start, end);
        }
    }

    /// Whether the set holds the span's start and every key of the span.
    pub fn covers(&self, span: Span<'_>) -> bool {
        let Some((_, end)) = self.last_starting_by(span.start()) else { return false };
        let is_one_key = matches!(span, Span::One(_));
        end.is_after(span.start()) && (is_one_key || *end >= RangeEnd::of(span))
    }

    /// Adds a range, and merges into it every range that it overlaps or touches.
    fn insert(&mut self, mut start: Vec<u8>, mut end: RangeEnd) {
        if let Some((earlier_start, earlier_end)) = self.last_starting_by(&start)
            && earlier_end.reaches(&start)
        {
            start = earlier_start.clone();
        }
        while let Some((next_start, _)) = self.ends.range::<[u8], _>((Included(&start[..]), Unbounded)).next()
            && end.reaches(next_start)
        {
            let next_start = next_start.clone();
            let next_end = self.ends.remove(&next_start).expect("the range has just been found");
            end = end.max(next_end);
        }
        self.ends.insert(start, end);
    }

    /// The last range that starts at or before `key`.
    fn last_starting_by(&self, key: &[u8]) -> Option<(&Vec<u8>, &RangeEnd)> {
        self.ends.range::<[u8], _>((Unbounded, Included(key))).next_back()
    }
}

/// Whether a span has no keys, because its end is not after its start.
pub(crate) fn is_empty(span: Span<'_>) -> bool {
    !span.contains(span.start())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(key: &'static str, range_end: &'static str) -> Span<'static> {
        Span::new(key.as_bytes(), range_end.as_bytes())
    }

    #[test]
    fn neighbours_merge_and_gaps_do_not() {
        let mut set = RangeSet::default();
        for (key, range_end) in [("c", "e"), ("a", "c"), ("k", ""), ("x", "\0"), ("d", "f"), ("q", "p")] {
            set.add(span(key, range_end));
        }
        for (key, range_end) in [("a", "f"), ("k", ""), ("k", "k\0"), ("y", "\0")] {
            assert!(set.covers(span(key, range_end)), "{key:?} to {range_end:?}");
        }
        for (key, range_end) in [("a", "f\0"), ("f", ""), ("k", "l"), ("k", "\0"), ("q", "")] {
            assert!(!set.covers(span(key, range_end)), "{key:?} to {range_end:?}");
        }
    }
}
