//! The cluster's operator: changes members, replaces damaged ones, moves the leader, defragments, and ends alarms.
//!
//! Any request may be lost, so each step follows from how the cluster is now.

use fastrand::Rng;
use keelson_api::pb::AlarmRequest;
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_check::Request::Compact;
use keelson_engine::Revision;
use keelson_member::state::MemberRecord;
use keelson_member::{Fault, Op, Request};
use keelson_raft::MemberId;

use super::{OPERATOR, Run};
use crate::{Answer, Count, MILLISECOND, SECOND, Stop, Verdict, one_in, pick};

const MAX_MACHINES: usize = 10;

pub(super) struct Operator {
    /// One look in this many changes the members for no reason. Zero is none.
    changes: u32,
    /// Requests that count if they succeed.
    awaited: Vec<(Count, Answer)>,
}

impl Operator {
    pub fn new(random: &mut Rng) -> Self {
        Self { changes: pick(random, &[0, 20, 6]), awaited: Vec::new() }
    }
}

impl Run {
    pub(super) fn operate(&mut self) -> Verdict {
        let delay = self.world.random.u64(..150 * MILLISECOND);
        self.world.set_timer(delay, OPERATOR);
        for (count, answer) in self.operator.awaited.extract_if(.., |(_, answer)| answer.borrow().is_some()) {
            self.world.counts.add(count, matches!(*answer.borrow(), Some(Ok(_))).into());
        }
        self.tend_machines();
        let Some(at) = self.any_machine() else { return Ok(()) };
        if let Some(change) = self.change_of_members() {
            self.world.propose(at, change);
        }
        self.make_room(at)?;
        match (self.world.random.u8(..16), self.world.leader()) {
            _ if self.calm => {}
            (0, _) => self.operator.awaited.push((Count::Defragmentations, self.world.ask(at, Request::Defragment))),
            (1, Some(leader)) if leader != at => {
                let to = Some(self.world.id(at)).filter(|_| self.world.random.bool());
                self.operator.awaited.push((Count::Transfers, self.world.ask(leader, Request::MoveLeader(to))));
            }
            (2 | 3, _) => self.world.record_hashes(),
            _ => {}
        }
        Ok(())
    }

    /// Starts those that were added. One that was removed is restarted until every member knows, as it may be the
    /// only one who can tell them.
    fn tend_machines(&mut self) {
        let roster = self.world.roster.clone();
        for id in roster.member_ids() {
            if self.world.machine_of(id).is_none() {
                self.world.add_machine(id, true);
                self.world.count(Count::Joined);
            }
        }
        for at in roster.removed.iter().filter_map(|id| self.world.machine_of(MemberId(*id))).collect::<Vec<_>>() {
            let world = &self.world;
            let id = self.world.id(at);
            let knows = |at: usize| world.published(at).is_some_and(|it| it.cluster.is_removed(id));
            let all_know = self.members().into_iter().all(knows);
            let will_stop = knows(at) && !matches!(world.fault_of(at), Some(Fault::Removed));
            // A crash just after applying the removal makes a member forget that it was committed.
            let one_forgot = self.members().into_iter().any(|at| world.published(at).is_some() && !knows(at));
            let machine = &world.machines[at];
            let retired = machine.retired;
            let is_intact = !machine.damaged && !machine.wiped;
            if all_know && !will_stop && !retired {
                self.world.machines[at].retired = true;
                self.world.stop(at, Stop::Kill);
            } else if one_forgot && retired && is_intact {
                self.world.machines[at].retired = false;
                self.world.start_after(at, 0);
            }
        }
    }

    /// The machines of the members that have not been lost.
    pub(super) fn members(&self) -> Vec<usize> {
        let machines = self.world.roster.member_ids().filter_map(|id| self.world.machine_of(id));
        machines.filter(|at| !self.world.machines[*at].retired).collect()
    }

    pub(super) fn change_of_members(&mut self) -> Option<Op> {
        let world = &mut self.world;
        let members = &world.roster.members;
        let wanted = world.settings.members;
        let lost = world.machines.iter().find(|machine| machine.retired && members.contains_key(&machine.id.0));
        if let Some(lost) = lost {
            return Some(Op::RemoveMember(lost.id.0));
        }
        let whim =
            !self.calm && world.machines.len() < MAX_MACHINES && one_in(&mut world.random, self.operator.changes);
        if let Some(learner) = members.values().find(|member| member.learner) {
            return (self.calm || one_in(&mut world.random, 6)).then_some(Op::PromoteMember(learner.id));
        }
        // Where a member may be lost to damage, the founders stay, so that a majority always remains.
        let spared = if self.faults.flips && wanted >= 3 { wanted } else { 0 };
        let removable = world.machines.iter().skip(spared).filter(|machine| members.contains_key(&machine.id.0));
        let removable: Vec<_> = removable.map(|machine| machine.id.0).collect();
        if whim && members.len() > wanted.saturating_sub(1).max(1) && (members.len() > wanted || world.random.bool()) {
            let allowed = spared == 0 || !self.faults.flipped;
            return world.random.choice(removable).filter(|_| allowed).map(Op::RemoveMember);
        }
        // Its URL is its number, so that a repeated request adds nobody.
        let id = world.random.u64(1..);
        let peer_urls = vec![format!("peer-{}", world.machines.len())];
        let new = MemberRecord { id, peer_urls, learner: world.random.bool(), ..MemberRecord::default() };
        (whim || members.len() < wanted).then_some(Op::AddMember(new))
    }

    /// What an operator does about NOSPACE.
    fn make_room(&mut self, at: usize) -> Verdict {
        let Some(published) = self.world.published(at).cloned() else {
            return Ok(());
        };
        let Some(alarm) = published.alarms.list().next() else {
            return Ok(());
        };
        if published.view.compacted() < Revision(self.watchers.recorded) {
            self.world.call(at, Compact(self.watchers.recorded), SECOND)?;
        }
        for member in self.members() {
            self.world.ask(member, Request::Defragment);
        }
        let action = AlarmAction::Deactivate.into();
        let member_id = alarm.member_id;
        self.world.propose(at, Op::Alarm(AlarmRequest { action, member_id, alarm: alarm.alarm }));
        Ok(())
    }
}
