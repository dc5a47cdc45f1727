//! A range's answer a piece at a time, so that a large one is never in memory whole.

use bytes::Bytes;
use keelson_api::{Error, pb};
use keelson_engine::{Revision, Span, View};

use super::{check_revision, header, key_value};
use crate::Failure;

/// Merged, the chunks equal the answer of `range` to a request in key order and without filters.
/// Only the last has the header, `more` and `count`.
pub struct RangeChunks {
    view: View,
    request: pb::RangeRequest,
    revision: Revision,
    chunk_bytes: u64,
    /// The first key of the next chunk.
    from: Option<Bytes>,
    left: u64,
}

impl RangeChunks {
    pub fn new(view: View, request: pb::RangeRequest, chunk_bytes: usize) -> Result<Self, Error> {
        let revision = check_revision(&view, request.revision)?;
        let limit = u64::try_from(request.limit).ok().filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let from = Some(request.key.clone());
        let left = if request.count_only { 0 } else { limit };
        Ok(Self { view, request, revision, chunk_bytes: chunk_bytes as u64, from, left })
    }

    fn chunk(&mut self, from: &[u8]) -> Result<pb::RangeResponse, Failure> {
        let view = &self.view;
        let request = &self.request;
        let revision = &self.revision;
        let mut chunk = pb::RangeResponse::default();
        let mut bytes = 0;
        let mut left = self.left;
        for version in view.range(Span::new(from, &request.range_end), *revision) {
            if left == 0 {
                chunk.more = !request.count_only;
                break;
            }
            let value = if request.keys_only { Bytes::new() } else { view.value(version)? };
            bytes += version.accounted_bytes() - (version.value_len() - value.len()) as u64;
            if bytes > self.chunk_bytes && !chunk.kvs.is_empty() {
                (self.from, self.left) = (Some(Bytes::copy_from_slice(version.key())), left);
                return Ok(chunk);
            }
            chunk.kvs.push(key_value(version, value));
            left -= 1;
        }
        chunk.header = header(view.revision());
        chunk.count = view.count(Span::new(&request.key, &request.range_end), *revision) as i64;
        Ok(chunk)
    }
}

impl Iterator for RangeChunks {
    type Item = Result<pb::RangeResponse, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        let from = self.from.take()?;
        Some(self.chunk(&from))
    }
}
