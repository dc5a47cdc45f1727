//! The B+tree by itself, with a million numbers, each summarised as a count of one.

use std::cell::LazyCell;

use criterion::{Criterion, Throughput};
use keelson_engine::btree::{Item, Tree};

use crate::{rounds, scaled, timed};

const BATCH: u64 = 1000;

#[derive(Clone)]
struct Number(u64);

impl Item for Number {
    type Position = u64;
    type Summary = u64;

    fn position(&self) -> &u64 {
        &self.0
    }
    fn summary(&self) -> u64 {
        1
    }
    fn merge(count: &mut u64, other: &u64) {
        *count += other;
    }
}

pub fn operations(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("btree");
    let len = scaled(1_000_000) as u64;
    let mut random = fastrand::Rng::with_seed(1);
    // Even numbers, which leave room between them.
    let build = || Tree::from_sorted((0..len).map(|at| Number(2 * at)));
    let tree = LazyCell::new(build);

    group.throughput(Throughput::Elements(1));
    group.bench_function("seek", |bencher| {
        let tree = &*tree;
        bencher.iter(|| {
            let wanted = 2 * random.u64(..len);
            assert_eq!(tree.seek(|position| *position < wanted).unwrap().0, wanted);
        });
    });
    group.bench_function("count_half", |bencher| {
        let tree = &*tree;
        bencher.iter(|| {
            let start = random.u64(..len);
            assert_eq!(tree.count(|at| *at < start, |at| *at < start + len, |count| Some(*count), |_| true), len / 2);
        });
    });

    group.throughput(Throughput::Elements(BATCH));
    group.bench_function("scan_1000", |bencher| {
        let tree = &*tree;
        bencher.iter(|| {
            let start = 2 * random.u64(..len - BATCH);
            let sum: u64 = tree.iter_from(|at| *at < start, |_| true).take(BATCH as usize).map(|item| item.0).sum();
            assert_eq!(sum, BATCH * (start + BATCH - 1));
        });
    });
    // A reader that holds the old root makes an insert copy its path.
    for (name, shared) in [("insert_1000", false), ("insert_1000_beside_a_reader", true)] {
        let mut tree = LazyCell::new(build);
        group.bench_function(name, |bencher| {
            let tree = LazyCell::force_mut(&mut tree);
            rounds(bencher, || {
                let first = random.u64(..len / BATCH);
                let mut numbers: Vec<_> = (0..BATCH).map(|at| 2 * (first + at * (len / BATCH)) + 1).collect();
                random.shuffle(&mut numbers);
                let reader = shared.then(|| tree.clone());
                let (time, ()) = timed(|| numbers.iter().for_each(|number| tree.insert(Number(*number))));
                assert_eq!(tree.summary(), Some(len + BATCH));
                assert!(reader.is_none_or(|reader| reader.summary() == Some(len)));
                numbers.iter().for_each(|number| tree.remove(number));
                time
            });
        });
    }
}
