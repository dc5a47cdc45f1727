//! Restarts, and what the model demands after one and at the end of a run.

use std::sync::Arc;

use keelson_engine::{DefragOutcome, Engine, Error, Log, Opened};
use keelson_raft::Index;

use super::{IDENTITY, INSTALLED_STATE, Model, ModelLog, Process, Stop, checkpoint_state};

/// The engine is at rest once it has had nothing to do this many times in a row.
const IDLE_TURNS_AT_REST: usize = 3;
const MAX_TURNS_TO_REST: usize = 5000;

impl Model<'_> {
    pub(super) fn restart(&mut self, process: Process, stop: Stop) -> Process {
        let Process { engine, write, write_outcome, task, task_outcome, staged } = process;
        let mut closed_at = None;
        if matches!(stop, Stop::Close) && engine.is_idle() {
            let applied = engine.applied();
            match engine.close(checkpoint_state(applied.index)) {
                Ok(()) => closed_at = Some(applied),
                Err(error) => self.assert_fault_was_injected(&error),
            }
        }
        // A process that dies cleans nothing up, so the disk must refuse what these would remove as they are dropped.
        self.disk.die_after(0);
        drop((write, write_outcome, task, task_outcome, staged));

        let process = self.open();
        self.count("clean close", closed_at == Some(process.engine.applied()));
        process
    }

    /// Opens the store after a kill or a power cut, again and again if the recovery crashes too.
    pub(super) fn open(&mut self) -> Process {
        let opened = loop {
            if self.choices.one_in(3) {
                self.disk.restart();
            } else {
                self.disk.cut_power();
            }
            self.is_disk_failing = self.choices.one_in(4);
            if self.is_disk_failing {
                self.disk.die_after(self.choices.between(0, 6));
            }
            match Engine::open(Arc::new(self.disk.clone()), self.options.clone()) {
                Ok(opened) => break opened.unwrap(),
                Err(error) => self.assert_fault_was_injected(&error),
            }
            self.count("crash during recovery", true);
        };
        self.check_and_adopt(&opened);
        let engine = opened.engine;
        Process { engine, write: None, write_outcome: None, task: None, task_outcome: None, staged: None }
    }

    /// Checks that the recovered state is one that the crash could have left, and makes it the model's.
    fn check_and_adopt(&mut self, opened: &Opened) {
        let Opened { engine, state, torn } = opened;
        self.count("torn tail", *torn);
        match &self.after_install {
            Some((log, _)) if log.base == engine.applied() => self.adopt_install(),
            _ => self.after_install = None,
        }

        let applied = engine.applied().index;
        let is_installed_state = *state == INSTALLED_STATE && applied == self.baseline.applied;
        assert!(*state == checkpoint_state(applied) || is_installed_state);
        assert_eq!(engine.identity(), IDENTITY);

        let recovered = read_whole_log(engine.log());
        self.check_recovered_log(&recovered, applied);

        assert!(applied >= self.baseline.applied, "a checkpoint is lost");
        for index in self.baseline.applied.next().through(applied) {
            self.baseline.reference.apply(&self.log.entries[&index].data);
        }
        self.baseline.applied = applied;
        self.reference = self.baseline.reference.clone();
        self.reference.check(engine.view());
        assert_eq!(engine.size_in_use(), self.reference.size());

        self.synced = recovered.last_index();
        self.durable = recovered.clone();
        self.log = recovered;
    }

    fn check_recovered_log(&mut self, recovered: &ModelLog, applied: Index) {
        let hard_state = recovered.hard_state;
        // The recovered log may be shorter: a suffix that was replaced in memory may be gone before its replacement is
        // written.
        let is_part_of = |written: &ModelLog| {
            (written.hard_state.term, written.hard_state.vote) == (hard_state.term, hard_state.vote)
                && recovered.entries.values().all(|entry| written.holds(entry))
        };
        let after_write = self.after_write.take();
        assert!(
            is_part_of(&self.durable) || after_write.as_ref().is_some_and(is_part_of),
            "the log was never written so"
        );

        assert!(recovered.last_index() >= self.synced, "synced entries are lost");
        assert!((self.durable.hard_state.commit..=self.log.hard_state.commit).contains(&hard_state.commit));
        for (index, entry) in recovered.entries.range(..=hard_state.commit.max(self.synced)) {
            assert_eq!(*entry, self.log.entries[index], "a replaced entry is back");
        }
        assert!([recovered.base.index, applied, hard_state.commit, recovered.last_index()].is_sorted());
    }

    /// With a healthy disk, all work must come to an end, and leave little but the retained data.
    pub(super) fn finish(mut self, mut process: Process) {
        if self.is_disk_failing {
            process = self.restart(process, Stop::Crash);
        }
        self.disk.set_available(u64::MAX);
        process.staged = None;
        self.log.hard_state.commit = self.log.last_index();
        self.settle(&mut process).unwrap();
        let ticket = process.engine.request_defragmentation();
        self.settle(&mut process).unwrap();

        let engine = &process.engine;
        assert_eq!(engine.defragmentation_outcome(ticket), Some(DefragOutcome::Finished));
        assert!(!engine.is_disk_full());
        assert_eq!(engine.applied().index, self.log.last_index());
        assert_eq!(engine.size_in_use(), self.reference.size());
        assert!(engine.size() <= engine.size_in_use() + engine.size_in_use() / 16);
        self.reference.check(engine.view());
        for (view, reference) in &self.old_views {
            reference.check(view);
        }

        let files = self.disk.files();
        let segments = files.iter().filter(|(name, _)| name.starts_with("log-") || name.starts_with("values-"));
        let used: usize = segments.map(|(_, size)| size).sum();
        assert!(used <= 2 * self.reference.size() as usize + self.options.segment_bytes, "{files:?}");
        self.restart(process, Stop::Close);
    }

    /// Does every kind of work until none is left.
    fn settle(&mut self, process: &mut Process) -> Result<(), Error> {
        let mut idle_turns = 0;
        for _ in 0..MAX_TURNS_TO_REST {
            let is_busy = !process.engine.is_idle() || process.engine.has_index_work();
            idle_turns = if is_busy { 0 } else { idle_turns + 1 };
            if idle_turns == IDLE_TURNS_AT_REST {
                return Ok(());
            }
            process.engine.allow_retries();
            self.advance_write(process)?;
            self.apply(&mut process.engine, 1000)?;
            process.engine.release_log(Index::MAX);
            process.engine.do_index_work();
            self.advance_task(process)?;
        }
        panic!("the background work never ends");
    }
}

fn read_whole_log(log: &Log) -> ModelLog {
    let indexes = log.base().index.next().through(log.last().index);
    ModelLog {
        base: log.base(),
        entries: indexes.map(|index| (index, log.entry(index).unwrap())).collect(),
        hard_state: log.hard_state(),
    }
}
