//! Serves clients' calls as the server's handlers do, and records them in the history.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use keelson_api::Error;
use keelson_api::pb::request_op::Request::{self as Kv, RequestDeleteRange, RequestPut, RequestRange, RequestTxn};
use keelson_api::pb::response_op::Response::{ResponseDeleteRange, ResponsePut, ResponseRange, ResponseTxn};
use keelson_check::{Call, Outcome, Request, Response};
use keelson_engine as engine;
use keelson_member::{self as member, Caller, Failure, Input, Op, Reply, Waiter, kv};

use super::{Event, Notice, World};
use crate::{Count, Time, Verdict};

/// The server's default limit on a transaction.
pub(crate) const MAX_TXN_OPS: usize = 128;

/// Where the reply to a request will be put. Such a request is not recorded in the history.
pub type Answer = Rc<RefCell<Option<Result<Reply, Error>>>>;

/// Who waits for a member's reply.
pub(crate) enum ReplyTo {
    /// A call in the history. `client` dangles once the client has stopped waiting.
    Call {
        number: usize,
        client: Weak<()>,
    },
    Answer(Answer),
    SnapshotTransfer(u64),
}

impl Waiter for ReplyTo {
    fn is_abandoned(&self) -> bool {
        matches!(self, Self::Call { client, .. } if client.strong_count() == 0)
    }
}

/// A call whose client is still waiting.
pub(super) struct OpenCall {
    machine: usize,
    /// Dropping this tells the member that the client has gone.
    _client: Rc<()>,
}

impl World {
    /// Begins a client's call, and returns its number, which is its position in the history. The call's outcome is
    /// unknown until it is answered, and stays so if that takes longer than `timeout`.
    pub fn call(&mut self, machine: usize, request: Request, timeout: Time) -> Verdict<usize> {
        let op = op_of(&request);
        let serializable = matches!(&request, Request::Kv(RequestRange(range)) if range.serializable);

        let number = self.history.calls.len();
        let began = self.next_timestamp();
        let server = self.process_number(machine).unwrap_or(0);
        self.history
            .calls
            .push(Call { server, began, ended: Duration::MAX, request, outcome: Outcome::Unknown });
        let client = Rc::new(());
        let reply_to = ReplyTo::Call { number, client: Rc::downgrade(&client) };
        self.open_calls.insert(number, OpenCall { machine, _client: client });

        let Some(process) = self.process(machine) else {
            self.finish_call(number, Outcome::Refused(Error::Stopped));
            return Ok(number);
        };
        let stats = process.published.stats;
        let can_read_at_once = stats.leads_alone || (serializable && !stats.may_have_gone_back);
        let request = match op {
            Some(op) => member::Request::Write(process.member.proposer().propose(Caller::default(), op)),
            None if can_read_at_once => {
                if !serializable {
                    self.count(Count::ReadsAlone);
                }
                if let Err(error) = self.serve_read(machine, number) {
                    self.handle_fault(machine, error.into())?;
                }
                return Ok(number);
            }
            None => member::Request::Barrier,
        };
        self.input(machine, Input::Request(request, reply_to));
        self.schedule(timeout, Event::CallTimeout { call: number });
        Ok(number)
    }

    /// Gives a member a request that is not recorded in the history. If the member is down, the answer stays empty.
    pub fn request(&mut self, machine: usize, request: member::Request) -> Answer {
        let answer = Answer::default();
        self.input(machine, Input::Request(request, ReplyTo::Answer(answer.clone())));
        answer
    }

    /// Proposes a write that is not recorded in the history, and so must change no key.
    pub fn propose(&mut self, machine: usize, op: Op) -> Answer {
        let Some(process) = self.process(machine) else {
            return Answer::default();
        };
        let proposal = process.member.proposer().propose(Caller::default(), op);
        self.request(machine, member::Request::Write(proposal))
    }

    /// Hands a member's reply to whoever waits for it. Fails if that takes a read of the disk, and the read fails.
    pub(super) fn reply(
        &mut self,
        machine: usize,
        reply_to: ReplyTo,
        result: Result<Reply, Error>,
    ) -> Result<(), engine::Error> {
        match reply_to {
            ReplyTo::Call { number, .. } if self.is_open(number) => self.answer_call(machine, number, result)?,
            ReplyTo::Call { .. } => {}
            ReplyTo::Answer(answer) => *answer.borrow_mut() = Some(result),
            ReplyTo::SnapshotTransfer(number) => self.handle_transfer_reply(machine, number, result.ok()),
        }
        Ok(())
    }

