//! Random calls at random members. They do not wait for each other, so a fault always finds some in flight.

use bytes::Bytes;
use fastrand::Rng;
use keelson_api::pb;
use keelson_api::pb::compare::{CompareResult, TargetUnion};
use keelson_api::pb::request_op::Request::{self as Op, RequestDeleteRange, RequestPut, RequestRange, RequestTxn};
use keelson_check::{Outcome, Request};
use keelson_member::kv;

use super::{CLIENTS, Run};
use crate::shapes::{compare, grant, txn};
use crate::{Count, MILLISECOND, SECOND, Time, Verdict, one_in, pick};

const KEYS: [&str; 16] =
    ["a/0", "a/1", "a/2", "a/3", "b/0", "b/1", "b/2", "b/3", "c/0", "c/1", "c/2", "c/3", "d/0", "d/1", "d/2", "d/3"];
const MAX_OPEN_CALLS: usize = 32;

pub(super) struct Clients {
    random: Rng,
    /// The longest gap between two calls.
    gap: Time,
    /// One call in this many is a compaction.
    compactions: u32,
    values: u64,
    /// The newest revision that a response has shown.
    pub revision: i64,
    /// Leases are numbered from one. Only the latest few are used.
    pub leases: i64,
}

pub(super) fn key(random: &mut Rng) -> Bytes {
    pick(random, &KEYS).into()
}

/// A key and a range's end, of every form.
pub(super) fn span(random: &mut Rng) -> (Bytes, Bytes) {
    let (start, end) = match random.u8(..8) {
        0..=3 => (pick(random, &KEYS), ""),
        4 => (pick(random, &KEYS), "\0"),
        _ => pick(random, &[("a/", "a0"), ("b/", "b0"), ("b/2", "c/2")]),
    };
    (start.into(), end.into())
}

impl Clients {
    pub fn new(random: &mut Rng) -> Self {
        let gap = pick(random, &[3, 6, 12]) * MILLISECOND;
        let compactions = pick(random, &[20, 60, 300]);
        Self { random: random.fork(), gap, compactions, values: 0, revision: 1, leases: 0 }
    }

    /// No two are alike.
    pub fn value(&mut self) -> Bytes {
        self.values += 1;
        let mut value = self.values.to_string().into_bytes();
        value.resize(value.len() + pick(&mut self.random, &[0, 0, 20, 100, 400]), b'.');
        value.into()
    }

    /// The newest lease mostly, and now and then one that is left to run out, or nearly.
    fn lease(&mut self) -> i64 {
        (self.leases - pick(&mut self.random, &[0, 0, 0, 0, 1, 1, 2, 3, 4, 6, 8])).max(1)
    }

    pub fn past_revision(&mut self) -> i64 {
        (self.revision + 2 - (self.random.i64(0..128) >> self.random.u8(..6))).max(1)
    }

    fn put(&mut self, key: Bytes) -> Op {
        let ignore_value = one_in(&mut self.random, 16);
        let ignore_lease = one_in(&mut self.random, 16);
        let value = if ignore_value || one_in(&mut self.random, 50) {
            Bytes::new()
        } else {
            self.value()
        };
        let lease = if !ignore_lease && one_in(&mut self.random, 4) {
            self.lease()
        } else {
            0
        };
        RequestPut(pb::PutRequest { key, value, lease, prev_kv: self.random.bool(), ignore_value, ignore_lease })
    }

    fn delete(&mut self) -> Op {
        let (key, range_end) = span(&mut self.random);
        RequestDeleteRange(pb::DeleteRangeRequest { key, range_end, prev_kv: self.random.bool() })
    }

    fn range(&mut self, serializable: bool) -> Op {
        let (key, range_end) = span(&mut self.random);
        RequestRange(pb::RangeRequest {
            key,
            range_end,
            serializable,
            revision: if one_in(&mut self.random, 4) { self.past_revision() } else { 0 },
            limit: pick(&mut self.random, &[0, 0, 1, 3]),
            keys_only: one_in(&mut self.random, 8),
            count_only: one_in(&mut self.random, 8),
            ..Default::default()
        })
    }

