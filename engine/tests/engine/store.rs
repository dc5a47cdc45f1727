//! A store of one member that does its I/O on the spot, for tests that tell one story, and helpers for its disk.

use std::sync::Arc;

use bytes::Bytes;
use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{CommitSync, DefragOutcome, Engine, Entry, Error, Options, SnapshotMeta, Staging};
use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use prost::Message;

use crate::model::command::{self, Command, Op, Verb};
use crate::model::reference::Reference;

pub const SEGMENT_BYTES: usize = 4096;
pub const RESERVE_BYTES: u64 = 16384;
pub const SALT: u32 = 0x5a17;

/// Options so small that a few writes fill a segment.
pub fn options() -> Options {
    Options {
        segment_bytes: SEGMENT_BYTES,
        checkpoint_entries: 50,
        reserve_bytes: RESERVE_BYTES,
        ..Options::default()
    }
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Command {
    Command { ops: vec![Op::new(Verb::Put, key, value, 0)], compact: None }
}

pub fn delete(key: &str, range_end: &str) -> Command {
    Command { ops: vec![Op::new(Verb::Delete, key, range_end, 0)], compact: None }
}

/// Compacts at the newest revision.
pub fn compact() -> Command {
    Command { ops: Vec::new(), compact: Some(0) }
}

/// One transaction that has the operations of all these commands.
pub fn txn(commands: impl IntoIterator<Item = Command>) -> Command {
    Command { ops: commands.into_iter().flat_map(|command| command.ops).collect(), compact: None }
}

/// The key that [`Store::fill`] gives this number.
pub fn numbered_key(number: usize) -> String {
    format!("k{number:03}")
}

/// An engine whose every entry is committed as soon as it is synced, in term 1.
pub struct Store {
    pub engine: Engine,
    /// The result of the writes that were acknowledged since the store was opened.
    pub expected: Reference,
    pub torn: bool,
}

impl Store {
    /// An empty store on a simulated disk, with the usual [`options`].
    pub fn new(seed: u64) -> (SimDisk, Self) {
        let disk = SimDisk::new(seed);
        (disk.clone(), Self::create(Arc::new(disk), options()))
    }

    pub fn create(disk: Arc<dyn Disk>, options: Options) -> Self {
        Staging::new(disk.clone(), &options)
            .create(SnapshotMeta::default(), "member".into(), SALT)
            .unwrap();
        Self::open_with(disk, options).unwrap()
    }

    pub fn open(disk: &SimDisk) -> Result<Self, Error> {
        Self::open_with(Arc::new(disk.clone()), options())
    }

    /// Opens the store and applies its whole log, as a member without peers would.
    pub fn open_with(disk: Arc<dyn Disk>, options: Options) -> Result<Self, Error> {
        let opened = Engine::open(disk, options)?.expect("the directory holds a store");
        let mut engine = opened.engine;
        while let Some(synced) = engine.next_to_apply(Index::MAX)? {
            command::apply(&mut engine, &synced);
        }
        Ok(Self { engine, expected: Reference::default(), torn: opened.torn })
    }

    pub fn hard_state(&self) -> HardState {
        HardState { term: Term(1), vote: Some(MemberId(1)), commit: self.engine.applied().index }
    }

    /// Appends an entry in memory only.
    pub fn append(&mut self, command: &Command) {
        let id = LogId { index: self.engine.log().last().index.next(), term: Term(1) };
        self.engine.log_mut().append(Entry { id, kind: 0, data: command.encode_to_vec().into() });
    }

    /// Writes and applies what it can, and returns whether that was everything.
    pub fn flush(&mut self) -> Result<bool, Error> {
        while let Some(write) = self.engine.next_write(self.hard_state(), CommitSync::Deferred) {
            self.engine.finish_write(write.run())?;
        }
        while let Some(synced) = self.engine.next_to_apply(Index::MAX)? {
            command::apply(&mut self.engine, &synced);
            self.expected.apply(&synced.entry.data);
        }
        Ok(self.engine.applied() == self.engine.log().last())
    }

    /// Appends, syncs and applies one command, in a batch of its own.
    pub fn write(&mut self, command: Command) {
        self.append(&command);
        assert!(self.flush().unwrap());
    }

    /// Makes `put_count` puts, which go round `key_count` keys. No byte of a value is zero.
    pub fn fill(&mut self, put_count: usize, key_count: usize, value_bytes: usize) {
        for number in 0..put_count {
            self.write(put(numbered_key(number % key_count), vec![number as u8 | 1; value_bytes]));
        }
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

    /// Runs a full defragmentation.
    pub fn defragment(&mut self) -> Result<Option<DefragOutcome>, Error> {
        let ticket = self.engine.request_defragmentation();
        self.settle()?;
        Ok(self.engine.defragmentation_outcome(ticket))
    }

    /// Stops cleanly, and returns what the directory should hold.
    pub fn close(self) -> Reference {
        self.engine.close(Bytes::new()).unwrap();
        self.expected
    }

    /// The current value of a key.
    pub fn get(&self, key: &str) -> Option<Bytes> {
        let view = self.engine.view();
        view.get(key.as_bytes(), view.revision()).map(|version| view.value(version).unwrap())
    }

    /// The whole stream of a snapshot.
    pub fn snapshot(&self) -> Vec<u8> {
        self.engine.snapshot("state".into()).collect::<Result<Vec<_>, _>>().unwrap().concat()
    }
}

/// Takes one checkpoint, and does no other background work.
pub fn run_one_checkpoint(engine: &mut Engine) {
    engine.request_checkpoint();
    let task = engine.next_task(Bytes::new).unwrap();
    engine.finish_task(task.run()).unwrap();
}

/// Checks that a start on `disk` finds exactly the `expected` data.
pub fn assert_reopens_as(disk: &SimDisk, expected: &Reference) {
    expected.check(Store::open(disk).unwrap().engine.view());
}

/// The names of the files that begin with `prefix`, in order.
pub fn file_names(disk: &SimDisk, prefix: &str) -> Vec<String> {
    disk.files().into_iter().map(|(name, _)| name).filter(|name| name.starts_with(prefix)).collect()
}

pub fn used_bytes(disk: &SimDisk) -> usize {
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
    for name in file_names(disk, "") {
        copy.create(&name).unwrap();
        copy.damage(&name, |bytes| *bytes = contents(disk, &name));
    }
    copy.sync().unwrap();
    copy
}

/// Like `unwrap_err`, for results whose success has no `Debug`.
pub fn expect_error<T>(result: Result<T, Error>) -> Error {
    result.err().expect("it should have failed")
}
