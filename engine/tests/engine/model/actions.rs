//! The random actions of a run. Each does the same to the engine and to the model, and compares what it can.
//!
//! Writes and tasks advance one stage at a time, so that anything else can happen while they are in flight.

use keelson_engine::CommitSync::{Deferred, Immediate};
use keelson_engine::{Engine, Entry, Error, Revision, SnapshotWriter, WriteOutcome};
use keelson_raft::{HardState, Index, LogId, MemberId};
use prost::Message;

use super::{INSTALLED_STATE, Model, ModelLog, Process, Stop, checkpoint_state, command};

#[derive(Clone, Copy)]
enum Action {
    Append,
    ReplaceSuffix,
    RaiseTerm,
    Vote,
    AdvanceWrite,
    Commit,
    Apply,
    AdvanceTask,
    DoIndexWork,
    ReleaseLog,
    Read,
    KeepView,
    RequestDefragmentation,
    RequestCheckpoint,
    AllowRetries,
    StageSnapshot,
    InstallSnapshot,
    FreeDiskSpace,
    Fault,
}

/// The weights add up to 128, so that one byte makes the choice.
const ACTIONS: &[(usize, Action)] = &[
    (22, Action::Append),
    (2, Action::ReplaceSuffix),
    (1, Action::RaiseTerm),
    (1, Action::Vote),
    (34, Action::AdvanceWrite),
    (8, Action::Commit),
    (10, Action::Apply),
    (20, Action::AdvanceTask),
    (6, Action::DoIndexWork),
    (5, Action::ReleaseLog),
    (4, Action::Read),
    (1, Action::KeepView),
    (1, Action::RequestDefragmentation),
    (1, Action::RequestCheckpoint),
    (3, Action::AllowRetries),
    (1, Action::StageSnapshot),
    (3, Action::InstallSnapshot),
    (1, Action::FreeDiskSpace),
    (4, Action::Fault),
];

