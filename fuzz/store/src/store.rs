//! Helpers that drive an engine on a disk in memory, doing its I/O on the spot.

use std::sync::Arc;

use bytes::Bytes;
use keelson_engine::disk::{Disk, SimDisk};
use keelson_engine::{CommitSync, Engine, Error, Options, SnapshotMeta, Staging};
use keelson_raft::{HardState, Index};
use prost::Message;

use crate::input::MARKER_WORD;
use crate::model::command::{self, Command, Op};

pub const SALT: u32 = 0x5a17;
/// The caller's own state in every checkpoint and snapshot.
const STATE: &str = "state";

/// A copy of one file of a data directory.
#[derive(Clone)]
pub struct StoredFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Segments are tiny, so that a whole store fits one input.
pub fn options() -> Options {
    Options { segment_bytes: 512, reserve_bytes: 16, ..Options::default() }
}

/// Makes and opens an empty store.
pub fn create(disk: &SimDisk) -> Engine {
    let staging = Staging::new(Arc::new(disk.clone()), &options());
    staging.create(SnapshotMeta::default(), MARKER_WORD.into(), SALT).unwrap();
    reopen(disk)
}

/// Opens a store that only the engine has written to.
pub fn reopen(disk: &SimDisk) -> Engine {
    let opened = Engine::open(Arc::new(disk.clone()), options()).expect("the engine reads what it wrote");
    opened.expect("the directory holds a store").engine
}

pub fn files_of(disk: &SimDisk) -> Vec<StoredFile> {
    let mut files = Vec::new();
    for (name, size) in disk.files() {
        let mapping = disk.open(&name).unwrap().map(size, name.as_ref()).unwrap();
        files.push(StoredFile { name, bytes: mapping.read(0..size).unwrap().to_vec() });
    }
    files
}

/// A disk on which these files are durable.
pub fn disk_with(files: &[StoredFile]) -> SimDisk {
    let disk = SimDisk::new(0);
    for file in files {
        disk.create(&file.name).unwrap().write_and_sync(0, &file.bytes).unwrap();
    }
    disk.sync().unwrap();
    disk
}

/// The data of an entry: one transaction, and perhaps a compaction `compact` revisions before the newest.
pub fn encode_command(ops: impl Into<Vec<Op>>, compact: Option<i64>) -> Bytes {
    Command { ops: ops.into(), compact }.encode_to_vec().into()
}

/// Writes and syncs the whole log.
pub fn flush(engine: &mut Engine, hard_state: HardState) {
    while let Some(write) = engine.next_write(hard_state, CommitSync::Deferred) {
        engine.finish_write(write.run()).unwrap();
    }
}

/// Applies every synced entry. One that a forgery has made invalid changes nothing.
pub fn apply_all(engine: &mut Engine) {
    while let Some(synced) = engine.next_to_apply(Index::MAX).expect("a recovered entry is readable") {
        if Command::decode(synced.entry.data.clone()).is_ok_and(|command| is_valid(&command)) {
            command::apply(engine, &synced);
        }
    }
}

/// The engine leaves it to its owner to refuse an empty key, and a compaction in the future.
fn is_valid(command: &Command) -> bool {
    command.ops.iter().all(|op| !op.key.is_empty()) && command.compact.is_none_or(|distance| distance >= 0)
}

/// Does background work until there is none.
pub fn settle(engine: &mut Engine) -> Result<(), Error> {
    for _ in 0..1000 {
        flush(engine, engine.log().hard_state());
        if engine.has_index_work() {
            engine.do_index_work();
        } else if let Some(task) = engine.next_task(|| STATE.into()) {
            engine.finish_task(task.run())?;
        } else {
            return Ok(());
        }
    }
    panic!("the background work never ends");
}

/// The whole stream of a snapshot.
pub fn snapshot(engine: &Engine) -> Result<Vec<u8>, Error> {
    let pieces: Vec<_> = engine.snapshot(STATE.into()).collect::<Result<_, _>>()?;
    Ok(pieces.concat())
}
