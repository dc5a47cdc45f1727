//! What a leader knows about one follower, and what to send it next.
//!
//! The leader streams entries without waiting, up to a window. When it does not know where the follower's log ends,
//! it probes with empty appends instead. It also probes, with each heartbeat, the end of whatever is unacknowledged:
//! that finds lost appends without sending any entry twice to a follower that is only slow.

use std::collections::VecDeque;

use crate::log::{id_at, last_possible_match};
use crate::message::MAX_APPEND_ENTRIES;
use crate::{Config, Entry, Index, Log, LogId};

#[derive(Clone, Debug)]
pub(crate) struct Progress {
    /// The follower holds our log durably up to here. Only its own word moves this.
    pub matched: Index,
    /// The end of what it has been sent, or is thought to hold. Never before `matched`.
    sent: Index,
    flow: Flow,
    /// Changes with `flow`, so that answers to what was sent before are ignored.
    pub epoch: u64,
    /// The commit index that it was last told.
    pub told: Index,
    /// The latest read round that it confirmed.
    pub round: u64,
    /// Ticks since it was last heard, or since we began to listen.
    pub silence: u32,
    pub ever_heard: bool,
}

#[derive(Clone, Debug)]
enum Flow {
    /// The last index and the size of each unacknowledged append, and the sum of the sizes.
    Stream { inflight: VecDeque<(Index, usize)>, bytes: usize },
    /// `due` sends a probe without waiting for a heartbeat.
    Probe { due: bool },
    /// It needs entries that we no longer hold. `requested` says whether the caller knows.
    Snapshot { requested: bool },
    /// A snapshot has ended, and the follower has not said that it helped.
    Pause { ticks: u32 },
}

impl Progress {
    /// For a follower that probably holds the log up to `sent`, as most do after an election.
    pub fn streaming(sent: Index) -> Progress {
        let flow = Flow::Stream { inflight: VecDeque::new(), bytes: 0 };
        Progress {
            matched: Index(0),
            sent,
            flow,
            epoch: 0,
            told: Index(0),
            round: 0,
            silence: 0,
            ever_heard: false,
        }
    }

    pub fn probing(last: Index) -> Progress {
        Progress { flow: Flow::Probe { due: true }, ..Progress::streaming(last) }
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self.flow, Flow::Stream { .. })
    }

    pub fn tick(&mut self) {
        self.silence = self.silence.saturating_add(1);
        match &mut self.flow {
            Flow::Pause { ticks: 0 | 1 } => self.restart(Flow::Probe { due: true }, self.sent),
            Flow::Pause { ticks } => *ticks -= 1,
            _ => {}
        }
    }

    pub fn acked(&mut self, index: Index) {
        self.matched = self.matched.max(index);
        self.sent = self.sent.max(index);
        if let Flow::Stream { inflight, bytes } = &mut self.flow {
            let done = inflight.partition_point(|&(end, _)| end <= index);
            *bytes -= inflight.drain(..done).map(|(_, size)| size).sum::<usize>();
        }
    }

    pub fn found(&mut self, epoch: u64, index: Index) {
        if epoch == self.epoch && matches!(self.flow, Flow::Probe { .. }) {
            self.stream_after(index);
        }
    }

    pub fn rejected(&mut self, epoch: u64, hint: LogId, log: &impl Log) {
        if epoch != self.epoch || !matches!(self.flow, Flow::Stream { .. } | Flow::Probe { .. }) {
            return;
        }
        match last_possible_match(log, hint) {
            // An acknowledgement has overtaken this.
            _ if hint.index < self.matched => self.stream_after(self.matched),
            // One leader wrote all the entries of a term, so the logs agree up to the earlier of the two.
            Some(ours) if ours.term == hint.term => self.stream_after(ours.index),
            Some(ours) => self.restart(Flow::Probe { due: true }, ours.index),
            None => self.restart(Flow::Snapshot { requested: false }, self.matched),
        }
    }

    /// Probes once at once. If that is dropped too, the next probe waits for a heartbeat.
    pub fn unreachable(&mut self) {
        if self.is_streaming() {
            self.restart(Flow::Probe { due: true }, self.sent);
        }
    }

    /// True once for each snapshot needed.
    pub fn take_snapshot_request(&mut self) -> bool {
        let Flow::Snapshot { requested } = &mut self.flow else {
            return false;
        };
        !std::mem::replace(requested, true)
    }

    pub fn snapshot_ended(&mut self, pause_ticks: u32) {
        if matches!(self.flow, Flow::Snapshot { requested: true }) {
            self.restart(Flow::Pause { ticks: pause_ticks }, self.matched);
        }
    }

    /// Takes account of where our log now begins.
    pub fn check_base(&mut self, base: Index) {
        match self.flow {
            Flow::Pause { .. } if self.matched >= base => self.stream_after(self.matched),
            // A snapshot goes only to a follower that has just rejected the base, never to one that is down.
            Flow::Stream { .. } if self.sent < base => self.restart(Flow::Probe { due: true }, base),
            Flow::Probe { .. } => self.sent = self.sent.max(base),
            _ => {}
        }
    }

    /// The entry to probe for, if a probe is due.
    pub fn next_probe(&mut self, heartbeat: bool, log: &impl Log) -> Option<LogId> {
        let due = match &mut self.flow {
            Flow::Probe { due } => std::mem::take(due) || heartbeat,
            Flow::Stream { .. } => heartbeat && self.matched < self.sent,
            Flow::Snapshot { .. } | Flow::Pause { .. } => false,
        };
        if due { id_at(log, self.sent) } else { None }
    }

    /// The next entries to send and the one before them, if there are any and the window has room.
    pub fn next_append(&mut self, config: &Config, log: &impl Log) -> Option<(LogId, Vec<Entry>)> {
        let Flow::Stream { inflight, bytes } = &mut self.flow else {
            return None;
        };
        let room = config.max_inflight_bytes.saturating_sub(*bytes);
        if self.sent >= log.last().index || room == 0 || inflight.len() >= config.max_inflight_appends {
            return None;
        }
        let prev = id_at(log, self.sent)?;
        let mut entries = log.entries(self.sent.next(), room.min(config.max_append_bytes));
        entries.truncate(MAX_APPEND_ENTRIES);
        self.sent = entries.last()?.index;
        let size = entries.iter().map(|entry| entry.data.len()).sum();
        inflight.push_back((self.sent, size));
        *bytes += size;
        Some((prev, entries))
    }

    fn stream_after(&mut self, index: Index) {
        self.restart(Flow::Stream { inflight: VecDeque::new(), bytes: 0 }, index);
        // It could not use a commit index beyond what it had verified.
        self.told = Index(0);
    }

    fn restart(&mut self, flow: Flow, sent: Index) {
        self.flow = flow;
        self.sent = sent.max(self.matched);
        self.epoch += 1;
    }
}
