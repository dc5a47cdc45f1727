//! Linearizable reads, by Raft's read index. All reads that arrive during one round share the next.
//!
//! In a *round*, the leader confirms with a quorum that it still leads, and names its commit index. A read that is in
//! the round is released once that index is applied here.
//!
//! Invariants:
//! - A read joins only a round that begins after the read arrived. An earlier round could name an index that misses a
//!   write which was acknowledged before the read began.
//! - Each round has a new number, so that a late answer to an abandoned round is ignored.

use std::collections::VecDeque;
use std::time::Duration;

use keelson_api::Error;
use keelson_raft::Index;

use super::{Member, Waiter};

/// The reads that have not been released. A read passes through the three queues in turn, and each is oldest first.
pub(super) struct Reads<W> {
    /// The reads that wait for the next round to begin.
    waiting: VecDeque<Read<W>>,
    /// The reads of the round in flight. No round is in flight if this is empty.
    in_round: VecDeque<Read<W>>,
    /// The reads whose read index is known, but is not applied yet.
    confirmed: VecDeque<ConfirmedRead<W>>,
    /// The number of the latest round.
    round: u64,
    round_began: Duration,
}

struct Read<W> {
    waiter: W,
    deadline: Duration,
}

struct ConfirmedRead<W> {
    read: Read<W>,
    read_index: Index,
}

impl<W> Reads<W> {
    pub fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            in_round: VecDeque::new(),
            confirmed: VecDeque::new(),
            round: 0,
            round_began: Duration::ZERO,
        }
    }

    pub fn push(&mut self, waiter: W, deadline: Duration) {
        debug_assert!(
            self.waiting.back().is_none_or(|last| last.deadline <= deadline),
            "a read with the deadline {deadline:?} is queued behind one with a later deadline"
        );
        self.waiting.push_back(Read { waiter, deadline });
    }

    /// Takes Raft's answer to a round.
    pub fn confirm(&mut self, round: u64, read_index: Index) {
        if round == self.round {
            self.confirmed.extend(self.in_round.drain(..).map(|read| ConfirmedRead { read, read_index }));
        }
    }

    /// Gives up on the round in flight. Its reads go back to the front of those that wait for the next.
    pub fn abandon_round(&mut self) {
        self.in_round.append(&mut self.waiting);
        std::mem::swap(&mut self.in_round, &mut self.waiting);
    }

    /// Moves all waiting reads into a new round, and returns its number.
    fn begin_round(&mut self, now: Duration) -> u64 {
        assert!(self.in_round.is_empty(), "a read-index round begins while round {} is in flight", self.round);
        std::mem::swap(&mut self.in_round, &mut self.waiting);
        self.round += 1;
        self.round_began = now;
        self.round
    }
}

impl<W: Waiter> Member<W> {
    pub(super) fn can_begin_read_round(&self) -> bool {
        self.reads.in_round.is_empty() && !self.reads.waiting.is_empty() && self.raft.leader().is_some()
    }

    /// Begins a round, if reads wait for one and it can begin.
    pub(super) fn begin_read_round(&mut self) {
        if self.can_begin_read_round() {
            let round = self.reads.begin_round(self.now);
            self.raft.read_index(round);
        }
    }

    /// Answers the reads whose read index has been applied.
    pub(super) fn release_reads(&mut self) {
        let applied = self.log.engine.applied().index;
        while let Some(confirmed) = self.reads.confirmed.pop_front_if(|confirmed| confirmed.read_index <= applied) {
            self.release_read(confirmed);
        }
    }

    fn release_read(&mut self, ConfirmedRead { read, read_index }: ConfirmedRead<W>) {
        // The client reads what is published, which is either what was published last or what this step will publish.
        let visible = if self.needs_publish {
            self.log.engine.applied().index
        } else {
            self.stats.applied
        };
        assert!(
            read_index <= visible,
            "a read with the read index {read_index} is being released at entry {visible}"
        );
        self.reply(read.waiter, Ok(self.done()));
    }

    pub(super) fn time_out_reads(&mut self) {
        let now = self.now;
        let reads = &mut self.reads;
        // The request for a read index, or its answer, may have been lost.
        if now >= reads.round_began + self.config.election / 2 {
            reads.abandon_round();
        }

        for queue in [&mut reads.in_round, &mut reads.waiting] {
            while let Some(read) = queue.pop_front_if(|read| read.deadline <= now) {
                self.outputs.replies.push((read.waiter, Err(Error::Timeout)));
            }
        }
        while let Some(confirmed) = reads.confirmed.pop_front_if(|confirmed| confirmed.read.deadline <= now) {
            self.outputs.replies.push((confirmed.read.waiter, Err(Error::TimeoutApplying)));
        }
    }
}
