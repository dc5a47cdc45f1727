//! Compaction, and the start of a member.

use std::cell::LazyCell;

use criterion::{Criterion, SamplingMode, Throughput};
use keelson_engine::{Revision, Span};

use crate::member::{self, Store};
use crate::{rounds, scaled, timed};

/// From the request until the index has dropped 10,000 replaced versions, which lie among 100,000 keys.
pub fn compaction(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("compaction");
    let keys = scaled(100_000);
    let replaced = scaled(10_000);
    let mut store = LazyCell::new(|| Store::new(keys));
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .throughput(Throughput::Elements(replaced as u64));
    for (name, distinct) in [("one_version_of_every_tenth_key", replaced), ("many_versions_of_ten_keys", 10)] {
        group.bench_function(name, |bencher| {
            let store = LazyCell::force_mut(&mut store);
            rounds(bencher, || {
                let size = store.size_in_use();
                store.put_all((0..replaced).map(|at| at % distinct * (keys / distinct)));
                store.tidy();
                assert!(store.size_in_use() > size);
                let (time, ()) = timed(|| store.compact());
                assert_eq!(store.size_in_use(), size);
                time
            });
        });
    }
}

/// From a closed directory to a member that can serve 100,000 keys, with the files in the page cache.
pub fn recovery(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("recovery");
    let keys = scaled(100_000);
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .throughput(Throughput::Elements(keys as u64));
    for (name, clean) in [("from_a_checkpoint", true), ("by_replaying_the_log", false)] {
        let directory = LazyCell::new(|| if clean { Store::new(keys).close() } else { Store::new(keys).kill() });
        group.bench_function(name, |bencher| {
            let path = directory.path();
            rounds(bencher, || {
                let (time, (checkpointed, member)) = timed(|| {
                    let opened = member::open(path);
                    (opened.engine.view().revision(), member::start(opened))
                });
                let view = member.engine().view();
                assert_eq!(checkpointed, if clean { view.revision() } else { Revision::FIRST });
                assert_eq!(view.count(Span::From(&[]), view.revision()), keys as u64);
                time
            });
        });
    }
}
