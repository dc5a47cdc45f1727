//! The meaning of the KV service's requests: ranges, puts, deletions and transactions.
//!
//! Reads run on any thread, against a published view. Writes run while their entry is applied. Responses leave here
//! with only the revision set in their headers, and the driver fills in the rest.

mod check;
mod chunks;
mod compare;
mod deferred;
mod range;
mod size;
mod txn;
mod write;

use bytes::Bytes;
use keelson_api::pb::request_op::Request;
use keelson_api::{mvcc, pb};
use keelson_engine::{Revision, Version};

pub use self::check::{check_delete, check_put, check_range, check_txn};
pub use self::chunks::RangeChunks;
pub use self::deferred::DeferredResponse;
pub use self::range::{Selection, check_revision, range, select};
pub use self::size::ResponseSize;
pub use self::txn::read_only_txn;
pub(crate) use self::write::{Responding, Writer};

/// The operations of a transaction's two branches. It does not descend into nested transactions.
pub fn both_branches(txn: &pb::TxnRequest) -> impl Iterator<Item = &Request> {
    operations(&txn.success).chain(operations(&txn.failure))
}

/// The operations of one branch. An empty one, which [`check_txn`] refuses, is skipped.
fn operations(branch: &[pb::RequestOp]) -> impl Iterator<Item = &Request> {
    branch.iter().filter_map(|op| op.request.as_ref())
}

/// Whether `predicate` holds for any range, put or deletion, in either branch and at any depth.
pub fn any_op(txn: &pb::TxnRequest, predicate: fn(&Request) -> bool) -> bool {
    both_branches(txn).any(|request| match request {
        Request::RequestTxn(nested) => any_op(nested, predicate),
        other => predicate(other),
    })
}

pub(crate) fn has_put(txn: &pb::TxnRequest) -> bool {
    any_op(txn, |request| matches!(request, Request::RequestPut(_)))
}

/// A response header that has only the revision.
pub(crate) fn header(revision: Revision) -> Option<pb::ResponseHeader> {
    Some(pb::ResponseHeader { revision: revision.0, ..Default::default() })
}

/// A version of a key in the form that clients get. The key is copied, and the value is not.
pub(crate) fn key_value(version: &Version, value: Bytes) -> mvcc::KeyValue {
    mvcc::KeyValue {
        key: Bytes::copy_from_slice(version.key()),
        create_revision: version.create_revision.0,
        mod_revision: version.mod_revision().0,
        version: version.version,
        value,
        lease: version.lease.0,
    }
}
