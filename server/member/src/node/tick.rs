//! What a member does as time passes: it ticks Raft, times out requests, expires leases, announces itself to the
//! cluster, and checks on its own disk.

use std::time::Duration;

use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::pb::{AlarmRequest, AlarmType};
use keelson_raft::EntryKind;

use super::{Fault, Member, TICK, Waiter};
use crate::command::{Caller, Op};
use crate::state::MemberRecord;

/// Once in this many ticks the member retries work that ran out of disk space, records the commit index, and publishes
/// its counters.
const TICKS_PER_SLOW_TICK: u64 = 10;
/// The leader proposes expiries at most this fast, so that they cannot starve clients' writes.
const MAX_EXPIRIES_PER_TICK: usize = 100;
/// For the same reason it proposes none while this many entries wait to be applied.
const MAX_BACKLOG_FOR_EXPIRY: u64 = 10_000;

/// When things happened and what is due. All times count from the member's start.
#[derive(Default)]
pub(super) struct Timers {
    pub next_tick: Duration,
    tick_count: u64,
    /// When the term or the leader last changed.
    pub leader_since: Duration,
    /// When the log began the oldest write that has not been followed by a successful sync.
    pub unsynced_since: Option<Duration>,
    /// When this member first found that it has been removed.
    removed_since: Option<Duration>,

    /// Whether to record the commit index in the log even if there is nothing else to write. That lets a restart apply
    /// more, and proves that the batch before it was not torn.
    pub commit_record_due: bool,
    /// Whether to publish the counters even if nothing else has changed.
    pub stats_due: bool,
    /// Whether a write that adds data has been applied since the quota was last checked.
    pub quota_check_due: bool,

    /// The sequence number of this member's last announcement, so that at most one is in flight.
    last_announcement: Option<u64>,
    /// The sequence number of the last alarm that this member raised, for the same purpose.
    last_alarm: Option<u64>,
}

impl<W: Waiter> Member<W> {
    /// Advances the member's clock, and does what is due. `now` counts from the member's start, and must not go back.
    pub fn set_time(&mut self, now: Duration) -> Result<(), Fault> {
        // Nobody can renew a lease while there is no leader, so that time does not count against leases.
        if self.stats.leader.is_some() {
            self.state.leases.advance_clock(now.saturating_sub(self.now));
        }
        self.now = self.now.max(now);
        if self.now < self.timers.next_tick {
            return Ok(());
        }
        // After a pause, the ticks that were missed are dropped. Making them up would start an election before this
        // member has read the messages that arrived meanwhile.
        self.timers.next_tick = (self.timers.next_tick + TICK).max(self.now + TICK / 2);
        self.tick()
    }

    fn tick(&mut self) -> Result<(), Fault> {
        self.raft.tick();
        self.time_out_writes();
        self.time_out_reads();
        self.expire_leases();
        self.announce()?;
        self.check_quota();
        self.report_disk_full();
        self.step_down_if_log_is_stuck();
        self.update_catch_ups();

        self.timers.tick_count += 1;
        if self.timers.tick_count.is_multiple_of(TICKS_PER_SLOW_TICK) {
            self.log.engine.allow_retries();
            self.timers.commit_record_due = true;
            self.timers.stats_due = true;
        }
        self.stop_if_removed()
    }

    /// On the leader, proposes the end of leases that have run out.
    fn expire_leases(&mut self) {
        // Holders could not renew while the old leader was dead but not yet missed, so they get that time back.
        let is_grace_over = self.now >= self.timers.leader_since + self.config.election;
        // Until an entry of this term is applied, the log may hold renewals that the deadlines here do not reflect.
        let applied = self.log.engine.applied();
        let has_applied_own_term = applied.term == self.raft.term();
        let is_keeping_up = self.log.engine.log().last().index < applied.index.plus(MAX_BACKLOG_FOR_EXPIRY);
        if !(self.raft.is_leader() && is_grace_over && has_applied_own_term && is_keeping_up) {
            return;
        }

        for _ in 0..MAX_EXPIRIES_PER_TICK {
            let Some(lease) = self.state.leases.next_expired() else { return };
            let proposal = self.proposer.propose(Caller::trusted(), Op::Expire(lease));
            if self.raft.propose(EntryKind::Command, proposal.data, &mut self.log).is_err() {
                return;
            }
        }
    }