    fn answer_call(
        &mut self,
        machine: usize,
        number: usize,
        result: Result<Reply, Error>,
    ) -> Result<(), engine::Error> {
        let outcome = match (result, &self.history.calls[number].request) {
            (Ok(Reply::Put(put)), _) => Outcome::Answered(Response::Kv(ResponsePut(put))),
            (Ok(Reply::Delete(delete)), _) => Outcome::Answered(Response::Kv(ResponseDeleteRange(delete))),
            (Ok(Reply::Txn(txn)), _) => Outcome::Answered(Response::Kv(ResponseTxn(txn))),
            (Ok(Reply::Deferred(deferred)), _) => match deferred.finish() {
                Ok(response) => Outcome::Answered(Response::Kv(response)),
                Err(Failure::Refused(error)) => unreachable!("an applied write's reads were refused: {error}"),
                Err(Failure::Storage(error)) => return Err(error),
            },
            (Ok(Reply::Lease { seconds_left, .. }), _) => Outcome::Answered(Response::Lease { seconds: seconds_left }),
            // The reply to a read is that its barrier has passed.
            (Ok(_), Request::Kv(_)) => return self.serve_read(machine, number),
            (Ok(_), Request::Grant(grant)) => Outcome::Answered(Response::Lease { seconds: grant.ttl }),
            (Ok(_), _) => Outcome::Answered(Response::Done),
            // Unlike in etcd, this error is a promise that nothing was written.
            (Err(Error::NoSpace), _) => Outcome::Refused(Error::NoSpace),
            (Err(error), _) => error.into(),
        };
        self.finish_call(number, outcome);
        Ok(())
    }

    /// Answers a read from what the member has published.
    fn serve_read(&mut self, machine: usize, number: usize) -> Result<(), engine::Error> {
        let Some(published) = self.published(machine) else { return Ok(()) };
        let result = match &self.history.calls[number].request {
            Request::Kv(RequestRange(range)) => kv::range(&published.view, range).map(ResponseRange),
            Request::Kv(RequestTxn(txn)) => {
                kv::read_only_txn(&published.view, txn).and_then(kv::DeferredResponse::finish)
            }
            other => unreachable!("{other:?} is a write"),
        };
        let outcome = match result {
            Ok(response) => Outcome::Answered(Response::Kv(response)),
            Err(Failure::Refused(error)) => error.into(),
            Err(Failure::Storage(error)) => return Err(error),
        };
        self.finish_call(number, outcome);
        Ok(())
    }

    /// Records a call's outcome in the history.
    fn finish_call(&mut self, number: usize, outcome: Outcome) {
        self.open_calls.remove(&number);
        match outcome {
            Outcome::Unknown => self.count(Count::Unknown),
            Outcome::Refused(Error::Stopped) => {}
            Outcome::Refused(Error::NoSpace) => self.count(Count::NoSpace),
            _ => {
                self.count(Count::Answered);
                self.notices.push_back(Notice::Answered(number));
            }
        }
        let ended = self.next_timestamp();
        let call = &mut self.history.calls[number];
        call.ended = ended;
        call.outcome = outcome;
        let revision = call.revision().unwrap_or(0);
        self.add_to_digest(revision as u64);
    }

    /// Whether the call's client is still waiting.
    pub fn is_open(&self, call: usize) -> bool {
        self.open_calls.contains_key(&call)
    }

    pub(crate) fn open_call_count(&self) -> usize {
        self.open_calls.len()
    }

    /// The client stops waiting, and never learns whether its call took effect.
    pub(super) fn abandon_call(&mut self, call: usize) {
        if self.is_open(call) {
            self.finish_call(call, Outcome::Unknown);
        }
    }

    pub(super) fn abandon_calls_at(&mut self, machine: usize) {
        let calls = self.open_calls.iter().filter(|(_, call)| call.machine == machine);
        let numbers: Vec<usize> = calls.map(|(&number, _)| number).collect();
        for number in numbers {
            self.abandon_call(number);
        }
    }
}

/// The operation that a request puts in the log, or `None` if the request only reads.
fn op_of(request: &Request) -> Option<Op> {
    match request {
        Request::Kv(RequestRange(_)) => None,
        Request::Kv(RequestPut(put)) => Some(Op::Put(put.clone())),
        Request::Kv(RequestDeleteRange(delete)) => Some(Op::Delete(delete.clone())),
        Request::Kv(RequestTxn(txn)) => {
            kv::check_txn(txn, MAX_TXN_OPS).expect("clients send only valid transactions");
            let writes = kv::any_op(txn, |op: &Kv| !matches!(op, RequestRange(_)));
            writes.then(|| Op::Txn(txn.clone()))
        }
        Request::Compact(revision) => Some(Op::Compact(*revision)),
        Request::Grant(grant) => Some(Op::Grant(*grant)),
        Request::Revoke(lease) => Some(Op::Revoke(*lease)),
        Request::Renew(lease) => Some(Op::Renew(*lease)),
    }
}
