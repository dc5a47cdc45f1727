//! Takes each kind of request, and keeps those that wait for something other than the log.

use std::time::Duration;

use keelson_api::{Code, Error};
use keelson_engine::{DefragOutcome, DefragTicket, LeaseId};
use keelson_raft::MemberId;
use prost::Message;

use super::{Member, Reply, Request, Waiter};
use crate::peer::{LeaseTime, Note};

enum Wait {
    Swept,
    Defragmented(DefragTicket),
    /// For this member to lead, or any other than ourselves.
    Leader(Option<MemberId>),
    /// For the leader's word on a lease. Failing that, our own is given.
    Lease(LeaseTime),
}

pub(super) struct Waits<W> {
    list: Vec<(Wait, W, Duration)>,
    questions: u64,
}

impl<W> Default for Waits<W> {
    fn default() -> Self {
        Self { list: Vec::new(), questions: 0 }
    }
}

impl<W: Waiter> Member<W> {
    pub(super) fn request(&mut self, request: Request, waiter: W) {
        if self.state.cluster.is_removed(self.identity.member_id()) {
            return self.out.replies.push((waiter, Err(Error::Stopped)));
        }
        let deadline = self.now + self.config.request_timeout();
        let result = match request {
            Request::Write(proposal) => return self.write(proposal, waiter),
            Request::Barrier => return self.reads.push(waiter, deadline),
            Request::WaitForCompaction => return self.waits.list.push((Wait::Swept, waiter, Duration::MAX)),
            Request::Defragment => {
                let pass = self.log.engine.request_defragmentation();
                return self.waits.list.push((Wait::Defragmented(pass), waiter, Duration::MAX));
            }
            Request::MoveLeader(to) => match self.move_leader(to) {
                Ok(()) => {
                    return self.waits.list.push((Wait::Leader(to), waiter, self.now + 2 * self.config.election));
                }
                Err(error) => Err(error),
            },
            Request::LeaseTime(lease) => match self.raft.leader().filter(|_| !self.raft.is_leader()) {
                Some(leader) => return self.ask_about_lease(leader, lease, waiter),
                None => self.lease_time(lease, None),
            },
            Request::Ping => Ok(self.done()),
            Request::Leases => Ok(Reply::Leases(self.state.leases.saved().map(|lease| lease.id()).collect())),
            Request::Backup => {
                let mut saved = self.state.saved();
                // Whoever holds a backup must not be able to make tokens for the running cluster.
                saved.auth.token_key.clear();
                Ok(Reply::Backup(Box::new(self.log.engine.snapshot(saved.encode_to_vec().into()))))
            }
            Request::OfferSnapshot { from, term, last } => Ok(self.offer_snapshot(from, term, last)),
            Request::InstallSnapshot { from, term, staged } => {
                return self.install_snapshot(from, term, *staged, waiter);
            }
        };
        self.out.replies.push((waiter, result));
    }

    pub(super) fn done(&self) -> Reply {
        Reply::Done { revision: self.log.engine.view().revision() }
    }

    fn move_leader(&mut self, to: Option<MemberId>) -> Result<(), Error> {
        if !self.raft.is_leader() {
            return Err(Error::NotLeader);
        }
        if to == Some(self.identity.member_id()) {
            return Ok(());
        }
        let is_voter = |id: MemberId| self.state.cluster.voters().any(|voter| voter.id() == id);
        let fit = self.raft.followers().filter(|follower| follower.recent_active && is_voter(follower.id));
        let to = to.or(fit.max_by_key(|follower| follower.match_index).map(|follower| follower.id));
        let to = to.filter(|to| is_voter(*to)).ok_or(Error::BadTransferee)?;
        self.raft
            .transfer_leadership(to)
            .map_err(|refusal| Error::Other(Code::Unavailable, refusal.to_string()))
    }

    /// Only the leader's deadline counts. Ours may be later, if we were cut off or restarted.
    fn ask_about_lease(&mut self, leader: MemberId, lease: LeaseId, waiter: W) {
        self.waits.questions += 1;
        let question = self.proposer.run.wrapping_add(self.waits.questions);
        let question = LeaseTime { question, lease: lease.0, seconds_left: None };
        self.send(leader, Note::LeaseQuestion(question));
        self.waits.list.push((Wait::Lease(question), waiter, self.now + self.config.election));
    }

    pub(super) fn answer_lease_question(&mut self, from: MemberId, question: LeaseTime) {
        let seconds_left = self.state.leases.seconds_left(LeaseId(question.lease));
        self.send(from, Note::LeaseAnswer(LeaseTime { seconds_left, ..question }));
    }

    pub(super) fn take_lease_answer(&mut self, answer: LeaseTime) {
        for (wait, _, deadline) in &mut self.waits.list {
            if let Wait::Lease(asked) = wait
                && asked.question == answer.question
            {
                (asked.seconds_left, *deadline) = (answer.seconds_left, self.now);
            }
        }
    }

    fn lease_time(&self, id: LeaseId, leaders_word: Option<i64>) -> Result<Reply, Error> {
        let leases = &self.state.leases;
        let (lease, own) = leases.get(id).zip(leases.seconds_left(id)).ok_or(Error::LeaseNotFound)?;
        Ok(Reply::Lease { granted: lease.ttl, seconds_left: leaders_word.unwrap_or(own) })
    }

    pub(super) fn finish_waits(&mut self) {
        for (wait, waiter, deadline) in std::mem::take(&mut self.waits.list) {
            let late = deadline <= self.now;
            let result = match wait {
                Wait::Swept => self.log.engine.is_swept().then(|| Ok(self.done())),
                Wait::Defragmented(pass) => self.log.engine.defragmentation_outcome(pass).map(|outcome| {
                    let full = Error::Other(Code::ResourceExhausted, "the disk is too full to defragment".into());
                    if outcome == DefragOutcome::Finished {
                        Ok(self.done())
                    } else {
                        Err(full)
                    }
                }),
                Wait::Leader(wanted) => {
                    let suits = |leader| wanted.map_or(leader != self.identity.member_id(), |wanted| leader == wanted);
                    self.stats
                        .leader
                        .is_some_and(suits)
                        .then(|| Ok(self.done()))
                        .or(late.then_some(Err(Error::Timeout)))
                }
                Wait::Lease(asked) => late.then(|| self.lease_time(LeaseId(asked.lease), asked.seconds_left)),
            };
            match result {
                Some(result) => {
                    self.out.replies.push((waiter, result));
                    self.changed = true;
                }
                None if waiter.is_abandoned() => {}
                None => self.waits.list.push((wait, waiter, deadline)),
            }
        }
    }
}
