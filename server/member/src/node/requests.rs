//! Takes each kind of request, and keeps those that wait for something other than the log.
//!
//! Writes are in [`super::writes`], linearizable reads in [`super::reads`], and snapshots in [`super::snapshots`].

use std::time::Duration;

use keelson_api::{Code, Error};
use keelson_engine::{DefragOutcome, DefragTicket, LeaseId};
use keelson_raft::MemberId;
use prost::Message;

use super::{Member, Reply, Request, Waiter};
use crate::peer::{LeaseTime, MemberMessage};

/// The requests that wait for a [`Condition`]. There are few, so each step looks at all of them.
pub(super) struct WaitingRequests<W> {
    requests: Vec<(W, Condition)>,
    /// How many times this member has asked a leader about a lease.
    lease_requests_sent: u64,
}

impl<W> WaitingRequests<W> {
    pub fn new() -> Self {
        Self { requests: Vec::new(), lease_requests_sent: 0 }
    }
}

/// What a request waits for.
enum Condition {
    /// Every applied compaction has been carried out in the index.
    CompactionSwept,
    Defragmented(DefragTicket),
    /// `target` leads, or with `None` any member but this one. The request times out at the deadline.
    LeaderMoved {
        target: Option<MemberId>,
        deadline: Duration,
    },
    /// The leader says how long a lease has left. At the deadline this member gives its own figure instead.
    LeaseTime {
        request_id: u64,
        lease: LeaseId,
        /// The leader's answer, if it has come and the leader knows the lease.
        leader_seconds_left: Option<i64>,
        /// It is brought forward when the answer comes.
        deadline: Duration,
    },
}

impl<W: Waiter> Member<W> {
    pub(super) fn handle_request(&mut self, request: Request, waiter: W) {
        if self.state.cluster.is_removed(self.id()) {
            return self.reply(waiter, Err(Error::Stopped));
        }
        match request {
            Request::Write(proposal) => self.handle_write(proposal, waiter),
            Request::Barrier => self.reads.push(waiter, self.now + self.config.request_timeout()),
            Request::WaitForCompaction => self.wait_for(Condition::CompactionSwept, waiter),
            Request::Defragment => {
                let ticket = self.log.engine.request_defragmentation();
                self.wait_for(Condition::Defragmented(ticket), waiter);
            }
            Request::MoveLeader(target) => self.handle_move_leader(target, waiter),
            Request::LeaseTime(lease) => self.handle_lease_time(lease, waiter),
            Request::Ping => self.reply(waiter, Ok(self.done())),
            Request::Leases => {
                let ids = self.state.leases.iter().map(|lease| lease.id()).collect();
                self.reply(waiter, Ok(Reply::Leases(ids)));
            }
            Request::Backup => self.handle_backup(waiter),
            Request::OfferSnapshot { from, term, last } => self.handle_snapshot_offer(from, term, last, waiter),
            Request::InstallSnapshot { from, term, staged } => self.queue_install(from, term, *staged, waiter),
        }
    }

    fn wait_for(&mut self, condition: Condition, waiter: W) {
        self.waiting.requests.push((waiter, condition));
    }

    fn handle_backup(&mut self, waiter: W) {
        let mut state = self.state.to_saved();
        // Whoever holds a backup must not be able to make tokens for the running cluster.
        state.auth.token_key.clear();
        let writer = self.log.engine.snapshot(state.encode_to_vec().into());
        self.reply(waiter, Ok(Reply::Backup(Box::new(writer))));
    }

    fn handle_move_leader(&mut self, target: Option<MemberId>, waiter: W) {
        match self.begin_leadership_transfer(target) {
            Ok(()) => {
                let deadline = self.now + 2 * self.config.election;
                self.wait_for(Condition::LeaderMoved { target, deadline }, waiter);
            }
            Err(error) => self.reply(waiter, Err(error)),
        }
    }

    fn begin_leadership_transfer(&mut self, target: Option<MemberId>) -> Result<(), Error> {
        if !self.raft.is_leader() {
            return Err(Error::NotLeader);
        }
        let transferee = match target {
            Some(target) if target == self.id() => return Ok(()),
            Some(target) if self.state.cluster.is_voter(target) => target,
            Some(_) => return Err(Error::BadTransferee),
            None => self.best_transferee().ok_or(Error::BadTransferee)?,
        };
        self.raft
            .transfer_leadership(transferee)
            .map_err(|refusal| Error::Other(Code::Unavailable, refusal.to_string()))
    }

