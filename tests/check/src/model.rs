//! etcd's KV rules, written plainly and apart from the store's own code. Responses have no headers.
//!
//! Whether a lease exists or a revision is compacted does not follow from the keys, so the model takes both to be in
//! order, and notes what it relied on.

use std::cmp::Ordering;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, pb};

use crate::history::covers;
use crate::ledger::{Ledger, deletion, numbers_after};

/// One request, run on the store as it was at a revision.
pub(crate) struct Trial<'a> {
    ledger: &'a Ledger,
    base: i64,
    pub changes: Vec<KeyValue>,
    /// What the branch that ran names.
    pub leases: Vec<i64>,
    pub oldest_read: i64,
    /// Every reason to refuse it.
    pub faults: Vec<Error>,
}

impl<'a> Trial<'a> {
    pub fn run(ledger: &'a Ledger, base: i64, request: &Request) -> (Self, Response) {
        let (changes, leases, faults) = Default::default();
        let mut trial = Self { ledger, base, changes, leases, oldest_read: i64::MAX, faults };
        let response = trial.op(request);
        (trial, response)
    }

    fn op(&mut self, request: &Request) -> Response {
        match request {
            Request::RequestRange(range) => Response::ResponseRange(self.range(range)),
            Request::RequestPut(put) => Response::ResponsePut(self.put(put)),
            Request::RequestDeleteRange(delete) => {
                let found = self.current(&delete.key, &delete.range_end);
                self.changes.extend(found.iter().map(|kv| deletion(kv.key.clone(), self.base + 1)));
                let deleted = found.len() as i64;
                let prev_kvs = if delete.prev_kv { found } else { Vec::new() };
                Response::ResponseDeleteRange(pb::DeleteRangeResponse { header: None, deleted, prev_kvs })
            }
            Request::RequestTxn(txn) => {
                let succeeded = txn.compare.iter().all(|compare| self.holds(compare));
                let ops = if succeeded { &txn.success } else { &txn.failure };
                let run = |op: &pb::RequestOp| pb::ResponseOp { response: op.request.as_ref().map(|op| self.op(op)) };
                let responses = ops.iter().map(run).collect();
                Response::ResponseTxn(pb::TxnResponse { header: None, succeeded, responses })
            }
        }
    }

    /// With this request's changes so far.
    fn current(&self, start: &[u8], end: &[u8]) -> Vec<KeyValue> {
        let mut found: Vec<_> = self.ledger.range(start, end, self.base).cloned().collect();
        for change in self.changes.iter().filter(|change| covers(start, end, &change.key)) {
            found.retain(|kv| kv.key != change.key);
            if change.version > 0 {
                found.insert(found.partition_point(|kv| kv.key < change.key), change.clone());
            }
        }
        found
    }

    fn range(&mut self, range: &pb::RangeRequest) -> pb::RangeResponse {
        let mut kvs = if range.revision > 0 {
            self.oldest_read = self.oldest_read.min(range.revision);
            self.faults.extend((range.revision > self.base).then_some(Error::FutureRevision));
            self.ledger.range(&range.key, &range.range_end, range.revision).cloned().collect()
        } else {
            self.current(&range.key, &range.range_end)
        };
        let count = kvs.len() as i64;
        let more = !range.count_only && (1..count).contains(&range.limit);
        kvs.truncate(if range.count_only {
            0
        } else if more {
            range.limit
        } else {
            count
        } as usize);
        if range.keys_only {
            kvs.iter_mut().for_each(|kv| kv.value = Bytes::new());
        }
        pb::RangeResponse { header: None, kvs, more, count }
    }

