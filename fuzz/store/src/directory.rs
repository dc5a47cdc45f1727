//! Opens a data directory in which some of the files were changed. A piece of a forgery is one whole file.

use std::sync::Arc;

use keelson_engine::{Engine, Error, Log, Revision, inspect};

use crate::input::{self, Change, Corruption};
use crate::model::reference::Reference;
use crate::samples::{LogState, SAMPLES, Sample};
use crate::store::{self, SALT, StoredFile};
use crate::{checks, repair};

/// Which files a target changes.
#[derive(Clone, Copy)]
pub enum Part {
    /// The log's segments.
    Log,
    /// The manifest, the index file, and the value segments that it points into.
    Checkpoint,
}

impl Part {
    /// Valid inputs to start from.
    pub fn seeds(self) -> Vec<Vec<u8>> {
        input::seeds(SAMPLES.iter().map(|sample| {
            let own_files = sample.files.iter().filter(|file| self.includes(file));
            own_files.map(|file| file.bytes.clone()).collect()
        }))
    }

    /// Returns whether the changed store opens.
    pub fn run(self, bytes: &[u8]) -> bool {
        let (sample, change) = input::parse(bytes, &*SAMPLES);
        let disk = store::disk_with(&self.changed_files(sample, &change));

        let operations_before = disk.operations();
        let passes_inspection = inspect(Arc::new(disk.clone())).is_ok();
        let mut engine = match Engine::open(Arc::new(disk.clone()), store::options()) {
            Ok(opened) => opened.expect("a damaged store is taken for an empty directory").engine,
            Err(error) => {
                assert!(matches!(error, Error::Damaged { .. } | Error::NewerFormat { .. }), "{error}");
                assert!(!passes_inspection, "an inspection misses what a start refuses: {error}");
                assert_eq!(disk.operations(), operations_before, "a refused start changed the directory");
                return false;
            }
        };
        assert_eq!(passes_inspection, checks::read_records(engine.view()).is_ok());
        assert_log_is_readable(&engine);
        store::apply_all(&mut engine);

        if let Change::Corruptions(corruptions) = &change {
            assert_serves_what_was_written(&engine, self.allowed_log_states(sample, corruptions));
        }
        checks::assert_usable(engine, &disk);
        true
    }

    fn includes(self, file: &StoredFile) -> bool {
        let name = &file.name;
        match self {
            Self::Log => name.starts_with("log-"),
            Self::Checkpoint => name == "manifest" || name.starts_with("index-") || name.starts_with("values-"),
        }
    }

    /// The sample's files, with `change` made to those of this part.
    fn changed_files(self, sample: &Sample, change: &Change) -> Vec<StoredFile> {
        let (own_files, mut files): (Vec<_>, Vec<_>) =
            sample.files.iter().cloned().partition(|file| self.includes(file));
        match change {
            Change::Corruptions(corruptions) => {
                let mut contents: Vec<_> = own_files.iter().map(|file| Some(file.bytes.clone())).collect();
                for corruption in corruptions {
                    corruption.apply(&mut contents);
                }
                for (StoredFile { name, .. }, bytes) in own_files.into_iter().zip(contents) {
                    if let Some(bytes) = bytes {
                        files.push(StoredFile { name, bytes });
                    }
                }
            }
            Change::Forgery(pieces) => {
                for (StoredFile { name, .. }, mut bytes) in own_files.into_iter().zip(pieces.iter().cloned()) {
                    // A value segment has no blocks. Its values' checksums are in the index file.
                    if !name.starts_with("values-") {
                        repair::repair_file(&name, &mut bytes, SALT);
                    }
                    files.push(StoredFile { name, bytes });
                }
            }
        }
        files
    }

    /// One changed byte in the log loses nothing. More than that can look like a tear, and may cost the log its end,
    /// but never what a checkpoint covers.
    fn allowed_log_states<'a>(self, sample: &'a Sample, corruptions: &[Corruption]) -> &'a [LogState] {
        let may_look_torn = match (self, corruptions) {
            (Self::Checkpoint, _) | (Self::Log, []) => false,
            (Self::Log, [only]) => !only.changes_at_most_one_byte(),
            (Self::Log, _) => true,
        };
        let states = &sample.log_states;
        if may_look_torn { states } else { &states[states.len() - 1..] }
    }
}

fn assert_log_is_readable(engine: &Engine) {
    let log = engine.log();
    assert!([log.base().index, engine.applied().index, log.hard_state().commit, log.last().index].is_sorted());
    assert_eq!(log.synced_index(), log.last().index);
    for index in log.base().index.next().through(log.last().index) {
        assert_eq!(log.entry(index).expect("a recovered entry is readable").id.index, index);
    }
}

/// The log must be in one of the `allowed` states, and each version must be what that log makes, or be reported as
/// damaged.
fn assert_serves_what_was_written(engine: &Engine, allowed: &[LogState]) {
    let state = allowed.iter().find(|state| is_log_in_state(engine.log(), state));
    let state = state.expect("the log has lost or changed what was synced");
    let mut reference = Reference::default();
    for entry in &state.entries {
        reference.apply(&entry.data);
    }

    let view = engine.view();
    assert_eq!(view.revision(), reference.revision);
    assert_eq!(view.hash(Revision::MAX), reference.hash(Revision::MAX));
    for (version, expected) in view.versions().zip(reference.records()) {
        match checks::read_record(view, version) {
            Ok(record) => assert_eq!(record, *expected),
            Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{error}"),
        }
    }
}

fn is_log_in_state(log: &Log, state: &LogState) -> bool {
    let hard_state = log.hard_state();
    let last_index = state.entries.last().map(|entry| entry.id.index).unwrap_or_default();
    let mut held = state.entries.iter().filter(|entry| entry.id.index > log.base().index);
    hard_state.term == state.hard_state.term
        && hard_state.vote == state.hard_state.vote
        && log.last().index == last_index
        && held.all(|entry| log.entry(entry.id.index).unwrap() == *entry)
}
