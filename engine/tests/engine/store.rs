//! A store of one member that does its I/O on the spot, for tests that tell one story.

use std::sync::Arc;

use bytes::Bytes;
use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{CommitSync, DefragOutcome, Engine, Entry, Error, Options, SnapshotMeta, Staging};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use prost::Message;

use crate::model::plain::{self, Command, Op, Plain, Verb};

pub const SEGMENT_BYTES: usize = 4096;
pub const RESERVE_BYTES: u64 = 16384;

pub fn options() -> Options {
    Options {
        segment_bytes: SEGMENT_BYTES,
        checkpoint_entries: 50,
        reserve_bytes: RESERVE_BYTES,
        ..Options::default()
    }
}

pub fn empty() -> SnapshotMeta {
    SnapshotMeta::default()
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Command {
    Command { ops: vec![Op::new(Verb::Put, key, value, 0)], compact: None }
}

pub fn delete(key: &str, end: &str) -> Command {
    Command { ops: vec![Op::new(Verb::Delete, key, end, 0)], compact: None }
}

/// At the newest revision.
pub fn compact() -> Command {
    Command { ops: Vec::new(), compact: Some(0) }
}

pub struct Store {
    pub engine: Engine,
    /// What was acknowledged since this was opened.
    pub plain: Plain,
    pub torn: bool,
}

impl Store {
    pub fn new(seed: u64) -> (SimDisk, Self) {
        let disk = SimDisk::new(seed);
        (disk.clone(), Self::create(Arc::new(disk), options()))
    }

    pub fn create(disk: Arc<dyn Disk>, options: Options) -> Self {
        Staging::new(disk.clone(), &options).create(empty(), "member".into(), 0x5a17).unwrap();
        Self::open_with(disk, options).unwrap()
    }

    pub fn open(disk: &SimDisk) -> Result<Self, Error> {
        Self::open_with(Arc::new(disk.clone()), options())
    }

    /// Applies the whole log, as a member without peers would.
    pub fn open_with(disk: Arc<dyn Disk>, options: Options) -> Result<Self, Error> {
        let opened = Engine::open(disk, options)?.expect("the directory holds a store");
        let mut store = Self { engine: opened.engine, plain: Plain::default(), torn: opened.torn };
        while let Some(logged) = store.engine.next_to_apply(Index::MAX)? {
            plain::apply(&mut store.engine, &logged);
        }
        Ok(store)
    }

    pub fn hard(&self) -> HardState {
        HardState { term: Term(1), vote: Some(MemberId(1)), commit: self.engine.applied().index }
    }

    pub fn append(&mut self, command: &Command) {
        let id = LogId { index: self.engine.log().last().index.next(), term: Term(1) };
        self.engine.log_mut().append(Entry { id, kind: 0, data: command.encode_to_vec().into() });
    }

    /// Writes and applies what it can, and says whether that was everything.
    pub fn flush(&mut self) -> Result<bool, Error> {
        while let Some(write) = self.engine.next_write(self.hard(), CommitSync::Deferred) {
            self.engine.finish_write(write.run())?;
        }
        while let Some(logged) = self.engine.next_to_apply(Index::MAX)? {
            plain::apply(&mut self.engine, &logged);
            self.plain.apply(&logged.entry.data);
        }
        Ok(self.engine.applied() == self.engine.log().last())
    }

    pub fn write(&mut self, command: Command) {
        self.append(&command);
        assert!(self.flush().unwrap());
    }

    /// Does background work until there is none.
    pub fn settle(&mut self) -> Result<(), Error> {
        for _ in 0..1000 {
            self.flush()?;
            self.engine.release_log(Index::MAX);
            while self.engine.has_index_work() {
                self.engine.do_index_work();
            }
            let Some(task) = self.engine.next_task(Bytes::new) else {
                return Ok(());
            };
            self.engine.finish_task(task.run())?;
        }
        panic!("the background work never ends");
    }

    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.engine.request_checkpoint();
        self.settle()
    }

    pub fn defragment(&mut self) -> Result<Option<DefragOutcome>, Error> {
        let pass = self.engine.request_defragmentation();
        self.settle()?;
        Ok(self.engine.defragmentation_outcome(pass))
    }

    /// Returns what the store should hold.
    pub fn close(self) -> Plain {
        self.engine.close(Bytes::new()).unwrap();
        self.plain
    }

    pub fn get(&self, key: &str) -> Option<Bytes> {
        let view = self.engine.view();
        view.get(key.as_bytes(), view.revision()).map(|version| view.value(version).unwrap())
    }

    pub fn snapshot(&self) -> Vec<u8> {
        self.engine.snapshot("state".into()).collect::<Result<Vec<_>, _>>().unwrap().concat()
    }

    /// Overwrites `keys` keys in turn.
    pub fn fill(&mut self, puts: usize, keys: usize, value_bytes: usize) {
        for at in 0..puts {
            self.write(put(format!("k{:03}", at % keys), vec![at as u8 | 1; value_bytes]));
        }
    }
}

pub fn names(disk: &SimDisk, prefix: &str) -> Vec<String> {
    disk.files().into_iter().map(|(name, _)| name).filter(|name| name.starts_with(prefix)).collect()
}

pub fn used(disk: &SimDisk) -> usize {
    disk.files().iter().map(|(_, size)| size).sum()
}

pub fn contents(disk: &SimDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    let size = file.size().unwrap() as usize;
    file.map(size, name.as_ref()).unwrap().read(0..size).unwrap().into()
}

/// Another disk with the same files, all durable.
pub fn duplicate(disk: &SimDisk) -> SimDisk {
    let copy = SimDisk::new(0);
    for name in names(disk, "") {
        copy.create(&name).unwrap();
        copy.damage(&name, |bytes| *bytes = contents(disk, &name));
    }
    copy.sync().unwrap();
    copy
}

pub fn failure<T>(result: Result<T, Error>) -> Error {
    result.err().expect("it should have failed")
}
