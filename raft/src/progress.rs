//! What a leader knows about one follower, and what to send that follower next.
//!
//! The leader normally streams entries without waiting for acknowledgements, up to a window. When it does not know
//! where the follower's log stops agreeing with its own, it sends probes instead, which are appends without entries.
//! While entries are unacknowledged, each heartbeat also brings a probe for the last of them. That finds lost appends,
//! and never sends an entry twice to a follower that is only slow.

use std::collections::VecDeque;

use crate::log::{id_at, last_possible_match};
use crate::message::MAX_APPEND_ENTRIES;
use crate::{Body, Config, Index, LeaderStatus, Log, LogId, MemberId};

/// The leader's record of one follower.
#[derive(Clone, Debug)]
pub(crate) struct Progress {
    /// The follower has synced the leader's log up to here. Only the follower's own acknowledgement moves this, and it
    /// never goes back.
    match_index: Index,
    /// The next entry to send. The entries before it were sent, or the follower is thought to hold them. It is always
    /// after `match_index`, and at most one past the leader's last entry.
    next_index: Index,
    state: State,
    /// Rises whenever `state` is set, so that responses to what was sent before can be ignored.
    epoch: u64,
    /// The commit index in the latest message to the follower.
    pub sent_commit_index: Index,
    /// The latest read round that the follower has answered.
    pub confirmed_round: u64,
    /// Ticks since the follower was last heard from, or since this record was made.
    pub silent_ticks: u32,
    /// Whether the follower has been heard from at all in this term.
    pub ever_heard: bool,
}

/// How the leader is sending to a follower.
#[derive(Clone, Debug)]
enum State {
    /// Entries are streamed from `next_index`.
    Replicate(Inflights),
    /// The leader asks whether the follower holds the entry before `next_index`, and sends no entries.
    Probe {
        /// Whether to probe at the next poll. Otherwise the probe waits for a heartbeat.
        due: bool,
    },
    /// The follower needs entries that the leader no longer holds.
    Snapshot {
        /// Whether the caller has been asked to send the snapshot.
        requested: bool,
    },
    /// Sending a snapshot has ended, and the follower has not acknowledged it. If it does not in time, probing resumes.
    AwaitSnapshotAck { ticks_left: u32 },
}

impl Progress {
    /// For a follower that probably holds every entry before `next_index`.
    pub fn replicating(next_index: Index) -> Progress {
        Progress {
            match_index: Index::ZERO,
            next_index,
            state: State::Replicate(Inflights::default()),
            epoch: 0,
            sent_commit_index: Index::ZERO,
            confirmed_round: 0,
            silent_ticks: 0,
            ever_heard: false,
        }
    }

    /// For a follower of whose log nothing is known.
    pub fn probing(next_index: Index) -> Progress {
        Progress { state: State::Probe { due: true }, ..Progress::replicating(next_index) }
    }

    pub fn match_index(&self) -> Index {
        self.match_index
    }

    pub fn is_replicating(&self) -> bool {
        matches!(self.state, State::Replicate(_))
    }

    pub fn tick(&mut self) {
        self.silent_ticks = self.silent_ticks.saturating_add(1);
        if let State::AwaitSnapshotAck { ticks_left } = &mut self.state {
            *ticks_left = ticks_left.saturating_sub(1);
            if *ticks_left == 0 {
                self.become_probe(self.next_index);
            }
        }
    }

    pub fn record_contact(&mut self) {
        self.silent_ticks = 0;
        self.ever_heard = true;
    }

    /// The follower has synced the log up to `index`. That stays true, so an acknowledgement needs no epoch.
    pub fn handle_ack(&mut self, index: Index) {
        self.match_index = self.match_index.max(index);
        self.next_index = self.next_index.max(index.next());
        if let State::Replicate(inflights) = &mut self.state {
            inflights.free_through(index);
        }
    }

    /// The follower's log agrees with the leader's up to `index`, so streaming can start after it.
    pub fn handle_probe_accepted(&mut self, epoch: u64, index: Index) {
        if epoch == self.epoch && matches!(self.state, State::Probe { .. }) {
            self.become_replicate(index.next());
        }
    }

    /// The follower lacks the entry that an append or a probe built on. `hint` is its newest entry that may match.
    pub fn handle_rejection(&mut self, epoch: u64, hint: LogId, log: &impl Log) {
        if epoch != self.epoch || !matches!(self.state, State::Replicate(_) | State::Probe { .. }) {
            return;
        }
        if hint.index < self.match_index {
            // A later acknowledgement has overtaken the rejection.
            self.become_replicate(self.match_index.next());
            return;
        }
        match last_possible_match(log, hint) {
            // One leader wrote all the entries of a term, so both logs agree up to the earlier of the two entries.
            Some(ours) if ours.term == hint.term => self.become_replicate(ours.index.next()),
            Some(ours) => self.become_probe(ours.index.next()),
            None => self.set_state(State::Snapshot { requested: false }, self.match_index.next()),
        }
    }

    /// Stops streaming and probes at once. If that probe is dropped too, the next one waits for a heartbeat.
    pub fn report_unreachable(&mut self) {
        if self.is_replicating() {
            self.become_probe(self.next_index);
        }
    }

