//! Drives the engine beside a reference store, on a disk that fails, and panics if the two disagree.
//!
//! Every choice comes from the bytes given to [`run`]. This folder depends on no other test, so that the fuzz target
//! `write_path` can include it.

mod actions;
mod choices;
pub mod command;
mod recovery;
pub mod reference;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use keelson_engine::disk::SimDisk;
use keelson_engine::{
    Engine, Entry, Error, LogWrite, Options, SnapshotMeta, Staged, Staging, Task, TaskOutcome, View, WriteOutcome,
};
use keelson_raft::{HardState, Index, LogId};

use choices::Choices;
use reference::Reference;

/// The identity of the store, and the caller's state in an installed snapshot.
const IDENTITY: &str = "member";
const INSTALLED_STATE: &str = "installed";

/// How often each event of interest happened. A test checks that its runs reach them all.
pub type Reached = BTreeMap<&'static str, u64>;

/// Performs actions until the bytes run out, and then lets the engine come to rest.
pub fn run(bytes: &[u8], reached: &mut Reached) {
    let mut model = Model::new(Choices::new(bytes), reached);
    let mut process = model.open();
    while !model.choices.is_empty() {
        match model.act(&mut process) {
            Ok(None) => {}
            Ok(Some(stop)) => process = model.restart(process, stop),
            Err(error) => {
                model.assert_fault_was_injected(&error);
                process = model.restart(process, Stop::Crash);
            }
        }
    }
    model.finish(process);
}

/// The caller's state in a checkpoint. It names the applied index, so that a restart can tell that the two match.
fn checkpoint_state(applied: Index) -> Bytes {
    applied.to_string().into()
}

/// All that the engine should hold, in memory and on the disk. It outlives restarts.
struct Model<'a> {
    choices: Choices<'a>,
    reached: &'a mut Reached,
    options: Options,
    disk: SimDisk,
    /// Of the faults that are chosen, one in this many happens.
    fault_odds: usize,
    /// Whether the disk has been told to fail, so that an I/O error is to be expected.
    is_disk_failing: bool,

    /// The log in memory, and how much of it was reported as synced.
    log: ModelLog,
    synced: Index,
    /// The log on the disk, without the write in flight.
    durable: ModelLog,
    /// The log on the disk if the write in flight gets there.
    after_write: Option<ModelLog>,
    /// What the disk holds if an install that failed got as far as its commit.
    after_install: Option<(ModelLog, Reference)>,

    /// The keys as of the engine's last applied entry.
    reference: Reference,
    /// The state that the last start or install had. No restart may go back beyond it.
    baseline: Baseline,
    /// Views from earlier, each with what it must go on showing.
    old_views: Vec<(View, Reference)>,
}

#[derive(Default)]
struct Baseline {
    applied: Index,
    reference: Reference,
}

/// A log and its hard state.
#[derive(Clone, Default)]
struct ModelLog {
    base: LogId,
    entries: BTreeMap<Index, Entry>,
    hard_state: HardState,
}

/// What a crash loses: the engine, and the work that is on its way out of it or back to it.
struct Process {
    engine: Engine,
    write: Option<LogWrite>,
    write_outcome: Option<WriteOutcome>,
    task: Option<Task>,
    task_outcome: Option<TaskOutcome>,
    staged: Option<(Staged, Reference)>,
}

/// How a process ends.
enum Stop {
    Crash,
    Close,
}

impl<'a> Model<'a> {
    /// Chooses the options, and makes an empty store.
    fn new(mut choices: Choices<'a>, reached: &'a mut Reached) -> Self {
        let options = Options {
            segment_bytes: choices.pick(&[600, 2000, 4096, 16384]),
            checkpoint_entries: choices.pick(&[2, 10, 1000]),
            checkpoint_bytes: 20_000,
            retained_entries: choices.pick(&[0, 10, 1000]),
            retained_segments: choices.pick(&[0, 2, u32::MAX]),
            reserve_bytes: choices.pick(&[2000, 20_000]),
        };
        let disk = SimDisk::new(choices.below(65536) as u64);
        let empty = SnapshotMeta { state: checkpoint_state(Index::ZERO), ..SnapshotMeta::default() };
        Staging::new(Arc::new(disk.clone()), &options).create(empty, IDENTITY.into(), 0x5a17).unwrap();

        Self {
            fault_odds: choices.pick(&[1, 2, 8]),
            choices,
            reached,
            options,
            disk,
            is_disk_failing: false,
            log: ModelLog::default(),
            synced: Index::ZERO,
            durable: ModelLog::default(),
            after_write: None,
            after_install: None,
            reference: Reference::default(),
            baseline: Baseline::default(),
            old_views: Vec::new(),
        }
    }

    /// Counts `event` if it `happened`. It is listed either way, so that one which never happens shows as zero.
    fn count(&mut self, event: &'static str, happened: bool) {
        *self.reached.entry(event).or_default() += u64::from(happened);
    }

    fn assert_fault_was_injected(&self, error: &Error) {
        assert!(self.is_disk_failing && matches!(error, Error::Io { .. }), "{error}");
    }

    /// Makes the snapshot in `after_install` the model's whole state.
    fn adopt_install(&mut self) {
        let (log, reference) = self.after_install.take().unwrap();
        self.synced = log.base.index;
        self.baseline = Baseline { applied: log.base.index, reference: reference.clone() };
        self.durable = log.clone();
        self.log = log;
        self.reference = reference;
    }
}

impl ModelLog {
    fn last_index(&self) -> Index {
        self.entries.keys().next_back().copied().unwrap_or(self.base.index)
    }

    /// Adds an entry, in place of any from its index on.
    fn append(&mut self, entry: Entry) {
        self.entries.split_off(&entry.id.index);
        self.entries.insert(entry.id.index, entry);
    }

    fn holds(&self, entry: &Entry) -> bool {
        self.entries.get(&entry.id.index) == Some(entry)
    }
}
