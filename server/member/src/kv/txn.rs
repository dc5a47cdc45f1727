//! Writes and transactions.
//!
//! A transaction is planned whole against the state before it: every comparison at every depth, and every fault that
//! could refuse it. Only then does anything change, so a refused one leaves no trace on any member.

use std::cmp::Ordering;

use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, mvcc, pb};
use keelson_engine::{Logged, Span, Txn, Version, View};

use super::{check_revision, header, key_value, range};
use crate::Failure;
use crate::state::Leases;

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
                Request::RequestRange(range) if range.revision < view.compacted().min(0) => {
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
    fn run(
        self,
        run: &mut impl FnMut(&Request) -> Result<Option<Response>, Failure>,
    ) -> Result<pb::TxnResponse, Failure> {
        let mut inner = self.inner.into_iter();
        let mut responses = Vec::with_capacity(self.ops.len());
        for request in self.ops.iter().filter_map(|op| op.request.as_ref()) {
            let response = match request {
                Request::RequestTxn(_) => {
                    inner.next().map(|plan| plan.run(run)).transpose()?.map(Response::ResponseTxn)
                }
                other => run(other)?,
            };
            responses.push(pb::ResponseOp { response });
        }
        Ok(pb::TxnResponse { header: header(0), succeeded: self.succeeded, responses })
    }
}

/// A comparison over a range must hold for every key. A missing key's numbers are zero, and it has no value at all.
fn holds(view: &View, compare: &pb::Compare) -> Result<bool, Failure> {
    use {CompareTarget as Target, TargetUnion as Operand};
    let target = Target::try_from(compare.target).ok();
    let order = |version: Option<&Version>| -> Result<Ordering, Failure> {
        let number = match (target, version) {
            (Some(Target::Value), Some(version)) => {
                let operand = if let Some(Operand::Value(value)) = &compare.target_union { &value[..] } else { &[] };
                return Ok(view.value(version)?[..].cmp(operand));
            }
            (Some(Target::Version), Some(version)) => version.version,
            (Some(Target::Create), Some(version)) => version.create_revision,
            (Some(Target::Mod), Some(version)) => version.mod_revision(),
            (Some(Target::Lease), Some(version)) => version.lease,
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

/// Answers a transaction that has no put and no deletion in any branch.
pub fn read_only_txn(view: &View, txn: &pb::TxnRequest) -> Result<pb::TxnResponse, Failure> {
    let response = Plan::new(view, txn, &|_| Ok(()))?.run(&mut |request| match request {
        Request::RequestRange(request) => Ok(Some(Response::ResponseRange(range(view, request)?))),
        _ => Ok(None),
    })?;
    Ok(pb::TxnResponse { header: header(view.revision()), ..response })
}

/// Applies one entry's changes to keys.
pub(crate) struct Writer<'a> {
    txn: Txn<'a>,
    entry: &'a Logged,
    leases: &'a Leases,
    /// The revision before this entry.
    before: i64,
    /// Whether anyone here waits for the response. If not, no value is read for it.
    answers: bool,
}

impl<'a> Writer<'a> {
    pub fn new(txn: Txn<'a>, entry: &'a Logged, leases: &'a Leases, answers: bool) -> Self {
        Self { before: txn.view().revision(), txn, entry, leases, answers }
    }

    pub fn put(mut self, put: &pb::PutRequest) -> Result<pb::PutResponse, Failure> {
        self.check_put(put)?;
        self.run_put(put)
    }

    pub fn txn(mut self, txn: &pb::TxnRequest) -> Result<pb::TxnResponse, Failure> {
        let response = Plan::new(self.txn.view(), txn, &|put| self.check_put(put))?.run(&mut |request| {
            Ok(match request {
                Request::RequestPut(put) => Some(Response::ResponsePut(self.run_put(put)?)),
                Request::RequestDeleteRange(delete) => Some(Response::ResponseDeleteRange(self.delete(delete)?)),
                Request::RequestRange(request) if self.answers => {
                    Some(Response::ResponseRange(range(self.txn.view(), request)?))
                }
                _ => None,
            })
        })?;
        Ok(pb::TxnResponse { header: header(self.txn.view().revision()), ..response })
    }

    pub fn delete(&mut self, delete: &pb::DeleteRangeRequest) -> Result<pb::DeleteRangeResponse, Failure> {
        let span = Span::new(&delete.key, &delete.range_end);
        let prev_kvs = if delete.prev_kv { self.current(span)? } else { Vec::new() };
        let deleted = self.txn.delete(span) as i64;
        Ok(pb::DeleteRangeResponse { header: header(self.txn.view().revision()), deleted, prev_kvs })
    }

    fn check_put(&self, put: &pb::PutRequest) -> Result<(), Error> {
        super::check_put(put)?;
        if put.lease != 0 && self.leases.get(put.lease).is_none() {
            return Err(Error::LeaseNotFound);
        }
        if (put.ignore_value || put.ignore_lease) && self.txn.view().get(&put.key, self.before).is_none() {
            return Err(Error::KeyNotFound);
        }
        Ok(())
    }

    fn run_put(&mut self, put: &pb::PutRequest) -> Result<pb::PutResponse, Failure> {
        let prev_kv = if put.prev_kv { self.current(Span::One(&put.key))?.pop() } else { None };
        let kept = |wanted: bool| wanted.then(|| self.txn.view().get(&put.key, self.before)).flatten();
        let value = kept(put.ignore_value).map_or_else(|| self.entry.address(&put.value), |old| old.value);
        let lease = kept(put.ignore_lease).map_or(put.lease, |old| old.lease);
        self.txn.put(&put.key, value, lease);
        Ok(pb::PutResponse { header: header(self.txn.view().revision()), prev_kv })
    }

    fn current(&self, span: Span<'_>) -> Result<Vec<mvcc::KeyValue>, Failure> {
        let view = self.txn.view();
        let versions = view.range(span, view.revision()).take_while(|_| self.answers);
        versions.map(|version| Ok(key_value(version, view.value(version)?))).collect()
    }
}
