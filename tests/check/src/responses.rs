//! Places every answered call in the store's history, and checks it against the model there.

use std::collections::BTreeMap;

use keelson_api::Error;
use keelson_api::pb::{request_op, response_op};

use crate::history::any_op;
use crate::model::{self, Trial};
use crate::{Call, Facts, Outcome, Request, Response, Verdict, ensure};

/// Gives the revisions that acknowledged writes made.
pub(crate) fn check<'a>(facts: &Facts<'a>) -> Verdict<BTreeMap<i64, &'a Call>> {
    let mut made = BTreeMap::new();
    for call in &facts.history.calls {
        if let Request::Kv(request) = &call.request {
            ensure!(!any_op(request, &|op| !model::is_supported(op)), Unsupported, "{call:?} sorts or filters");
            if let Outcome::Answered(Response::Kv(response)) = &call.outcome
                && let Some(revision) = check_answer(facts, call, request, response)?
                && let Some(other) = made.insert(revision, call)
            {
                ensure!(false, Durability, "both {other:?} and {call:?} made revision {revision}");
            }
        }
    }
    for call in &facts.history.calls {
        match (&call.request, &call.outcome) {
            (Request::Kv(request), Outcome::Refused(error)) => check_refusal(facts, call, request, error, &made)?,
            (Request::Compact(revision), _) => check_compaction(facts, call, *revision)?,
            _ => {}
        }
    }
    Ok(made)
}

/// Gives the revision that the call made, if it made one.
fn check_answer(
    facts: &Facts<'_>,
    call: &Call,
    request: &request_op::Request,
    response: &response_op::Response,
) -> Verdict<Option<i64>> {
    let revision = call.revision().unwrap_or(0);
    let wrote = model::shows_change(response);
    let base = revision - i64::from(wrote);
    let newest = facts.ledger.newest();
    ensure!(revision <= newest, Durability, "the store's history ends at revision {newest}, without {call:?}");
    let (trial, expected) = Trial::run(&facts.ledger, base, request);
    let changes = facts.ledger.changes(revision);
    ensure!(
        !wrote || trial.changes == changes,
        Durability,
        "revision {revision} is {changes:?}, and not {call:?}"
    );
    ensure!(trial.faults.is_empty(), Response, "{call:?} should have been refused: {:?}", trial.faults);
    ensure!(model::same(response, &expected), Response, "{call:?} should have got {expected:?}");
    for lease in trial.leases {
        ensure!(facts.leases.may_exist(lease, call), Lease, "lease {lease} did not exist for {call:?}");
    }
    if call.is_linearizable() {
        let seen = facts.timeline.seen_before(call.began);
        ensure!(base >= seen, RealTime, "revision {seen} had been seen before {call:?}");
        if trial.oldest_read <= newest {
            let compacted = facts.compactions.at_least(call.began);
            ensure!(trial.oldest_read >= compacted, Compaction, "{call:?} reads before revision {compacted}");
        }
    }
    Ok(wrote.then_some(revision))
}

/// A refusal names no revision, so any will do that the store may have been at meanwhile.
fn check_refusal(
    facts: &Facts<'_>,
    call: &Call,
    request: &request_op::Request,
    error: &Error,
    made: &BTreeMap<i64, &Call>,
) -> Verdict {
    let first = if call.is_linearizable() {
        facts.timeline.seen_before(call.began)
    } else {
        1
    };
    let may_be_made = |revision: &i64| made.get(revision).is_none_or(|write| write.began <= call.ended);
    let bases = std::iter::once(first).chain((first + 1..=facts.ledger.newest()).take_while(may_be_made));
    let mut trials = bases.map(|base| Trial::run(&facts.ledger, base, request).0);
    match error {
        Error::KeyNotFound | Error::FutureRevision => {
            ensure!(trials.any(|trial| trial.faults.contains(error)), Response, "nothing explains {call:?}");
        }
        Error::Compacted => {
            let compacted = facts.compactions.at_most(call.ended);
            ensure!(trials.any(|trial| trial.oldest_read < compacted), Compaction, "nothing explains {call:?}");
        }
        Error::LeaseNotFound => {
            let missing = trials.flat_map(|trial| trial.leases).any(|lease| facts.leases.may_be_missing(lease, call));
            ensure!(missing, Lease, "the lease of {call:?} ended early");
        }
        _ => {}
    }
    Ok(())
}

fn check_compaction(facts: &Facts<'_>, call: &Call, revision: i64) -> Verdict {
    let possible = match call.outcome {
        Outcome::Answered(_) => facts.compactions.at_least(call.began) < revision && revision <= facts.ledger.newest(),
        Outcome::Refused(Error::Compacted) => facts.compactions.at_most(call.ended) >= revision,
        Outcome::Refused(Error::FutureRevision) => facts.timeline.seen_before(call.began) < revision,
        _ => true,
    };
    ensure!(possible, Compaction, "nothing explains {call:?}");
    Ok(())
}
