//! Ranges of keys, as the command line names them and as requests carry them.

use bytes::Bytes;
use clap::Args;

use crate::cli;
use crate::failure::{BAD_ARGUMENTS, Result, fail};

/// As a request's `key`, the first key of all. As its `range_end`, a range without an end.
pub const UNBOUNDED: Bytes = Bytes::from_static(b"\0");

/// The two fields with which a request names keys.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyRange {
    pub key: Bytes,
    /// The first key after the range. If it is empty, the range is `key` alone.
    pub range_end: Bytes,
}

impl KeyRange {
    pub fn single(key: Bytes) -> Self {
        Self { key, range_end: Bytes::new() }
    }

    /// Every key that begins with `prefix`.
    pub fn with_prefix(prefix: Bytes) -> Self {
        // The range ends at the prefix plus one, and trailing 0xff bytes carry over into the byte before them.
        let range_end = match prefix.iter().rposition(|&byte| byte != 0xff) {
            Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat().into(),
            None => UNBOUNDED,
        };
        Self { range_end, ..Self::starting_at(prefix) }
    }

    /// Every key from `key` on.
    fn starting_at(key: Bytes) -> Self {
        // The store refuses an empty key.
        let key = if key.is_empty() { UNBOUNDED } else { key };
        Self { key, range_end: UNBOUNDED }
    }
}

// The arguments with which `get`, `del` and `role` name keys.
#[derive(Args)]
pub struct KeyArgs {
    #[arg(value_parser = cli::bytes_parser())]
    pub key: Bytes,
    /// Take every key from KEY up to this one, which is left out
    #[arg(value_parser = cli::bytes_parser())]
    pub range_end: Option<Bytes>,
    /// Take every key that begins with KEY
    #[arg(long)]
    pub prefix: bool,
    /// Take every key from KEY on
    #[arg(long)]
    pub from_key: bool,
}

impl KeyArgs {
    pub fn range(&self) -> Result<KeyRange> {
        let key = self.key.clone();
        match (self.prefix, self.from_key, &self.range_end) {
            (false, false, None) => Ok(KeyRange::single(key)),
            (false, false, Some(end)) => Ok(KeyRange { key, range_end: end.clone() }),
            (true, false, None) => Ok(KeyRange::with_prefix(key)),
            (false, true, None) => Ok(KeyRange::starting_at(key)),
            _ => fail(BAD_ARGUMENTS, "give only one of a range end, --prefix and --from-key"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_at_the_next_prefix() {
        let cases: [(&[u8], &[u8], &[u8]); 4] =
            [(b"a/", b"a/", b"a0"), (b"a\xff\xff", b"a\xff\xff", b"b"), (b"\xff", b"\xff", b"\0"), (b"", b"\0", b"\0")];
        for (prefix, key, end) in cases {
            assert_eq!(KeyRange::with_prefix(prefix.into()), KeyRange { key: key.into(), range_end: end.into() });
        }
    }
}
