//! Plans and runs transactions.
//!
//! A transaction is first planned whole, against the state before it: every comparison at every depth is evaluated,
//! and every reason to refuse it is checked. Only then does anything change, so a refused transaction leaves no trace.

use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, pb};
use keelson_engine::{Revision, View};

use super::deferred::{DeferredRead, DeferredResponse};
use super::{check_revision, compare, header, operations};
use crate::Failure;

/// Evaluates a transaction that has no put and no deletion in any branch, and defers all of its ranges.
pub fn read_only_txn(view: &View, txn: &pb::TxnRequest) -> Result<DeferredResponse, Failure> {
    let plan = Plan::new(view, txn, &|_put| Ok(()))?;
    let mut reads = Vec::new();
    let mut response = plan.run(&mut |request| {
        let Request::RequestRange(range) = request else {
            unreachable!("a transaction that writes was taken for read-only");
        };
        reads.push(DeferredRead { position: reads.len(), view: view.clone(), request: range.clone() });
        Ok(Response::ResponseRange(pb::RangeResponse::default()))
    })?;
    response.header = header(view.revision());
    Ok(DeferredResponse { response: Response::ResponseTxn(response), reads })
}

/// The operations that a transaction will run, none of which can be refused any more.
pub(super) struct Plan<'a> {
    /// Whether the comparisons held.
    succeeded: bool,
    branch: &'a [pb::RequestOp],
    /// One plan for each transaction in `branch`, in order.
    nested: Vec<Plan<'a>>,
}

impl<'a> Plan<'a> {
    /// Chooses the branches, and checks the operations in them. `check_put` is called for each put that will run.
    pub fn new(
        view: &View,
        txn: &'a pb::TxnRequest,
        check_put: &impl Fn(&pb::PutRequest) -> Result<(), Error>,
    ) -> Result<Self, Failure> {
        let succeeded = compare::all_hold(view, &txn.compare)?;
        let branch = if succeeded { &txn.success } else { &txn.failure };
        let mut nested = Vec::new();
        for request in operations(branch) {
            match request {
                Request::RequestRange(range) => check_range_revision(view, range)?,
                Request::RequestPut(put) => check_put(put)?,
                Request::RequestDeleteRange(_) => {}
                Request::RequestTxn(txn) => nested.push(Self::new(view, txn, check_put)?),
            }
        }
        Ok(Self { succeeded, branch, nested })
    }

    /// Calls `run_op` for each range, put and deletion in order, and assembles the responses. The caller sets the
    /// revision in the header.
    pub fn run(
        self,
        run_op: &mut impl FnMut(&Request) -> Result<Response, Failure>,
    ) -> Result<pb::TxnResponse, Failure> {
        let mut nested_plans = self.nested.into_iter();
        let mut responses = Vec::with_capacity(self.branch.len());
        for request in operations(self.branch) {
            let response = if let Request::RequestTxn(_) = request {
                let plan = nested_plans.next().expect("each nested transaction has a plan");
                Response::ResponseTxn(plan.run(run_op)?)
            } else {
                run_op(request)?
            };
            responses.push(pb::ResponseOp { response: Some(response) });
        }
        Ok(pb::TxnResponse { header: header(Revision::ZERO), succeeded: self.succeeded, responses })
    }
}

fn check_range_revision(view: &View, range: &pb::RangeRequest) -> Result<(), Error> {
    // In a transaction, unlike in a plain range, etcd takes a negative revision for an old one.
    let revision = Revision(range.revision);
    if revision < Revision::ZERO && revision < view.compacted() {
        return Err(Error::Compacted);
    }
    check_revision(view, range.revision)?;
    Ok(())
}
