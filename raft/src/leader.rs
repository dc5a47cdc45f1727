//! One term of office: replicating, committing, confirming reads, and handing over.
//!
//! Inputs only change what the leader knows. What to send is decided in `poll`, once for a whole batch of them.

use std::collections::BTreeMap;

use crate::progress::Progress;
use crate::reads::Reads;
use crate::{
    Body, Config, Effects, FollowerProgress, Index, Log, MemberId, Membership, Message, Refusal, Status, Term,
};

#[derive(Clone, Debug)]
pub(crate) struct Leader {
    config: Config,
    term: Term,
    /// The blank entry that opens this term.
    pub first: Index,
    /// Every other member.
    followers: BTreeMap<MemberId, Progress>,
    pub reads: Reads,
    ticks_to_heartbeat: u32,
    transfer: Option<Transfer>,
}

#[derive(Clone, Debug)]
struct Transfer {
    to: MemberId,
    ticks_left: u32,
    asked: bool,
}

impl Leader {
    pub fn new(config: Config, term: Term, first: Index, membership: &Membership) -> Leader {
        let others = membership.members().filter(|&id| id != config.id);
        Leader {
            term,
            first,
            followers: others.map(|id| (id, Progress::streaming(first.previous()))).collect(),
            reads: Reads::default(),
            ticks_to_heartbeat: config.heartbeat_ticks,
            transfer: None,
            config,
        }
    }

    pub fn tick(&mut self) {
        self.ticks_to_heartbeat = self.ticks_to_heartbeat.saturating_sub(1);
        self.followers.values_mut().for_each(Progress::tick);
        self.transfer.take_if(|transfer| {
            transfer.ticks_left -= 1;
            transfer.ticks_left == 0
        });
    }

    pub fn heard(&mut self, id: MemberId) {
        if let Some(progress) = self.followers.get_mut(&id) {
            progress.silence = 0;
            progress.ever_heard = true;
        }
    }

    /// Handles a message of our own term.
    pub fn step(&mut self, from: MemberId, body: Body, log: &impl Log) {
        self.heard(from);
        let Some(progress) = self.followers.get_mut(&from) else { return };
        let last = log.last().index;
        match body {
            Body::Ack { index } if index <= last => progress.acked(index),
            Body::HeartbeatReply { round, acked } if round <= self.reads.round && acked <= last => {
                progress.round = progress.round.max(round);
                progress.acked(acked);
            }
            Body::Found { epoch, index } if index <= last => progress.found(epoch, index),
            Body::Reject { epoch, hint } => progress.rejected(epoch, hint, log),
            Body::ReadRequest { read } => self.reads.push(from, read),
            _ => {}
        }
    }

    pub fn unreachable(&mut self, id: MemberId) {
        if let Some(progress) = self.followers.get_mut(&id) {
            progress.unreachable();
        }
    }

    pub fn snapshot_ended(&mut self, id: MemberId) {
        if let Some(progress) = self.followers.get_mut(&id) {
            progress.snapshot_ended(self.config.election_ticks / 2);
        }
    }

    pub fn transfer(&mut self, to: MemberId) -> Result<(), Refusal> {
        match &self.transfer {
            Some(transfer) if transfer.to != to => return Err(Refusal::Transferring),
            None if to != self.config.id => {
                self.transfer = Some(Transfer { to, ticks_left: self.config.election_ticks, asked: false });
            }
            _ => {}
        }
        Ok(())
    }

    pub fn is_transferring(&self) -> bool {
        self.transfer.is_some()
    }

    pub fn set_members(&mut self, membership: &Membership, commit: Index, log: &impl Log, out: &mut Effects) {
        // This is the last chance to tell a removed member that its removal has committed.
        self.announce(commit, out);
        self.followers
            .retain(|id, _| membership.voters.contains(id) || membership.learners.contains(id));
        for id in membership.members().filter(|&id| id != self.config.id) {
            self.followers.entry(id).or_insert_with(|| Progress::probing(log.last().index));
        }
        self.transfer.take_if(|transfer| !membership.voters.contains(&transfer.to));
    }

    /// Our last words: the commit index, and a call to the live voter that holds the most.
    pub fn hand_over(&mut self, membership: &Membership, commit: Index, out: &mut Effects) {
        self.announce(commit, out);
        let voters = self
            .followers()
            .filter(|follower| follower.recent_active && membership.voters.contains(&follower.id));
        if let Some(successor) = voters.max_by_key(|follower| follower.match_index) {
            self.send(successor.id, Body::TimeoutNow, out);
        }
    }

