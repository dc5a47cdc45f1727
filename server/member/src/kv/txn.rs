//! Writes and transactions.
//!
//! A transaction is planned whole against the state before it: every comparison at every depth, and every fault that
//! could refuse it. Only then does anything change, so a refused one leaves no trace on any member.

use std::cmp::Ordering;

use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, mvcc, pb};
use keelson_engine::{LeaseId, Revision, Span, SyncedEntry, Txn, Version, View};

use super::draft::{DeferredResponse, Read};
use super::{check_revision, header, key_value, range};
use crate::state::Leases;
use crate::{Failure, Reply};

/// An entry reads at most this many single keys while it is applied. All other reads are left to a [`DeferredResponse`], so that
/// they neither hold up the member nor take memory that nobody has reserved.
const READS_IN_PLACE: usize = 16;

/// The branch that runs, and the plans of the transactions in it.
struct Plan<'a> {
    succeeded: bool,
    ops: &'a [pb::RequestOp],
    inner: Vec<Plan<'a>>,
}

impl<'a> Plan<'a> {
    fn new(
        view: &View,
        txn: &'a pb::TxnRequest,
        check_put: &impl Fn(&pb::PutRequest) -> Result<(), Error>,
    ) -> Result<Self, Failure> {
        let mut succeeded = true;
        for compare in &txn.compare {
            succeeded = succeeded && holds(view, compare)?;
        }
        let mut plan = Self { succeeded, ops: if succeeded { &txn.success } else { &txn.failure }, inner: Vec::new() };
        for request in plan.ops.iter().filter_map(|op| op.request.as_ref()) {
            match request {
                // Here, unlike in a plain Range, etcd takes a negative revision for an old one.
                Request::RequestRange(range) if Revision(range.revision) < view.compacted().min(Revision::ZERO) => {
                    return Err(Error::Compacted.into());
                }
                Request::RequestRange(range) => drop(check_revision(view, range.revision)?),
                Request::RequestPut(put) => check_put(put)?,
                Request::RequestDeleteRange(_) => {}
                Request::RequestTxn(inner) => plan.inner.push(Self::new(view, inner, check_put)?),
            }
        }
        Ok(plan)
    }

    /// `run` does each operation that is not a transaction.
    fn run(self, run: &mut impl FnMut(&Request) -> Result<Response, Failure>) -> Result<pb::TxnResponse, Failure> {
        let mut inner = self.inner.into_iter();
        let mut responses = Vec::with_capacity(self.ops.len());
        for request in self.ops.iter().filter_map(|op| op.request.as_ref()) {
            let response = match request {
                Request::RequestTxn(_) => {
                    Response::ResponseTxn(inner.next().expect("each inner transaction has a plan").run(run)?)
                }
                other => run(other)?,
            };
            responses.push(pb::ResponseOp { response: Some(response) });
        }
        Ok(pb::TxnResponse { header: header(Revision::ZERO), succeeded: self.succeeded, responses })
    }
}

/// A comparison over a range must hold for every key. A missing key's numbers are zero, and it has no value at all.
fn holds(view: &View, compare: &pb::Compare) -> Result<bool, Failure> {
    use {CompareTarget as Target, TargetUnion as Operand};
    let target = Target::try_from(compare.target).ok();
    let order = |version: Option<&Version>| -> Result<Ordering, Failure> {
        let number = match (target, version) {
            (Some(Target::Value), Some(version)) => {
                let operand = if let Some(Operand::Value(value)) = &compare.target_union {
                    &value[..]
                } else {
                    &[]
                };
                return Ok(view.value(version)?[..].cmp(operand));
            }
            (Some(Target::Version), Some(version)) => version.version,
            (Some(Target::Create), Some(version)) => version.create_revision.0,
            (Some(Target::Mod), Some(version)) => version.mod_revision().0,
            (Some(Target::Lease), Some(version)) => version.lease.0,
            _ => 0,
        };
        Ok(number.cmp(match (target, &compare.target_union) {
            (Some(Target::Version), Some(Operand::Version(operand)))
            | (Some(Target::Create), Some(Operand::CreateRevision(operand)))
            | (Some(Target::Mod), Some(Operand::ModRevision(operand)))
            | (Some(Target::Lease), Some(Operand::Lease(operand))) => operand,
            _ => &0,
        }))
    };
    let satisfies = |order: Ordering| match CompareResult::try_from(compare.result) {
        Ok(CompareResult::Equal) => order.is_eq(),
        Ok(CompareResult::Greater) => order.is_gt(),
        Ok(CompareResult::Less) => order.is_lt(),
        Ok(CompareResult::NotEqual) => order.is_ne(),
        Err(_) => true,
    };
    let mut any = false;
    for version in view.range(Span::new(&compare.key, &compare.range_end), view.revision()) {
        if !satisfies(order(Some(version))?) {
            return Ok(false);
        }
        any = true;
    }
    Ok(any || (target != Some(Target::Value) && satisfies(order(None)?)))
}

/// Drafts the answer to a transaction that has no put and no deletion in any branch.
pub fn read_only_txn(view: &View, txn: &pb::TxnRequest) -> Result<DeferredResponse, Failure> {
    let mut reads = Vec::new();
    let mut response = Plan::new(view, txn, &|_| Ok(()))?.run(&mut |request| {
        let Request::RequestRange(request) = request else { unreachable!("the transaction only reads") };
        reads.push(Read { position: reads.len(), view: view.clone(), request: request.clone() });
        Ok(Response::ResponseRange(pb::RangeResponse::default()))
    })?;
    response.header = header(view.revision());
    Ok(DeferredResponse { response: Response::ResponseTxn(response), reads })
}

