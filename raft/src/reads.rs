//! Reads that wait for a majority to confirm that we still lead.
//!
//! Every heartbeat carries the number of the latest round, and its answer confirms that round and all before it.

use std::collections::VecDeque;

use crate::{Index, MemberId, ReadId};

/// Each member batches its reads under a few ids. More than this are dropped, and asked again.
const MAX_READS: usize = 4096;

#[derive(Clone, Debug, Default)]
pub(crate) struct Reads {
    pub round: u64,
    /// Arrived since the latest round began, so its answers prove nothing about them.
    waiting: Vec<(MemberId, ReadId)>,
    started: VecDeque<Read>,
}

#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub from: MemberId,
    pub id: ReadId,
    /// The commit index when its round began.
    pub index: Index,
    round: u64,
}

impl Reads {
    pub fn push(&mut self, from: MemberId, id: ReadId) {
        if self.waiting.len() + self.started.len() < MAX_READS {
            self.waiting.push((from, id));
        }
    }

    /// Begins one round for all the waiting reads, if there are any.
    pub fn begin_round(&mut self, index: Index) -> bool {
        if self.waiting.is_empty() {
            return false;
        }
        self.round += 1;
        let round = self.round;
        self.started.extend(self.waiting.drain(..).map(|(from, id)| Read { from, id, index, round }));
        true
    }

    pub fn any_started(&self) -> bool {
        !self.started.is_empty()
    }

    pub fn confirm(&mut self, round: u64) -> impl Iterator<Item = Read> {
        let confirmed = self.started.partition_point(|read| read.round <= round);
        self.started.drain(..confirmed)
    }
}
