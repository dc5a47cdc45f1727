//! Finds a cause for each revision that no acknowledged write made: the end of a lease, or a write of unknown outcome.
//!
//! Several unknown deletions may each fit several revisions, and each may be used once. That is a bipartite matching.

use std::collections::{BTreeMap, BTreeSet};

use keelson_api::mvcc::KeyValue;
use keelson_api::pb::request_op;

use crate::history::{any_op, covers};
use crate::model::Trial;
use crate::{Call, Facts, Outcome, Request, Verdict, ensure};

pub(crate) fn check(facts: &Facts<'_>, acknowledged: &BTreeMap<i64, &Call>) -> Verdict {
    let unknown: Vec<_> = (facts.history.calls.iter())
        .filter_map(|call| match (&call.request, &call.outcome) {
            (Request::Kv(request), Outcome::Unknown) => Some((call, request)),
            _ => None,
        })
        .collect();
    let mut matching = Matching::default();
    for revision in (2..=facts.ledger.newest()).filter(|revision| !acknowledged.contains_key(revision)) {
        let changes = facts.ledger.changes(revision);
        let made_by = facts.timeline.made_by(revision);
        let lease = lease_of_deleted(facts, revision);
        let whole = lease.is_some_and(|lease| facts.leases.emptied_at(lease) == Some(revision));
        if whole && lease.is_some_and(|lease| facts.leases.may_have_ended(lease, made_by)) {
            continue;
        }
        let fits = |&at: &usize| {
            let (call, request) = unknown[at];
            call.began <= made_by && any_op(request, &|op| could_make(op, &changes[0])) && {
                let (trial, _) = Trial::run(&facts.ledger, revision - 1, request);
                trial.faults.is_empty() && trial.changes == changes
            }
        };
        matching.fitting.insert(revision, (0..unknown.len()).filter(fits).collect());
        if matching.assign(revision, &mut BTreeSet::new()) {
            continue;
        }
        if let Some(lease) = lease {
            ensure!(!whole, Lease, "lease {lease} ended early, by {made_by:?}, at revision {revision}");
            ensure!(false, Lease, "lease {lease} lost some keys at revision {revision}, and had others later");
        }
        ensure!(false, Cause, "no write is left to have made revision {revision} by {made_by:?}: {changes:?}");
    }
    Ok(())
}

/// The lease that all the revision's keys had, if it only deletes.
fn lease_of_deleted(facts: &Facts<'_>, revision: i64) -> Option<i64> {
    let lease_of =
        |change: &KeyValue| Some(facts.ledger.get(&change.key, revision - 1)?.lease).filter(|_| change.version == 0);
    let changes = facts.ledger.changes(revision);
    let lease = lease_of(&changes[0]).filter(|lease| *lease != 0)?;
    changes.iter().all(|change| lease_of(change) == Some(lease)).then_some(lease)
}

/// A quick test that spares most trials.
fn could_make(op: &request_op::Request, change: &KeyValue) -> bool {
    match op {
        request_op::Request::RequestPut(put) => {
            put.key == change.key && (put.ignore_value || put.value == change.value)
        }
        request_op::Request::RequestDeleteRange(delete) => {
            change.version == 0 && covers(&delete.key, &delete.range_end, &change.key)
        }
        _ => false,
    }
}

#[derive(Default)]
struct Matching {
    /// The writes that could have made each revision.
    fitting: BTreeMap<i64, Vec<usize>>,
    taken_by: BTreeMap<usize, i64>,
}

impl Matching {
    /// Gives the revision a write, if need be by moving other revisions to other writes.
    fn assign(&mut self, revision: i64, tried: &mut BTreeSet<usize>) -> bool {
        for write in self.fitting[&revision].clone() {
            if tried.insert(write) && self.taken_by.get(&write).copied().is_none_or(|other| self.assign(other, tried)) {
                self.taken_by.insert(write, revision);
                return true;
            }
        }
        false
    }
}
