//! What a history shows about each lease, and the checks of lease calls.
//!
//! A lease lasts for its TTL from the start of each acknowledged grant or renewal, unless it is revoked. When it ends,
//! all its keys are deleted in one revision, and it never comes back. Clients do not see the moment at which a lease
//! ends, so the questions that this module answers are about what *may* have been the case.

use std::collections::BTreeMap;
use std::time::Duration;

use keelson_api::Error;
use keelson_api::pb::request_op::Request::RequestPut;

use crate::changes::ChangeLog;
use crate::history::OPEN_END;
use crate::timeline::Observation;
use crate::{Call, History, NO_LEASE, Outcome, Request, Response, Result, ensure, fail};

/// The [`Lease::emptied_at`] of a lease that still has keys at the end of the history.
const NEVER_EMPTIED: i64 = i64::MAX;

/// Every lease that the history names.
pub(crate) struct Leases<'a> {
    history: &'a History,
    by_id: BTreeMap<i64, Lease<'a>>,
}

#[derive(Default)]
struct Lease<'a> {
    /// The call that asked for the lease, whatever its outcome.
    grant: Option<&'a Call>,
    /// Each acknowledged grant or renewal.
    renewals: Vec<Renewal>,
    /// When the earliest revocation that was not refused began.
    revoked_from: Option<Duration>,
    /// Of the calls that show that the lease had ended, the one that returned first.
    ended_by: Option<&'a Call>,
    /// The revision that took the last key off the lease. Zero if the lease never had a key.
    emptied_at: i64,
}

/// The store's promise that a lease lasts for `ttl` from when the call began.
struct Renewal {
    began: Duration,
    ttl: Duration,
}

impl<'a> Leases<'a> {
    /// Fails if a key has a lease that was never granted, or outlives its lease.
    pub fn new(history: &'a History, change_log: &ChangeLog) -> Result<Self> {
        let mut leases = Self { history, by_id: BTreeMap::new() };
        leases.record_grants()?;
        for call in &history.calls {
            if let Some(id) = lease_named_by(&call.request) {
                leases.by_id.entry(id).or_default().record_call(call);
            }
        }
        leases.record_changes(change_log)?;
        leases.record_remaining_keys(change_log)?;
        Ok(leases)
    }

    fn record_grants(&mut self) -> Result {
        for call in &self.history.calls {
            if let Request::Grant(grant) = &call.request {
                let earlier = self.by_id.entry(grant.id).or_default().grant.replace(call);
                ensure!(grant.id != NO_LEASE && earlier.is_none(), Unsupported, "{call:?} does not name a new lease");
            }
        }
        Ok(())
    }

    fn record_changes(&mut self, change_log: &ChangeLog) -> Result {
        for revision in change_log.revisions() {
            for change in change_log.changes(revision) {
                let previous = change_log.get(&change.key, revision - 1);
                let previous_lease = previous.map_or(NO_LEASE, |previous| previous.lease);
                if let Some(lease) = self.by_id.get_mut(&previous_lease) {
                    lease.emptied_at = revision;
                }
                if change.lease != NO_LEASE {
                    let grant = self.by_id.get(&change.lease).and_then(|lease| lease.grant);
                    ensure!(grant.is_some_and(|grant| !grant.is_refused()), Lease, "nobody granted {change:?}");
                }
            }
        }
        Ok(())
    }

    /// Looks at the keys that exist at the end of the history.
    fn record_remaining_keys(&mut self, change_log: &ChangeLog) -> Result {
        for kv in change_log.range(&[], OPEN_END, change_log.newest()) {
            if kv.lease != NO_LEASE {
                let lease = self.by_id.entry(kv.lease).or_default();
                ensure!(lease.ended_by.is_none(), Lease, "{kv:?} outlives its lease: {:?}", lease.ended_by);
                lease.emptied_at = NEVER_EMPTIED;
            }
        }
        Ok(())
    }

    /// A client that finds a lease gone has, in effect, seen the revision that deleted the lease's keys.
    pub fn observations(&self) -> impl Iterator<Item = Observation> {
        self.by_id
            .values()
            .filter_map(|lease| Some(Observation { time: lease.ended_by?.ended, revision: lease.emptied_at }))
    }

    /// The revision that took the last key off the lease.
    pub fn emptied_at(&self, id: i64) -> Option<i64> {
        self.by_id.get(&id).map(|lease| lease.emptied_at)
    }

