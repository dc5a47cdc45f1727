//! Linearizable reads that wait for a majority to confirm that this member still leads.
//!
//! Reads are confirmed in numbered rounds. Every heartbeat carries the number of the latest round, and the response
//! confirms that round and all before it. A read never joins a round that has already begun: the responses to that
//! round may have been sent before the read arrived, and another leader may have committed a write in between.

use std::collections::VecDeque;

use crate::{Index, MemberId, ReadId};

/// Each member batches its reads under a few ids, so this limit is generous. A read beyond it is dropped, and its
/// member asks again after a timeout.
const MAX_READS: usize = 4096;

/// The reads that a leader has not answered yet.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadQueue {
    /// The number of the latest round. The first round is 1.
    round: u64,
    /// The reads that arrived after the latest round began.
    waiting: Vec<ReadRequest>,
    /// The reads whose round has begun, in order of round.
    started: VecDeque<StartedRead>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadRequest {
    /// The member that will serve the read, which may be the leader itself.
    pub from: MemberId,
    pub read: ReadId,
}

#[derive(Clone, Debug)]
pub(crate) struct StartedRead {
    pub request: ReadRequest,
    /// The commit index when the read's round began.
    pub index: Index,
    round: u64,
}

impl ReadQueue {
    pub fn round(&self) -> u64 {
        self.round
    }

    /// Queues a read for the next round.
    pub fn push(&mut self, request: ReadRequest) {
        if self.waiting.len() + self.started.len() < MAX_READS {
            self.waiting.push(request);
        }
    }

    /// Begins one round for all the waiting reads. Returns false if there are none.
    pub fn maybe_begin_round(&mut self, commit_index: Index) -> bool {
        if self.waiting.is_empty() {
            return false;
        }
        self.round += 1;
        let round = self.round;
        let reads = self.waiting.drain(..).map(|request| StartedRead { request, index: commit_index, round });
        self.started.extend(reads);
        true
    }

    pub fn has_started_reads(&self) -> bool {
        !self.started.is_empty()
    }

    /// Removes the reads of every round up to `round`, which a majority has answered.
    pub fn take_confirmed(&mut self, round: u64) -> impl Iterator<Item = StartedRead> {
        assert!(round <= self.round, "read round {round} is confirmed, but the latest round is {}", self.round);
        let confirmed = self.started.partition_point(|read| read.round <= round);
        self.started.drain(..confirmed)
    }
}
