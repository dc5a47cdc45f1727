//! Benchmarks of the store's parts, each on one thread. Every one checks the result of what it times.
//!
//! Files go under cargo's target directory, since the system's temporary one is often in memory.

mod btree;
mod keys;
mod log;
mod member;
mod raft;
mod upkeep;
mod watch;

use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion};
use tempfile::TempDir;

/// About the size of a small Kubernetes object.
const VALUE_BYTES: usize = 1024;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .nresamples(10_000)
        .configure_from_args();
    for group in [
        log::append,
        btree::operations,
        keys::transactions,
        keys::ranges,
        watch::fan_out,
        upkeep::compaction,
        upkeep::recovery,
        raft::round,
    ] {
        group(&mut criterion);
    }
    criterion.final_summary();
}

/// `cargo test` runs each benchmark once, unoptimised, and so on a hundredth of the data.
fn scaled(count: usize) -> usize {
    if std::env::args().any(|argument| argument == "--bench") {
        count
    } else {
        count.div_ceil(100)
    }
}

fn directory() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// For rounds that prepare, check or tidy up outside the part that they give to [`timed`].
fn rounds(bencher: &mut Bencher<'_>, mut round: impl FnMut() -> Duration) {
    bencher.iter_custom(|count| (0..count).map(|_| round()).sum());
}

fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}
