//! Drives the engine beside a plain map, on a disk that fails. Every choice comes from the bytes given to [`run`], and
//! this folder depends on no other test, so a fuzzer can include it.

mod choices;
pub mod plain;
mod recovery;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use choices::Choices;
use keelson_engine::CommitSync::{Deferred, Immediate};
use keelson_engine::disk::SimDisk;
use keelson_engine::{
    Engine, Entry, Error, LogWrite, Options, Revision, SnapshotMeta, SnapshotWriter, Staged, Staging, Task,
    TaskOutcome, View, WriteOutcome,
};
use keelson_raft::{HardState, Index, LogId, MemberId};
use plain::Plain;
use prost::Message;

/// How often each event of interest happened.
pub type Reached = BTreeMap<&'static str, u64>;

/// Panics if the engine and the model disagree.
pub fn run(bytes: &[u8], reached: &mut Reached) {
    let mut choices = Choices::new(bytes);
    let options = Options {
        segment_bytes: choices.pick(&[600, 2000, 4096, 16384]),
        checkpoint_entries: choices.pick(&[2, 10, 1000]),
        checkpoint_bytes: 20_000,
        retained_entries: choices.pick(&[0, 10, 1000]),
        retained_segments: choices.pick(&[0, 2, u32::MAX]),
        reserve_bytes: choices.pick(&[2000, 20_000]),
    };
    let disk = SimDisk::new(choices.below(65536) as u64);
    let empty = SnapshotMeta { state: state(Index::ZERO), ..SnapshotMeta::default() };
    Staging::new(Arc::new(disk.clone()), &options).create(empty, "member".into(), 0x5a17).unwrap();
    let mut model = Model {
        calm: choices.pick(&[1, 2, 8]),
        choices,
        reached,
        options,
        disk,
        faulty: false,
        log: Copy::default(),
        synced: Index::ZERO,
        durable: Copy::default(),
        in_flight: None,
        origin: (Index::ZERO, Plain::default()),
        installing: None,
        plain: Plain::default(),
        old_views: Vec::new(),
    };
    let mut process = model.open();
    while !model.choices.is_empty() {
        match model.act(&mut process) {
            Ok(None) => {}
            Ok(Some(stop)) => process = model.restart(process, stop),
            Err(error) => {
                model.expect_fault(&error);
                process = model.restart(process, Stop::Crash);
            }
        }
    }
    model.finish(process);
}

/// The caller's state in a checkpoint.
fn state(applied: Index) -> Bytes {
    applied.to_string().into()
}

/// A log and its hard state.
#[derive(Clone, Default)]
struct Copy {
    base: LogId,
    entries: BTreeMap<Index, Entry>,
    hard: HardState,
}

impl Copy {
    fn last(&self) -> Index {
        self.entries.keys().next_back().copied().unwrap_or(self.base.index)
    }

    fn append(&mut self, entry: Entry) {
        self.entries.split_off(&entry.id.index);
        self.entries.insert(entry.id.index, entry);
    }
}

struct Model<'a> {
    choices: Choices<'a>,
    reached: &'a mut Reached,
    options: Options,
    disk: SimDisk,
    /// One fault in this many is let through.
    calm: usize,
    /// Whether the disk has been told to fail.
    faulty: bool,
    /// The log in memory, and how much of it was reported as synced.
    log: Copy,
    synced: Index,
    /// The log on the disk before the write in flight, and after it.
    durable: Copy,
    in_flight: Option<Copy>,
    /// An applied index and its data, which no restart may go back beyond.
    origin: (Index, Plain),
    /// What the disk holds if an install that did not return has committed.
    installing: Option<(Copy, Plain)>,
    plain: Plain,
    old_views: Vec<(View, Plain)>,
}

/// What a crash loses.
struct Process {
    engine: Engine,
    write: Option<LogWrite>,
    written: Option<WriteOutcome>,
    task: Option<Task>,
    done: Option<TaskOutcome>,
    staged: Option<(Staged, Plain)>,
}

enum Stop {
    Crash,
    Close,
}

