//! Linearizable reads: all that arrive during one read-index round share the next.
//!
//! A read joins only a round that begins after it arrived, and each round has a new number, so that a late answer to an
//! earlier one is ignored.

use std::collections::VecDeque;
use std::time::Duration;

use keelson_api::Error;
use keelson_raft::Index;

use super::{Member, Waiter};

/// A waiter and its deadline. Every list of them is oldest first.
type Read<W> = (W, Duration);

pub(super) struct Reads<W> {
    waiting: VecDeque<Read<W>>,
    round: u64,
    round_began: Duration,
    in_round: VecDeque<Read<W>>,
    /// With the index that must be applied first.
    confirmed: VecDeque<(Index, Read<W>)>,
}

impl<W> Default for Reads<W> {
    fn default() -> Self {
        let (waiting, in_round, confirmed) = Default::default();
        Self { waiting, round: 0, round_began: Duration::ZERO, in_round, confirmed }
    }
}

impl<W> Reads<W> {
    pub fn push(&mut self, waiter: W, deadline: Duration) {
        self.waiting.push_back((waiter, deadline));
    }

    pub fn confirm(&mut self, round: u64, index: Index) {
        if round == self.round {
            self.confirmed.extend(self.in_round.drain(..).map(|read| (index, read)));
        }
    }

    /// Gives up on the round in flight. Its reads join the next.
    pub fn restart_round(&mut self) {
        self.in_round.append(&mut self.waiting);
        std::mem::swap(&mut self.in_round, &mut self.waiting);
    }

    pub fn can_begin_round(&self) -> bool {
        self.in_round.is_empty() && !self.waiting.is_empty()
    }

    pub fn ready(&mut self, applied: Index) -> impl Iterator<Item = W> {
        std::iter::from_fn(move || self.confirmed.pop_front_if(|(index, _)| *index <= applied).map(|(_, read)| read.0))
    }
}

impl<W: Waiter> Member<W> {
    pub(super) fn begin_read_round(&mut self) {
        let reads = &mut self.reads;
        if reads.can_begin_round() && self.raft.leader().is_some() {
            std::mem::swap(&mut reads.in_round, &mut reads.waiting);
            (reads.round, reads.round_began) = (reads.round + 1, self.now);
            self.raft.read_index(reads.round);
        }
    }

    pub(super) fn time_out_reads(&mut self) {
        let reads = &mut self.reads;
        let now = self.now;
        // The question or its answer may have been lost.
        if now >= reads.round_began + self.config.election / 2 {
            reads.restart_round();
        }
        for list in [&mut reads.in_round, &mut reads.waiting] {
            while let Some((waiter, _)) = list.pop_front_if(|read| read.1 <= now) {
                self.out.replies.push((waiter, Err(Error::Timeout)));
            }
        }
        while let Some((_, (waiter, _))) = reads.confirmed.pop_front_if(|(_, read)| read.1 <= now) {
            self.out.replies.push((waiter, Err(Error::TimeoutApplying)));
        }
    }
}