    /// Returns true once for each snapshot that the follower needs.
    pub fn take_snapshot_request(&mut self) -> bool {
        if !matches!(self.state, State::Snapshot { requested: false }) {
            return false;
        }
        self.state = State::Snapshot { requested: true };
        true
    }

    /// Gives the follower `wait_ticks` to acknowledge the snapshot, which also spaces out attempts that keep failing.
    pub fn report_snapshot_ended(&mut self, wait_ticks: u32) {
        if matches!(self.state, State::Snapshot { requested: true }) {
            self.set_state(State::AwaitSnapshotAck { ticks_left: wait_ticks }, self.match_index.next());
        }
    }

    /// Takes account of the leader's log base, since only the entries after the base can be sent.
    pub fn adjust_to_base(&mut self, base: Index) {
        match self.state {
            State::AwaitSnapshotAck { .. } if self.match_index >= base => {
                self.become_replicate(self.match_index.next())
            }
            // Probe first. A snapshot goes only to a follower that has just rejected the base, never to one that is
            // down.
            State::Replicate(_) if self.next_index <= base => self.become_probe(base.next()),
            State::Probe { .. } => self.next_index = self.next_index.max(base.next()),
            _ => {}
        }
    }

    /// An `AppendEntries` without entries, if a probe is due.
    pub fn next_probe(&mut self, heartbeat_due: bool, status: LeaderStatus, log: &impl Log) -> Option<Body> {
        let prev_index = self.next_index.previous();
        let is_due = match &mut self.state {
            State::Probe { due } => std::mem::take(due) || heartbeat_due,
            State::Replicate(_) => heartbeat_due && self.match_index < prev_index,
            State::Snapshot { .. } | State::AwaitSnapshotAck { .. } => false,
        };
        if !is_due {
            return None;
        }
        let prev = id_at(log, prev_index)?;
        Some(Body::AppendEntries { status, epoch: self.epoch, prev, entries: Vec::new() })
    }

    /// An `AppendEntries` with the next entries, if there are any and the window has room. They then count as sent.
    pub fn next_append(&mut self, config: &Config, status: LeaderStatus, log: &impl Log) -> Option<Body> {
        let State::Replicate(inflights) = &mut self.state else {
            return None;
        };
        let free_bytes = inflights.free_bytes(config);
        if self.next_index > log.last().index || free_bytes == 0 {
            return None;
        }

        let prev = id_at(log, self.next_index.previous())?;
        let mut entries = log.entries(self.next_index, free_bytes.min(config.max_append_bytes));
        entries.truncate(MAX_APPEND_ENTRIES);
        // There are no entries if the disk failed.
        let last_index = entries.last()?.index;
        debug_assert!(
            entries
                .iter()
                .zip(self.next_index.through(last_index))
                .all(|(entry, index)| entry.index == index),
            "the log's entries from {} to {last_index} are out of sequence",
            self.next_index
        );

        let bytes = entries.iter().map(|entry| entry.data.len()).sum();
        inflights.add(Inflight { last_index, bytes });
        self.next_index = last_index.next();
        Some(Body::AppendEntries { status, epoch: self.epoch, prev, entries })
    }

    /// `last_index` is that of the leader's log.
    pub fn assert_invariants(&self, follower: MemberId, last_index: Index) {
        let Progress { match_index, next_index, .. } = *self;
        assert!(match_index < next_index, "{follower:?} has match index {match_index} but next index {next_index}");
        assert!(
            next_index <= last_index.next(),
            "{follower:?} has next index {next_index}, but the leader's log ends at {last_index}"
        );
        if let State::Replicate(inflights) = &self.state {
            debug_assert_eq!(
                inflights.bytes,
                inflights.appends.iter().map(|append| append.bytes).sum::<usize>(),
                "the bytes in flight to {follower:?} are miscounted"
            );
        }
    }

    fn become_replicate(&mut self, next_index: Index) {
        self.set_state(State::Replicate(Inflights::default()), next_index);
        // The follower could not use a commit index beyond what it had verified, so it must be told again.
        self.sent_commit_index = Index::ZERO;
    }

    fn become_probe(&mut self, next_index: Index) {
        self.set_state(State::Probe { due: true }, next_index);
    }

    fn set_state(&mut self, state: State, next_index: Index) {
        self.state = state;
        self.next_index = next_index.max(self.match_index.next());
        self.epoch += 1;
    }
}

/// The window of appends that were sent to a follower and are not acknowledged yet.
#[derive(Clone, Debug, Default)]
struct Inflights {
    /// In order of index.
    appends: VecDeque<Inflight>,
    /// The sum of the appends' bytes.
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Inflight {
    last_index: Index,
    /// The size of the entries' data.
    bytes: usize,
}

impl Inflights {
    /// How much more may be sent. Zero if either of the window's limits is reached.
    fn free_bytes(&self, config: &Config) -> usize {
        if self.appends.len() >= config.max_inflight_appends {
            return 0;
        }
        config.max_inflight_bytes.saturating_sub(self.bytes)
    }

    fn add(&mut self, append: Inflight) {
        self.bytes += append.bytes;
        self.appends.push_back(append);
    }

    /// Frees the appends that end at or before `index`.
    fn free_through(&mut self, index: Index) {
        while let Some(append) = self.appends.pop_front_if(|append| append.last_index <= index) {
            self.bytes -= append.bytes;
        }
    }
}