    /// Tells the cluster this member's name, client URLs and incarnation, if its record of them is out of date.
    fn announce(&mut self) -> Result<(), Fault> {
        let Some(record) = self.state.cluster.member(self.id()) else { return Ok(()) };
        // If another data directory has had this id, the votes that it gave are lost with it.
        if !record.accepts_incarnation(self.identity.incarnation) {
            return Err(Fault::LostData);
        }

        let is_current = record.has_incarnation()
            && record.name == self.config.name
            && record.client_urls == self.config.client_urls;
        if is_current || self.is_in_flight(self.timers.last_announcement) {
            return Ok(());
        }
        let announcement = MemberRecord {
            id: self.id().0,
            name: self.config.name.clone(),
            client_urls: self.config.client_urls.clone(),
            incarnation: self.identity.incarnation,
            ..MemberRecord::default()
        };
        self.timers.last_announcement = Some(self.write_own(Op::Announce(announcement)));
        Ok(())
    }

    fn is_in_flight(&self, sequence: Option<u64>) -> bool {
        sequence.is_some_and(|sequence| self.writes.is_pending(sequence))
    }

    /// Writes that other members took can bring this member over its quota, so the size is checked after applying too.
    fn check_quota(&mut self) {
        let has_grown = std::mem::take(&mut self.timers.quota_check_due);
        if has_grown && self.stats.size_in_use > self.config.quota_bytes {
            self.raise_no_space_alarm();
        }
    }

    /// Proposes the NOSPACE alarm, unless it is raised or proposed already.
    pub(super) fn raise_no_space_alarm(&mut self) {
        let alarm = AlarmType::Nospace;
        if self.state.alarms.has(alarm) || self.is_in_flight(self.timers.last_alarm) {
            return;
        }
        tracing::error!(
            in_use = self.stats.size_in_use,
            quota = self.config.quota_bytes,
            "raising {}",
            alarm.as_str_name()
        );
        let request =
            AlarmRequest { action: AlarmAction::Activate.into(), member_id: self.id().0, alarm: alarm.into() };
        self.timers.last_alarm = Some(self.write_own(Op::Alarm(request)));
    }

    /// Logs and publishes that the disk has filled up, or has room again.
    fn report_disk_full(&mut self) {
        let is_full = self.log.engine.is_disk_full();
        if is_full == self.stats.disk_full {
            return;
        }
        if is_full {
            tracing::error!("the disk is full; writes that add data are refused until there is room");
        } else {
            tracing::info!("the disk has room again");
        }
        self.needs_publish = true;
    }

    /// A leader with a stuck disk still sends heartbeats, so no follower would ever replace it.
    fn step_down_if_log_is_stuck(&mut self) {
        let is_stuck = self.timers.unsynced_since.is_some_and(|since| self.now >= since + 2 * self.config.election);
        if is_stuck && self.raft.is_leader() && !self.state.cluster.is_only_voter(self.id()) {
            tracing::error!("the log has not synced for two election timeouts; giving up the lead");
            self.raft.step_down();
        }
    }

    /// A removed member keeps running for a while, since it may be the only one that can tell the last voter that the
    /// removal is committed.
    fn stop_if_removed(&mut self) -> Result<(), Fault> {
        if !self.state.cluster.is_removed(self.id()) {
            return Ok(());
        }
        let removed_since = *self.timers.removed_since.get_or_insert(self.now);
        if self.now >= removed_since + 3 * self.config.election {
            return Err(Fault::Removed);
        }
        Ok(())
    }
}
