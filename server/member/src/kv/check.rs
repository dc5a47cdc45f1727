//! Faults that a request has whatever the store holds. They are refused before proposing.

use std::collections::BTreeSet;

use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::pb::request_op::Request;
use keelson_api::{Code, Error, pb};
use keelson_engine::{LeaseId, Span};

use crate::ranges::Ranges;

/// Keeps an entry within the nesting that the protobuf decoder takes.
const MAX_DEPTH: usize = 48;

fn check_key(key: &[u8]) -> Result<(), Error> {
    if key.is_empty() { Err(Error::EmptyKey) } else { Ok(()) }
}

pub fn check_range(range: &pb::RangeRequest) -> Result<(), Error> {
    check_key(&range.key)?;
    if SortOrder::try_from(range.sort_order).is_err() || SortTarget::try_from(range.sort_target).is_err() {
        return Err(Error::Other(Code::InvalidArgument, "etcdserver: invalid sort option".into()));
    }
    Ok(())
}

pub fn check_put(put: &pb::PutRequest) -> Result<(), Error> {
    check_key(&put.key)?;
    if put.ignore_value && !put.value.is_empty() {
        return Err(Error::ValueProvided);
    }
    if put.ignore_lease && LeaseId(put.lease) != LeaseId::NONE {
        Err(Error::LeaseProvided)
    } else {
        Ok(())
    }
}

pub fn check_delete(delete: &pb::DeleteRangeRequest) -> Result<(), Error> {
    check_key(&delete.key)
}

pub fn check_txn(txn: &pb::TxnRequest, max_ops: usize) -> Result<(), Error> {
    check_ops(txn, max_ops, 1)?;
    for branch in [&txn.success, &txn.failure] {
        // Kubernetes sends one plain operation in a branch, which cannot collide with anything.
        if branch.len() > 1 || matches!(branch[..], [pb::RequestOp { request: Some(Request::RequestTxn(_)) }]) {
            Writes::of(branch)?;
        }
    }
    Ok(())
}

/// An inner transaction may use what the longest list around it leaves of the limit.
fn check_ops(txn: &pb::TxnRequest, max_ops: usize, depth: usize) -> Result<(), Error> {
    let longest = txn.compare.len().max(txn.success.len()).max(txn.failure.len());
    let left = max_ops.checked_sub(longest).filter(|_| depth <= MAX_DEPTH).ok_or(Error::TooManyOps)?;
    txn.compare.iter().try_for_each(|compare| check_key(&compare.key))?;
    txn.success
        .iter()
        .chain(&txn.failure)
        .try_for_each(|op| match op.request.as_ref().ok_or(Error::KeyNotFound)? {
            Request::RequestRange(range) => check_range(range),
            Request::RequestPut(put) => check_put(put),
            Request::RequestDeleteRange(delete) => check_delete(delete),
            Request::RequestTxn(inner) => check_ops(inner, left, depth + 1),
        })
}

/// What a branch may change.
#[derive(Default)]
struct Writes<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: Ranges,
}

impl<'a> Writes<'a> {
    /// Refuses a key that is put twice, or put and deleted. Clients may rely on two gaps in etcd's rule, so they are
    /// kept: a deletion without an end collides with nothing, nor does one inner transaction's with the put of an
    /// earlier one. The engine records both changes in order.
    fn of(branch: &'a [pb::RequestOp]) -> Result<Self, Error> {
        let mut writes = Self::default();
        let mut own_puts = Vec::new();
        let mut inner = Vec::new();
        for request in branch.iter().filter_map(|op| op.request.as_ref()) {
            match request {
                Request::RequestDeleteRange(delete) => match Span::new(&delete.key, &delete.range_end) {
                    Span::From(_) => {}
                    span => writes.deletes.add(span),
                },
                Request::RequestPut(put) => own_puts.push(&put.key[..]),
                Request::RequestTxn(txn) => inner.push(txn),
                Request::RequestRange(_) => {}
            }
        }
        for txn in inner {
            // Only one of the two runs, so they do not collide with each other.
            let mut either = Self::of(&txn.success)?;
            let other = Self::of(&txn.failure)?;
            either.puts.extend(other.puts);
            writes.put_all(either.puts)?;
            writes.deletes.add_all(either.deletes);
            writes.deletes.add_all(other.deletes);
        }
        writes.put_all(own_puts)?;
        Ok(writes)
    }

    fn put_all(&mut self, keys: impl IntoIterator<Item = &'a [u8]>) -> Result<(), Error> {
        let fresh = keys.into_iter().all(|key| !self.deletes.covers(Span::One(key)) && self.puts.insert(key));
        if fresh { Ok(()) } else { Err(Error::DuplicateKey) }
    }
}
