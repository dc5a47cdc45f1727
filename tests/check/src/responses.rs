//! Checks the outcome of each KV call and each compaction.
//!
//! A response names its revision, so the model runs the request at that revision and must give the same response. A
//! refusal names none, so it is enough that the model refuses at some revision that the store had during the call.

use std::collections::BTreeMap;

use keelson_api::Error;
use keelson_api::pb::{request_op, response_op};

use crate::history::any_op;
use crate::model::{self, Execution};
use crate::{Call, Facts, INITIAL_REVISION, Outcome, Request, Response, Result, ensure, fail};

/// The acknowledged calls that changed the store, by the revision that each made.
pub(crate) type AcknowledgedWrites<'a> = BTreeMap<i64, &'a Call>;

/// Checks answers first, because they tell which revisions a refused call can have met.
pub(crate) fn check<'a>(facts: &Facts<'a>) -> Result<AcknowledgedWrites<'a>> {
    let mut acknowledged = AcknowledgedWrites::new();
    for call in &facts.history.calls {
        let Request::Kv(request) = &call.request else { continue };
        ensure!(!any_op(request, &|op| !model::is_supported(op)), Unsupported, "{call:?} sorts or filters");

        let Outcome::Answered(Response::Kv(response)) = &call.outcome else { continue };
        let Some(revision) = check_answer(facts, call, request, response)? else { continue };
        if let Some(other) = acknowledged.insert(revision, call) {
            fail!(Durability, "both {other:?} and {call:?} made revision {revision}");
        }
    }

    for call in &facts.history.calls {
        match (&call.request, &call.outcome) {
            (Request::Kv(request), Outcome::Refused(error)) => {
                check_refusal(facts, call, request, error, &acknowledged)?;
            }
            (Request::Compact(revision), _) => check_compaction(facts, call, *revision)?,
            _ => {}
        }
    }
    Ok(acknowledged)
}

/// Returns the revision that the call made, if it made one.
fn check_answer(
    facts: &Facts<'_>,
    call: &Call,
    request: &request_op::Request,
    response: &response_op::Response,
) -> Result<Option<i64>> {
    let revision = call.revision().unwrap_or(0);
    let newest = facts.change_log.newest();
    ensure!(revision <= newest, Durability, "the store's history ends at revision {newest}, without {call:?}");

    let made_revision = model::shows_change(response);
    let base = if made_revision { revision - 1 } else { revision };
    let (execution, expected) = Execution::run(&facts.change_log, base, request);
    if made_revision {
        let changes = facts.change_log.changes(revision);
        ensure!(execution.changes == changes, Durability, "revision {revision} is {changes:?}, and not {call:?}");
    }
    ensure!(execution.errors.is_empty(), Response, "{call:?} should have been refused: {:?}", execution.errors);
    ensure!(
        model::equal_ignoring_headers(response, &expected),
        Response,
        "{call:?} should have got {expected:?}"
    );
    for lease in execution.leases {
        ensure!(facts.leases.may_exist(lease, call), Lease, "lease {lease} did not exist for {call:?}");
    }

    if call.is_linearizable() {
        let seen = facts.timeline.seen_before(call.began);
        ensure!(base >= seen, RealTime, "revision {seen} had been seen before {call:?}");
        let reads_named_revision = execution.oldest_read <= newest;
        if reads_named_revision {
            let compacted = facts.compactions.at_least(call.began);
            ensure!(execution.oldest_read >= compacted, Compaction, "{call:?} reads before revision {compacted}");
        }
    }
    Ok(made_revision.then_some(revision))
}

/// Checks that the error is right at one or more of the revisions that the store may have had during the call.
fn check_refusal(
    facts: &Facts<'_>,
    call: &Call,
    request: &request_op::Request,
    error: &Error,
    acknowledged: &AcknowledgedWrites<'_>,
) -> Result {
    let oldest_base = if call.is_linearizable() {
        facts.timeline.seen_before(call.began)
    } else {
        INITIAL_REVISION
    };
    let may_precede_end = |revision: &i64| acknowledged.get(revision).is_none_or(|write| write.began <= call.ended);
    let later_bases = (oldest_base + 1..=facts.change_log.newest()).take_while(may_precede_end);
    let mut executions = std::iter::once(oldest_base).chain(later_bases).map(|base| {
        let (execution, _) = Execution::run(&facts.change_log, base, request);
        execution
    });

    match error {
        Error::KeyNotFound | Error::FutureRevision => {
            let is_explained = executions.any(|execution| execution.errors.contains(error));
            ensure!(is_explained, Response, "nothing explains {call:?}");
        }
        Error::Compacted => {
            let compacted = facts.compactions.at_most(call.ended);
            let is_explained = executions.any(|execution| execution.oldest_read < compacted);
            ensure!(is_explained, Compaction, "nothing explains {call:?}");
        }
        Error::LeaseNotFound => {
            let mut leases = executions.flat_map(|execution| execution.leases);
            let is_explained = leases.any(|lease| facts.leases.may_be_missing(lease, call));
            ensure!(is_explained, Lease, "the lease of {call:?} ended early");
        }
        _ => {}
    }
    Ok(())
}

fn check_compaction(facts: &Facts<'_>, call: &Call, revision: i64) -> Result {
    let is_explained = match call.outcome {
        Outcome::Answered(_) => {
            facts.compactions.at_least(call.began) < revision && revision <= facts.change_log.newest()
        }
        Outcome::Refused(Error::Compacted) => facts.compactions.at_most(call.ended) >= revision,
        Outcome::Refused(Error::FutureRevision) => facts.timeline.seen_before(call.began) < revision,
        _ => true,
    };
    ensure!(is_explained, Compaction, "nothing explains {call:?}");
    Ok(())
}
