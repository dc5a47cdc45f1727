//! Writes and reads in the shapes that kube-apiserver sends, among 100,000 keys.

use std::cell::LazyCell;
use std::hint::black_box;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_api::pb;
use keelson_api::pb::compare::{CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_engine::{Revision, View};
use keelson_member::{Op, Reply, kv};

use crate::member::{PREFIX, PREFIX_END, Store, key, put_request};
use crate::{VALUE_BYTES, iter_partly_timed, scaled, timed};

const KEY_COUNT: usize = 100_000;
const PAGE_KEYS: usize = 500;
/// A prime, so that steps of this size visit every key once, far from one another.
const STRIDE: usize = 7919;

/// Makes a write to the key of this number.
type MakeOp = fn(&View, usize) -> Op;

/// From the proposals to the replies, with one sync for each batch.
pub fn transactions(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("transactions");
    let key_count = scaled(KEY_COUNT);
    let mut store = LazyCell::new(|| Store::new(key_count));
    let mut key_numbers = scattered_key_numbers(key_count);
    let kinds: [(&str, MakeOp); 2] = [("put", put), ("compare_and_swap", compare_and_swap)];
    for (name, make_op) in kinds {
        for batch_len in [1, 256] {
            group.throughput(Throughput::Elements(batch_len as u64));
            group.bench_function(BenchmarkId::new(name, batch_len), |bencher| {
                let store = LazyCell::force_mut(&mut store);
                iter_partly_timed(bencher, || {
                    store.keep_small();
                    let before = store.view().revision();
                    let batch = key_numbers.by_ref().take(batch_len);
                    let ops = batch.map(|number| make_op(store.view(), number)).collect();

                    let (time, replies) = timed(|| store.write(ops));
                    assert!(replies.iter().all(has_succeeded));
                    assert_eq!(store.view().revision(), before.plus(batch_len as i64));
                    time
                });
            });
        }
    }
}

fn scattered_key_numbers(key_count: usize) -> impl Iterator<Item = usize> {
    (0..).map(move |step| step * STRIDE % key_count)
}

fn put(_view: &View, number: usize) -> Op {
    Op::Put(put_request(number))
}

/// An update as kube-apiserver makes it: put if the key is unchanged, and otherwise read it.
fn compare_and_swap(view: &View, number: usize) -> Op {
    let key = key(number);
    let mod_revision = view.get(&key, view.revision()).unwrap().mod_revision();
    let is_unchanged = pb::Compare {
        key: key.clone(),
        target: CompareTarget::Mod.into(),
        target_union: Some(TargetUnion::ModRevision(mod_revision.0)),
        ..Default::default()
    };
    let branch = |request| vec![pb::RequestOp { request: Some(request) }];
    Op::Txn(pb::TxnRequest {
        compare: vec![is_unchanged],
        success: branch(Request::RequestPut(put_request(number))),
        failure: branch(Request::RequestRange(pb::RangeRequest { key, ..Default::default() })),
    })
}

fn has_succeeded(reply: &Reply) -> bool {
    match reply {
        Reply::Put(_) => true,
        Reply::Txn(txn) => txn.succeeded,
        _ => false,
    }
}

/// From a decoded request to its response, with the values in the page cache.
pub fn ranges(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ranges");
    let key_count = scaled(KEY_COUNT);
    let mut random = fastrand::Rng::with_seed(1);
    let keys = LazyCell::new(|| (0..key_count).map(key).collect::<Vec<_>>());

    // Every key exists at the old revision. Since then, a tenth of them have changed, all over the range.
    let old_revision = Revision::FIRST.plus(key_count as i64);
    let store = LazyCell::new(|| {
        let mut store = Store::new(key_count);
        store.put_all(scattered_key_numbers(key_count).take(key_count / 10));
        store.run_tasks();
        store
    });

    for (suffix, revision) in [("", Revision::ZERO), ("_at_old_revision", old_revision)] {
        for (name, limit) in [("get", 1), ("page_of_500_with_count", PAGE_KEYS)] {
            group.throughput(Throughput::Elements(limit as u64));
            group.bench_function(format!("{name}{suffix}"), |bencher| {
                let view = store.view();
                let keys = &keys[..];
                bencher.iter(|| {
                    let first = random.usize(..key_count - limit);
                    read_and_check(view, &keys[first..], limit, revision);
                });
            });
        }
    }

    group.throughput(Throughput::Elements(1));
    group.bench_function("count_all", |bencher| {
        let view = store.view();
        let request = pb::RangeRequest {
            key: PREFIX.into(),
            range_end: PREFIX_END.into(),
            count_only: true,
            ..Default::default()
        };
        bencher.iter(|| assert_eq!(kv::range(view, black_box(&request)).unwrap().count, key_count as i64));
    });
}

/// Reads the first `limit` of `keys`, which are the store's keys from some point to their end. One key is read by name.
fn read_and_check(view: &View, keys: &[Bytes], limit: usize, revision: Revision) {
    let is_single = limit == 1;
    let request = pb::RangeRequest {
        key: keys[0].clone(),
        range_end: if is_single { Bytes::new() } else { PREFIX_END.into() },
        revision: revision.0,
        limit: limit as i64,
        ..Default::default()
    };
    let response = kv::range(view, &request).unwrap();

    let expected_count = if is_single { 1 } else { keys.len() };
    assert_eq!((response.kvs.len(), response.count), (limit, expected_count as i64));
    let last = &response.kvs[limit - 1];
    assert!(last.key == keys[limit - 1] && last.value.len() == VALUE_BYTES);
    assert!(revision == Revision::ZERO || Revision(last.mod_revision) <= revision);
}
