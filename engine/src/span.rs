//! Ranges of keys.

/// The keys from `start` up to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span<'a> {
    One(&'a [u8]),
    /// Up to the second key, which is left out.
    Between(&'a [u8], &'a [u8]),
    From(&'a [u8]),
}

impl<'a> Span<'a> {
    /// From a request's `key` and `range_end`: no end means one key, and a zero byte means no bound.
    pub fn new(key: &'a [u8], range_end: &'a [u8]) -> Self {
        match range_end {
            [] => Self::One(key),
            [0] => Self::From(key),
            end => Self::Between(key, end),
        }
    }

    pub fn start(self) -> &'a [u8] {
        let (Self::One(start) | Self::Between(start, _) | Self::From(start)) = self;
        start
    }

    /// Whether `key` comes before the span's end.
    pub(crate) fn reaches(self, key: &[u8]) -> bool {
        match self {
            Self::One(only) => key <= only,
            Self::Between(_, end) => key < end,
            Self::From(_) => true,
        }
    }

    pub fn contains(self, key: &[u8]) -> bool {
        self.start() <= key && self.reaches(key)
    }
}