    /// The active voter that has the most log.
    fn best_transferee(&self) -> Option<MemberId> {
        self.raft
            .followers()
            .filter(|follower| follower.recent_active && self.state.cluster.is_voter(follower.id))
            .max_by_key(|follower| follower.match_index)
            .map(|follower| follower.id)
    }

    /// A follower asks the leader, because only the leader's deadline ends a lease. The follower's own deadline may be
    /// later, if it has been cut off or restarted.
    fn handle_lease_time(&mut self, lease: LeaseId, waiter: W) {
        let leader = match self.raft.leader() {
            Some(leader) if !self.raft.is_leader() => leader,
            _ => return self.reply(waiter, self.lease_reply(lease, None)),
        };

        // Counting from the run's id keeps an answer to an earlier run from matching.
        self.waiting.lease_requests_sent += 1;
        let request_id = self.proposer.run_id.wrapping_add(self.waiting.lease_requests_sent);
        let request = LeaseTime { request_id, lease: lease.0, seconds_left: None };
        self.send(leader, MemberMessage::LeaseTimeRequest(request));

        let deadline = self.now + self.config.election;
        self.wait_for(Condition::LeaseTime { request_id, lease, leader_seconds_left: None, deadline }, waiter);
    }

    pub(super) fn handle_lease_time_request(&mut self, from: MemberId, request: LeaseTime) {
        let seconds_left = self.state.leases.seconds_left(LeaseId(request.lease));
        self.send(from, MemberMessage::LeaseTimeResponse(LeaseTime { seconds_left, ..request }));
    }

    pub(super) fn handle_lease_time_response(&mut self, response: LeaseTime) {
        for (_, condition) in &mut self.waiting.requests {
            if let Condition::LeaseTime { request_id, leader_seconds_left, deadline, .. } = condition
                && *request_id == response.request_id
            {
                *leader_seconds_left = response.seconds_left;
                *deadline = self.now;
            }
        }
    }

    fn lease_reply(&self, id: LeaseId, leader_seconds_left: Option<i64>) -> Result<Reply, Error> {
        let lease = self.state.leases.get(id).ok_or(Error::LeaseNotFound)?;
        let own_seconds_left = self.state.leases.seconds_left(id).ok_or(Error::LeaseNotFound)?;
        Ok(Reply::Lease { granted: lease.ttl, seconds_left: leader_seconds_left.unwrap_or(own_seconds_left) })
    }

    /// Answers the requests whose wait is over, and drops those whose clients have given up.
    pub(super) fn answer_waiting_requests(&mut self) {
        for (waiter, condition) in std::mem::take(&mut self.waiting.requests) {
            if let Some(result) = self.poll_condition(&condition) {
                self.reply(waiter, result);
                // The client may read the status next, and must find there what it waited for.
                self.needs_publish = true;
            } else if !waiter.is_abandoned() {
                self.wait_for(condition, waiter);
            }
        }
    }

    /// Returns the request's result, or `None` if it must go on waiting.
    fn poll_condition(&self, condition: &Condition) -> Option<Result<Reply, Error>> {
        let result = match *condition {
            Condition::CompactionSwept if self.log.engine.is_swept() => Ok(self.done()),
            Condition::Defragmented(ticket) => match self.log.engine.defragmentation_outcome(ticket)? {
                DefragOutcome::Finished => Ok(self.done()),
                _ => Err(Error::Other(Code::ResourceExhausted, "the disk is too full to defragment".into())),
            },
            Condition::LeaderMoved { target, .. } if self.has_leader_moved_to(target) => Ok(self.done()),
            Condition::LeaderMoved { deadline, .. } if deadline <= self.now => Err(Error::Timeout),
            Condition::LeaseTime { lease, leader_seconds_left, deadline, .. } if deadline <= self.now => {
                self.lease_reply(lease, leader_seconds_left)
            }
            _ => return None,
        };
        Some(result)
    }

    fn has_leader_moved_to(&self, target: Option<MemberId>) -> bool {
        let Some(leader) = self.stats.leader else { return false };
        match target {
            Some(target) => leader == target,
            None => leader != self.id(),
        }
    }
}
