//! Random calls at random members. They do not wait for each other, so a fault always finds some in flight.

use bytes::Bytes;
use fastrand::Rng;
use keelson_api::pb;
use keelson_api::pb::compare::{CompareResult, TargetUnion};
use keelson_api::pb::request_op::Request::{self as Op, RequestDeleteRange, RequestPut, RequestRange, RequestTxn};
use keelson_check::{Outcome, Request};
use keelson_member::kv;

use super::Run;
use crate::requests::{compare, grant, txn};
use crate::world::{Actor, MAX_TXN_OPS};
use crate::{Count, MILLISECOND, SECOND, Time, Verdict, one_in, pick};

/// Few, so that calls often conflict.
const KEYS: [&str; 16] =
    ["a/0", "a/1", "a/2", "a/3", "b/0", "b/1", "b/2", "b/3", "c/0", "c/1", "c/2", "c/3", "d/0", "d/1", "d/2", "d/3"];
const MAX_OPEN_CALLS: usize = 32;
const MAX_TXN_DEPTH: u8 = 2;

/// Makes random requests.
pub(super) struct Clients {
    random: Rng,
    /// The longest time between two calls.
    max_gap: Time,
    /// One call in this many is a compaction.
    compaction_odds: u32,
    values_made: u64,
    /// The newest revision that a response has shown.
    newest_revision: i64,
    /// The id of the newest lease that was requested. Ids count from one.
    newest_lease: i64,
}

/// The two fields with which a request names keys.
pub(super) struct KeyRange {
    pub key: Bytes,
    pub range_end: Bytes,
}

fn random_key(random: &mut Rng) -> Bytes {
    pick(random, &KEYS).into()
}

/// One key, every key from one on, a prefix, or an interval across two prefixes.
pub(super) fn random_range(random: &mut Rng) -> KeyRange {
    let (key, range_end) = match random.u8(..8) {
        0..=3 => (pick(random, &KEYS), ""),
        4 => (pick(random, &KEYS), "\0"),
        _ => pick(random, &[("a/", "a0"), ("b/", "b0"), ("b/2", "c/2")]),
    };
    KeyRange { key: key.into(), range_end: range_end.into() }
}

impl Clients {
    pub fn new(random: &mut Rng) -> Self {
        let max_gap = pick(random, &[3, 6, 12]) * MILLISECOND;
        let compaction_odds = pick(random, &[20, 60, 300]);
        Self {
            random: random.fork(),
            max_gap,
            compaction_odds,
            values_made: 0,
            newest_revision: 1,
            newest_lease: 0,
        }
    }

    /// A value that no other call writes, so that the checks can tell which write a read has seen.
    pub fn unique_value(&mut self) -> Bytes {
        self.values_made += 1;
        let mut value = self.values_made.to_string().into_bytes();
        let padding = pick(&mut self.random, &[0, 0, 20, 100, 400]);
        value.resize(value.len() + padding, b'.');
        value.into()
    }

    /// Mostly the newest lease. Older ones are chosen so seldom that they run out, or nearly do.
    fn recent_lease(&mut self) -> i64 {
        let age = pick(&mut self.random, &[0, 0, 0, 0, 1, 1, 2, 3, 4, 6, 8]);
        (self.newest_lease - age).max(1)
    }

    /// Mostly a revision just before the newest, but sometimes one far back, or one or two in the future.
    pub fn recent_revision(&mut self) -> i64 {
        let age = self.random.i64(0..128) >> self.random.u8(..6);
        (self.newest_revision + 2 - age).max(1)
    }

    fn put(&mut self, key: Bytes) -> Op {
        let ignore_value = one_in(&mut self.random, 16);
        let ignore_lease = one_in(&mut self.random, 16);
        let value = if ignore_value || one_in(&mut self.random, 50) {
            Bytes::new()
        } else {
            self.unique_value()
        };
        let lease = if !ignore_lease && one_in(&mut self.random, 4) {
            self.recent_lease()
        } else {
            0
        };
        RequestPut(pb::PutRequest { key, value, lease, prev_kv: self.random.bool(), ignore_value, ignore_lease })
    }

    fn delete(&mut self) -> Op {
        let KeyRange { key, range_end } = random_range(&mut self.random);
        RequestDeleteRange(pb::DeleteRangeRequest { key, range_end, prev_kv: self.random.bool() })
    }

    fn range(&mut self) -> pb::RangeRequest {
        let KeyRange { key, range_end } = random_range(&mut self.random);
        pb::RangeRequest {
            key,
            range_end,
            revision: if one_in(&mut self.random, 4) { self.recent_revision() } else { 0 },
            limit: pick(&mut self.random, &[0, 0, 1, 3]),
            keys_only: one_in(&mut self.random, 8),
            count_only: one_in(&mut self.random, 8),
            ..Default::default()
        }
    }

