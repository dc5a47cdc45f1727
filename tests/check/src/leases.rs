//! Leases: one lasts for its time from the start of each acknowledged grant or renewal, unless it is revoked. When it
//! ends, all its keys go in one revision, and it never comes back.

use std::collections::BTreeMap;
use std::time::Duration;

use keelson_api::Error;
use keelson_api::pb::request_op::Request::RequestPut;

use crate::ledger::Ledger;
use crate::{Call, History, Outcome, Request, Response, Verdict, ensure};

#[derive(Default)]
struct Lease<'a> {
    grant: Option<&'a Call>,
    /// Each acknowledged grant or renewal, and the time that it gave.
    promises: Vec<(&'a Call, Duration)>,
    /// When a revocation that was not refused first began.
    revoked_from: Option<Duration>,
    /// The first call to show that it had ended.
    ended_by: Option<&'a Call>,
    /// The revision that took away the last key that it ever had.
    emptied_at: i64,
}

pub(crate) struct Leases<'a> {
    history: &'a History,
    by_id: BTreeMap<i64, Lease<'a>>,
}

impl<'a> Leases<'a> {
    pub fn new(history: &'a History, ledger: &Ledger) -> Verdict<Self> {
        let mut by_id: BTreeMap<i64, Lease<'a>> = BTreeMap::new();
        for call in &history.calls {
            if let Request::Grant(grant) = &call.request {
                let earlier = by_id.entry(grant.id).or_default().grant.replace(call);
                ensure!(grant.id != 0 && earlier.is_none(), Unsupported, "{call:?} does not name a new lease");
            }
        }
        for call in &history.calls {
            let id = match &call.request {
                Request::Grant(grant) => grant.id,
                Request::Renew(id) | Request::Revoke(id) => *id,
                Request::Kv(RequestPut(put)) if put.lease != 0 => put.lease,
                _ => continue,
            };
            let lease = by_id.entry(id).or_default();
            let revokes = matches!(call.request, Request::Revoke(_));
            if revokes && !call.is_refused() {
                lease.revoked_from = Some(lease.revoked_from.map_or(call.began, |from| from.min(call.began)));
            }
            let ends = match call.outcome {
                Outcome::Answered(Response::Lease { seconds }) => {
                    lease.promises.push((call, Duration::from_secs(seconds.max(0) as u64)));
                    false
                }
                Outcome::Answered(_) => revokes,
                // etcd refuses to renew a lease that has run out, before it has removed it.
                Outcome::Refused(Error::LeaseNotFound) => {
                    lease.existed_before(call) && !matches!(call.request, Request::Renew(_))
                }
                _ => false,
            };
            if ends && lease.ended_by.is_none_or(|first| call.ended < first.ended) {
                lease.ended_by = Some(call);
            }
        }
        for revision in 2..=ledger.newest() {
            for change in ledger.changes(revision) {
                let before = ledger.get(&change.key, revision - 1).map_or(0, |before| before.lease);
                by_id.entry(before).and_modify(|lease| lease.emptied_at = revision);
                if change.lease != 0 {
                    let granted = by_id.get(&change.lease).and_then(|lease| lease.grant);
                    ensure!(granted.is_some_and(|grant| !grant.is_refused()), Lease, "nobody granted {change:?}");
                }
            }
        }
        for kv in ledger.range(&[], &[0], ledger.newest()).filter(|kv| kv.lease != 0) {
            let lease = by_id.entry(kv.lease).or_default();
            ensure!(lease.ended_by.is_none(), Lease, "{kv:?} outlives its lease: {:?}", lease.ended_by);
            lease.emptied_at = i64::MAX;
        }
        Ok(Self { history, by_id })
    }

    /// Whoever finds a lease gone has seen the revision that took its keys.
    pub fn sightings(&self) -> impl Iterator<Item = (Duration, i64)> {
        self.by_id.values().filter_map(|lease| Some((lease.ended_by?.ended, lease.emptied_at)))
    }

    pub fn emptied_at(&self, id: i64) -> Option<i64> {
        self.by_id.get(&id).map(|lease| lease.emptied_at)
    }

    pub fn may_have_ended(&self, id: i64, time: Duration) -> bool {
        let Some(lease) = self.by_id.get(&id) else { return true };
        let has_run_out = |&(call, lasts): &(&Call, Duration)| {
            let jumps = self.history.clock_jumps.iter().filter(|(at, _)| (call.began..=time).contains(at));
            time.saturating_add(jumps.map(|jump| jump.1).sum()) >= call.began + lasts
        };
        lease.revoked_from.is_some_and(|from| from <= time) || lease.promises.iter().all(has_run_out)
    }

    pub fn may_be_missing(&self, id: i64, call: &Call) -> bool {
        !self.by_id.get(&id).is_some_and(|lease| lease.existed_before(call)) || self.may_have_ended(id, call.ended)
    }

    pub fn may_exist(&self, id: i64, call: &Call) -> bool {
        self.by_id.get(&id).is_some_and(|lease| {
            lease.grant.is_some_and(|grant| !grant.is_refused() && grant.began <= call.ended)
                && lease.ended_by.is_none_or(|end| end.ended >= call.began)
        })
    }

    /// Checks the calls that are about leases alone.
    pub fn check(&self) -> Verdict {
        for call in &self.history.calls {
            match (&call.request, &call.outcome) {
                (Request::Renew(id) | Request::Revoke(id), Outcome::Answered(_)) => {
                    ensure!(self.may_exist(*id, call), Lease, "the lease of {call:?} did not exist");
                }
                (Request::Renew(id) | Request::Revoke(id), Outcome::Refused(Error::LeaseNotFound)) => {
                    ensure!(self.may_be_missing(*id, call), Lease, "the lease of {call:?} ended early");
                }
                (Request::Grant(grant), Outcome::Answered(response)) => {
                    let enough = matches!(response, Response::Lease { seconds } if *seconds >= grant.ttl);
                    ensure!(enough, Lease, "{call:?} got less than it asked for");
                }
                (_, outcome) => {
                    let exists = matches!(outcome, Outcome::Refused(Error::LeaseExists));
                    ensure!(!exists, Lease, "the id of {call:?} was new");
                }
            }
        }
        Ok(())
    }
}

impl Lease<'_> {
    fn existed_before(&self, call: &Call) -> bool {
        self.grant.is_some_and(|grant| grant.is_answered() && grant.ended < call.began)
    }
}
