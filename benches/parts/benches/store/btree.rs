//! The B+tree by itself, with a million numbers.

use std::cell::LazyCell;

use criterion::{Criterion, Throughput};
use keelson_engine::btree::{Item, Tree};

use crate::{iter_partly_timed, scaled, timed};

/// How many items one scan reads, and one batch inserts.
const BATCH: u64 = 1000;

#[derive(Clone)]
struct Number {
    value: u64,
}

impl Item for Number {
    type Position = u64;
    /// How many numbers there are.
    type Summary = u64;

    fn position(&self) -> &u64 {
        &self.value
    }

    fn summary(&self) -> u64 {
        1
    }

    fn merge(count: &mut u64, other: &u64) {
        *count += other;
    }
}

/// The first `len` even numbers, which leave room for insertions between them.
fn even_numbers(len: u64) -> Tree<Number> {
    Tree::from_sorted((0..len).map(|half| Number { value: 2 * half }))
}

pub fn operations(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("btree");
    let len = scaled(1_000_000) as u64;
    let mut random = fastrand::Rng::with_seed(1);
    let tree = LazyCell::new(|| even_numbers(len));

    group.throughput(Throughput::Elements(1));
    group.bench_function("seek", |bencher| {
        let tree = &*tree;
        bencher.iter(|| {
            let target = 2 * random.u64(..len);
            assert_eq!(tree.seek(|position| *position < target).unwrap().value, target);
        });
    });
    group.bench_function("count_half", |bencher| {
        let tree = &*tree;
        bencher.iter(|| {
            let start = random.u64(..len);
            let end = start + len;
            let count =
                tree.count(|position| *position < start, |position| *position < end, |count| Some(*count), |_| true);
            assert_eq!(count, len / 2);
        });
    });

    group.throughput(Throughput::Elements(BATCH));
    group.bench_function("scan_1000", |bencher| {
        let tree = &*tree;
        bencher.iter(|| {
            let start = 2 * random.u64(..len - BATCH);
            let items = tree.iter_from(|position| *position < start, |_| true).take(BATCH as usize);
            let sum: u64 = items.map(|item| item.value).sum();
            assert_eq!(sum, BATCH * (start + BATCH - 1));
        });
    });

    // A reader that holds the old root makes each insertion copy its path.
    for (name, has_reader) in [("insert_1000", false), ("insert_1000_beside_a_reader", true)] {
        let mut tree = LazyCell::new(|| even_numbers(len));
        group.bench_function(name, |bencher| {
            let tree = LazyCell::force_mut(&mut tree);
            iter_partly_timed(bencher, || {
                let values = scattered_odd_numbers(len, &mut random);
                let reader = if has_reader { Some(tree.clone()) } else { None };
                let (time, ()) = timed(|| {
                    for &value in &values {
                        tree.insert(Number { value });
                    }
                });

                assert_eq!(tree.summary(), Some(len + BATCH));
                assert!(reader.is_none_or(|reader| reader.summary() == Some(len)));
                for value in &values {
                    tree.remove(value);
                }
                time
            });
        });
    }
}

/// A batch of numbers that are spread evenly over a tree of `len` even ones, in random order.
fn scattered_odd_numbers(len: u64, random: &mut fastrand::Rng) -> Vec<u64> {
    let spacing = len / BATCH;
    let first = random.u64(..spacing);
    let mut values: Vec<_> = (0..BATCH).map(|number| 2 * (first + number * spacing) + 1).collect();
    random.shuffle(&mut values);
    values
}