    fn put(&mut self, put: &pb::PutRequest) -> pb::PutResponse {
        let key = put.key.clone();
        let mod_revision = self.base + 1;
        let before = self.current(&key, &[]).pop();
        let (create_revision, version) = numbers_after(before.as_ref(), mod_revision);
        let kept = self.ledger.get(&key, self.base);
        if (put.ignore_value || put.ignore_lease) && kept.is_none() {
            self.faults.push(Error::KeyNotFound);
        }
        let value = kept.filter(|_| put.ignore_value).map_or(&put.value, |kept| &kept.value).clone();
        let lease = kept.filter(|_| put.ignore_lease).map_or(put.lease, |kept| kept.lease);
        self.leases.extend(Some(put.lease).filter(|lease| *lease != 0));
        self.changes.push(KeyValue { key, create_revision, mod_revision, version, value, lease });
        pb::PutResponse { header: None, prev_kv: before.filter(|_| put.prev_kv) }
    }

    /// At any depth, a comparison sees the store as it was before the request.
    fn holds(&self, compare: &pb::Compare) -> bool {
        let satisfies = |kv: &KeyValue| {
            let order = match (compare.target(), &compare.target_union) {
                (CompareTarget::Value, Some(TargetUnion::Value(value))) => kv.value.cmp(value),
                (CompareTarget::Value, _) => kv.value.len().cmp(&0),
                (CompareTarget::Version, Some(TargetUnion::Version(number))) => kv.version.cmp(number),
                (CompareTarget::Version, _) => kv.version.cmp(&0),
                (CompareTarget::Create, Some(TargetUnion::CreateRevision(number))) => kv.create_revision.cmp(number),
                (CompareTarget::Create, _) => kv.create_revision.cmp(&0),
                (CompareTarget::Mod, Some(TargetUnion::ModRevision(number))) => kv.mod_revision.cmp(number),
                (CompareTarget::Mod, _) => kv.mod_revision.cmp(&0),
                (CompareTarget::Lease, Some(TargetUnion::Lease(number))) => kv.lease.cmp(number),
                (CompareTarget::Lease, _) => kv.lease.cmp(&0),
            };
            match compare.result() {
                CompareResult::Equal => order == Ordering::Equal,
                CompareResult::NotEqual => order != Ordering::Equal,
                CompareResult::Greater => order == Ordering::Greater,
                CompareResult::Less => order == Ordering::Less,
            }
        };
        let mut found = self.ledger.range(&compare.key, &compare.range_end, self.base).peekable();
        match found.peek() {
            Some(_) => found.all(satisfies),
            None => compare.target() != CompareTarget::Value && satisfies(&KeyValue::default()),
        }
    }
}

pub(crate) fn is_supported(request: &Request) -> bool {
    let Request::RequestRange(range) = request else { return true };
    let bounds = [range.min_mod_revision, range.max_mod_revision, range.min_create_revision, range.max_create_revision];
    (range.sort_order, range.sort_target, bounds) == (0, 0, [0; 4])
}

/// Equal but for their headers.
pub(crate) fn same(a: &Response, b: &Response) -> bool {
    use Response::*;
    match (a, b) {
        (ResponseRange(a), ResponseRange(b)) => (&a.kvs, a.more, a.count) == (&b.kvs, b.more, b.count),
        (ResponsePut(a), ResponsePut(b)) => a.prev_kv == b.prev_kv,
        (ResponseDeleteRange(a), ResponseDeleteRange(b)) => (a.deleted, &a.prev_kvs) == (b.deleted, &b.prev_kvs),
        (ResponseTxn(a), ResponseTxn(b)) => {
            let mut pairs =
                a.responses.iter().zip(&b.responses).map(|(a, b)| a.response.as_ref().zip(b.response.as_ref()));
            (a.succeeded, a.responses.len()) == (b.succeeded, b.responses.len())
                && pairs.all(|pair| pair.is_some_and(|(a, b)| same(a, b)))
        }
        _ => false,
    }
}

/// Whether the response says that its request made a revision.
pub(crate) fn shows_change(response: &Response) -> bool {
    match response {
        Response::ResponseRange(_) => false,
        Response::ResponsePut(_) => true,
        Response::ResponseDeleteRange(delete) => delete.deleted > 0,
        Response::ResponseTxn(txn) => txn.responses.iter().filter_map(|op| op.response.as_ref()).any(shows_change),
    }
}