impl Model<'_> {
    fn reach(&mut self, event: &'static str, happened: bool) {
        *self.reached.entry(event).or_default() += u64::from(happened);
    }

    fn expect_fault(&self, error: &Error) {
        assert!(self.faulty && matches!(error, Error::Io { .. }), "{error}");
    }

    fn act(&mut self, process: &mut Process) -> Result<Option<Stop>, Error> {
        let engine = &mut process.engine;
        match self.choices.below(128) {
            0..22 => self.append(engine, self.log.last().next()),
            22..24 if self.log.hard.commit < self.log.last() => {
                let from = self.choices.index_between(self.log.hard.commit.next(), self.log.last());
                self.reach("suffix superseded", from <= self.synced);
                self.reach("suffix superseded during a write", self.in_flight.is_some());
                self.log.hard.term = self.log.hard.term.next();
                self.append(engine, from);
            }
            24 => self.log.hard.term = self.log.hard.term.next(),
            25 => self.log.hard.vote = [None, Some(1), Some(2), Some(3)][self.choices.below(4)].map(MemberId),
            26..60 => self.advance_write(process)?,
            60..68 => {
                self.log.hard.commit = self.log.last().minus(self.choices.pick(&[0, 0, 1, 4])).max(self.log.hard.commit)
            }
            68..78 => {
                let most = self.choices.pick(&[1, 3, 100]);
                self.apply(engine, most)?;
            }
            78..98 => self.advance_task(process)?,
            98..104 => {
                engine.do_index_work();
                self.reach("work left after a step", engine.has_index_work());
            }
            104..109 => {
                engine.release_log(self.choices.pick(&[Index::ZERO, Index::MAX, Index::MAX, Index(self.synced.0 / 2)]))
            }
            109..113 => self.read(engine)?,
            113 => {
                self.old_views.truncate(1);
                self.old_views.insert(0, (engine.view().clone(), self.plain.clone()));
            }
            114 => drop(engine.request_defragmentation()),
            115 => engine.request_checkpoint(),
            116..119 => engine.allow_retries(),
            119 if self.choices.one_in(3) => self.stage(process)?,
            120..123 => self.install(process)?,
            123 => self.disk.set_available(u64::MAX),
            124..128 if self.choices.one_in(self.calm) => return Ok(self.fault()),
            _ => {}
        }
        let log = process.engine.log();
        assert_eq!((log.last().index, log.synced_index()), (self.log.last(), self.synced));
        Ok(None)
    }

    fn fault(&mut self) -> Option<Stop> {
        match self.choices.below(10) {
            0 => return Some(Stop::Crash),
            1 => return Some(Stop::Close),
            2..5 => self.disk.set_available(self.choices.pick(&[0, 30, 300, 3000])),
            5 => {
                self.disk.fail_next_sync();
                self.faulty = true;
            }
            _ if self.faulty => {}
            _ => {
                self.disk.die_after(self.choices.between(0, 20));
                self.faulty = true;
            }
        }
        None
    }

    fn append(&mut self, engine: &mut Engine, index: Index) {
        let entry = Entry {
            id: LogId { index, term: self.log.hard.term },
            kind: self.choices.pick(&[0, 0, 0, 0, 0, 1, 2, 3]),
            data: self.choices.command().encode_to_vec().into(),
        };
        engine.log_mut().append(entry.clone());
        self.log.append(entry);
        self.synced = self.synced.min(index.previous());
    }

    /// Takes a write one stage further: begun, run, reported.
    fn advance_write(&mut self, process: &mut Process) -> Result<(), Error> {
        if let Some(write) = process.write.take() {
            // Left to chance, few crashes would come between a batch's write and its sync.
            if !self.faulty && self.choices.one_in(12 * self.calm) {
                self.disk.die_after(1);
                self.faulty = true;
            }
            process.written = Some(write.run());
        } else if let Some(written) = process.written.take() {
            let synced = process.engine.finish_write(written)?;
            let after = self.in_flight.take().unwrap();
            self.reach("write to a full disk", synced.is_none());
            if let Some(synced) = synced {
                while after
                    .entries
                    .get(&(self.synced.next()))
                    .is_some_and(|e| self.log.entries.get(&e.id.index) == Some(e))
                {
                    self.synced = self.synced.next();
                }
                assert_eq!((synced.last.index, synced.hard_state), (self.synced, after.hard));
                self.durable = after;
            }
        } else if let Some(write) = process
            .engine
            .next_write(self.log.hard, self.choices.pick(&[Deferred, Deferred, Deferred, Immediate]))
        {
            let unsynced = || self.log.entries.range(self.synced.next()..).map(|(_, entry)| entry);
            let mut after = self.durable.clone();
            let mut last = self.synced;
            for entry in unsynced().take_while(|entry| Some(entry.id.term) == unsynced().next().map(|e| e.id.term)) {
                after.append(entry.clone());
                last = last.next();
            }
            after.hard = HardState { commit: self.log.hard.commit.min(last), ..self.log.hard };
            (process.write, self.in_flight) = (Some(write), Some(after));
        }
        Ok(())
    }

    fn advance_task(&mut self, process: &mut Process) -> Result<(), Error> {
        if let Some(task) = process.task.take() {
            let before = self.disk.files();
            process.done = Some(task.run());
            let after = self.disk.files();
            let lost = |from: &[(String, usize)], to: &[(String, usize)], prefix| {
                from.iter().any(|(name, _)| name.starts_with(prefix) && to.iter().all(|other| other.0 != *name))
            };
            self.reach("log segment freed", lost(&before, &after, "log-"));
            self.reach("value segment freed", lost(&before, &after, "values-"));
            self.reach("values copied", lost(&after, &before, "values-"));
            self.reach("index rewritten", lost(&after, &before, "index-"));
            self.reach("reserve claimed again", lost(&after, &before, "reserve"));
        } else if let Some(done) = process.done.take() {
            process.engine.finish_task(done)?;
        } else {
            let applied = process.engine.applied().index;
            process.task = process.engine.next_task(|| state(applied));
        }
        Ok(())
    }

    fn apply(&mut self, engine: &mut Engine, most: usize) -> Result<(), Error> {
        for _ in 0..most {
            let next = engine.applied().index.next();
            let logged = engine.next_to_apply(self.log.hard.commit)?;
            assert_eq!(logged.is_some(), next <= self.log.hard.commit.min(self.synced));
            let Some(logged) = logged else { break };
            assert_eq!(logged.entry, self.log.entries[&next]);
            plain::apply(engine, &logged);
            self.plain.apply(&logged.entry.data);
        }
        Ok(())
    }

    fn read(&mut self, engine: &Engine) -> Result<(), Error> {
        let old = self.old_views.get(self.choices.below(5));
        let (view, plain) = old.map_or((engine.view(), &self.plain), |(view, plain)| (view, plain));
        for _ in 0..2 {
            let revision = Revision(
                self.choices.between(plain.compacted.max(Revision::FIRST).0 as u64, plain.revision.0 as u64) as i64,
            );
            plain.check_read(view, self.choices.key().as_bytes(), self.choices.range_end().as_bytes(), revision);
            if self.choices.one_in(6) {
                plain.check(view);
                assert_eq!(view.hash(revision), plain.hash(revision));
            }
        }
        if engine.is_swept() {
            assert_eq!(engine.size_in_use(), self.plain.size());
        }
        assert!(self.plain.size() <= engine.size_in_use() && engine.size_in_use() <= engine.size());

        let log = engine.log();
        if log.base().index < log.last().index {
            let index = self.choices.index_between(log.base().index.next(), log.last().index);
            assert_eq!(log.entry(index)?, self.log.entries[&index]);
            let newest = self.log.entries.range(log.base().index.next()..=index).rfind(|(_, entry)| entry.kind == 1);
            assert_eq!(log.last_of_kind(1, index), newest.map(|(index, _)| *index));
        }
        Ok(())
    }

    /// Receives this store's own data, present or past, as if from a leader.
    fn stage(&mut self, process: &mut Process) -> Result<(), Error> {
        let own = (process.engine.view().clone(), self.plain.clone());
        let (view, plain) = self.old_views.get(self.choices.below(3)).cloned().unwrap_or(own);
        let applied = LogId { index: self.log.hard.commit.plus(self.choices.between(1, 30)), term: self.log.hard.term };
        let stream = SnapshotWriter::new(view, applied, "installed".into()).collect::<Result<Vec<_>, _>>()?.concat();
        match process.engine.stage().receive(&stream[..]) {
            Err(Error::DiskFull { .. }) => self.reach("snapshot to a full disk", true),
            staged => process.staged = Some((staged?, plain)),
        }
        Ok(())
    }

    fn install(&mut self, process: &mut Process) -> Result<(), Error> {
        let Some((staged, plain)) = process.staged.take_if(|_| process.engine.is_idle()) else {
            return Ok(());
        };
        let base = staged.applied();
        if base.index <= self.log.hard.commit {
            return Ok(());
        }
        let hard = HardState { commit: base.index, ..self.log.hard };
        let log = Copy { base, entries: BTreeMap::new(), hard };
        self.installing = Some((log, plain));
        match process.engine.install(staged, self.log.hard) {
            Err(Error::DiskFull { .. }) => self.installing = None,
            result => {
                result?;
                self.installed();
                self.plain.check(process.engine.view());
                self.reach("install", true);
            }
        }
        Ok(())
    }

    fn installed(&mut self) {
        let (log, plain) = self.installing.take().unwrap();
        (self.synced, self.origin) = (log.base.index, (log.base.index, plain.clone()));
        (self.durable, self.log, self.plain) = (log.clone(), log, plain);
    }
}
