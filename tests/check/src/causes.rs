//! Finds a cause for each revision that no acknowledged write made: the end of a lease, or a write of unknown outcome.
//!
//! One write of unknown outcome can fit several revisions, as a deletion of a key that is deleted often does, but it
//! may be the cause of only one. So writes are assigned to revisions by bipartite matching.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keelson_api::mvcc::KeyValue;
use keelson_api::pb::request_op;

use crate::changes::{ChangeLog, is_deletion};
use crate::history::{any_op, range_contains};
use crate::model::Execution;
use crate::responses::AcknowledgedWrites;
use crate::{Facts, History, NO_LEASE, Outcome, Request, Result, fail};

/// Checks that every revision has a cause.
pub(crate) fn check(facts: &Facts<'_>, acknowledged: &AcknowledgedWrites<'_>) -> Result {
    let unknown_writes = unknown_writes(facts.history);
    let mut matching = Matching::default();
    for revision in facts.change_log.revisions() {
        if acknowledged.contains_key(&revision) {
            continue;
        }

        let made_by = facts.timeline.made_by(revision);
        let lease = lease_of_deleted_keys(&facts.change_log, revision);
        let emptied_lease = lease.filter(|&lease| facts.leases.emptied_at(lease) == Some(revision));
        if emptied_lease.is_some_and(|lease| facts.leases.may_have_ended(lease, made_by)) {
            continue;
        }

        let candidates = (0..unknown_writes.len())
            .filter(|&write| unknown_writes[write].could_have_made(&facts.change_log, revision, made_by))
            .collect();
        if matching.add(revision, candidates) {
            continue;
        }

        if let Some(lease) = emptied_lease {
            fail!(Lease, "lease {lease} ended early, by {made_by:?}, at revision {revision}");
        }
        if let Some(lease) = lease {
            fail!(Lease, "lease {lease} lost some keys at revision {revision}, and had others later");
        }
        let changes = facts.change_log.changes(revision);
        fail!(Cause, "no write is left to have made revision {revision} by {made_by:?}: {changes:?}");
    }
    Ok(())
}

/// A KV request whose client never learned the outcome.
struct UnknownWrite<'a> {
    began: Duration,
    request: &'a request_op::Request,
}

fn unknown_writes(history: &History) -> Vec<UnknownWrite<'_>> {
    let mut writes = Vec::new();
    for call in &history.calls {
        if let (Request::Kv(request), Outcome::Unknown) = (&call.request, &call.outcome) {
            writes.push(UnknownWrite { began: call.began, request });
        }
    }
    writes
}

impl UnknownWrite<'_> {
    /// Whether the write began in time, and makes exactly the revision's changes when the model runs it there.
    fn could_have_made(&self, change_log: &ChangeLog, revision: i64, made_by: Duration) -> bool {
        let changes = change_log.changes(revision);
        if self.began > made_by || !any_op(self.request, &|op| could_make_change(op, &changes[0])) {
            return false;
        }
        let (execution, _) = Execution::run(change_log, revision - 1, self.request);
        execution.errors.is_empty() && execution.changes == changes
    }
}

/// A quick test that rules out most writes without running the model.
fn could_make_change(op: &request_op::Request, change: &KeyValue) -> bool {
    match op {
        request_op::Request::RequestPut(put) => {
            put.key == change.key && (put.ignore_value || put.value == change.value)
        }
        request_op::Request::RequestDeleteRange(delete) => {
            is_deletion(change) && range_contains(&delete.key, &delete.range_end, &change.key)
        }
        _ => false,
    }
}

/// If the revision only deletes keys, and all of them had the same lease, returns that lease.
fn lease_of_deleted_keys(change_log: &ChangeLog, revision: i64) -> Option<i64> {
    let lease_before_deletion = |change: &KeyValue| {
        if !is_deletion(change) {
            return None;
        }
        Some(change_log.get(&change.key, revision - 1)?.lease)
    };
    let changes = change_log.changes(revision);
    let lease = lease_before_deletion(&changes[0])?;
    let is_shared = changes.iter().all(|change| lease_before_deletion(change) == Some(lease));
    (lease != NO_LEASE && is_shared).then_some(lease)
}

/// An assignment of a different write to each revision. A write is a position in the list of unknown writes.
#[derive(Default)]
struct Matching {
    /// The writes that could have made each revision.
    candidates: BTreeMap<i64, Vec<usize>>,
    /// The revision that each write is assigned to.
    assigned: BTreeMap<usize, i64>,
}

impl Matching {
    /// Adds a revision. Returns whether every revision so far can have a write of its own.
    fn add(&mut self, revision: i64, candidates: Vec<usize>) -> bool {
        self.candidates.insert(revision, candidates);
        self.assign(revision, &mut BTreeSet::new())
    }

    /// Searches for an augmenting path: gives the revision a write, if need be by moving other revisions to other
    /// writes.
    fn assign(&mut self, revision: i64, visited: &mut BTreeSet<usize>) -> bool {
        for write in self.candidates[&revision].clone() {
            if !visited.insert(write) {
                continue;
            }
            let is_available = match self.assigned.get(&write) {
                Some(&other_revision) => self.assign(other_revision, visited),
                None => true,
            };
            if is_available {
                self.assigned.insert(write, revision);
                return true;
            }
        }
        false
    }
}
