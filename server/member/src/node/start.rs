//! From an opened engine to a running member.

use std::cell::Cell;
use std::time::Duration;

use keelson_engine::{self as engine, CommitSync, Opened};
use keelson_raft::{self as raft, EntryKind, HardState, Index, LogId, Membership, Raft};
use prost::Message;

use super::raft_log::{RaftLog, kind_number, kind_of};
use super::{Config, Fault, Member, Stats, TICK, Waiter};
use crate::bootstrap::Identity;
use crate::command::{Caller, Op, Proposer};
use crate::state::State;

const MAX_APPEND_BYTES: usize = 1 << 20;
const MAX_INFLIGHT_BYTES: usize = 16 << 20;
const MAX_INFLIGHT_APPENDS: usize = 512;

impl<W: Waiter> Member<W> {
    /// Applies what the log shows to be committed. The member's time starts at zero, and its first outputs hold
    /// what to publish.
    pub fn start(config: Config, opened: Opened) -> Result<Self, Fault> {
        let identity = Identity::decode(opened.engine.identity().clone()).map_err(|_| Fault::Malformed("identity"))?;
        let state = State::load(opened.state, Duration::ZERO).ok_or(Fault::Malformed("state"))?;
        let mut engine = opened.engine;
        // Alerts that were written for etcd fire when the size reaches 95% of the quota.
        engine.set_size_target(config.quota_bytes / 10 * 9);
        let log = RaftLog { engine, failure: Cell::new(None) };
        let mut member = Self {
            // Only for the replay, which decides what the real one starts from.
            raft: new_raft(&config, &identity, Membership::default(), &log),
            proposer: Proposer::new(config.seed),
            reads: Default::default(),
            writes: Default::default(),
            waits: Default::default(),
            install: None,
            catching_up: Default::default(),
            unconfirmed: None,
            timers: Default::default(),
            now: Duration::ZERO,
            stats: Stats::default(),
            changed: true,
            poll_again: true,
            stopping: false,
            out: Default::default(),
            config,
            identity,
            log,
            state,
        };
        if member.config.force_new_cluster {
            member.force_new_cluster()?;
        }
        member.apply_through(member.log.engine.log().hard_state().commit)?;
        member.unconfirmed = member.newest_unapplied_command()?;
        member.raft = new_raft(&member.config, &member.identity, member.membership(), &member.log);
        member.stats.term = member.raft.term();
        member.publish();
        Ok(member)
    }

    fn newest_unapplied_command(&self) -> Result<Option<LogId>, Fault> {
        let engine = &self.log.engine;
        for index in engine.applied().index.next().through(engine.log().last().index).rev() {
            let entry = engine.log().entry(index)?;
            if kind_of(entry.kind) == EntryKind::Command {
                return Ok(Some(entry.id));
            }
        }
        Ok(None)
    }

    /// Commits the whole log by decree, with an entry of a new term that removes everyone else.
    fn force_new_cluster(&mut self) -> Result<(), Fault> {
        let engine = &mut self.log.engine;
        let id = self.identity.member_id();
        if engine.applied().index == Index::ZERO {
            return Err(Fault::NothingToForce);
        }
        let entry = LogId { index: engine.log().last().index.next(), term: engine.log().hard_state().term.next() };
        let data = self.proposer.propose(Caller::trusted(), Op::KeepOnlyMember(id.0)).data;
        engine
            .log_mut()
            .append(engine::Entry { id: entry, kind: kind_number(EntryKind::Membership), data });
        while let Some(write) = engine
            .next_write(HardState { term: entry.term, vote: Some(id), commit: entry.index }, CommitSync::Immediate)
        {
            engine.finish_write(write.run())?;
        }
        if engine.log().synced_index() < entry.index {
            return Err(engine::Error::DiskFull { path: "the log".into() }.into());
        }
        tracing::warn!("a new cluster is forced, of this member alone");
        Ok(())
    }
}

fn new_raft(config: &Config, identity: &Identity, membership: Membership, log: &RaftLog) -> Raft {
    let ticks = |time: Duration| u32::try_from(time.as_millis().div_ceil(TICK.as_millis())).unwrap_or(u32::MAX);
    let settings = raft::Config {
        id: identity.member_id(),
        heartbeat_ticks: ticks(config.heartbeat),
        election_ticks: ticks(config.election),
        max_append_bytes: MAX_APPEND_BYTES,
        max_inflight_bytes: MAX_INFLIGHT_BYTES,
        max_inflight_appends: MAX_INFLIGHT_APPENDS,
        seed: config.seed,
    };
    let hard = log.engine.log().hard_state();
    Raft::new(settings, hard, log.engine.applied().index, membership, log)
}
