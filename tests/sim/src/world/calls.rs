//! Serves clients' calls as the server's handlers do, and records them.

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

const MAX_TXN_OPS: usize = 128;

/// Where the reply to a request that is not recorded will be.
pub type Answer = Rc<RefCell<Option<Result<Reply, Error>>>>;

pub(crate) enum Ticket {
    /// Its place in the history, and its client.
    Call(usize, Weak<()>),
    Other(Answer),
    Transfer(u64),
}

impl Waiter for Ticket {
    fn is_abandoned(&self) -> bool {
        matches!(self, Self::Call(_, client) if client.strong_count() == 0)
    }
}

pub(super) struct OpenCall {
    machine: usize,
    _client: Rc<()>,
}

impl World {
    /// Gives the call's place in the history. Its outcome is unknown until it is answered.
    pub fn call(&mut self, at: usize, request: Request, patience: Time) -> Verdict<usize> {
        let number = self.history.calls.len();
        let began = self.stamp();
        let client = Rc::new(());
        let op = write_of(&request);
        let ticket = Ticket::Call(number, Rc::downgrade(&client));
        let serializable = matches!(&request, Request::Kv(RequestRange(range)) if range.serializable);
        let server = self.process_number(at).unwrap_or(0);
        self.history
            .calls
            .push(Call { server, began, ended: Duration::MAX, request, outcome: Outcome::Unknown });
        self.open_calls.insert(number, OpenCall { machine: at, _client: client });
        let Some(process) = &self.machines[at].process else {
            self.finish(number, Outcome::Refused(Error::Stopped));
            return Ok(number);
        };
        let request = match op {
            Some(op) => member::Request::Write(process.member.proposer().propose(Caller::default(), op)),
            None if (serializable && !process.published.stats.may_have_gone_back)
                || process.published.stats.leads_alone =>
            {
                self.counts.add(Count::ReadsAlone, (!serializable).into());
                return self.read(at, number).or_else(|error| self.fault(at, error.into())).map(|()| number);
            }
            None => member::Request::Barrier,
        };
        self.input(at, Input::Request(request, ticket));
        self.after(patience, Event::GiveUp(number));
        Ok(number)
    }

    pub fn ask(&mut self, machine: usize, request: member::Request) -> Answer {
        let answer = Answer::default();
        self.input(machine, Input::Request(request, Ticket::Other(answer.clone())));
        answer
    }

    /// For a write that changes no key.
    pub fn propose(&mut self, machine: usize, op: Op) -> Answer {
        let Some(process) = &self.machines[machine].process else {
            return Answer::default();
        };
        let proposal = process.member.proposer().propose(Caller::default(), op);
        self.ask(machine, member::Request::Write(proposal))
    }

    pub(super) fn reply(
        &mut self,
        at: usize,
        ticket: Ticket,
        result: Result<Reply, Error>,
    ) -> Result<(), engine::Error> {
        let number = match ticket {
            Ticket::Call(number, _) if self.is_open(number) => number,
            Ticket::Call(..) => return Ok(()),
            Ticket::Other(answer) => {
                answer.replace(Some(result));
                return Ok(());
            }
            Ticket::Transfer(number) => {
                self.transfer_replied(at, number, result.ok());
                return Ok(());
            }
        };
        let outcome = match (result, &self.history.calls[number].request) {
            (Ok(Reply::Put(put)), _) => Outcome::Answered(Response::Kv(ResponsePut(put))),
            (Ok(Reply::Delete(delete)), _) => Outcome::Answered(Response::Kv(ResponseDeleteRange(delete))),
            (Ok(Reply::Txn(txn)), _) => Outcome::Answered(Response::Kv(ResponseTxn(txn))),
            (Ok(Reply::Deferred(draft)), _) => match draft.finish() {
                Ok(response) => Outcome::Answered(Response::Kv(response)),
                Err(Failure::Refused(error)) => unreachable!("an applied write's reads were refused: {error}"),
                Err(Failure::Storage(error)) => return Err(error),
            },
            (Ok(Reply::Lease { seconds_left, .. }), _) => Outcome::Answered(Response::Lease { seconds: seconds_left }),
            (Ok(_), Request::Kv(_)) => return self.read(at, number),
            (Ok(_), Request::Grant(grant)) => Outcome::Answered(Response::Lease { seconds: grant.ttl }),
            (Ok(_), _) => Outcome::Answered(Response::Done),
            // Unlike etcd's, this is a promise that nothing was written.
            (Err(Error::NoSpace), _) => Outcome::Refused(Error::NoSpace),
            (Err(error), _) => error.into(),
        };
        self.finish(number, outcome);
        Ok(())
    }

    fn read(&mut self, at: usize, number: usize) -> Result<(), engine::Error> {
        let Some(published) = self.published(at) else { return Ok(()) };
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
        self.finish(number, outcome);
        Ok(())
    }

    fn finish(&mut self, number: usize, outcome: Outcome) {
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
        let ended = self.stamp();
        let call = &mut self.history.calls[number];
        (call.ended, call.outcome) = (ended, outcome);
        let revision = call.revision().unwrap_or(0);
        self.trace(revision as u64);
    }

    pub fn is_open(&self, call: usize) -> bool {
        self.open_calls.contains_key(&call)
    }

    pub(crate) fn open_calls(&self) -> usize {
        self.open_calls.len()
    }

    pub(super) fn give_up(&mut self, call: usize) {
        if self.is_open(call) {
            self.finish(call, Outcome::Unknown);
        }
    }

    pub(super) fn drop_calls(&mut self, machine: usize) {
        let calls = self.open_calls.iter().filter(|(_, call)| call.machine == machine).map(|(number, _)| *number);
        calls.collect::<Vec<_>>().into_iter().for_each(|call| self.give_up(call));
    }
}

/// What goes through the log, unless the request only reads.
fn write_of(request: &Request) -> Option<Op> {
    Some(match request {
        Request::Kv(RequestRange(_)) => return None,
        Request::Kv(RequestPut(put)) => Op::Put(put.clone()),
        Request::Kv(RequestDeleteRange(delete)) => Op::Delete(delete.clone()),
        Request::Kv(RequestTxn(txn)) => {
            kv::check_txn(txn, MAX_TXN_OPS).expect("clients send only sound transactions");
            let writes = kv::any_op(txn, |op: &Kv| !matches!(op, RequestRange(_)));
            return writes.then(|| Op::Txn(txn.clone()));
        }
        Request::Compact(revision) => Op::Compact(*revision),
        Request::Grant(grant) => Op::Grant(*grant),
        Request::Revoke(lease) => Op::Revoke(*lease),
        Request::Renew(lease) => Op::Renew(*lease),
    })
}
