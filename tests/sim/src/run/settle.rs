//! Once faults stop, the cluster must come whole again: every member takes writes, every lease expires, every watcher
//! catches up, and all members hold the same.

use std::collections::BTreeMap;

use keelson_check::{Outcome, Request};
use keelson_engine::{ScrubCursor, SnapshotMeta};
use keelson_member::{self as member, Reply};
use keelson_raft::Index;

use super::Run;
use crate::{Count, Failure, SECOND, Verdict, ensure, shapes};

impl Run {
    pub(super) fn settle(&mut self) -> Verdict {
        self.until("get its members back", |run| Ok(run.is_whole()))?;
        let mut probes = BTreeMap::new();
        self.until("take a write on every member", |run| run.probe(&mut probes))?;
        self.until("expire its leases", |run| Ok(run.world.open_calls() == 0 && !run.has_leases()?))?;
        self.until("bring every member and watcher up to date", |run| Ok(run.is_whole() && run.is_level()))?;
        self.compare_members()?;

        let calls = self.world.history.calls.iter().filter(|call| matches!(call.outcome, Outcome::Answered(_)));
        let (granted, revoked) = calls.fold((0u64, 0), |(granted, revoked), call| match call.request {
            Request::Grant(_) => (granted + 1, revoked),
            Request::Revoke(_) => (granted, revoked + 1),
            _ => (granted, revoked),
        });
        self.world.counts.add(Count::LeasesExpired, granted.saturating_sub(revoked));
        self.world.counts.add(Count::Revisions, self.watchers.recorded as u64);
        Ok(())
    }

    fn is_whole(&self) -> bool {
        let world = &self.world;
        let members = self.members();
        members.len() == world.roster.voters().count()
            && members.len() == world.roster.members.len()
            && members.len() >= world.settings.members
            && members.iter().all(|at| world.published(*at).is_some_and(|it| it.stats.leader.is_some()))
    }

    /// Whether each member's latest probe has been acknowledged. Sends one where the last has failed.
    fn probe(&mut self, probes: &mut BTreeMap<usize, usize>) -> Verdict<bool> {
        let mut done = true;
        for at in self.members() {
            let last = probes.get(&at).copied();
            if last.is_some_and(|call| matches!(self.world.history.calls[call].outcome, Outcome::Answered(_))) {
                continue;
            }
            done = false;
            if last.is_none_or(|call| !self.world.is_open(call)) {
                probes.insert(at, self.world.call(at, shapes::put("probe", self.clients.value()), SECOND)?);
            }
        }
        Ok(done)
    }

    fn has_leases(&mut self) -> Verdict<bool> {
        let Some(leader) = self.world.leader() else { return Ok(true) };
        let answer = self.world.ask(leader, member::Request::Leases);
        self.pass(SECOND / 100)?;
        Ok(!matches!(answer.take(), Some(Ok(Reply::Leases(leases))) if leases.is_empty()))
    }

    /// Asks for progress on every stream that is not known to have it all.
    fn is_level(&mut self) -> bool {
        let Some(leader) = self.world.leader().and_then(|at| self.world.published(at)) else {
            return false;
        };
        let commit = leader.stats.commit;
        let revision = leader.view.revision().0;
        let members = self.members();
        let applied = |at: &usize| self.world.published(*at).is_some_and(|it| it.stats.applied == commit);
        let level = members.iter().all(applied) && self.watchers.recorded == revision;
        let lagging = self.world.streams.iter().filter(|(_, stream)| {
            // A stream with no watcher, or with one that waits for a future revision, gets no report.
            let reports = stream.watchers.values().max().is_some_and(|start| *start <= revision);
            reports && members.contains(&stream.machine) && stream.progress < revision
        });
        let lagging: Vec<_> = lagging.map(|(number, _)| *number).collect();
        for &number in &lagging {
            self.world.set_pace(number, 100);
            self.world.tell_stream(number, shapes::progress());
        }
        level && lagging.is_empty()
    }

    /// By the description in each member's backup, which holds all the replicated state beside the keys.
    fn compare_members(&mut self) -> Verdict {
        self.world.record_hashes();
        let members = self.members();
        let answers: Vec<_> = members.iter().map(|at| self.world.ask(*at, member::Request::Backup)).collect();
        self.pass(SECOND / 1000)?;
        let mut known: BTreeMap<Index, SnapshotMeta> = BTreeMap::new();
        for (at, answer) in members.into_iter().zip(answers) {
            let Some(Ok(Reply::Backup(backup))) = answer.take() else { continue };
            let meta = backup.meta();
            let first = known.entry(backup.meta().applied.index).or_insert(backup.meta().clone());
            ensure!(meta == first, "State: machine {at} has {meta:?}, and another {first:?}");
            let scrubbed = self.world.published(at).map(|it| it.view.scrub(ScrubCursor::default(), u64::MAX));
            if let Some(Err(error)) = scrubbed.filter(|_| !self.world.machines[at].damaged) {
                return Err(Failure(format!("Fault: machine {at} cannot read its values: {error}")));
            }
        }
        Ok(())
    }
}
