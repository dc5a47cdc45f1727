//! Compaction, and the start of a member.

use std::cell::LazyCell;

use criterion::{Criterion, SamplingMode, Throughput};
use keelson_engine::{Revision, Span};

use crate::member::{Store, open_engine, start_member};
use crate::{iter_partly_timed, scaled, timed};

const KEY_COUNT: usize = 100_000;

/// From the request until the index has dropped 10,000 replaced versions, which lie among 100,000 keys.
pub fn compaction(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("compaction");
    let key_count = scaled(KEY_COUNT);
    let put_count = scaled(10_000);
    let mut store = LazyCell::new(|| Store::new(key_count));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.throughput(Throughput::Elements(put_count as u64));

    for (name, changed_keys) in [("one_version_of_every_tenth_key", put_count), ("many_versions_of_ten_keys", 10)] {
        let spacing = key_count / changed_keys;
        group.bench_function(name, |bencher| {
            let store = LazyCell::force_mut(&mut store);
            iter_partly_timed(bencher, || {
                let size_before = store.size_in_use();
                store.put_all((0..put_count).map(|number| (number % changed_keys) * spacing));
                store.run_tasks();
                assert!(store.size_in_use() > size_before);

                let (time, ()) = timed(|| store.compact());
                assert_eq!(store.size_in_use(), size_before);
                time
            });
        });
    }
}

/// From a stopped member's directory to a member that can serve 100,000 keys, with the files in the page cache.
pub fn recovery(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("recovery");
    let key_count = scaled(KEY_COUNT);
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.throughput(Throughput::Elements(key_count as u64));

    for (name, stops_cleanly) in [("from_a_checkpoint", true), ("by_replaying_the_log", false)] {
        let directory = LazyCell::new(|| {
            let store = Store::new(key_count);
            if stops_cleanly { store.close() } else { store.kill() }
        });
        group.bench_function(name, |bencher| {
            let path = directory.path();
            iter_partly_timed(bencher, || {
                let (time, (checkpoint_revision, member)) = timed(|| {
                    let opened = open_engine(path);
                    (opened.engine.view().revision(), start_member(opened))
                });

                let view = member.engine().view();
                assert_eq!(checkpoint_revision, if stops_cleanly { view.revision() } else { Revision::FIRST });
                assert_eq!(view.count(Span::From(&[]), view.revision()), key_count as u64);
                time
            });
        });
    }
}
