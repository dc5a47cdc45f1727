//! Sets of keys as merged ranges, for permissions and for finding keys that a transaction changes twice.

use std::collections::BTreeMap;

use keelson_engine::Span;

/// The first key past a range. No key is past an open one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    Key(Vec<u8>),
    Open,
}

impl End {
    pub fn of(span: Span<'_>) -> Self {
        match span {
            Span::One(key) => Self::Key([key, &[0]].concat()),
            Span::Between(_, end) => Self::Key(end.to_vec()),
            Span::From(_) => Self::Open,
        }
    }

    pub fn is_after(&self, key: &[u8]) -> bool {
        match self {
            Self::Key(end) => key < &end[..],
            Self::Open => true,
        }
    }

    fn is_before(&self, key: &[u8]) -> bool {
        matches!(self, Self::Key(end) if &end[..] < key)
    }
}

/// By their starts. No two overlap or touch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranges(BTreeMap<Vec<u8>, End>);

impl Ranges {
    pub fn add(&mut self, span: Span<'_>) {
        if span.contains(span.start()) {
            self.insert(span.start().to_vec(), End::of(span));
        }
    }

    pub fn add_all(&mut self, mut other: Self) {
        if other.0.len() > self.0.len() {
            std::mem::swap(self, &mut other);
        }
        other.0.into_iter().for_each(|(start, end)| self.insert(start, end));
    }

    fn insert(&mut self, mut start: Vec<u8>, mut end: End) {
        if let Some((earlier, _)) = self.last_from(&start).filter(|(_, its_end)| !its_end.is_before(&start)) {
            start = earlier.clone();
        }
        while let Some((next, _)) = self.0.range(start.clone()..).next().filter(|(next, _)| !end.is_before(next)) {
            let next = next.clone();
            end = self.0.remove(&next).into_iter().fold(end, End::max);
        }
        self.0.insert(start, end);
    }

    /// The last range that starts at or before `key`.
    fn last_from(&self, key: &[u8]) -> Option<(&Vec<u8>, &End)> {
        use std::ops::Bound::{Included, Unbounded};
        self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()
    }

    /// Whether the span's start and every key in it is in the set.
    pub fn covers(&self, span: Span<'_>) -> bool {
        self.last_from(span.start()).is_some_and(|(_, end)| {
            end.is_after(span.start()) && (matches!(span, Span::One(_)) || *end >= End::of(span))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_merge_and_gaps_do_not() {
        let mut ranges = Ranges::default();
        for (key, end) in [("c", "e"), ("a", "c"), ("k", ""), ("x", "\0"), ("d", "f"), ("q", "p")] {
            ranges.add(Span::new(key.as_bytes(), end.as_bytes()));
        }
        let covers = |key: &str, end: &str| ranges.covers(Span::new(key.as_bytes(), end.as_bytes()));
        assert!(covers("a", "f") && covers("k", "") && covers("k", "k\0") && covers("y", "\0"));
        assert!(!covers("a", "f\0") && !covers("f", "") && !covers("k", "l") && !covers("k", "\0") && !covers("q", ""));
    }
}
