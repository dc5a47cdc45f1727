//! Short ways to write the requests of clients and watchers.

use bytes::Bytes;
use keelson_api::pb;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request::{self as Op, RequestPut, RequestRange, RequestTxn};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_check::Request;

/// Writes a key without a lease.
pub fn put(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Request {
    leased_put(key, value, 0)
}

/// Writes a key that ends with the lease.
pub fn leased_put(key: impl Into<Bytes>, value: impl Into<Bytes>, lease: i64) -> Request {
    Request::Kv(RequestPut(pb::PutRequest { key: key.into(), value: value.into(), lease, ..Default::default() }))
}

/// A linearizable read of one key.
pub fn get(key: impl Into<Bytes>) -> Request {
    Request::Kv(RequestRange(pb::RangeRequest { key: key.into(), ..Default::default() }))
}

/// Grants a lease of `ttl` seconds under a chosen id.
pub fn grant(id: i64, ttl: i64) -> Request {
    Request::Grant(pb::LeaseGrantRequest { id, ttl })
}

/// A transaction, as an operation so that it can be nested in another.
pub fn txn(compare: Vec<pb::Compare>, success: Vec<Op>, failure: Vec<Op>) -> Op {
    let wrap = |ops: Vec<Op>| ops.into_iter().map(|op| pb::RequestOp { request: Some(op) }).collect();
    RequestTxn(pb::TxnRequest { compare, success: wrap(success), failure: wrap(failure) })
}

/// Compares whichever field of the key `operand` names.
pub fn compare(key: Bytes, result: CompareResult, operand: TargetUnion) -> pb::Compare {
    let target = match operand {
        TargetUnion::Version(_) => CompareTarget::Version,
        TargetUnion::CreateRevision(_) => CompareTarget::Create,
        TargetUnion::ModRevision(_) => CompareTarget::Mod,
        TargetUnion::Value(_) => CompareTarget::Value,
        TargetUnion::Lease(_) => CompareTarget::Lease,
    };
    pb::Compare {
        result: result.into(),
        target: target.into(),
        key,
        target_union: Some(operand),
        ..Default::default()
    }
}

/// Watches every key. A start revision of 0 means the next revision.
pub fn everything_from(start_revision: i64) -> pb::WatchCreateRequest {
    // A zero byte is both the first key and the end of a range without an end.
    let unbounded = Bytes::from_static(&[0]);
    pb::WatchCreateRequest { key: unbounded.clone(), range_end: unbounded, start_revision, ..Default::default() }
}

/// The request on a watch stream that adds a watcher.
pub fn create_watch(request: pb::WatchCreateRequest) -> RequestUnion {
    RequestUnion::CreateRequest(request)
}

/// The request on a watch stream that asks how far all its watchers have come.
pub fn progress() -> RequestUnion {
    RequestUnion::ProgressRequest(pb::WatchProgressRequest {})
}
