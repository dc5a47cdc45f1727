//! Benchmarks of the store's parts, each on one thread. Every one checks the result of what it times.
//!
//! A benchmark's data is built in a `LazyCell`, so that a run which filters the benchmark out does not pay for it.

mod btree;
mod keys;
mod log;
mod maintenance;
mod member;
mod raft;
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
    log::append(&mut criterion);
    btree::operations(&mut criterion);
    keys::transactions(&mut criterion);
    keys::ranges(&mut criterion);
    watch::fan_out(&mut criterion);
    maintenance::compaction(&mut criterion);
    maintenance::recovery(&mut criterion);
    raft::replication(&mut criterion);
    criterion.final_summary();
}

/// The size of a benchmark's data. `cargo test` runs each benchmark once, unoptimised, and so gets a hundredth of it.
fn scaled(count: usize) -> usize {
    let is_benchmarking = std::env::args().any(|argument| argument == "--bench");
    if is_benchmarking { count } else { count.div_ceil(100) }
}

/// A directory under cargo's target directory, since the system's temporary one is often in memory.
fn temporary_directory() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// For iterations that must prepare, check or clean up untimed. Each returns the time of the part that counts.
fn iter_partly_timed(bencher: &mut Bencher<'_>, mut iteration: impl FnMut() -> Duration) {
    bencher.iter_custom(|count| (0..count).map(|_| iteration()).sum());
}

/// Gives how long `work` took, and its result.
fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}
