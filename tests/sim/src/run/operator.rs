//! The cluster's operator: changes members, replaces damaged ones, moves the leader, defragments, and clears alarms.
//!
//! Any request may be lost, so the operator remembers no plan. Each step follows from how the cluster is now.

use fastrand::Rng;
use keelson_api::pb::AlarmRequest;
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_check::Request::Compact;
use keelson_engine::Revision;
use keelson_member::state::MemberRecord;
use keelson_member::{Fault, Op, Request};
use keelson_raft::MemberId;

use super::{Phase, Run};
use crate::world::Actor;
use crate::{Answer, Count, MILLISECOND, SECOND, Stop, Verdict, one_in, pick};

/// Once this many machines have been made, members are added only to replace lost ones.
const MAX_MACHINES: usize = 10;

pub(super) struct Operator {
    /// One step in this many changes the members without any need. Zero means none.
    random_change_odds: u32,
    pending: Vec<PendingRequest>,
}

/// A request that adds to a count if it succeeds.
struct PendingRequest {
    count: Count,
    answer: Answer,
}

impl Operator {
    pub fn new(random: &mut Rng) -> Self {
        Self { random_change_odds: pick(random, &[0, 20, 6]), pending: Vec::new() }
    }
}

impl Run {
    /// Takes one step, and sets the timer for the next.
    pub(super) fn run_operator(&mut self) -> Verdict {
        let delay = self.world.random.u64(..150 * MILLISECOND);
        self.world.set_timer(delay, Actor::Operator);
        for request in self.operator.pending.extract_if(.., |request| request.answer.borrow().is_some()) {
            if matches!(*request.answer.borrow(), Some(Ok(_))) {
                self.world.count(request.count);
            }
        }
        self.start_added_members();
        self.retire_removed_members();

        let Some(machine) = self.any_running_machine() else { return Ok(()) };
        if let Some(change) = self.choose_membership_change() {
            self.world.propose(machine, change);
        }
        self.clear_alarm(machine)?;
        self.maybe_do_maintenance(machine);
        Ok(())
    }

    fn maybe_do_maintenance(&mut self, machine: usize) {
        let choice = self.world.random.u8(..16);
        if self.phase != Phase::Faults {
            return;
        }
        match (choice, self.world.leader()) {
            (0, _) => {
                let answer = self.world.request(machine, Request::Defragment);
                self.operator.pending.push(PendingRequest { count: Count::Defragmentations, answer });
            }
            (1, Some(leader)) if leader != machine => {
                // Without a target, the leader chooses its successor.
                let target = if self.world.random.bool() {
                    Some(self.world.id(machine))
                } else {
                    None
                };
                let answer = self.world.request(leader, Request::MoveLeader(target));
                self.operator.pending.push(PendingRequest { count: Count::Transfers, answer });
            }
            (2 | 3, _) => self.world.record_hashes(),
            _ => {}
        }
    }

    fn start_added_members(&mut self) {
        let cluster = self.world.cluster.clone();
        for id in cluster.member_ids() {
            if self.world.machine_of(id).is_none() {
                self.world.add_joining_machine(id);
                self.world.count(Count::Joined);
            }
        }
    }

    /// A removed member is kept running until every remaining member knows of its removal, since it may be the only one
    /// that can tell them.
    fn retire_removed_members(&mut self) {
        let removed_ids = self.world.cluster.removed.iter().map(|id| MemberId(*id));
        let removed_machines: Vec<usize> = removed_ids.filter_map(|id| self.world.machine_of(id)).collect();
        for removed in removed_machines {
            let world = &self.world;
            let id = world.id(removed);
            let knows =
                |machine: usize| world.published(machine).is_some_and(|published| published.cluster.is_removed(id));
            let members = self.member_machines();
            let all_know = members.iter().all(|&member| knows(member));
            let will_stop_by_itself = knows(removed) && !matches!(world.fault_of(removed), Some(Fault::Removed));
            // A crash just after applying the removal makes a member forget that the removal was committed.
            let one_forgot = members.iter().any(|&member| world.published(member).is_some() && !knows(member));

            let machine = &mut self.world.machines[removed];
            if all_know && !will_stop_by_itself && !machine.retired {
                machine.retired = true;
                self.world.stop(removed, Stop::Kill);
            } else if one_forgot && machine.retired && !machine.damaged && !machine.wiped {
                machine.retired = false;
                self.world.start_after(removed, 0);
            }
        }
    }