/// Applies one entry's changes to keys. What it changes never depends on what it reads for the response.
pub(crate) struct Writer<'a> {
    txn: Txn<'a>,
    entry: &'a SyncedEntry,
    leases: &'a Leases,
    /// The revision before this entry.
    before: Revision,
    /// Whether anyone here waits for the response. If not, nothing is read for it.
    answers: bool,
    /// How many operations have run.
    position: usize,
    reads_in_place: usize,
    put_off: Vec<Read>,
}

impl<'a> Writer<'a> {
    pub fn new(txn: Txn<'a>, entry: &'a SyncedEntry, leases: &'a Leases, answers: bool) -> Self {
        let before = txn.view().revision();
        Self { txn, entry, leases, before, answers, position: 0, reads_in_place: 0, put_off: Vec::new() }
    }

    pub fn put(mut self, put: &pb::PutRequest) -> Result<pb::PutResponse, Failure> {
        self.check_put(put)?;
        self.run_put(put)
    }

    pub fn txn(mut self, txn: &pb::TxnRequest) -> Result<Reply, Failure> {
        let mut response = Plan::new(self.txn.view(), txn, &|put| self.check_put(put))?.run(&mut |request| {
            let response = match request {
                Request::RequestPut(put) => Response::ResponsePut(self.run_put(put)?),
                Request::RequestDeleteRange(delete) => Response::ResponseDeleteRange(self.run_delete(delete)?),
                Request::RequestRange(request) => Response::ResponseRange(self.read(request)?),
                Request::RequestTxn(_) => unreachable!("the plan runs inner transactions"),
            };
            self.position += 1;
            Ok(response)
        })?;
        response.header = header(self.txn.view().revision());
        Ok(if self.put_off.is_empty() {
            Reply::Txn(response)
        } else {
            self.draft(Response::ResponseTxn(response))
        })
    }

    pub fn delete(mut self, delete: &pb::DeleteRangeRequest) -> Result<Reply, Failure> {
        let response = self.run_delete(delete)?;
        if self.put_off.is_empty() {
            return Ok(Reply::Delete(response));
        }
        Ok(self.draft(Response::ResponseDeleteRange(response)))
    }

    fn draft(self, response: Response) -> Reply {
        Reply::Deferred(Box::new(DeferredResponse { response, reads: self.put_off }))
    }

    /// Gives an empty response if nobody waits for it, or if the read is put off.
    fn read(&mut self, request: &pb::RangeRequest) -> Result<pb::RangeResponse, Failure> {
        if !self.answers {
            return Ok(pb::RangeResponse::default());
        }
        if request.range_end.is_empty() && self.reads_in_place < READS_IN_PLACE {
            self.reads_in_place += 1;
            return range(self.txn.view(), request);
        }
        self.put_off
            .push(Read { position: self.position, view: self.txn.view().clone(), request: request.clone() });
        Ok(pb::RangeResponse::default())
    }

    fn run_delete(&mut self, delete: &pb::DeleteRangeRequest) -> Result<pb::DeleteRangeResponse, Failure> {
        let mut prev_kvs = Vec::new();
        if delete.prev_kv {
            let doomed =
                pb::RangeRequest { key: delete.key.clone(), range_end: delete.range_end.clone(), ..Default::default() };
            prev_kvs = self.read(&doomed)?.kvs;
        }
        let deleted = self.txn.delete(Span::new(&delete.key, &delete.range_end)) as i64;
        Ok(pb::DeleteRangeResponse { header: header(self.txn.view().revision()), deleted, prev_kvs })
    }

    fn check_put(&self, put: &pb::PutRequest) -> Result<(), Error> {
        super::check_put(put)?;
        let lease = LeaseId(put.lease);
        if lease != LeaseId::NONE && self.leases.get(lease).is_none() {
            return Err(Error::LeaseNotFound);
        }
        if (put.ignore_value || put.ignore_lease) && self.txn.view().get(&put.key, self.before).is_none() {
            return Err(Error::KeyNotFound);
        }
        Ok(())
    }

    fn run_put(&mut self, put: &pb::PutRequest) -> Result<pb::PutResponse, Failure> {
        let prev_kv = if put.prev_kv && self.answers {
            self.current(&put.key)?
        } else {
            None
        };
        let kept = |wanted: bool| wanted.then(|| self.txn.view().get(&put.key, self.before)).flatten();
        let value = kept(put.ignore_value).map_or_else(|| self.entry.address(&put.value), |old| old.value);
        let lease = kept(put.ignore_lease).map_or(LeaseId(put.lease), |old| old.lease);
        self.txn.put(&put.key, value, lease);
        Ok(pb::PutResponse { header: header(self.txn.view().revision()), prev_kv })
    }

    fn current(&self, key: &[u8]) -> Result<Option<mvcc::KeyValue>, Failure> {
        let view = self.txn.view();
        let Some(version) = view.get(key, view.revision()) else {
            return Ok(None);
        };
        Ok(Some(key_value(version, view.value(version)?)))
    }
}