    pub fn has_quorum(&self, membership: &Membership) -> bool {
        self.majority(membership, true, |progress| progress.silence < self.config.election_ticks)
    }

    /// What may be committed, given that our own log is durable up to `durable`.
    pub fn committable(&self, membership: &Membership, durable: Index) -> Index {
        let held = self.majority(membership, durable, |progress| progress.matched);
        // An earlier term's entry can be overwritten even when a majority holds it.
        if held >= self.first { held } else { Index(0) }
    }

    pub fn followers(&self) -> impl Iterator<Item = FollowerProgress> {
        self.followers.iter().map(|(&id, progress)| FollowerProgress {
            id,
            match_index: progress.matched,
            recent_active: progress.ever_heard && progress.silence < self.config.election_ticks,
        })
    }

    pub fn floor(&self) -> Index {
        self.followers.values().map(|progress| progress.matched).min().unwrap_or(Index(u64::MAX))
    }

    pub fn poll(&mut self, membership: &Membership, commit: Index, log: &impl Log, out: &mut Effects) {
        let heartbeat = self.ticks_to_heartbeat == 0;
        if heartbeat {
            self.ticks_to_heartbeat = self.config.heartbeat_ticks;
        }
        // Until our own entry commits, an earlier leader may have committed more than we know.
        let new_round = commit >= self.first && self.reads.begin_round(commit);
        let from = self.config.id;
        let term = self.term;
        let floor = self.floor();

        for (&to, progress) in &mut self.followers {
            let status = Status { commit, matched: progress.matched, floor };
            let before = out.messages.len();
            let mut send = |body| out.messages.push(Message { from, to, term, body });
            // First, so that a read does not wait behind the entries.
            if heartbeat || new_round && membership.voters.contains(&to) {
                send(Body::Heartbeat { status, round: self.reads.round });
            }
            progress.check_base(log.base().index);
            if let Some(prev) = progress.next_probe(heartbeat, log) {
                send(Body::Append { status, epoch: progress.epoch, prev, entries: Vec::new() });
            }
            while let Some((prev, entries)) = progress.next_append(&self.config, log) {
                send(Body::Append { status, epoch: progress.epoch, prev, entries });
            }
            if out.messages.len() == before && progress.is_streaming() && progress.told < commit {
                out.messages.push(Message { from, to, term, body: Body::Notice { status } });
            }
            if out.messages.len() > before {
                progress.told = commit;
            }
            if progress.take_snapshot_request() {
                out.snapshots.push(to);
            }
        }
        self.answer_reads(membership, out);
        self.advance_transfer(heartbeat, log.last().index, out);
    }

    fn answer_reads(&mut self, membership: &Membership, out: &mut Effects) {
        if !self.reads.any_started() {
            return;
        }
        let round = self.majority(membership, self.reads.round, |progress| progress.round);
        for read in self.reads.confirm(round) {
            if read.from == self.config.id {
                out.reads.push(crate::ReadState { id: read.id.id, index: read.index });
            } else {
                let body = Body::ReadReply { read: read.id, index: read.index };
                out.messages.push(Message { from: self.config.id, to: read.from, term: self.term, body });
            }
        }
    }

    fn advance_transfer(&mut self, heartbeat: bool, last: Index, out: &mut Effects) {
        if let Some(Transfer { to, asked, .. }) = &mut self.transfer
            && (heartbeat || !*asked)
            && self.followers.get(to).is_some_and(|progress| progress.matched == last)
        {
            *asked = true;
            let to = *to;
            self.send(to, Body::TimeoutNow, out);
        }
    }

    /// Tells the commit index to every follower that has not been told.
    fn announce(&mut self, commit: Index, out: &mut Effects) {
        let from = self.config.id;
        let term = self.term;
        let floor = self.floor();
        for (&to, progress) in self.followers.iter_mut().filter(|(_, progress)| progress.told < commit) {
            progress.told = commit;
            let status = Status { commit, matched: progress.matched, floor };
            out.messages.push(Message { from, to, term, body: Body::Notice { status } });
        }
    }

    fn majority<T: Copy + Default + Ord>(&self, membership: &Membership, own: T, of: impl Fn(&Progress) -> T) -> T {
        membership.majority(|id| self.followers.get(&id).map_or(own, &of))
    }

    fn send(&self, to: MemberId, body: Body, out: &mut Effects) {
        out.messages.push(Message { from: self.config.id, to, term: self.term, body });
    }
}
