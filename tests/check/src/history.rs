//! What clients asked and were told. All times are on one clock.

use std::time::Duration;

use keelson_api::pb::{request_op, response_op};
use keelson_api::{Error, pb};

#[derive(Clone, Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// Each watch stream's messages, in the order in which its client sent and received them.
    pub streams: Vec<Vec<(Duration, Exchange)>>,
    pub hashes: Vec<Hash>,
    /// When some member's clock jumped forward, and how far. A lease may end that much sooner.
    pub clock_jumps: Vec<(Duration, Duration)>,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The process that was asked. A member that restarts gets a new number.
    pub server: u64,
    pub began: Duration,
    pub ended: Duration,
    pub request: Request,
    pub outcome: Outcome,
}

#[derive(Clone, Debug)]
pub enum Request {
    Kv(request_op::Request),
    Compact(i64),
    Grant(pb::LeaseGrantRequest),
    Revoke(i64),
    Renew(i64),
}

#[derive(Clone, Debug)]
pub enum Response {
    Kv(response_op::Response),
    /// To a compaction or a revocation.
    Done,
    /// To a grant or a renewal. A renewal that is answered with no time left is refused with `LeaseNotFound`.
    Lease {
        seconds: i64,
    },
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Answered(Response),
    /// It had no effect, and never will.
    Refused(Error),
    /// It may take effect at any time after it began, once, or never.
    Unknown,
}

impl From<Error> for Outcome {
    /// etcd can apply a write and still answer `NoSpace`, so that counts as unknown here.
    fn from(error: Error) -> Self {
        use Error::*;
        match error {
            Compacted | FutureRevision | KeyNotFound | LeaseNotFound | LeaseExists => Self::Refused(error),
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Exchange {
    Sent(pb::WatchRequest),
    Received(pb::WatchResponse),
}

/// A member's answer to HashKV.
#[derive(Clone, Copy, Debug)]
pub struct Hash {
    pub server: u64,
    pub revision: i64,
    pub compacted: i64,
    pub hash: u32,
}

impl Call {
    pub(crate) fn is_answered(&self) -> bool {
        matches!(self.outcome, Outcome::Answered(_))
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.outcome, Outcome::Refused(_))
    }

    /// The revision in the header of a KV response.
    pub fn revision(&self) -> Option<i64> {
        use response_op::Response::*;
        let Outcome::Answered(Response::Kv(response)) = &self.outcome else {
            return None;
        };
        let header = match response {
            ResponseRange(range) => &range.header,
            ResponsePut(put) => &put.header,
            ResponseDeleteRange(delete) => &delete.header,
            ResponseTxn(txn) => &txn.header,
        };
        Some(header.as_ref().map_or(0, |header| header.revision))
    }

    pub(crate) fn is_linearizable(&self) -> bool {
        let is_serializable =
            |op: &request_op::Request| matches!(op, request_op::Request::RequestRange(range) if range.serializable);
        !matches!(&self.request, Request::Kv(request) if !any_op(request, &|op| !is_serializable(op))
            && any_op(request, &is_serializable))
    }
}

/// Whether any operation but a transaction, in any branch, `is` so.
pub(crate) fn any_op(request: &request_op::Request, is: &impl Fn(&request_op::Request) -> bool) -> bool {
    let request_op::Request::RequestTxn(txn) = request else {
        return is(request);
    };
    txn.success
        .iter()
        .chain(&txn.failure)
        .filter_map(|op| op.request.as_ref())
        .any(|inner| any_op(inner, is))
}

/// Whether `key` is among those that a request's `start` and `end` name.
pub(crate) fn covers(start: &[u8], end: &[u8], key: &[u8]) -> bool {
    match end {
        [] => key == start,
        [0] => key >= start,
        _ => key >= start && key < end,
    }
}
