//! The valid stores that the targets for files start from. The engine itself writes them.

use std::sync::LazyLock;

use bytes::Bytes;
use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, Entry};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};

use crate::model::command::Op;
use crate::model::command::Verb::{Delete, Put, Revoke, Touch};
use crate::store::{self, StoredFile, encode_command};

/// A store after a crash with a log to replay, one after a clean stop, and one after a crash before any checkpoint.
pub static SAMPLES: LazyLock<[Sample; 3]> =
    LazyLock::new(|| [crashed_store(), closed_store(), young_store()].map(SampleBuilder::finish));

/// One store, as files and as a snapshot.
pub struct Sample {
    pub files: Vec<StoredFile>,
    /// The log at the last checkpoint, and after each batch since. Whatever a start recovers must be one of these.
    pub log_states: Vec<LogState>,
    pub snapshot: Vec<u8>,
}

/// The whole log, from its first entry, as a batch left it.
#[derive(Clone, Default)]
pub struct LogState {
    pub entries: Vec<Entry>,
    pub hard_state: HardState,
}

/// It has a value segment, an index file that was appended to, and a log with a replaced suffix and a bare vote.
fn crashed_store() -> SampleBuilder {
    let mut store = SampleBuilder::new();
    store.write(&[put("apple", "red", 0), put("apricot", "orange", 7), put("apple", "green", 0)]);
    store.write(&[encode_command([Op::new(Put, "fig", "", -9), Op::new(Put, "plum", "blue", 0)], Some(1))]);
    store::apply_all(&mut store.engine);
    store.engine.release_log(Index::MAX);
    store.engine.request_defragmentation();
    store.checkpoint();

    let touch_and_delete = encode_command([Op::new(Touch, "apple", "", 7), Op::new(Delete, "plum", "", 0)], None);
    store.write(&[touch_and_delete, put("pear", "ripe", 0)]);
    store.write(&[encode_command([Op::new(Revoke, "-", "", -9)], None)]);
    store::apply_all(&mut store.engine);
    store.engine.release_log(Index(5));
    store.checkpoint();

    // A new leader commits entry 8, and replaces the two after it.
    store.write(&[put("plum", "back", 0)]);
    store.write(&[put("lost", "one", 0), put("lost", "two", 0)]);
    store.log.hard_state = HardState { term: Term(2), vote: Some(MemberId(3)), commit: Index(8) };
    store.write(&[]);
    store.log.entries.truncate(8);
    store.write(&[put("kept", "instead", 0)]);

    store.write(&[encode_command([Op::new(Delete, "apr", "b", 0)], Some(4))]);
    store.write(&[put("apple", "last", 0), Bytes::new()]);
    assert!(store.disk.files().iter().any(|(name, _)| name.starts_with("values-")));
    store
}

fn closed_store() -> SampleBuilder {
    let mut store = crashed_store();
    store::apply_all(&mut store.engine);
    store.engine.release_log(store.engine.applied().index.minus(3));
    store.checkpoint();
    store
}

fn young_store() -> SampleBuilder {
    let mut store = SampleBuilder::new();
    store.write(&[put("apple", "red", 0)]);
    store.write(&[put("apple", "green", 7), Bytes::new()]);
    store
}

fn put(key: &str, value: &str, lease: i64) -> Bytes {
    encode_command([Op::new(Put, key, value, lease)], None)
}

/// Writes a store, and notes each state that its log passes through.
struct SampleBuilder {
    disk: SimDisk,
    engine: Engine,
    log: LogState,
    log_states: Vec<LogState>,
}

impl SampleBuilder {
    fn new() -> Self {
        let disk = SimDisk::new(0);
        let engine = store::create(&disk);
        let hard_state = HardState { term: Term(1), vote: Some(MemberId(1)), commit: Index::ZERO };
        let log = LogState { entries: Vec::new(), hard_state };
        Self { disk, engine, log, log_states: vec![LogState::default()] }
    }

    /// Writes one batch, after the entries of `self.log`. An entry without data gets the kind 1.
    fn write(&mut self, batch: &[Bytes]) {
        for data in batch {
            let last = Index(self.log.entries.len() as u64);
            let id = LogId { index: last.next(), term: self.log.hard_state.term };
            let entry = Entry { id, kind: u8::from(data.is_empty()), data: data.clone() };
            self.engine.log_mut().append(entry.clone());
            self.log.entries.push(entry);
        }
        store::flush(&mut self.engine, self.log.hard_state);
        self.log_states.push(self.log.clone());
    }

    /// From here on, no start may recover an earlier state of the log.
    fn checkpoint(&mut self) {
        self.engine.request_checkpoint();
        store::settle(&mut self.engine).unwrap();
        self.log_states = vec![self.log.clone()];
    }

    fn finish(mut self) -> Sample {
        store::apply_all(&mut self.engine);
        let snapshot = store::snapshot(&self.engine).unwrap();
        Sample { files: store::files_of(&self.disk), log_states: self.log_states, snapshot }
    }
}