    /// The transaction with which kube-apiserver creates, updates and deletes an object.
    fn compare_and_swap(&mut self, key: Bytes, mod_revision: i64) -> Op {
        let unchanged = compare(key.clone(), CompareResult::Equal, TargetUnion::ModRevision(mod_revision));
        let change = if one_in(&mut self.random, 5) {
            RequestDeleteRange(pb::DeleteRangeRequest { key: key.clone(), ..Default::default() })
        } else {
            RequestPut(pb::PutRequest { key: key.clone(), value: self.unique_value(), ..Default::default() })
        };
        txn(vec![unchanged], vec![change], vec![RequestRange(pb::RangeRequest { key, ..Default::default() })])
    }

    fn comparison(&mut self) -> pb::Compare {
        use CompareResult::*;
        let operand = match self.random.u8(..5) {
            0 => TargetUnion::Version(self.random.i64(0..3)),
            1 => TargetUnion::CreateRevision(self.recent_revision()),
            2 => TargetUnion::ModRevision(self.recent_revision()),
            3 => TargetUnion::Lease(0),
            _ => TargetUnion::Value("3".into()),
        };
        let KeyRange { key, range_end } = random_range(&mut self.random);
        let result = pick(&mut self.random, &[Equal, NotEqual, Greater, Less]);
        pb::Compare { range_end, ..compare(key, result, operand) }
    }

    /// `depth` is the number of transactions around this one.
    fn txn(&mut self, depth: u8) -> Op {
        let comparisons = (0..self.random.u8(..=2)).map(|_| self.comparison()).collect();
        let success = (0..self.random.u8(..=3)).map(|_| self.op(depth)).collect();
        let failure = (0..self.random.u8(..=3)).map(|_| self.op(depth)).collect();
        txn(comparisons, success, failure)
    }

    fn op(&mut self, depth: u8) -> Op {
        let key = random_key(&mut self.random);
        match self.random.u8(..8) {
            0 if depth < MAX_TXN_DEPTH => self.txn(depth + 1),
            1 => self.delete(),
            2 | 3 => RequestRange(self.range()),
            _ => self.put(key),
        }
    }

    /// A random transaction that the server would accept. One that writes a key twice, for example, is drawn again.
    fn valid_txn(&mut self) -> Op {
        loop {
            let op = self.txn(0);
            if matches!(&op, RequestTxn(txn) if kv::check_txn(txn, MAX_TXN_OPS).is_ok()) {
                return op;
            }
        }
    }
}

impl Run {
    /// Makes one call, unless too many are open, and sets the timer for the next.
    pub(super) fn make_random_call(&mut self) -> Verdict {
        let clients = &mut self.clients;
        // A third of the calls follow each other at once, which makes bursts.
        let gap = if one_in(&mut clients.random, 3) {
            10
        } else {
            clients.random.u64(..clients.max_gap)
        };
        self.world.set_timer(gap, Actor::Clients);

        let Some(machine) = self.any_running_machine() else { return Ok(()) };
        if self.world.open_call_count() >= MAX_OPEN_CALLS {
            return Ok(());
        }
        let request = self.random_request(machine);
        let timeout = pick(&mut self.clients.random, &[SECOND / 10, SECOND / 2, SECOND / 2, 2 * SECOND]);
        self.world.call(machine, request, timeout)?;
        Ok(())
    }

    fn random_request(&mut self, machine: usize) -> Request {
        let clients = &mut self.clients;
        let key = random_key(&mut clients.random);
        let percentile = clients.random.u8(..100);
        if one_in(&mut clients.random, clients.compaction_odds) {
            // The checks need every revision, so only what the recorder has seen may be compacted.
            return Request::Compact(clients.recent_revision().min(self.watchers.recorded_revision));
        }
        match percentile {
            0..20 => Request::Kv(clients.put(key)),
            20..38 => {
                // Like a cache, the machine's view may be out of date, and then the comparison fails.
                let view = self.world.published(machine).map(|published| &published.view);
                let version = view.and_then(|view| view.get(&key, view.revision()));
                let mod_revision = version.map_or(0, |version| version.mod_revision().0);
                Request::Kv(clients.compare_and_swap(key, mod_revision))
            }
            38..48 => Request::Kv(clients.valid_txn()),
            48..52 => Request::Kv(clients.delete()),
            52..82 => Request::Kv(RequestRange(clients.range())),
            82..92 => Request::Kv(RequestRange(pb::RangeRequest { serializable: true, ..clients.range() })),
            92..94 => {
                clients.newest_lease += 1;
                grant(clients.newest_lease, 1)
            }
            94 if clients.random.bool() => Request::Revoke(clients.recent_lease()),
            _ => Request::Renew(clients.recent_lease()),
        }
    }

    pub(super) fn observe_answer(&mut self, call: usize) {
        let call = &self.world.history.calls[call];
        self.clients.newest_revision = self.clients.newest_revision.max(call.revision().unwrap_or(0));
        if matches!((&call.request, &call.outcome), (Request::Compact(_), Outcome::Answered(_))) {
            self.world.count(Count::Compactions);
        }
    }
}
