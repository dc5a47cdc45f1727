//! The record of what clients sent and received, which is the checker's only input. All times are on one clock.

use std::time::Duration;

use keelson_api::pb::{request_op, response_op};
use keelson_api::{Error, pb};

/// Everything that the clients of one cluster saw during one test.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Every KV, compaction and lease call, in any order.
    pub calls: Vec<Call>,
    /// Each watch stream's messages with their times, in the order in which its client sent and received them.
    pub streams: Vec<Vec<(Duration, Exchange)>>,
    /// The members' answers to HashKV.
    pub hashes: Vec<Hash>,
    /// When some member's clock jumped forward, and how far. A lease may end that much sooner.
    pub clock_jumps: Vec<(Duration, Duration)>,
}

/// One request, and what became of it.
#[derive(Clone, Debug)]
pub struct Call {
    /// The process that was asked. A member that restarts gets a new number.
    pub server: u64,
    /// A time no later than when the request was sent.
    pub began: Duration,
    /// A time no earlier than when the response arrived, or when the client gave up.
    pub ended: Duration,
    /// What the client asked for.
    pub request: Request,
    /// What the client learned of the result.
    pub outcome: Outcome,
}

/// The kinds of request that the checker knows.
#[derive(Clone, Debug)]
pub enum Request {
    /// A range, a put, a deletion or a transaction.
    Kv(request_op::Request),
    /// A compaction to this revision.
    Compact(i64),
    /// The grant of a lease. It must name an id that has not been used before.
    Grant(pb::LeaseGrantRequest),
    /// The revocation of the lease with this id.
    Revoke(i64),
    /// One keep-alive for the lease with this id.
    Renew(i64),
}

/// The response to a request that succeeded.
#[derive(Clone, Debug)]
pub enum Response {
    /// The response to a KV request, with its header.
    Kv(response_op::Response),
    /// The response to a compaction or a revocation.
    Done,
    /// The response to a grant or a renewal. A renewal that is answered with no time left must be recorded as refused
    /// with `LeaseNotFound` instead.
    Lease {
        /// The TTL that the store gave.
        seconds: i64,
    },
}

/// What a client knows about the effect of its request.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The request took effect between the call's start and its end.
    Answered(Response),
    /// The request had no effect, and never will.
    Refused(Error),
    /// The request may take effect once, at any time after the call began, or never.
    Unknown,
}

impl From<Error> for Outcome {
    /// etcd can apply a write and still answer `NoSpace`, so that error counts as unknown here.
    fn from(error: Error) -> Self {
        match error {
            Error::Compacted
            | Error::FutureRevision
            | Error::KeyNotFound
            | Error::LeaseNotFound
            | Error::LeaseExists => Self::Refused(error),
            _ => Self::Unknown,
        }
    }
}

/// One message on a watch stream.
#[derive(Clone, Debug)]
pub enum Exchange {
    /// From the client to the store.
    Sent(pb::WatchRequest),
    /// From the store to the client.
    Received(pb::WatchResponse),
}

/// A member's answer to HashKV.
#[derive(Clone, Copy, Debug)]
pub struct Hash {
    /// The process that answered, numbered as in [`Call::server`].
    pub server: u64,
    /// The newest revision that the hash covers.
    pub revision: i64,
    /// The member's compacted revision. Hashes are comparable only if this is equal too.
    pub compacted: i64,
    /// The hash of all versions between those two revisions.
    pub hash: u32,
}

impl Call {
    /// The revision in the header of the response, if this is a KV call that was answered.
    pub fn revision(&self) -> Option<i64> {
        let Outcome::Answered(Response::Kv(response)) = &self.outcome else {
            return None;
        };
        let header = match response {
            response_op::Response::ResponseRange(range) => &range.header,
            response_op::Response::ResponsePut(put) => &put.header,
            response_op::Response::ResponseDeleteRange(delete) => &delete.header,
            response_op::Response::ResponseTxn(txn) => &txn.header,
        };
        Some(header.as_ref().map_or(0, |header| header.revision))
    }

    pub(crate) fn is_answered(&self) -> bool {
        matches!(self.outcome, Outcome::Answered(_))
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.outcome, Outcome::Refused(_))
    }

    /// Every call is linearizable, except one that has serializable ranges and no other operation.
    pub(crate) fn is_linearizable(&self) -> bool {
        let Request::Kv(request) = &self.request else { return true };
        let has_serializable_range = any_op(request, &is_serializable_range);
        let has_other_op = any_op(request, &|op| !is_serializable_range(op));
        has_other_op || !has_serializable_range
    }
}

fn is_serializable_range(op: &request_op::Request) -> bool {
    matches!(op, request_op::Request::RequestRange(range) if range.serializable)
}

/// Whether `predicate` holds for any range, put or deletion in the request, in either branch and at any depth.
pub(crate) fn any_op(request: &request_op::Request, predicate: &impl Fn(&request_op::Request) -> bool) -> bool {
    let request_op::Request::RequestTxn(txn) = request else {
        return predicate(request);
    };
    txn.success
        .iter()
        .chain(&txn.failure)
        .filter_map(|op| op.request.as_ref())
        .any(|inner| any_op(inner, predicate))
}

/// The `range_end` that means "every key from the start on".
pub(crate) const OPEN_END: &[u8] = &[0];

/// Whether `key` is among the keys that a request names by `start` and `range_end`.
pub(crate) fn range_contains(start: &[u8], range_end: &[u8], key: &[u8]) -> bool {
    match range_end {
        [] => key == start,
        OPEN_END => key >= start,
        _ => key >= start && key < range_end,
    }
}
