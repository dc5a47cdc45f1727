//! Finds the errors that a request has whatever the store holds. Such a request is refused before it is proposed.

use std::collections::BTreeSet;

use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::pb::request_op::Request;
use keelson_api::{Code, Error, pb};
use keelson_engine::{LeaseId, Span};

use super::operations;
use crate::ranges::RangeSet;

/// The deepest nesting of transactions. It keeps an entry within the protobuf decoder's limit on recursion.
const MAX_DEPTH: usize = 48;

/// Checks that a range has a key and known sort options.
pub fn check_range(range: &pb::RangeRequest) -> Result<(), Error> {
    check_key(&range.key)?;
    if SortOrder::try_from(range.sort_order).is_err() || SortTarget::try_from(range.sort_target).is_err() {
        return Err(Error::Other(Code::InvalidArgument, "etcdserver: invalid sort option".into()));
    }
    Ok(())
}

/// Checks that a put has a key, and gives no value or lease that it also asks to ignore.
pub fn check_put(put: &pb::PutRequest) -> Result<(), Error> {
    check_key(&put.key)?;
    if put.ignore_value && !put.value.is_empty() {
        return Err(Error::ValueProvided);
    }
    if put.ignore_lease && LeaseId(put.lease) != LeaseId::NONE {
        return Err(Error::LeaseProvided);
    }
    Ok(())
}

/// Checks that a deletion has a key.
pub fn check_delete(delete: &pb::DeleteRangeRequest) -> Result<(), Error> {
    check_key(&delete.key)
}

/// Checks a transaction's size and each of its operations, and that neither branch changes a key twice.
pub fn check_txn(txn: &pb::TxnRequest, max_ops: usize) -> Result<(), Error> {
    check_operations(txn, max_ops, 1)?;
    for branch in [&txn.success, &txn.failure] {
        // Kubernetes sends one plain operation in a branch. That cannot conflict with anything, so it needs no sets.
        let is_nested_txn = matches!(branch[..], [pb::RequestOp { request: Some(Request::RequestTxn(_)) }]);
        if branch.len() > 1 || is_nested_txn {
            WriteSet::of_branch(branch)?;
        }
    }
    Ok(())
}

fn check_key(key: &[u8]) -> Result<(), Error> {
    if key.is_empty() { Err(Error::EmptyKey) } else { Ok(()) }
}

fn check_operations(txn: &pb::TxnRequest, max_ops: usize, depth: usize) -> Result<(), Error> {
    let longest_list = txn.compare.len().max(txn.success.len()).max(txn.failure.len());
    if longest_list > max_ops || depth > MAX_DEPTH {
        return Err(Error::TooManyOps);
    }
    for compare in &txn.compare {
        check_key(&compare.key)?;
    }
    for op in txn.success.iter().chain(&txn.failure) {
        match &op.request {
            Some(Request::RequestRange(range)) => check_range(range)?,
            Some(Request::RequestPut(put)) => check_put(put)?,
            Some(Request::RequestDeleteRange(delete)) => check_delete(delete)?,
            // A nested transaction may use what the longest list around it leaves of the limit.
            Some(Request::RequestTxn(nested)) => check_operations(nested, max_ops - longest_list, depth + 1)?,
            // This is the error that etcd gives for an empty operation.
            None => return Err(Error::KeyNotFound),
        }
    }
    Ok(())
}

/// The keys that one branch may change.
#[derive(Default)]
struct WriteSet<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: RangeSet,
}

impl<'a> WriteSet<'a> {
    /// Fails if a key is put twice, or is both put and deleted.
    ///
    /// etcd's rule has two gaps, which are kept because clients may rely on them. The engine then records both changes,
    /// in order.
    /// - A deletion with an open end conflicts with nothing.
    /// - A deletion in a nested transaction does not conflict with a put in an earlier nested transaction.
    fn of_branch(branch: &'a [pb::RequestOp]) -> Result<Self, Error> {
        let mut writes = Self::default();
        let mut direct_puts = Vec::new();
        let mut nested_txns = Vec::new();
        for request in operations(branch) {
            match request {
                Request::RequestDeleteRange(delete) => match Span::new(&delete.key, &delete.range_end) {
                    Span::From(_) => {}
                    span => writes.deletes.add(span),
                },
                Request::RequestPut(put) => direct_puts.push(&put.key[..]),
                Request::RequestTxn(txn) => nested_txns.push(txn),
                Request::RequestRange(_) => {}
            }
        }

        for txn in nested_txns {
            let success = Self::of_branch(&txn.success)?;
            let failure = Self::of_branch(&txn.failure)?;
            // Only one of the two branches runs, so a key that both put counts once.
            let mut nested_puts = success.puts;
            nested_puts.extend(failure.puts);
            writes.add_puts(nested_puts)?;
            writes.deletes.add_all(success.deletes);
            writes.deletes.add_all(failure.deletes);
        }
        writes.add_puts(direct_puts)?;
        Ok(writes)
    }

    fn add_puts(&mut self, keys: impl IntoIterator<Item = &'a [u8]>) -> Result<(), Error> {
        for key in keys {
            let is_deleted = self.deletes.covers(Span::One(key));
            if is_deleted || !self.puts.insert(key) {
                return Err(Error::DuplicateKey);
            }
        }
        Ok(())
    }
}
