//! The buffer that `h2` is given to send.

use std::collections::{VecDeque, vec_deque};
use std::iter::{Chain, Once, once};

use bytes::{Buf, Bytes};

/// A sequence of `Bytes` that reads as their concatenation. Nothing is copied, so all the watchers of a key share one
/// encoding of each event right up to the socket.
#[derive(Default)]
pub(crate) struct Pieces {
    /// The piece that is read next. It is kept apart from `rest`, so that a single piece allocates nothing, and it is
    /// empty only if all pieces are.
    first: Bytes,
    rest: VecDeque<Bytes>,
    /// The length of all pieces together.
    len: usize,
}

impl From<Bytes> for Pieces {
    fn from(first: Bytes) -> Self {
        Self { len: first.len(), first, rest: VecDeque::new() }
    }
}

impl Extend<Bytes> for Pieces {
    fn extend<I: IntoIterator<Item = Bytes>>(&mut self, pieces: I) {
        let pieces = pieces.into_iter();
        self.rest.reserve(pieces.size_hint().0);
        for piece in pieces {
            self.len += piece.len();
            if self.first.is_empty() {
                self.first = piece
            } else {
                self.rest.push_back(piece)
            }
        }
    }
}

impl IntoIterator for Pieces {
    type Item = Bytes;
    type IntoIter = Chain<Once<Bytes>, vec_deque::IntoIter<Bytes>>;

    fn into_iter(self) -> Self::IntoIter {
        once(self.first).chain(self.rest)
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        &self.first
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while count >= self.first.len()
            && let Some(next) = self.rest.pop_front()
        {
            count -= self.first.len();
            self.first = next;
        }
        self.first.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_read_as_their_concatenation_from_any_point() {
        let parts = ["", "ab", "", "", "c", "def", ""];
        for skipped in 0..=6 {
            let mut pieces = Pieces::default();
            pieces.extend(parts.map(Bytes::from));
            pieces.advance(skipped);
            assert_eq!(pieces.chunk().is_empty(), skipped == 6);
            pieces.extend([Bytes::from("g")]);
            assert_eq!(pieces.copy_to_bytes(pieces.remaining()), "abcdefg"[skipped..]);
        }
    }
}
