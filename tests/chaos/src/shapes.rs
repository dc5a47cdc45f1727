//! Keys and requests, as kube-apiserver makes them.

use bytes::Bytes;
use keelson_api::pb;
use keelson_api::pb::compare::{CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;

/// Only the end of its lease deletes one of these.
pub(crate) const EVENTS: &str = "/registry/events/";
pub(crate) const RESOURCES: [&str; 3] = ["/registry/pods/", "/registry/configmaps/", EVENTS];

pub(crate) fn get(key: &Bytes) -> pb::RangeRequest {
    pb::RangeRequest { key: key.clone(), ..Default::default() }
}

/// Every key of a resource, or with None of the store.
pub(crate) fn list(resource: Option<&'static str>) -> pb::RangeRequest {
    let (key, end) =
        resource.map_or(("\0", "\0".into()), |prefix| (prefix, prefix[..prefix.len() - 1].to_owned() + "0"));
    pb::RangeRequest { key: key.into(), range_end: end.into(), ..Default::default() }
}

pub(crate) fn put(key: &Bytes, value: Bytes, lease: i64) -> Request {
    Request::RequestPut(pb::PutRequest { key: key.clone(), value, lease, ..Default::default() })
}

pub(crate) fn delete(key: &Bytes) -> Request {
    Request::RequestDeleteRange(pb::DeleteRangeRequest { key: key.clone(), ..Default::default() })
}

/// Makes the change if the key was last changed at `revision`, which is 0 for a key that does not exist. A failed
/// update or deletion reads the key instead.
pub(crate) fn swap(key: &Bytes, revision: i64, change: Request) -> pb::TxnRequest {
    let target = CompareTarget::Mod.into();
    let target_union = Some(TargetUnion::ModRevision(revision));
    let op = |request| pb::RequestOp { request: Some(request) };
    pb::TxnRequest {
        compare: vec![pb::Compare { key: key.clone(), target, target_union, ..Default::default() }],
        success: vec![op(change)],
        failure: (revision != 0).then(|| op(Request::RequestRange(get(key)))).into_iter().collect(),
    }
}

pub(crate) fn revision(header: &Option<pb::ResponseHeader>) -> i64 {
    header.as_ref().map_or(0, |header| header.revision)
}
