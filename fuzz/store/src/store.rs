//! A small store on a disk in memory, and the valid samples that it writes.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{CommitSync, Engine, Entry, Error, Options, SnapshotMeta, Staging};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use prost::Message;

use crate::model::plain::{self, Command, Op, Verb};

pub const SALT: u32 = 0x5a17;

pub type Files = Vec<(String, Vec<u8>)>;

pub fn options() -> Options {
    Options { segment_bytes: 512, reserve_bytes: 16, ..Options::default() }
}

pub fn create(disk: &SimDisk) -> Engine {
    let empty = SnapshotMeta::default();
    Staging::new(Arc::new(disk.clone()), &options()).create(empty, "apple".into(), SALT).unwrap();
    reopen(disk)
}

pub fn reopen(disk: &SimDisk) -> Engine {
    Engine::open(Arc::new(disk.clone()), options())
        .expect("the engine reads what it wrote")
        .unwrap()
        .engine
}

fn files_of(disk: &SimDisk) -> Files {
    let read =
        |name: &str, size| disk.open(name).unwrap().map(size, name.as_ref()).unwrap().read(0..size).unwrap().to_vec();
    disk.files().into_iter().map(|(name, size)| (name.clone(), read(&name, size))).collect()
}

pub fn disk_of(files: &Files) -> SimDisk {
    let disk = SimDisk::new(0);
    for (name, bytes) in files {
        disk.create(name).unwrap().write_and_sync(0, bytes).unwrap();
    }
    disk.sync().unwrap();
    disk
}

pub fn flush(engine: &mut Engine, hard: HardState) {
    while let Some(write) = engine.next_write(hard, CommitSync::Deferred) {
        engine.finish_write(write.run()).unwrap();
    }
}

/// Applies the whole log, but for commands that a forgery has spoilt.
pub fn apply(engine: &mut Engine) {
    while let Some(logged) = engine.next_to_apply(Index::MAX).expect("a recovered entry is readable") {
        let sensible = |command: Command| {
            command.ops.iter().all(|op| !op.key.is_empty()) && command.compact.is_none_or(|back| back >= 0)
        };
        if Command::decode(logged.entry.data.clone()).is_ok_and(sensible) {
            plain::apply(engine, &logged);
        }
    }
}

/// Does background work until there is none.
pub fn settle(engine: &mut Engine) -> Result<(), Error> {
    for _ in 0..1000 {
        flush(engine, engine.log().hard_state());
        if engine.has_index_work() {
            engine.do_index_work();
        } else if let Some(task) = engine.next_task(|| "state".into()) {
            engine.finish_task(task.run())?;
        } else {
            return Ok(());
        }
    }
    panic!("the background work never ends");
}

pub fn snapshot(engine: &Engine) -> Result<Vec<u8>, Error> {
    Ok(engine.snapshot("state".into()).collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn command(ops: &[(Verb, &str, &str, i64)], compact: Option<i64>) -> Bytes {
    let ops = ops.iter().map(|&(verb, key, value, lease)| Op::new(verb, key, value, lease)).collect();
    Command { ops, compact }.encode_to_vec().into()
}

/// The log from its first entry, as a batch left it.
#[derive(Clone, Default)]
pub struct Moment {
    pub entries: Vec<Entry>,
    pub hard: HardState,
}

pub struct Sample {
    pub files: Files,
    /// At the last checkpoint, and after each batch since.
    pub moments: Vec<Moment>,
    pub snapshot: Vec<u8>,
}

/// After a crash with a log to replay, after a clean stop, and after a crash before any checkpoint.
pub static SAMPLES: LazyLock<[Sample; 3]> = LazyLock::new(|| {
    let crashed = Story::long();
    let mut closed = Story::long();
    let mut young = Story::new();
    apply(&mut closed.engine);
    closed.engine.release_log(closed.engine.applied().index.minus(3));
    closed.checkpoint();
    young.write(&[command(&[(Verb::Put, "apple", "red", 0)], None)]);
    young.write(&[command(&[(Verb::Put, "apple", "green", 7)], None), Bytes::new()]);
    [crashed, closed, young].map(|mut story| {
        apply(&mut story.engine);
        Sample {
            files: files_of(&story.disk),
            snapshot: snapshot(&story.engine).unwrap(),
            moments: story.moments,
        }
    })
});

struct Story {
    disk: SimDisk,
    engine: Engine,
    now: Moment,
    moments: Vec<Moment>,
}

impl Story {
    fn new() -> Self {
        let disk = SimDisk::new(0);
        let now = Moment {
            entries: Vec::new(),
            hard: HardState { term: Term(1), vote: Some(MemberId(1)), commit: Index(0) },
        };
        Self { engine: create(&disk), disk, now, moments: vec![Moment::default()] }
    }

    /// Leaves a value segment, an index that was appended to, and a log with a replaced suffix and a bare vote.
    fn long() -> Self {
        use Verb::{Delete, Put, Revoke, Touch};
        let put = |key, value, lease| command(&[(Put, key, value, lease)], None);
        let mut story = Self::new();
        story.write(&[put("apple", "red", 0), put("apricot", "orange", 7), put("apple", "green", 0)]);
        story.write(&[command(&[(Put, "fig", "", -9), (Put, "plum", "blue", 0)], Some(1))]);
        apply(&mut story.engine);
        story.engine.release_log(Index::MAX);
        story.engine.request_defragmentation();
        story.checkpoint();
        story.write(&[command(&[(Touch, "apple", "", 7), (Delete, "plum", "", 0)], None), put("pear", "ripe", 0)]);
        story.write(&[command(&[(Revoke, "-", "", -9)], None)]);
        apply(&mut story.engine);
        story.engine.release_log(Index(5));
        story.checkpoint();

        story.write(&[put("plum", "back", 0)]);
        story.write(&[put("lost", "one", 0), put("lost", "two", 0)]);
        story.now.hard = HardState { term: Term(2), vote: Some(MemberId(3)), commit: Index(8) };
        story.write(&[]);
        story.now.entries.truncate(8);
        story.write(&[put("kept", "instead", 0)]);
        story.write(&[command(&[(Delete, "apr", "b", 0)], Some(4))]);
        story.write(&[put("apple", "last", 0), Bytes::new()]);
        assert!(story.disk.files().iter().any(|(name, _)| name.starts_with("values-")));
        story
    }

    /// As one batch.
    fn write(&mut self, commands: &[Bytes]) {
        for data in commands {
            let id = LogId { index: Index(self.now.entries.len() as u64 + 1), term: self.now.hard.term };
            let entry = Entry { id, kind: data.is_empty().into(), data: data.clone() };
            self.engine.log_mut().append(entry.clone());
            self.now.entries.push(entry);
        }
        flush(&mut self.engine, self.now.hard);
        self.moments.push(self.now.clone());
    }

    fn checkpoint(&mut self) {
        self.engine.request_checkpoint();
        settle(&mut self.engine).unwrap();
        self.moments = vec![self.now.clone()];
    }
}
