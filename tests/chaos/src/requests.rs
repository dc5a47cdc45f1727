//! Keys and requests, as kube-apiserver makes them.

use bytes::Bytes;
use keelson_api::pb;
use keelson_api::pb::compare::{CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;

pub(crate) const PODS: &str = "/registry/pods/";
pub(crate) const CONFIG_MAPS: &str = "/registry/configmaps/";
/// Every key under this prefix has a lease, and only the end of that lease deletes it.
pub(crate) const EVENTS: &str = "/registry/events/";
/// The key prefix of each resource.
pub(crate) const RESOURCES: [&str; 3] = [PODS, CONFIG_MAPS, EVENTS];

pub(crate) const NO_LEASE: i64 = 0;
/// The `mod_revision` that a comparison sees for a key that does not exist.
pub(crate) const NOT_FOUND: i64 = 0;

pub(crate) fn get(key: &Bytes) -> pb::RangeRequest {
    pb::RangeRequest { key: key.clone(), ..Default::default() }
}

/// Every key under one of the [`RESOURCES`], or with `None` every key of the store.
pub(crate) fn list(resource: Option<&'static str>) -> pb::RangeRequest {
    let Some(prefix) = resource else {
        return pb::RangeRequest { key: "\0".into(), range_end: "\0".into(), ..Default::default() };
    };
    // The prefix ends in '/', and '0' is the next byte.
    let range_end = format!("{}0", prefix.trim_end_matches('/'));
    pb::RangeRequest { key: prefix.into(), range_end: range_end.into(), ..Default::default() }
}

pub(crate) fn put(key: &Bytes, value: Bytes, lease: i64) -> Request {
    Request::RequestPut(pb::PutRequest { key: key.clone(), value, lease, ..Default::default() })
}

pub(crate) fn delete(key: &Bytes) -> Request {
    Request::RequestDeleteRange(pb::DeleteRangeRequest { key: key.clone(), ..Default::default() })
}

/// Makes the change if the key was last changed at `mod_revision`. If it was not, an update or a deletion reads the key
/// instead, and a creation does nothing.
pub(crate) fn compare_and_swap(key: &Bytes, mod_revision: i64, change: Request) -> pb::TxnRequest {
    let compare = pb::Compare {
        key: key.clone(),
        target: CompareTarget::Mod.into(),
        target_union: Some(TargetUnion::ModRevision(mod_revision)),
        ..Default::default()
    };
    let mut failure = Vec::new();
    if mod_revision != NOT_FOUND {
        failure.push(pb::RequestOp { request: Some(Request::RequestRange(get(key))) });
    }
    pb::TxnRequest { compare: vec![compare], success: vec![pb::RequestOp { request: Some(change) }], failure }
}

pub(crate) fn header_revision(header: &Option<pb::ResponseHeader>) -> i64 {
    header.as_ref().map_or(0, |header| header.revision)
}
