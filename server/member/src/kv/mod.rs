//! What the KV service's requests mean. Responses leave here with only the revision in their headers.

mod check;
mod chunks;
mod draft;
mod range;
mod size;
mod txn;

pub use check::{check_delete, check_put, check_range, check_txn};
pub use chunks::RangeChunks;
pub use draft::DeferredResponse;
use keelson_api::pb::request_op::Request;
use keelson_api::{mvcc, pb};
use keelson_engine::{Revision, Version};
pub use range::{Selection, check_revision, range, select};
pub use size::ResponseSize;
pub(crate) use txn::Writer;
pub use txn::read_only_txn;

pub(crate) fn header(revision: Revision) -> Option<pb::ResponseHeader> {
    Some(pb::ResponseHeader { revision: revision.0, ..Default::default() })
}

pub(crate) fn key_value(version: &Version, value: bytes::Bytes) -> mvcc::KeyValue {
    mvcc::KeyValue {
        key: bytes::Bytes::copy_from_slice(version.key()),
        create_revision: version.create_revision.0,
        mod_revision: version.mod_revision().0,
        version: version.version,
        value,
        lease: version.lease.0,
    }
}

pub fn both_branches(txn: &pb::TxnRequest) -> impl Iterator<Item = &Request> {
    txn.success.iter().chain(&txn.failure).filter_map(|op| op.request.as_ref())
}

/// Whether any operation, in any branch at any depth, `is` so.
pub fn any_op(txn: &pb::TxnRequest, is: fn(&Request) -> bool) -> bool {
    both_branches(txn).any(|request| match request {
        Request::RequestTxn(inner) => any_op(inner, is),
        other => is(other),
    })
}

pub(crate) fn has_put(txn: &pb::TxnRequest) -> bool {
    any_op(txn, |request| matches!(request, Request::RequestPut(_)))
}