    /// As kube-apiserver creates, updates and deletes.
    fn compare_and_swap(&mut self, key: Bytes, mod_revision: i64) -> Op {
        let unchanged = compare(key.clone(), CompareResult::Equal, TargetUnion::ModRevision(mod_revision));
        let change = if one_in(&mut self.random, 5) {
            RequestDeleteRange(pb::DeleteRangeRequest { key: key.clone(), ..Default::default() })
        } else {
            RequestPut(pb::PutRequest { key: key.clone(), value: self.value(), ..Default::default() })
        };
        txn(vec![unchanged], vec![change], vec![RequestRange(pb::RangeRequest { key, ..Default::default() })])
    }

    fn comparison(&mut self) -> pb::Compare {
        use CompareResult::*;
        let operand = match self.random.u8(..5) {
            0 => TargetUnion::Version(self.random.i64(0..3)),
            1 => TargetUnion::CreateRevision(self.past_revision()),
            2 => TargetUnion::ModRevision(self.past_revision()),
            3 => TargetUnion::Lease(0),
            _ => TargetUnion::Value("3".into()),
        };
        let (key, range_end) = span(&mut self.random);
        pb::Compare {
            range_end,
            ..compare(key, pick(&mut self.random, &[Equal, NotEqual, Greater, Less]), operand)
        }
    }

    fn txn(&mut self, depth: u8) -> Op {
        let comparisons = (0..self.random.u8(..=2)).map(|_| self.comparison()).collect();
        let [success, failure] = [(); 2].map(|()| (0..self.random.u8(..=3)).map(|_| self.op(depth)).collect());
        txn(comparisons, success, failure)
    }

    fn op(&mut self, depth: u8) -> Op {
        let key = key(&mut self.random);
        match self.random.u8(..8) {
            0 if depth < 2 => self.txn(depth + 1),
            1 => self.delete(),
            2 | 3 => self.range(false),
            _ => self.put(key),
        }
    }

    fn sound_txn(&mut self) -> Op {
        loop {
            let op = self.txn(0);
            if matches!(&op, RequestTxn(txn) if kv::check_txn(txn, 128).is_ok()) {
                return op;
            }
        }
    }
}

impl Run {
    pub(super) fn call(&mut self) -> Verdict {
        let clients = &mut self.clients;
        let gap = if one_in(&mut clients.random, 3) {
            10
        } else {
            clients.random.u64(..clients.gap)
        };
        self.world.set_timer(gap, CLIENTS);
        let Some(at) = self.any_machine().filter(|_| self.world.open_calls() < MAX_OPEN_CALLS) else {
            return Ok(());
        };
        let clients = &mut self.clients;
        let key = key(&mut clients.random);
        let request = match clients.random.u8(..100) {
            // The checks need every revision, so only what has been recorded may go.
            _ if one_in(&mut clients.random, clients.compactions) => {
                Request::Compact(clients.past_revision().min(self.watchers.recorded))
            }
            0..20 => Request::Kv(clients.put(key)),
            20..38 => {
                let view = self.world.published(at).map(|published| &published.view);
                let known = view.and_then(|view| view.get(&key, view.revision())).map_or(0, |it| it.mod_revision().0);
                Request::Kv(clients.compare_and_swap(key, known))
            }
            38..48 => Request::Kv(clients.sound_txn()),
            48..52 => Request::Kv(clients.delete()),
            52..82 => Request::Kv(clients.range(false)),
            82..92 => Request::Kv(clients.range(true)),
            92..94 => {
                clients.leases += 1;
                grant(clients.leases, 1)
            }
            94 if clients.random.bool() => Request::Revoke(clients.lease()),
            _ => Request::Renew(clients.lease()),
        };
        let patience = pick(&mut clients.random, &[SECOND / 10, SECOND / 2, SECOND / 2, 2 * SECOND]);
        self.world.call(at, request, patience).map(drop)
    }

    pub(super) fn learn(&mut self, call: usize) {
        let call = &self.world.history.calls[call];
        self.clients.revision = self.clients.revision.max(call.revision().unwrap_or(0));
        if matches!((&call.request, &call.outcome), (Request::Compact(_), Outcome::Answered(_))) {
            self.world.count(Count::Compactions);
        }
    }
}
