//! Writes and reads in the shapes that kube-apiserver sends, among 100,000 keys.

use std::cell::LazyCell;

use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_api::pb;
use keelson_api::pb::compare::{CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_member::{Op, Reply, kv};

use crate::member::{PREFIX, PREFIX_END, Store, key, put};
use crate::{VALUE_BYTES, rounds, scaled, timed};

const KEYS: usize = 100_000;
const PAGE: usize = 500;
/// A prime, so that steps of this size visit every key once, far from one another.
const STRIDE: usize = 7919;

/// From the proposals to the replies, with one sync for each batch.
pub fn transactions(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("transactions");
    let keys = scaled(KEYS);
    let mut store = LazyCell::new(|| Store::new(keys));
    let mut numbers = (0..).map(|at| at * STRIDE % keys);
    for (name, compares) in [("put", false), ("compare_and_swap", true)] {
        for batch in [1, 256] {
            group.throughput(Throughput::Elements(batch as u64));
            group.bench_function(BenchmarkId::new(name, batch), |bencher| {
                let store = LazyCell::force_mut(&mut store);
                rounds(bencher, || {
                    store.stay_small();
                    let before = store.view().revision();
                    let op = |number| {
                        if compares { swap(store, number) } else { Op::Put(put(number)) }
                    };
                    let ops = numbers.by_ref().take(batch).map(op).collect();
                    let (time, replies) = timed(|| store.write(ops));
                    let succeeded = |reply: &Reply| matches!(reply, Reply::Txn(txn) if txn.succeeded);
                    assert!(!compares || replies.iter().all(succeeded));
                    assert_eq!(store.view().revision(), before.plus(batch as i64));
                    time
                });
            });
        }
    }
}

fn swap(store: &Store, number: usize) -> Op {
    let view = store.view();
    let key = key(number);
    let target_union = Some(TargetUnion::ModRevision(view.get(&key, view.revision()).unwrap().mod_revision().0));
    let only = |request| vec![pb::RequestOp { request: Some(request) }];
    Op::Txn(pb::TxnRequest {
        success: only(Request::RequestPut(put(number))),
        failure: only(Request::RequestRange(pb::RangeRequest { key: key.clone(), ..Default::default() })),
        compare: vec![pb::Compare { key, target: CompareTarget::Mod.into(), target_union, ..Default::default() }],
    })
}

/// From a decoded request to its response, with values in the page cache.
pub fn ranges(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ranges");
    let keys = scaled(KEYS);
    let mut random = fastrand::Rng::with_seed(1);
    let old = keys as i64 + 1;
    // Since the old revision, a tenth of the keys have changed, all over the range.
    let store = LazyCell::new(|| {
        let mut store = Store::new(keys);
        store.put_all((0..keys / 10).map(|at| at * STRIDE % keys));
        store.tidy();
        store
    });
    let names = LazyCell::new(|| (0..keys).map(key).collect::<Vec<_>>());

    for (suffix, revision) in [("", 0), ("_at_old_revision", old)] {
        for (name, limit) in [("get", 1), ("page_of_500_with_count", PAGE)] {
            group.throughput(Throughput::Elements(limit as u64));
            group.bench_function(format!("{name}{suffix}"), |bencher| {
                let view = store.view();
                let names = &*names;
                bencher.iter(|| {
                    let first = random.usize(..keys - limit);
                    let (end, count) = if limit == 1 { ("", 1) } else { (PREFIX_END, keys - first) };
                    let key = names[first].clone();
                    let range_end = end.into();
                    let request =
                        pb::RangeRequest { key, range_end, revision, limit: limit as i64, ..Default::default() };
                    let response = kv::range(view, &request).unwrap();
                    assert_eq!((response.kvs.len(), response.count), (limit, count as i64));
                    let last = &response.kvs[limit - 1];
                    assert!(last.key == names[first + limit - 1] && last.value.len() == VALUE_BYTES);
                    assert!(revision == 0 || last.mod_revision <= revision);
                });
            });
        }
    }
    group.throughput(Throughput::Elements(1)).bench_function("count_all", |bencher| {
        let view = store.view();
        let key = PREFIX.into();
        let range_end = PREFIX_END.into();
        let request = pb::RangeRequest { key, range_end, count_only: true, ..Default::default() };
        bencher.iter(|| assert_eq!(kv::range(view, std::hint::black_box(&request)).unwrap().count, keys as i64));
    });
}