impl Model<'_> {
    /// Performs one random action, and returns how the process is to end, if it is.
    pub(super) fn act(&mut self, process: &mut Process) -> Result<Option<Stop>, Error> {
        let engine = &mut process.engine;
        match self.choices.pick_weighted(ACTIONS) {
            Action::Append => self.append(engine, self.log.last_index().next()),
            Action::ReplaceSuffix => self.replace_suffix(engine),
            Action::RaiseTerm => self.raise_term(),
            Action::Vote => {
                self.log.hard_state.vote = self.choices.pick(&[None, Some(1), Some(2), Some(3)]).map(MemberId)
            }
            Action::AdvanceWrite => self.advance_write(process)?,
            Action::Commit => {
                let commit = self.log.last_index().minus(self.choices.pick(&[0, 0, 1, 4]));
                self.log.hard_state.commit = self.log.hard_state.commit.max(commit);
            }
            Action::Apply => {
                let max_entries = self.choices.pick(&[1, 3, 100]);
                self.apply(engine, max_entries)?;
            }
            Action::AdvanceTask => self.advance_task(process)?,
            Action::DoIndexWork => {
                engine.do_index_work();
                self.count("index work left after one call", engine.has_index_work());
            }
            Action::ReleaseLog => {
                let halfway = Index(self.synced.0 / 2);
                engine.release_log(self.choices.pick(&[Index::ZERO, Index::MAX, Index::MAX, halfway]));
            }
            Action::Read => {
                self.check_reads(engine);
                self.check_sizes(engine);
                self.check_an_entry(engine)?;
            }
            Action::KeepView => {
                self.old_views.truncate(1);
                self.old_views.insert(0, (engine.view().clone(), self.reference.clone()));
            }
            Action::RequestDefragmentation => {
                engine.request_defragmentation();
            }
            Action::RequestCheckpoint => engine.request_checkpoint(),
            Action::AllowRetries => engine.allow_retries(),
            Action::StageSnapshot if self.choices.one_in(3) => self.stage_snapshot(process)?,
            Action::InstallSnapshot => self.install_snapshot(process)?,
            Action::FreeDiskSpace => self.disk.set_available(u64::MAX),
            Action::Fault if self.choices.one_in(self.fault_odds) => return Ok(self.inject_fault()),
            Action::StageSnapshot | Action::Fault => {}
        }

        let log = process.engine.log();
        assert_eq!((log.last().index, log.synced_index()), (self.log.last_index(), self.synced));
        Ok(None)
    }

    /// Ends the process, fills the disk, or arranges for a later operation to fail.
    fn inject_fault(&mut self) -> Option<Stop> {
        match self.choices.below(10) {
            0 => return Some(Stop::Crash),
            1 => return Some(Stop::Close),
            2..5 => self.disk.set_available(self.choices.pick(&[0, 30, 300, 3000])),
            5 => {
                self.disk.fail_next_sync();
                self.is_disk_failing = true;
            }
            _ if self.is_disk_failing => {}
            _ => {
                self.disk.die_after(self.choices.between(0, 20));
                self.is_disk_failing = true;
            }
        }
        None
    }

    fn raise_term(&mut self) {
        self.log.hard_state.term = self.log.hard_state.term.next();
    }

    fn append(&mut self, engine: &mut Engine, index: Index) {
        let entry = Entry {
            id: LogId { index, term: self.log.hard_state.term },
            kind: self.choices.pick(&[0, 0, 0, 0, 0, 1, 2, 3]),
            data: self.choices.command().encode_to_vec().into(),
        };
        engine.log_mut().append(entry.clone());
        self.log.append(entry);
        self.synced = self.synced.min(index.previous());
    }

    /// Replaces some uncommitted entries with one of a new term, as a new leader would.
    fn replace_suffix(&mut self, engine: &mut Engine) {
        let commit = self.log.hard_state.commit;
        if commit >= self.log.last_index() {
            return;
        }
        let from = self.choices.index_between(commit.next(), self.log.last_index());
        self.count("synced suffix replaced", from <= self.synced);
        self.count("suffix replaced during a write", self.after_write.is_some());
        self.raise_term();
        self.append(engine, from);
    }

    /// Takes a write one stage further: it is begun, then run, and then finished.
    pub(super) fn advance_write(&mut self, process: &mut Process) -> Result<(), Error> {
        if let Some(write) = process.write.take() {
            // Left to chance, few crashes would come between a batch's write and its sync.
            if !self.is_disk_failing && self.choices.one_in(12 * self.fault_odds) {
                self.disk.die_after(1);
                self.is_disk_failing = true;
            }
            process.write_outcome = Some(write.run());
        } else if let Some(outcome) = process.write_outcome.take() {
            self.finish_write(&mut process.engine, outcome)?;
        } else {
            let commit_sync = self.choices.pick(&[Deferred, Deferred, Deferred, Immediate]);
            process.write = process.engine.next_write(self.log.hard_state, commit_sync);
            if process.write.is_some() {
                self.after_write = Some(self.durable_log_with_next_batch());
            }
        }
        Ok(())
    }

    /// A batch takes the unsynced entries for as long as they have one term.
    fn durable_log_with_next_batch(&self) -> ModelLog {
        let unsynced = self.log.entries.range(self.synced.next()..).map(|(_, entry)| entry);
        let term = unsynced.clone().next().map(|first| first.id.term);

        let mut log = self.durable.clone();
        let mut last = self.synced;
        for entry in unsynced.take_while(|entry| Some(entry.id.term) == term) {
            log.append(entry.clone());
            last = entry.id.index;
        }
        log.hard_state = HardState { commit: self.log.hard_state.commit.min(last), ..self.log.hard_state };
        log
    }

    fn finish_write(&mut self, engine: &mut Engine, outcome: WriteOutcome) -> Result<(), Error> {
        let batch = engine.finish_write(outcome)?;
        let on_disk = self.after_write.take().unwrap();
        self.count("write to a full disk", batch.is_none());
        let Some(batch) = batch else {
            return Ok(());
        };

        // The entries that were replaced during the write are on the disk, but do not count as synced.
        while on_disk.entries.get(&self.synced.next()).is_some_and(|entry| self.log.holds(entry)) {
            self.synced = self.synced.next();
        }
        assert_eq!((batch.last.index, batch.hard_state), (self.synced, on_disk.hard_state));
        self.durable = on_disk;
        Ok(())
    }

    /// Takes a task one stage further: it is begun, then run, and then finished.
    pub(super) fn advance_task(&mut self, process: &mut Process) -> Result<(), Error> {
        if let Some(task) = process.task.take() {
            let before = self.file_names();
            process.task_outcome = Some(task.run());
            let after = self.file_names();

            let removed = |prefix| before.iter().any(|name| name.starts_with(prefix) && !after.contains(name));
            let added = |prefix| after.iter().any(|name| name.starts_with(prefix) && !before.contains(name));
            self.count("log segment freed", removed("log-"));
            self.count("value segment freed", removed("values-"));
            self.count("values copied", added("values-"));
            self.count("index rewritten", added("index-"));
            self.count("reserve claimed again", added("reserve"));
        } else if let Some(outcome) = process.task_outcome.take() {
            process.engine.finish_task(outcome)?;
        } else {
            let applied = process.engine.applied().index;
            process.task = process.engine.next_task(|| checkpoint_state(applied));
        }
        Ok(())
    }

    fn file_names(&self) -> Vec<String> {
        self.disk.files().into_iter().map(|(name, _)| name).collect()
    }

    pub(super) fn apply(&mut self, engine: &mut Engine, max_entries: usize) -> Result<(), Error> {
        let commit = self.log.hard_state.commit;
        for _ in 0..max_entries {
            let index = engine.applied().index.next();
            let next = engine.next_to_apply(commit)?;
            assert_eq!(next.is_some(), index <= commit.min(self.synced));
            let Some(synced) = next else { break };
            assert_eq!(synced.entry, self.log.entries[&index]);
            command::apply(engine, &synced);
            self.reference.apply(&synced.entry.data);
        }
        Ok(())
    }

    /// Reads random ranges at random revisions, from the present view or an old one.
    fn check_reads(&mut self, engine: &Engine) {
        let (view, reference) = match self.old_views.get(self.choices.below(5)) {
            Some((view, reference)) => (view, reference),
            None => (engine.view(), &self.reference),
        };
        for _ in 0..2 {
            let revision = self.choices.revision_between(reference.compacted.max(Revision::FIRST), reference.revision);
            let key = self.choices.key();
            let range_end = self.choices.range_end();
            reference.check_read(view, key.as_bytes(), range_end.as_bytes(), revision);
            if self.choices.one_in(6) {
                reference.check(view);
                assert_eq!(view.hash(revision), reference.hash(revision));
            }
        }
    }

    fn check_sizes(&self, engine: &Engine) {
        if engine.is_swept() {
            assert_eq!(engine.size_in_use(), self.reference.size());
        }
        assert!(self.reference.size() <= engine.size_in_use() && engine.size_in_use() <= engine.size());
    }

    fn check_an_entry(&mut self, engine: &Engine) -> Result<(), Error> {
        let log = engine.log();
        let first = log.base().index.next();
        if first > log.last().index {
            return Ok(());
        }
        let index = self.choices.index_between(first, log.last().index);
        assert_eq!(log.entry(index)?, self.log.entries[&index]);

        let newest_of_kind = self.log.entries.range(first..=index).rfind(|(_, entry)| entry.kind == 1);
        assert_eq!(log.last_of_kind(1, index), newest_of_kind.map(|(index, _)| *index));
        Ok(())
    }

    /// Receives this store's own data, present or past, as if from a leader that is ahead.
    fn stage_snapshot(&mut self, process: &mut Process) -> Result<(), Error> {
        let (view, reference) = match self.old_views.get(self.choices.below(3)) {
            Some(old) => old.clone(),
            None => (process.engine.view().clone(), self.reference.clone()),
        };
        let HardState { term, commit, .. } = self.log.hard_state;
        let applied = LogId { index: commit.plus(self.choices.between(1, 30)), term };
        let pieces: Vec<_> = SnapshotWriter::new(view, applied, INSTALLED_STATE.into()).collect::<Result<_, _>>()?;

        match process.engine.stage().receive(&pieces.concat()[..]) {
            Ok(staged) => process.staged = Some((staged, reference)),
            Err(Error::DiskFull { .. }) => self.count("snapshot to a full disk", true),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn install_snapshot(&mut self, process: &mut Process) -> Result<(), Error> {
        if !process.engine.is_idle() {
            return Ok(());
        }
        let Some((staged, reference)) = process.staged.take() else {
            return Ok(());
        };
        let base = staged.applied();
        // Raft refuses a snapshot that the commit index has overtaken.
        if base.index <= self.log.hard_state.commit {
            return Ok(());
        }

        let hard_state = HardState { commit: base.index, ..self.log.hard_state };
        self.after_install = Some((ModelLog { base, hard_state, ..ModelLog::default() }, reference));
        match process.engine.install(staged, self.log.hard_state) {
            Ok(()) => {
                self.adopt_install();
                self.reference.check(process.engine.view());
                self.count("install", true);
            }
            Err(Error::DiskFull { .. }) => self.after_install = None,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
