//! Once the faults stop, the cluster must recover completely: every member takes writes, every lease expires, every
//! watcher catches up, and all members hold the same state.

use std::collections::BTreeMap;

use keelson_check::{Outcome, Request};
use keelson_engine::{ScrubCursor, SnapshotMeta};
use keelson_member::{self as member, Reply};
use keelson_raft::Index;

use super::Run;
use crate::world::FAST_PACE;
use crate::{Count, Failure, SECOND, Verdict, requests};

impl Run {
    pub(super) fn settle(&mut self) -> Verdict {
        self.wait_until("get its members back", |run| Ok(run.has_all_members()))?;
        let mut probe_calls = BTreeMap::new();
        self.wait_until("take a write on every member", |run| run.probe_members(&mut probe_calls))?;
        self.wait_until("expire its leases", |run| Ok(run.world.open_call_count() == 0 && !run.may_have_leases()?))?;
        self.wait_until("bring every member and watcher up to date", |run| {
            Ok(run.has_all_members() && run.poll_caught_up())
        })?;
        self.compare_members()?;

        self.count_expired_leases();
        self.world.counts.add(Count::Revisions, self.watchers.recorded_revision as u64);
        Ok(())
    }

    /// No lease is left, so those that were granted and not revoked have expired.
    fn count_expired_leases(&mut self) {
        let answered = || self.world.history.calls.iter().filter(|call| matches!(call.outcome, Outcome::Answered(_)));
        let granted = answered().filter(|call| matches!(call.request, Request::Grant(_))).count();
        let revoked = answered().filter(|call| matches!(call.request, Request::Revoke(_))).count();
        self.world.counts.add(Count::LeasesExpired, granted.saturating_sub(revoked) as u64);
    }

    /// Whether the cluster has its full size, and every member is a voter that is up and knows a leader.
    fn has_all_members(&self) -> bool {
        let world = &self.world;
        let members = self.member_machines();
        let knows_leader =
            |&machine: &usize| world.published(machine).is_some_and(|published| published.stats.leader.is_some());
        members.len() == world.cluster.voters().count()
            && members.len() == world.cluster.members.len()
            && members.len() >= world.settings.members
            && members.iter().all(knows_leader)
    }

    /// Returns whether every member has acknowledged a write, and sends a new one to each member whose last has failed.
    /// `probe_calls` holds the latest such call for each machine.
    fn probe_members(&mut self, probe_calls: &mut BTreeMap<usize, usize>) -> Verdict<bool> {
        let mut all_acknowledged = true;
        for machine in self.member_machines() {
            let latest = probe_calls.get(&machine).copied();
            if latest.is_some_and(|call| matches!(self.world.history.calls[call].outcome, Outcome::Answered(_))) {
                continue;
            }
            all_acknowledged = false;
            if latest.is_none_or(|call| !self.world.is_open(call)) {
                let call = self.world.call(machine, requests::put("probe", self.clients.unique_value()), SECOND)?;
                probe_calls.insert(machine, call);
            }
        }
        Ok(all_acknowledged)
    }

    /// False only if a leader answers that there is no lease.
    fn may_have_leases(&mut self) -> Verdict<bool> {
        let Some(leader) = self.world.leader() else { return Ok(true) };
        let answer = self.world.request(leader, member::Request::Leases);
        self.pass(SECOND / 100)?;
        Ok(!matches!(answer.take(), Some(Ok(Reply::Leases(leases))) if leases.is_empty()))
    }

    /// Returns whether every member, the recorder and every watch stream has reached the leader's newest revision. Asks
    /// for progress on each stream that has not said so yet.
    fn poll_caught_up(&mut self) -> bool {
        let Some(leader) = self.world.leader().and_then(|leader| self.world.published(leader)) else {
            return false;
        };
        let commit = leader.stats.commit;
        let revision = leader.view.revision().0;
        let members = self.member_machines();
        let has_applied_all =
            |&machine: &usize| self.world.published(machine).is_some_and(|published| published.stats.applied == commit);
        let members_caught_up = members.iter().all(has_applied_all);

        let mut lagging_streams = Vec::new();
        for (&number, stream) in &self.world.streams {
            // A stream gets no progress report if it has no watcher, or has one that waits for a future revision.
            let gets_reports = stream.start_revisions.values().max().is_some_and(|&start| start <= revision);
            if gets_reports && members.contains(&stream.machine) && stream.progress_revision < revision {
                lagging_streams.push(number);
            }
        }
        for &stream in &lagging_streams {
            self.world.set_pace(stream, FAST_PACE);
            self.world.send_watch_request(stream, requests::progress());
        }
        members_caught_up && self.watchers.recorded_revision == revision && lagging_streams.is_empty()
    }

    /// Compares the members' hashes, and the headers of their backups, which hold all the replicated state apart from
    /// the keys. Also reads every value of every member.
    fn compare_members(&mut self) -> Verdict {
        self.world.record_hashes();
        let members = self.member_machines();
        let answers: Vec<_> =
            members.iter().map(|&machine| self.world.request(machine, member::Request::Backup)).collect();
        self.pass(SECOND / 1000)?;

        let mut first_by_index: BTreeMap<Index, SnapshotMeta> = BTreeMap::new();
        for (machine, answer) in members.into_iter().zip(answers) {
            let Some(Ok(Reply::Backup(backup))) = answer.take() else { continue };
            let meta = backup.meta();
            let first = first_by_index.entry(meta.applied.index).or_insert(meta.clone());
            if meta != first {
                return Err(Failure::State(format!("machine {machine} has {meta:?}, and another {first:?}")));
            }
            if let Some(published) = self.world.published(machine)
                && let Err(error) = published.view.scrub(ScrubCursor::default(), u64::MAX)
                && !self.world.machines[machine].damaged
            {
                return Err(Failure::Fault(format!("machine {machine} cannot read its values: {error}")));
            }
        }
        Ok(())
    }
}
