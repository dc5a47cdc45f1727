//! One batch of entries, from the append in memory to the end of its sync.

use std::cell::LazyCell;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_engine::{CommitSync, Engine, Entry, Options, SnapshotMeta, Staging};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use tempfile::TempDir;

use crate::{VALUE_BYTES, directory, rounds, timed};

pub fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("log_append");
    let data = Bytes::from(vec![7; VALUE_BYTES]);
    for (name, io) in [("io_uring", WriteMethod::Uring), ("pwrite", WriteMethod::Pwrite)] {
        if io == WriteMethod::Uring && WriteMethod::detect() != io {
            eprintln!("log_append/{name} is left out: this kernel does not allow it");
            continue;
        }
        for batch in [1, 16, 256, 2048] {
            let mut store = LazyCell::new(|| create(io));
            group
                .throughput(Throughput::Elements(batch))
                .bench_function(BenchmarkId::new(name, batch), |bencher| {
                    let engine = &mut LazyCell::force_mut(&mut store).0;
                    rounds(bencher, || {
                        let last = engine.log().last().index;
                        let (time, synced) = timed(|| {
                            for index in last.next().through(last.plus(batch)) {
                                let id = LogId { index, term: Term(1) };
                                engine.log_mut().append(Entry { id, kind: 0, data: data.clone() });
                            }
                            let write = engine
                                .next_write(
                                    HardState { term: Term(1), vote: Some(MemberId(1)), commit: last },
                                    CommitSync::Deferred,
                                )
                                .unwrap();
                            engine.finish_write(write.run()).unwrap().expect("the disk has room")
                        });
                        assert_eq!((synced.entries as u64, synced.last.index), (batch, last.plus(batch)));
                        free_segments(engine);
                        time
                    });
                });
        }
    }
}

fn create(io: WriteMethod) -> (Engine, TempDir) {
    let directory = directory();
    let disk = Arc::new(Directory::lock(directory.path(), io).unwrap());
    let empty = SnapshotMeta::default();
    Staging::new(disk.clone(), &Options::default()).create(empty, Bytes::new(), 1).unwrap();
    (Engine::open(disk, Options::default()).unwrap().unwrap().engine, directory)
}

fn free_segments(engine: &mut Engine) {
    while engine.next_to_apply(Index::MAX).unwrap().is_some() {}
    engine.release_log(Index::MAX);
    while let Some(task) = engine.next_task(Bytes::new) {
        engine.finish_task(task.run()).unwrap();
    }
}
