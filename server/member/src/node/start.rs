//! Makes a running member from an opened engine.

use std::collections::BTreeMap;
use std::time::Duration;

use keelson_engine::{self as engine, CommitSync, Opened};
use keelson_raft::{self as raft, EntryKind, HardState, Index, LogId, Membership, Raft};
use prost::Message;

use super::leader::LeaderQueue;
use super::raft_log::{RaftLog, decode_kind, encode_kind};
use super::reads::Reads;
use super::requests::WaitingRequests;
use super::tick::Timers;
use super::writes::Writes;
use super::{Config, Fault, Member, Outputs, Stats, TICK, Waiter};
use crate::bootstrap::Identity;
use crate::command::{Caller, Op, Proposer};
use crate::state::State;

// Raft's flow control, for each follower.
const MAX_APPEND_BYTES: usize = 1 << 20;
const MAX_INFLIGHT_BYTES: usize = 16 << 20;
const MAX_INFLIGHT_APPENDS: usize = 512;

impl<W: Waiter> Member<W> {
    /// Starts a member, and applies the entries that its log shows to be committed.
    ///
    /// The member's time starts at zero. Its outputs already hold the first state to publish.
    pub fn start(config: Config, opened: Opened) -> Result<Self, Fault> {
        let mut member = Self::from_checkpoint(config, opened)?;
        if member.config.force_new_cluster {
            member.force_new_cluster()?;
        }
        member.apply_through(member.log.engine.log().hard_state().commit)?;
        member.possibly_seen_entry = member.newest_unapplied_command()?;

        // Only now are the applied index and the membership known that Raft must start from.
        member.raft = new_raft(&member.config, &member.identity, member.membership(), &member.log);
        member.stats.term = member.raft.term();
        member.publish();
        Ok(member)
    }

    /// A member in the state of its last checkpoint. Its `raft` is a placeholder, which replaying the log does not use.
    fn from_checkpoint(config: Config, opened: Opened) -> Result<Self, Fault> {
        let mut engine = opened.engine;
        let identity = Identity::decode(engine.identity().clone()).map_err(|_| Fault::Malformed("identity"))?;
        let state = State::decode(opened.state, Duration::ZERO).ok_or(Fault::Malformed("state"))?;
        // Alerts that were written for etcd fire when the size reaches 95% of the quota, so the engine aims for 90%.
        engine.set_size_target(config.quota_bytes / 10 * 9);
        let log = RaftLog::new(engine);
        Ok(Self {
            raft: new_raft(&config, &identity, Membership::default(), &log),
            proposer: Proposer::new(config.seed),
            config,
            identity,
            log,
            state,
            writes: Writes::new(),
            reads: Reads::new(),
            waiting: WaitingRequests::new(),
            leader_queue: LeaderQueue::default(),
            catch_ups: BTreeMap::new(),
            pending_install: None,
            possibly_seen_entry: None,
            now: Duration::ZERO,
            timers: Timers::default(),
            stats: Stats::default(),
            needs_publish: true,
            needs_poll: true,
            is_shutting_down: false,
            outputs: Outputs::default(),
        })
    }

    fn newest_unapplied_command(&self) -> Result<Option<LogId>, Fault> {
        let engine = &self.log.engine;
        let first_unapplied = engine.applied().index.next();
        for index in first_unapplied.through(engine.log().last().index).rev() {
            let entry = engine.log().entry(index)?;
            if decode_kind(entry.kind) == EntryKind::Command {
                return Ok(Some(entry.id));
            }
        }
        Ok(None)
    }

    /// Appends an entry of a new term that removes every other member, and records the whole log as committed without
    /// asking anyone. It waits for the disk.
    fn force_new_cluster(&mut self) -> Result<(), Fault> {
        let own_id = self.id();
        let engine = &mut self.log.engine;
        if engine.applied().index == Index::ZERO {
            return Err(Fault::NothingToForce);
        }

        let id = LogId { index: engine.log().last().index.next(), term: engine.log().hard_state().term.next() };
        let data = self.proposer.propose(Caller::trusted(), Op::KeepOnlyMember(own_id.0)).data;
        engine.log_mut().append(engine::Entry { id, kind: encode_kind(EntryKind::Membership), data });

        let hard_state = HardState { term: id.term, vote: Some(own_id), commit: id.index };
        while let Some(write) = engine.next_write(hard_state, CommitSync::Immediate) {
            engine.finish_write(write.run())?;
        }
        if engine.log().synced_index() < id.index {
            return Err(engine::Error::DiskFull { path: "the log".into() }.into());
        }
        tracing::warn!("a new cluster is forced, of this member alone");
        Ok(())
    }
}

fn new_raft(config: &Config, identity: &Identity, membership: Membership, log: &RaftLog) -> Raft {
    let raft_config = raft::Config {
        id: identity.member_id(),
        heartbeat_ticks: to_ticks(config.heartbeat),
        election_ticks: to_ticks(config.election),
        max_append_bytes: MAX_APPEND_BYTES,
        max_inflight_bytes: MAX_INFLIGHT_BYTES,
        max_inflight_appends: MAX_INFLIGHT_APPENDS,
        seed: config.seed,
    };
    let hard_state = log.engine.log().hard_state();
    Raft::new(raft_config, hard_state, log.engine.applied().index, membership, log)
}

/// Rounds up to whole ticks.
fn to_ticks(duration: Duration) -> u32 {
    u32::try_from(duration.as_millis().div_ceil(TICK.as_millis())).unwrap_or(u32::MAX)
}