    /// The machines of the cluster's members, except those that are lost for good.
    pub(super) fn member_machines(&self) -> Vec<usize> {
        let machines = self.world.cluster.member_ids().filter_map(|id| self.world.machine_of(id));
        machines.filter(|&machine| !self.world.machines[machine].retired).collect()
    }

    /// The next change of members: first what the cluster needs, and otherwise now and then a random one.
    fn choose_membership_change(&mut self) -> Option<Op> {
        let world = &mut self.world;
        let members = &world.cluster.members;
        let target_size = world.settings.members;
        let has_faults = self.phase == Phase::Faults;

        let lost = world.machines.iter().find(|machine| machine.retired && members.contains_key(&machine.id.0));
        if let Some(lost) = lost {
            return Some(Op::RemoveMember(lost.id.0));
        }

        let changes_at_random = has_faults
            && world.machines.len() < MAX_MACHINES
            && one_in(&mut world.random, self.operator.random_change_odds);
        if let Some(learner) = members.values().find(|member| member.learner) {
            // While there are faults, a learner stays one for a while.
            let promotes = !has_faults || one_in(&mut world.random, 6);
            return promotes.then_some(Op::PromoteMember(learner.id));
        }

        let min_size = target_size.saturating_sub(1).max(1);
        if changes_at_random && members.len() > min_size && (members.len() > target_size || world.random.bool()) {
            return self.choose_member_to_remove();
        }

        // The URL is the number of the next machine, so that a repeated request is refused and adds nobody.
        let new_member = MemberRecord {
            id: world.random.u64(1..),
            peer_urls: vec![format!("peer-{}", world.machines.len())],
            learner: world.random.bool(),
            ..MemberRecord::default()
        };
        let adds = changes_at_random || members.len() < target_size;
        adds.then_some(Op::AddMember(new_member))
    }

    fn choose_member_to_remove(&mut self) -> Option<Op> {
        let world = &mut self.world;
        // If a member may be lost to damage, a majority must remain without it. So the founders stay, and nobody is
        // removed once the damage is done.
        let may_lose_member = self.faults.flips_bits && world.settings.members >= 3;
        let founders_kept = if may_lose_member { world.settings.members } else { 0 };
        let ids = world.machines.iter().skip(founders_kept).map(|machine| machine.id.0);
        let removable: Vec<_> = ids.filter(|id| world.cluster.members.contains_key(id)).collect();
        let id = world.random.choice(removable)?;
        if may_lose_member && self.faults.has_flipped_bits {
            return None;
        }
        Some(Op::RemoveMember(id))
    }

    /// If the machine knows of an alarm, does what an operator does about NOSPACE: compact, defragment and disarm.
    fn clear_alarm(&mut self, machine: usize) -> Verdict {
        let Some(published) = self.world.published(machine).cloned() else {
            return Ok(());
        };
        let Some(alarm) = published.alarms.list().next() else {
            return Ok(());
        };
        let recorded = self.watchers.recorded_revision;
        if published.view.compacted() < Revision(recorded) {
            self.world.call(machine, Compact(recorded), SECOND)?;
        }
        for member in self.member_machines() {
            self.world.request(member, Request::Defragment);
        }
        let disarm =
            AlarmRequest { action: AlarmAction::Deactivate.into(), member_id: alarm.member_id, alarm: alarm.alarm };
        self.world.propose(machine, Op::Alarm(disarm));
        Ok(())
    }
}
