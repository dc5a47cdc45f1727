//! A model of etcd's KV service, written plainly and sharing no code with the store. Its responses have no headers.
//!
//! The keys alone do not show whether a lease exists or whether a revision is compacted. So the model assumes that
//! every lease exists and every revision is readable, and records what it assumed for its callers to check.

use std::cmp::Ordering;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, pb};

use crate::NO_LEASE;
use crate::changes::{ChangeLog, create_revision_after_put, deletion, is_deletion, version_after_put};
use crate::history::range_contains;

/// One run of one request, on the store as it was at some revision.
pub(crate) struct Execution<'a> {
    change_log: &'a ChangeLog,
    /// The store's revision before the request.
    base: i64,
    /// What the request changed, in order.
    pub changes: Vec<KeyValue>,
    /// The leases that the puts named, which must all exist. Only the branches that ran count.
    pub leases: Vec<i64>,
    /// The oldest revision that a range named, which must not be compacted. `i64::MAX` if no range named one.
    pub oldest_read: i64,
    /// Every error with which the store may refuse the request. If there is any, the store must refuse it.
    pub errors: Vec<Error>,
}

impl<'a> Execution<'a> {
    /// Runs `request` on the store as it was at revision `base`.
    pub fn run(change_log: &'a ChangeLog, base: i64, request: &Request) -> (Self, Response) {
        let mut execution = Self {
            change_log,
            base,
            changes: Vec::new(),
            leases: Vec::new(),
            oldest_read: i64::MAX,
            errors: Vec::new(),
        };
        let response = execution.run_op(request);
        (execution, response)
    }

    fn run_op(&mut self, request: &Request) -> Response {
        match request {
            Request::RequestRange(range) => Response::ResponseRange(self.range(range)),
            Request::RequestPut(put) => Response::ResponsePut(self.put(put)),
            Request::RequestDeleteRange(delete) => Response::ResponseDeleteRange(self.delete(delete)),
            Request::RequestTxn(txn) => Response::ResponseTxn(self.txn(txn)),
        }
    }

    /// The keys of a range, including the changes that this request has made so far.
    fn current_keys(&self, start: &[u8], range_end: &[u8]) -> Vec<KeyValue> {
        let mut kvs: Vec<_> = self.change_log.range(start, range_end, self.base).cloned().collect();
        for change in self.changes.iter().filter(|change| range_contains(start, range_end, &change.key)) {
            kvs.retain(|kv| kv.key != change.key);
            if !is_deletion(change) {
                let position = kvs.partition_point(|kv| kv.key < change.key);
                kvs.insert(position, change.clone());
            }
        }
        kvs
    }

    fn range(&mut self, range: &pb::RangeRequest) -> pb::RangeResponse {
        let mut kvs = if range.revision > 0 {
            self.oldest_read = self.oldest_read.min(range.revision);
            if range.revision > self.base {
                self.errors.push(Error::FutureRevision);
            }
            self.change_log.range(&range.key, &range.range_end, range.revision).cloned().collect()
        } else {
            self.current_keys(&range.key, &range.range_end)
        };

        let count = kvs.len() as i64;
        let more = !range.count_only && range.limit > 0 && range.limit < count;
        if range.count_only {
            kvs.clear();
        } else if more {
            kvs.truncate(range.limit as usize);
        }
        if range.keys_only {
            for kv in &mut kvs {
                kv.value = Bytes::new();
            }
        }
        pb::RangeResponse { header: None, kvs, more, count }
    }

