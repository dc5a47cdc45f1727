//! Makes one entry's changes to keys, and builds its response.
//!
//! Every member makes the changes, but only the member that took the request builds a response. So what an entry
//! changes must never depend on what is read for the response.

use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, mvcc, pb};
use keelson_engine::{LeaseId, Revision, Span, SyncedEntry, Txn, Version};

use super::deferred::{DeferredRead, DeferredResponse};
use super::txn::Plan;
use super::{header, key_value, range};
use crate::state::Leases;
use crate::{Failure, Reply};

/// An entry reads at most this many single keys while it is applied. All other reads are deferred, so that they neither
/// hold up the member nor take memory that nobody has reserved.
const MAX_IMMEDIATE_READS: usize = 16;

/// Whether a client waits on this member for an entry's response. If none does, nothing is read for the response.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Responding {
    Yes,
    No,
}

/// Applies one put, deletion or transaction. All its changes get the same revision.
pub(crate) struct Writer<'a> {
    txn: Txn<'a>,
    /// The entry being applied. Values are not copied out of it: the index points at them in the log.
    entry: &'a SyncedEntry,
    leases: &'a Leases,
    /// The store's revision before this entry.
    base_revision: Revision,
    responding: Responding,
    /// How many ranges, puts and deletions have run.
    position: usize,
    immediate_reads: usize,
    deferred_reads: Vec<DeferredRead>,
}

impl<'a> Writer<'a> {
    pub fn new(txn: Txn<'a>, entry: &'a SyncedEntry, leases: &'a Leases, responding: Responding) -> Self {
        Self {
            base_revision: txn.view().revision(),
            txn,
            entry,
            leases,
            responding,
            position: 0,
            immediate_reads: 0,
            deferred_reads: Vec::new(),
        }
    }

    pub fn put(mut self, put: &pb::PutRequest) -> Result<Reply, Failure> {
        self.check_put(put)?;
        Ok(Reply::Put(self.run_put(put)?))
    }

    pub fn delete(mut self, delete: &pb::DeleteRangeRequest) -> Result<Reply, Failure> {
        let response = self.run_delete(delete)?;
        if self.deferred_reads.is_empty() {
            return Ok(Reply::Delete(response));
        }
        Ok(self.into_deferred(Response::ResponseDeleteRange(response)))
    }

    pub fn txn(mut self, txn: &pb::TxnRequest) -> Result<Reply, Failure> {
        let plan = Plan::new(self.txn.view(), txn, &|put| self.check_put(put))?;
        let mut response = plan.run(&mut |request| self.run_op(request))?;
        response.header = header(self.txn.view().revision());
        if self.deferred_reads.is_empty() {
            return Ok(Reply::Txn(response));
        }
        Ok(self.into_deferred(Response::ResponseTxn(response)))
    }

    fn into_deferred(self, response: Response) -> Reply {
        Reply::Deferred(Box::new(DeferredResponse { response, reads: self.deferred_reads }))
    }

    fn check_put(&self, put: &pb::PutRequest) -> Result<(), Error> {
        // The proposer has checked this too, but an entry may have come from any member.
        super::check_put(put)?;
        let lease = LeaseId(put.lease);
        if lease != LeaseId::NONE && self.leases.get(lease).is_none() {
            return Err(Error::LeaseNotFound);
        }
        if (put.ignore_value || put.ignore_lease) && self.version_before_entry(&put.key).is_none() {
            return Err(Error::KeyNotFound);
        }
        Ok(())
    }

    fn run_op(&mut self, request: &Request) -> Result<Response, Failure> {
        let response = match request {
            Request::RequestPut(put) => Response::ResponsePut(self.run_put(put)?),
            Request::RequestDeleteRange(delete) => Response::ResponseDeleteRange(self.run_delete(delete)?),
            Request::RequestRange(range) => Response::ResponseRange(self.run_range(range)?),
            Request::RequestTxn(_) => unreachable!("a plan runs its nested transactions itself"),
        };
        self.position += 1;
        Ok(response)
    }

    fn run_put(&mut self, put: &pb::PutRequest) -> Result<pb::PutResponse, Failure> {
        let needs_prev_kv = put.prev_kv && self.responding == Responding::Yes;
        let prev_kv = if needs_prev_kv { self.read_current(&put.key)? } else { None };

        let keeps_something = put.ignore_value || put.ignore_lease;
        let old = if keeps_something {
            self.version_before_entry(&put.key)
        } else {
            None
        };
        let value_address = match old {
            Some(old) if put.ignore_value => old.value,
            _ => self.entry.address(&put.value),
        };
        let lease = match old {
            Some(old) if put.ignore_lease => old.lease,
            _ => LeaseId(put.lease),
        };
        self.txn.put(&put.key, value_address, lease);
        Ok(pb::PutResponse { header: header(self.txn.view().revision()), prev_kv })
    }

    fn run_delete(&mut self, delete: &pb::DeleteRangeRequest) -> Result<pb::DeleteRangeResponse, Failure> {
        let mut prev_kvs = Vec::new();
        if delete.prev_kv {
            let same_keys =
                pb::RangeRequest { key: delete.key.clone(), range_end: delete.range_end.clone(), ..Default::default() };
            prev_kvs = self.run_range(&same_keys)?.kvs;
        }
        let deleted = self.txn.delete(Span::new(&delete.key, &delete.range_end)) as i64;
        Ok(pb::DeleteRangeResponse { header: header(self.txn.view().revision()), deleted, prev_kvs })
    }

    /// Returns an empty response if no client waits for it, or if the read is deferred.
    fn run_range(&mut self, request: &pb::RangeRequest) -> Result<pb::RangeResponse, Failure> {
        if self.responding == Responding::No {
            return Ok(pb::RangeResponse::default());
        }
        let is_one_key = request.range_end.is_empty();
        if is_one_key && self.immediate_reads < MAX_IMMEDIATE_READS {
            self.immediate_reads += 1;
            return range(self.txn.view(), request);
        }
        let read = DeferredRead { position: self.position, view: self.txn.view().clone(), request: request.clone() };
        self.deferred_reads.push(read);
        Ok(pb::RangeResponse::default())
    }

    fn version_before_entry(&self, key: &[u8]) -> Option<&Version> {
        self.txn.view().get(key, self.base_revision)
    }

    /// Reads a key, including the changes that this entry has made so far.
    fn read_current(&self, key: &[u8]) -> Result<Option<mvcc::KeyValue>, Failure> {
        let view = self.txn.view();
        let Some(version) = view.get(key, view.revision()) else { return Ok(None) };
        Ok(Some(key_value(version, view.value(version)?)))
    }
}
