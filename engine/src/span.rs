//! Ranges of keys, in the three forms that etcd's requests can name.

/// A set of keys that are adjacent in byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span<'a> {
    /// Exactly this key.
    One(&'a [u8]),
    /// The keys from the first up to the second, which is left out. It is empty unless the second is the greater.
    Between(&'a [u8], &'a [u8]),
    /// This key and every key after it.
    From(&'a [u8]),
}

impl<'a> Span<'a> {
    /// Reads a request's `key` and `range_end`. An empty end means one key, and a single zero byte means no bound.
    pub fn new(key: &'a [u8], range_end: &'a [u8]) -> Self {
        match range_end {
            [] => Self::One(key),
            [0] => Self::From(key),
            end => Self::Between(key, end),
        }
    }

    /// The lowest key that the span can contain.
    pub fn start(self) -> &'a [u8] {
        match self {
            Self::One(start) | Self::Between(start, _) | Self::From(start) => start,
        }
    }

    /// Whether `key` lies between the span's start and its end.
    pub fn contains(self, key: &[u8]) -> bool {
        self.start() <= key && self.ends_after(key)
    }

    /// Whether `key` comes before the span's end. It may come before the start too.
    pub(crate) fn ends_after(self, key: &[u8]) -> bool {
        match self {
            Self::One(only) => key <= only,
            Self::Between(_, end) => key < end,
            Self::From(_) => true,
        }
    }
}
