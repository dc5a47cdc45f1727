//! A response whose reads are still to be done.
//!
//! A small request can ask for a huge response. So whatever may be large is only noted, with the view that it reads.
//! Whoever answers the client can then learn the size from the index, wait for the memory, and read on another thread.

use keelson_api::pb::response_op::Response;
use keelson_api::{Code, Error, pb};
use keelson_engine::View;

use super::{ResponseSize, range, select};
use crate::Failure;

/// The memory that a transaction's reads may take, beside the largest. That one is bounded by the size of the store,
/// while the rest could repeat it thousands of times.
const MAX_FURTHER_READS_BYTES: u64 = 512 << 20;

pub struct DeferredResponse {
    pub(super) response: Response,
    /// In order of position.
    pub(super) reads: Vec<Read>,
}

/// A range, or the previous keys of a deletion.
pub(super) struct Read {
    /// How many operations ran before this one. Inner transactions count only by their operations.
    pub position: usize,
    pub view: View,
    pub request: pb::RangeRequest,
}

impl DeferredResponse {
    pub fn reads(&self) -> impl ExactSizeIterator<Item = &pb::RangeRequest> {
        self.reads.iter().map(|read| &read.request)
    }

    /// The size of the finished response. It refuses a transaction that reads too much.
    pub fn size(&self) -> Result<ResponseSize, Failure> {
        let mut total = ResponseSize::default();
        let mut largest = 0;
        for read in &self.reads {
            let size = select(&read.view, &read.request)?.size();
            total += size;
            largest = size.memory().max(largest);
            if total.memory() - largest > MAX_FURTHER_READS_BYTES {
                let limit = MAX_FURTHER_READS_BYTES >> 20;
                let message = format!("the transaction reads over {limit} MiB beside its largest range; split it");
                return Err(Error::Other(Code::ResourceExhausted, message).into());
            }
        }
        total.other_bytes += self.response.encoded_len() as u64;
        Ok(total)
    }

    pub fn finish(mut self) -> Result<Response, Failure> {
        let mut operations = Vec::new();
        flatten(&mut self.response, &mut operations);
        for read in self.reads {
            let found = range(&read.view, &read.request)?;
            match &mut operations[read.position] {
                Response::ResponseRange(response) => *response = found,
                Response::ResponseDeleteRange(response) => response.prev_kvs = found.kvs,
                _ => unreachable!("only ranges and deletions put off their reads"),
            }
        }
        Ok(self.response)
    }
}

/// Lists the responses of all operations that are not transactions, in the order in which they ran.
fn flatten<'a>(response: &'a mut Response, operations: &mut Vec<&'a mut Response>) {
    match response {
        Response::ResponseTxn(txn) => {
            for inner in txn.responses.iter_mut().filter_map(|op| op.response.as_mut()) {
                flatten(inner, operations);
            }
        }
        operation => operations.push(operation),
    }
}
