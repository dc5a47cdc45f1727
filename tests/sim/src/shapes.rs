//! Short ways to write requests.

use bytes::Bytes;
use keelson_api::pb;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request::{self as Op, RequestPut, RequestRange, RequestTxn};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_check::Request;

pub fn put(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Request {
    leased_put(key, value, 0)
}

pub fn leased_put(key: impl Into<Bytes>, value: impl Into<Bytes>, lease: i64) -> Request {
    Request::Kv(RequestPut(pb::PutRequest { key: key.into(), value: value.into(), lease, ..Default::default() }))
}

pub fn get(key: impl Into<Bytes>) -> Request {
    Request::Kv(RequestRange(pb::RangeRequest { key: key.into(), ..Default::default() }))
}

pub fn grant(id: i64, ttl: i64) -> Request {
    Request::Grant(pb::LeaseGrantRequest { id, ttl })
}

pub fn txn(compare: Vec<pb::Compare>, success: Vec<Op>, failure: Vec<Op>) -> Op {
    let wrap = |ops: Vec<Op>| ops.into_iter().map(|op| pb::RequestOp { request: Some(op) }).collect();
    RequestTxn(pb::TxnRequest { compare, success: wrap(success), failure: wrap(failure) })
}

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

pub fn everything_from(start_revision: i64) -> pb::WatchCreateRequest {
    let all = Bytes::from_static(&[0]);
    pb::WatchCreateRequest { key: all.clone(), range_end: all, start_revision, ..Default::default() }
}

pub fn create(request: pb::WatchCreateRequest) -> RequestUnion {
    RequestUnion::CreateRequest(request)
}

pub fn progress() -> RequestUnion {
    RequestUnion::ProgressRequest(pb::WatchProgressRequest {})
}
