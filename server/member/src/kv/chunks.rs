//! A range's response in chunks, so that a large one is never in memory whole.

use bytes::Bytes;
use keelson_api::{Error, pb};
use keelson_engine::{Revision, Span, View};

use super::range::limit_of;
use super::{check_revision, header, key_value};
use crate::Failure;

/// Yields the chunks of one range's response. It ends after an error.
///
/// The request must be in key order and have no filters. Merged, the chunks then equal the response that
/// [`range`](super::range()) gives. Only the last chunk has the header, `more` and `count`.
pub struct RangeChunks {
    view: View,
    request: pb::RangeRequest,
    /// The revision that every chunk reads.
    revision: Revision,
    /// A chunk is no larger than this, unless it has only one key.
    chunk_bytes: u64,
    /// The first key of the next chunk, or `None` after the last chunk.
    next_key: Option<Bytes>,
    /// How many more keys the request's limit allows.
    keys_left: usize,
}

impl RangeChunks {
    /// Fails if the request's revision cannot be read. No key is read yet.
    pub fn new(view: View, request: pb::RangeRequest, chunk_bytes: usize) -> Result<Self, Error> {
        let revision = check_revision(&view, request.revision)?;
        let next_key = Some(request.key.clone());
        let keys_left = if request.count_only { 0 } else { limit_of(&request) };
        Ok(Self { view, request, revision, chunk_bytes: chunk_bytes as u64, next_key, keys_left })
    }

    /// Reads the chunk that begins at `start`, and sets `next_key` if another follows.
    fn read_chunk(&mut self, start: &[u8]) -> Result<pb::RangeResponse, Failure> {
        let view = &self.view;
        let request = &self.request;
        let mut chunk = pb::RangeResponse::default();
        let mut total_bytes = 0;
        for version in view.range(Span::new(start, &request.range_end), self.revision) {
            if chunk.kvs.len() == self.keys_left {
                chunk.more = !request.count_only;
                break;
            }
            let value = if request.keys_only { Bytes::new() } else { view.value(version)? };
            let omitted_bytes = version.value_len() - value.len();
            total_bytes += version.accounted_bytes() - omitted_bytes as u64;
            if total_bytes > self.chunk_bytes && !chunk.kvs.is_empty() {
                self.next_key = Some(Bytes::copy_from_slice(version.key()));
                self.keys_left -= chunk.kvs.len();
                return Ok(chunk);
            }
            chunk.kvs.push(key_value(version, value));
        }

        chunk.header = header(view.revision());
        chunk.count = view.count(Span::new(&request.key, &request.range_end), self.revision) as i64;
        Ok(chunk)
    }
}

impl Iterator for RangeChunks {
    type Item = Result<pb::RangeResponse, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.next_key.take()?;
        Some(self.read_chunk(&start))
    }
}
