//! A response whose reads are still to be done.
//!
//! A small request can ask for a huge response. So a read that may be large is not done at once, but is recorded with
//! the view that it must see. Whoever answers the client can then learn the size from the index, wait until there is
//! memory for it, and read on another thread.

use keelson_api::pb::response_op::Response;
use keelson_api::{Code, Error, pb};
use keelson_engine::View;

use super::{ResponseSize, range, select};
use crate::Failure;

/// The memory that a transaction's reads may take, not counting the largest. That one is bounded by the size of the
/// store, but the others could repeat it thousands of times.
const MAX_FURTHER_READS_BYTES: u64 = 512 << 20;

/// The response to a transaction or a deletion, with some of its reads left out. Any writes have already been made.
pub struct DeferredResponse {
    /// Has an empty placeholder for each of the reads.
    pub(super) response: Response,
    /// In order of position.
    pub(super) reads: Vec<DeferredRead>,
}

/// A range, or the read of the keys that a deletion removes.
pub(super) struct DeferredRead {
    /// How many ranges, puts and deletions ran before this one, at any depth of nesting.
    pub position: usize,
    /// The store as it was at that point of the transaction.
    pub view: View,
    pub request: pb::RangeRequest,
}

impl DeferredResponse {
    /// The reads that are still to be done.
    pub fn reads(&self) -> impl ExactSizeIterator<Item = &pb::RangeRequest> {
        self.reads.iter().map(|read| &read.request)
    }

    /// The size that the finished response will have. Fails if the transaction reads too much.
    pub fn size(&self) -> Result<ResponseSize, Failure> {
        let mut total = ResponseSize::default();
        let mut largest_memory = 0;
        for read in &self.reads {
            let size = select(&read.view, &read.request)?.size();
            total += size;
            largest_memory = size.memory().max(largest_memory);
            if total.memory() - largest_memory > MAX_FURTHER_READS_BYTES {
                let limit = MAX_FURTHER_READS_BYTES >> 20;
                let message = format!("the transaction reads over {limit} MiB beside its largest range; split it");
                return Err(Error::Other(Code::ResourceExhausted, message).into());
            }
        }
        total.other_bytes += self.response.encoded_len() as u64;
        Ok(total)
    }

    /// Does the reads, and returns the whole response. It may wait for the disk.
    pub fn finish(mut self) -> Result<Response, Failure> {
        let mut responses = Vec::new();
        flatten(&mut self.response, &mut responses);
        for read in self.reads {
            let result = range(&read.view, &read.request)?;
            match &mut responses[read.position] {
                Response::ResponseRange(placeholder) => *placeholder = result,
                Response::ResponseDeleteRange(deletion) => deletion.prev_kvs = result.kvs,
                _ => unreachable!("operation {} has a deferred read, but is no range or deletion", read.position),
            }
        }
        Ok(self.response)
    }
}

/// Lists the responses of all ranges, puts and deletions, in the order in which they ran.
fn flatten<'a>(response: &'a mut Response, responses: &mut Vec<&'a mut Response>) {
    match response {
        Response::ResponseTxn(txn) => {
            for nested in txn.responses.iter_mut().filter_map(|op| op.response.as_mut()) {
                flatten(nested, responses);
            }
        }
        other => responses.push(other),
    }
}