    /// Whether the lease may have been revoked, or may have expired, by `time`.
    pub fn may_have_ended(&self, id: i64, time: Duration) -> bool {
        let Some(lease) = self.by_id.get(&id) else { return true };
        let may_be_revoked = lease.revoked_from.is_some_and(|revoked_from| revoked_from <= time);
        may_be_revoked || lease.renewals.iter().all(|renewal| self.may_have_run_out(renewal, time))
    }

    fn may_have_run_out(&self, renewal: &Renewal, time: Duration) -> bool {
        let mut jumped = Duration::ZERO;
        for &(jump_time, distance) in &self.history.clock_jumps {
            if (renewal.began..=time).contains(&jump_time) {
                jumped += distance;
            }
        }
        time.saturating_add(jumped) >= renewal.began + renewal.ttl
    }

    /// Whether the store may answer `call` as if the lease did not exist.
    pub fn may_be_missing(&self, id: i64, call: &Call) -> bool {
        let was_granted = self.by_id.get(&id).is_some_and(|lease| lease.was_granted_before(call));
        !was_granted || self.may_have_ended(id, call.ended)
    }

    /// Whether the store may answer `call` as if the lease existed.
    pub fn may_exist(&self, id: i64, call: &Call) -> bool {
        let Some(lease) = self.by_id.get(&id) else { return false };
        let may_be_granted = lease.grant.is_some_and(|grant| !grant.is_refused() && grant.began <= call.ended);
        let had_ended = lease.ended_by.is_some_and(|ended_by| ended_by.ended < call.began);
        may_be_granted && !had_ended
    }

    /// Checks grants, renewals and revocations. Puts that name a lease are checked with the other KV calls.
    pub fn check_lease_calls(&self) -> Result {
        for call in &self.history.calls {
            match (&call.request, &call.outcome) {
                (Request::Renew(id) | Request::Revoke(id), Outcome::Answered(_)) => {
                    ensure!(self.may_exist(*id, call), Lease, "the lease of {call:?} did not exist");
                }
                (Request::Renew(id) | Request::Revoke(id), Outcome::Refused(Error::LeaseNotFound)) => {
                    ensure!(self.may_be_missing(*id, call), Lease, "the lease of {call:?} ended early");
                }
                (Request::Grant(grant), Outcome::Answered(response)) => {
                    let is_long_enough = matches!(response, Response::Lease { seconds } if *seconds >= grant.ttl);
                    ensure!(is_long_enough, Lease, "{call:?} got less than it asked for");
                }
                (_, Outcome::Refused(Error::LeaseExists)) => fail!(Lease, "the id of {call:?} was new"),
                _ => {}
            }
        }
        Ok(())
    }
}

fn lease_named_by(request: &Request) -> Option<i64> {
    match request {
        Request::Grant(grant) => Some(grant.id),
        Request::Renew(id) | Request::Revoke(id) => Some(*id),
        Request::Kv(RequestPut(put)) if put.lease != NO_LEASE => Some(put.lease),
        _ => None,
    }
}

impl<'a> Lease<'a> {
    /// Takes note of a call that names this lease.
    fn record_call(&mut self, call: &'a Call) {
        let is_revocation = matches!(call.request, Request::Revoke(_));
        if is_revocation && !call.is_refused() {
            let earliest = self.revoked_from.map_or(call.began, |revoked_from| revoked_from.min(call.began));
            self.revoked_from = Some(earliest);
        }

        let shows_end = match call.outcome {
            Outcome::Answered(Response::Lease { seconds }) => {
                let ttl = Duration::from_secs(seconds.max(0) as u64);
                self.renewals.push(Renewal { began: call.began, ttl });
                false
            }
            Outcome::Answered(_) => is_revocation,
            // etcd refuses to renew a lease that has run out even before it has removed the lease and its keys.
            Outcome::Refused(Error::LeaseNotFound) => {
                self.was_granted_before(call) && !matches!(call.request, Request::Renew(_))
            }
            _ => false,
        };
        if shows_end && self.ended_by.is_none_or(|first| call.ended < first.ended) {
            self.ended_by = Some(call);
        }
    }

    fn was_granted_before(&self, call: &Call) -> bool {
        self.grant.is_some_and(|grant| grant.is_answered() && grant.ended < call.began)
    }
}