    fn put(&mut self, put: &pb::PutRequest) -> pb::PutResponse {
        let previous = self.current_keys(&put.key, &[]).pop();
        let mod_revision = self.base + 1;
        let mut kv = KeyValue {
            key: put.key.clone(),
            create_revision: create_revision_after_put(previous.as_ref(), mod_revision),
            mod_revision,
            version: version_after_put(previous.as_ref()),
            value: put.value.clone(),
            lease: put.lease,
        };

        // `ignore_value` and `ignore_lease` keep what the key had before the whole request.
        if let Some(original) = self.change_log.get(&put.key, self.base) {
            if put.ignore_value {
                kv.value = original.value.clone();
            }
            if put.ignore_lease {
                kv.lease = original.lease;
            }
        } else if put.ignore_value || put.ignore_lease {
            self.errors.push(Error::KeyNotFound);
        }

        if put.lease != NO_LEASE {
            self.leases.push(put.lease);
        }
        self.changes.push(kv);
        let prev_kv = if put.prev_kv { previous } else { None };
        pb::PutResponse { header: None, prev_kv }
    }

    fn delete(&mut self, delete: &pb::DeleteRangeRequest) -> pb::DeleteRangeResponse {
        let kvs = self.current_keys(&delete.key, &delete.range_end);
        for kv in &kvs {
            self.changes.push(deletion(kv.key.clone(), self.base + 1));
        }
        let deleted = kvs.len() as i64;
        let prev_kvs = if delete.prev_kv { kvs } else { Vec::new() };
        pb::DeleteRangeResponse { header: None, deleted, prev_kvs }
    }

    fn txn(&mut self, txn: &pb::TxnRequest) -> pb::TxnResponse {
        let succeeded = txn.compare.iter().all(|compare| self.comparison_holds(compare));
        let branch = if succeeded { &txn.success } else { &txn.failure };
        let mut responses = Vec::new();
        for op in branch {
            let response = op.request.as_ref().map(|request| self.run_op(request));
            responses.push(pb::ResponseOp { response });
        }
        pb::TxnResponse { header: None, succeeded, responses }
    }

    /// A comparison sees the store as it was before the whole request, even in a nested transaction.
    fn comparison_holds(&self, compare: &pb::Compare) -> bool {
        let mut kvs = self.change_log.range(&compare.key, &compare.range_end, self.base).peekable();
        if kvs.peek().is_some() {
            return kvs.all(|kv| satisfies(kv, compare));
        }
        // A missing key's numbers are all zero, and no comparison of its value holds.
        compare.target() != CompareTarget::Value && satisfies(&KeyValue::default(), compare)
    }
}

/// Compares one key. An operand that is missing, or of another type than the target, counts as zero or as empty.
fn satisfies(kv: &KeyValue, compare: &pb::Compare) -> bool {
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
}

/// Whether the model can run this operation. It has no sorting and no filters.
pub(crate) fn is_supported(op: &Request) -> bool {
    let Request::RequestRange(range) = op else { return true };
    let sorts = range.sort_order != SortOrder::None as i32 || range.sort_target != SortTarget::Key as i32;
    let bounds = [range.min_mod_revision, range.max_mod_revision, range.min_create_revision, range.max_create_revision];
    let filters = bounds.iter().any(|&bound| bound != 0);
    !sorts && !filters
}

/// Whether two responses are equal apart from their headers.
pub(crate) fn equal_ignoring_headers(left: &Response, right: &Response) -> bool {
    match (left, right) {
        (Response::ResponseRange(left), Response::ResponseRange(right)) => {
            left.kvs == right.kvs && left.more == right.more && left.count == right.count
        }
        (Response::ResponsePut(left), Response::ResponsePut(right)) => left.prev_kv == right.prev_kv,
        (Response::ResponseDeleteRange(left), Response::ResponseDeleteRange(right)) => {
            left.deleted == right.deleted && left.prev_kvs == right.prev_kvs
        }
        (Response::ResponseTxn(left), Response::ResponseTxn(right)) => {
            left.succeeded == right.succeeded
                && left.responses.len() == right.responses.len()
                && left.responses.iter().zip(&right.responses).all(|(left, right)| equal_ops(left, right))
        }
        _ => false,
    }
}

fn equal_ops(left: &pb::ResponseOp, right: &pb::ResponseOp) -> bool {
    match (&left.response, &right.response) {
        (Some(left), Some(right)) => equal_ignoring_headers(left, right),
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
