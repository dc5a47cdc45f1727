//! What the model demands after a restart, and at the end of a run.

use std::sync::Arc;

use keelson_engine::{DefragOutcome, Engine, Error, Opened};
use keelson_raft::Index;

use super::{Copy, Model, Process, Stop, state};

impl Model<'_> {
    pub(super) fn restart(&mut self, process: Process, stop: Stop) -> Process {
        let Process { engine, write, written, task, done, staged } = process;
        let mut closed_at = None;
        if matches!(stop, Stop::Close) && engine.is_idle() {
            let applied = engine.applied();
            match engine.close(state(applied.index)) {
                Ok(()) => closed_at = Some(applied),
                Err(error) => self.expect_fault(&error),
            }
        }
        // A process that dies cleans nothing up.
        self.disk.die_after(0);
        drop((write, written, task, done, staged));
        let process = self.open();
        self.reach("clean close", closed_at == Some(process.engine.applied()));
        process
    }

    pub(super) fn open(&mut self) -> Process {
        let opened = loop {
            if self.choices.one_in(3) {
                self.disk.restart();
            } else {
                self.disk.cut_power();
            }
            self.faulty = self.choices.one_in(4);
            if self.faulty {
                self.disk.die_after(self.choices.between(0, 6));
            }
            match Engine::open(Arc::new(self.disk.clone()), self.options.clone()) {
                Ok(opened) => break opened.unwrap(),
                Err(error) => self.expect_fault(&error),
            }
            self.reach("crash during recovery", true);
        };
        self.check_recovered(&opened);
        Process { engine: opened.engine, write: None, written: None, task: None, done: None, staged: None }
    }

    fn check_recovered(&mut self, Opened { engine, state: saved, torn }: &Opened) {
        self.reach("torn tail", *torn);
        let log = engine.log();
        let applied = engine.applied().index;
        if self.installing.take_if(|(new, _)| new.base != engine.applied()).is_none() && self.installing.is_some() {
            self.installed();
        }
        assert!(*saved == state(applied) || (*saved == "installed" && applied == self.origin.0));
        assert_eq!(engine.identity(), "member");

        let found = Copy {
            base: log.base(),
            entries: (log.base().index.next().through(log.last().index))
                .map(|at| (at, log.entry(at).unwrap()))
                .collect(),
            hard: log.hard_state(),
        };
        // A suffix that was replaced in memory may be gone before its replacement is written.
        let matches = |copy: &Copy| {
            (copy.hard.term, copy.hard.vote) == (found.hard.term, found.hard.vote)
                && found.entries.iter().all(|(at, entry)| copy.entries.get(at) == Some(entry))
        };
        let in_flight = self.in_flight.take();
        assert!(matches(&self.durable) || in_flight.as_ref().is_some_and(matches), "the log was never written so");
        assert!(found.last() >= self.synced, "synced entries are lost");
        assert!((self.durable.hard.commit..=self.log.hard.commit).contains(&found.hard.commit));
        for (at, entry) in found.entries.range(..=found.hard.commit.max(self.synced)) {
            assert_eq!(*entry, self.log.entries[at], "a replaced entry is back");
        }
        assert!(found.base.index <= applied && applied <= found.hard.commit && found.hard.commit <= found.last());

        assert!(applied >= self.origin.0, "a checkpoint is lost");
        for at in self.origin.0.next().through(applied) {
            self.origin.1.apply(&self.log.entries[&at].data);
        }
        (self.origin.0, self.plain) = (applied, self.origin.1.clone());
        self.plain.check(engine.view());
        assert_eq!(engine.size_in_use(), self.plain.size());
        (self.synced, self.durable, self.log) = (found.last(), found.clone(), found);
    }

    /// With a healthy disk, all work comes to an end and leaves little but the retained data.
    pub(super) fn finish(mut self, mut process: Process) {
        if self.faulty {
            process = self.restart(process, Stop::Crash);
        }
        self.disk.set_available(u64::MAX);
        process.staged = None;
        self.log.hard.commit = self.log.last();
        self.settle(&mut process).unwrap();
        let pass = process.engine.request_defragmentation();
        self.settle(&mut process).unwrap();

        let engine = &process.engine;
        assert_eq!(
            (engine.defragmentation_outcome(pass), engine.is_disk_full()),
            (Some(DefragOutcome::Finished), false)
        );
        assert_eq!((engine.applied().index, engine.size_in_use()), (self.log.last(), self.plain.size()));
        assert!(engine.size() <= engine.size_in_use() + engine.size_in_use() / 16);
        self.plain.check(engine.view());
        self.old_views.iter().for_each(|(view, plain)| plain.check(view));
        let files = self.disk.files();
        let segments = files.iter().filter(|(name, _)| name.starts_with("log-") || name.starts_with("values-"));
        let used: usize = segments.map(|(_, size)| size).sum();
        assert!(used <= 2 * self.plain.size() as usize + self.options.segment_bytes, "{files:?}");
        self.restart(process, Stop::Close);
    }

    fn settle(&mut self, process: &mut Process) -> Result<(), Error> {
        let mut quiet = 0;
        for _ in 0..5000 {
            let busy = !process.engine.is_idle() || process.engine.has_index_work();
            quiet = if busy { 0 } else { quiet + 1 };
            if quiet == 3 {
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
