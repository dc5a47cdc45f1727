//! One batch of entries, from the append in memory to the end of its sync.

use std::cell::LazyCell;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_engine::{CommitSync, Engine, Entry, Options, SnapshotMeta, Staging, SyncedBatch};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use tempfile::TempDir;

use crate::{VALUE_BYTES, iter_partly_timed, temporary_directory, timed};

pub fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("log_append");
    let data = Bytes::from(vec![7; VALUE_BYTES]);
    for (name, write_method) in [("io_uring", WriteMethod::Uring), ("pwrite", WriteMethod::Pwrite)] {
        if write_method == WriteMethod::Uring && WriteMethod::detect() != WriteMethod::Uring {
            eprintln!("log_append/{name} is left out: this kernel does not allow it");
            continue;
        }
        for batch_len in [1, 16, 256, 2048] {
            let mut store = LazyCell::new(|| BareEngine::new(write_method));
            group.throughput(Throughput::Elements(batch_len));
            group.bench_function(BenchmarkId::new(name, batch_len), |bencher| {
                let store = LazyCell::force_mut(&mut store);
                iter_partly_timed(bencher, || {
                    let expected_last = store.engine.log().last().index.plus(batch_len);
                    let (time, synced) = timed(|| store.write_batch(&data, batch_len));
                    assert_eq!((synced.entries as u64, synced.last.index), (batch_len, expected_last));
                    store.free_segments();
                    time
                });
            });
        }
    }
}

/// An engine on a real directory, without a member. Its entries change no key.
struct BareEngine {
    engine: Engine,
    _directory: TempDir,
}

impl BareEngine {
    fn new(write_method: WriteMethod) -> Self {
        let directory = temporary_directory();
        let disk = Arc::new(Directory::lock(directory.path(), write_method).unwrap());
        let options = Options::default();
        Staging::new(disk.clone(), &options).create(SnapshotMeta::default(), Bytes::new(), 1).unwrap();
        let opened = Engine::open(disk, options).unwrap().unwrap();
        Self { engine: opened.engine, _directory: directory }
    }

    fn write_batch(&mut self, data: &Bytes, batch_len: u64) -> SyncedBatch {
        let term = Term(1);
        let last = self.engine.log().last().index;
        for index in last.next().through(last.plus(batch_len)) {
            self.engine.log_mut().append(Entry { id: LogId { index, term }, kind: 0, data: data.clone() });
        }
        let hard_state = HardState { term, vote: Some(MemberId(1)), commit: last };
        let write = self.engine.next_write(hard_state, CommitSync::Deferred).unwrap();
        self.engine.finish_write(write.run()).unwrap().expect("the disk has room")
    }

    /// Keeps a long run from filling the disk.
    fn free_segments(&mut self) {
        while self.engine.next_to_apply(Index::MAX).unwrap().is_some() {}
        self.engine.release_log(Index::MAX);
        while let Some(task) = self.engine.next_task(Bytes::new) {
            self.engine.finish_task(task.run()).unwrap();
        }
    }
}
