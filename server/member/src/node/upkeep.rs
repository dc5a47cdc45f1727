//! What a member does as time passes: Raft's ticks, timeouts, expiring leases, and watching its own disk.

use std::time::Duration;

use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::pb::{AlarmRequest, AlarmType};
use keelson_raft::EntryKind;

use super::{Fault, Member, TICK, Waiter};
use crate::command::{Caller, Op};
use crate::state::MemberRecord;

/// Ticks between tries at work that ran out of room, and between records of the commit index.
const SLOW_TICKS: u64 = 10;
/// Expiries are proposed at most this fast, and only while the log keeps up, so that they cannot starve writes.
const EXPIRIES_PER_TICK: usize = 100;
const EXPIRY_BACKLOG: u64 = 10_000;

#[derive(Default)]
pub(super) struct Timers {
    pub next_tick: Duration,
    ticks: u64,
    pub leader_since: Duration,
    /// When the log began a write that has not been synced yet.
    pub writing_since: Option<Duration>,
    removed_since: Option<Duration>,
    /// Recording the commit index lets a restart apply more, and proves that the batch before was not torn.
    pub record_commit: bool,
    pub publish_stats: bool,
    /// Whether a write that adds data has been applied since the quota was checked.
    pub grew: bool,
    /// The sequence numbers of the member's last announcement and alarm, so that it has one of each in flight.
    announcement: Option<u64>,
    alarm: Option<u64>,
}

impl<W: Waiter> Member<W> {
    /// `now` counts from the member's start, and never goes back.
    pub fn set_time(&mut self, now: Duration) -> Result<(), Fault> {
        if self.stats.leader.is_some() {
            self.state.leases.clock += now.saturating_sub(self.now);
        }
        self.now = self.now.max(now);
        if self.now < self.timers.next_tick {
            return Ok(());
        }
        // After a pause the missed ticks are dropped: the messages that would answer them are still to be read.
        self.timers.next_tick = (self.timers.next_tick + TICK).max(self.now + TICK / 2);
        self.timers.ticks += 1;
        self.raft.tick();
        self.time_out_writes();
        self.time_out_reads();
        self.expire_leases();
        self.announce()?;
        self.watch_disk();
        self.review_catch_ups();
        if self.timers.ticks.is_multiple_of(SLOW_TICKS) {
            self.log.engine.allow_retries();
            (self.timers.record_commit, self.timers.publish_stats) = (true, true);
        }
        // A removed member stays a while. It may be the only one who can tell the last voter that it is alone.
        if self.state.cluster.is_removed(self.identity.member_id())
            && self.now >= *self.timers.removed_since.get_or_insert(self.now) + 3 * self.config.election
        {
            return Err(Fault::Removed);
        }
        Ok(())
    }

    fn expire_leases(&mut self) {
        let log = self.log.engine.log();
        let applied = self.log.engine.applied();
        // Holders could not renew while the old leader was dead but not yet missed, so they get that time back.
        let settled = self.now >= self.timers.leader_since + self.config.election;
        let current = applied.term == self.raft.term() && log.last().index < applied.index.plus(EXPIRY_BACKLOG);
        if !self.raft.is_leader() || !settled || !current {
            return;
        }
        for _ in 0..EXPIRIES_PER_TICK {
            let Some(lease) = self.state.leases.next_expired() else { return };
            let data = self.proposer.propose(Caller::trusted(), Op::Expire(lease)).data;
            if self.raft.propose(EntryKind::Command, data, &mut self.log).is_err() {
                return;
            }
        }
    }

    fn is_in_flight(&self, sequence: Option<u64>) -> bool {
        sequence.is_some_and(|sequence| self.writes.is_pending(sequence))
    }

    /// Tells the cluster this member's name, client URLs and incarnation, if it has them wrong.
    fn announce(&mut self) -> Result<(), Fault> {
        let id = self.identity.member_id();
        let incarnation = self.identity.incarnation;
        let config = &self.config;
        let Some(known) = self.state.cluster.member(id) else {
            return Ok(());
        };
        // Another directory has had this id, and with it went the votes that it gave.
        if ![0, incarnation].contains(&known.incarnation) {
            return Err(Fault::LostData);
        }
        let outdated = known.incarnation == 0 || known.name != config.name || known.client_urls != config.client_urls;
        if outdated && !self.is_in_flight(self.timers.announcement) {
            let name = config.name.clone();
            let client_urls = config.client_urls.clone();
            let record = MemberRecord { id: id.0, name, client_urls, incarnation, ..MemberRecord::default() };
            self.timers.announcement = Some(self.write_own(Op::Announce(record)));
        }
        Ok(())
    }

    fn watch_disk(&mut self) {
        if std::mem::take(&mut self.timers.grew) && self.stats.size_in_use > self.config.quota_bytes {
            self.raise_alarm(AlarmType::Nospace);
        }
        match (self.stats.disk_full, self.log.engine.is_disk_full()) {
            (false, true) => tracing::error!("the disk is full; writes that add data are refused until there is room"),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        self.changed |= self.stats.disk_full != self.log.engine.is_disk_full();
        let stuck = self.timers.writing_since.is_some_and(|since| self.now >= since + 2 * self.config.election);
        if stuck && self.raft.is_leader() && !self.state.cluster.is_only_voter(self.identity.member_id()) {
            tracing::error!("the log has not synced for two election timeouts; giving up the lead");
            self.raft.step_down();
        }
    }

    pub(super) fn raise_alarm(&mut self, kind: AlarmType) {
        if !self.state.alarms.has(kind) && !self.is_in_flight(self.timers.alarm) {
            tracing::error!(
                in_use = self.stats.size_in_use,
                quota = self.config.quota_bytes,
                "raising {}",
                kind.as_str_name()
            );
            let action = AlarmAction::Activate.into();
            let member_id = self.identity.member_id;
            self.timers.alarm = Some(self.write_own(Op::Alarm(AlarmRequest { action, member_id, alarm: kind.into() })));
        }
    }
}
