//! Opens a data directory in which some of the files were changed.

use std::sync::Arc;

use keelson_engine::{Engine, Error, Revision, inspect};

use crate::input::{self, Change};
use crate::model::plain::Plain;
use crate::store::{self, Files, Moment, SALT, SAMPLES};
use crate::{checks, repair};

/// Which files are changed.
#[derive(Clone, Copy)]
pub enum Part {
    Log,
    /// The manifest, the index, and the value segments that it points into.
    Checkpoint,
}

impl Part {
    /// Its files, and the others.
    fn divide(self, files: &Files) -> (Files, Files) {
        files.iter().cloned().partition(|(name, _)| match self {
            Self::Log => name.starts_with("log-"),
            Self::Checkpoint => name == "manifest" || name.starts_with("index-") || name.starts_with("values-"),
        })
    }

    pub fn seeds(self) -> Vec<Vec<u8>> {
        input::seeds(SAMPLES.iter().map(|sample| self.divide(&sample.files).0.into_iter().map(|it| it.1).collect()))
    }

    pub fn run(self, bytes: &[u8]) -> bool {
        let (sample, change) = input::parse(bytes, &*SAMPLES);
        let (own, mut files) = self.divide(&sample.files);
        let (names, mut contents): (Vec<_>, Vec<_>) = own.into_iter().map(|(name, bytes)| (name, Some(bytes))).unzip();
        match &change {
            Change::Accidents(accidents) => input::befall(&mut contents, accidents),
            Change::Forgery(pieces) => contents = pieces.iter().cloned().map(Some).collect(),
        }
        for (name, bytes) in names.into_iter().zip(contents) {
            let Some(mut bytes) = bytes else { continue };
            if matches!(change, Change::Forgery(_)) && !name.starts_with("values-") {
                repair::file(&name, &mut bytes, SALT);
            }
            files.push((name, bytes));
        }

        let disk = store::disk_of(&files);
        let operations = disk.operations();
        let inspected = inspect(Arc::new(disk.clone())).map(drop);
        let mut engine = match Engine::open(Arc::new(disk.clone()), store::options()) {
            Ok(opened) => opened.expect("a damaged store is taken for an empty directory").engine,
            Err(error) => {
                assert!(matches!(error, Error::Damaged { .. } | Error::NewerFormat { .. }), "{error}");
                assert!(inspected.is_err(), "an inspection misses what a start refuses: {error}");
                assert_eq!(disk.operations(), operations, "a refused start changed the directory");
                return false;
            }
        };
        assert_eq!(inspected.is_ok(), checks::records(engine.view()).is_ok());
        let log = engine.log();
        assert!(log.base().index <= engine.applied().index && engine.applied().index <= log.hard_state().commit);
        assert!(log.hard_state().commit <= log.last().index && log.synced_index() == log.last().index);
        for index in log.base().index.next().through(log.last().index) {
            assert_eq!(log.entry(index).expect("a recovered entry is readable").id.index, index);
        }
        store::apply(&mut engine);

        if let Change::Accidents(accidents) = change {
            // One changed byte loses nothing. More may cost a tail, but never what a checkpoint covers.
            let losable = match (self, accidents) {
                (Self::Checkpoint, _) | (_, []) => 0,
                (_, [[kind, ..]]) if input::is_flip(*kind) => 0,
                _ => usize::MAX,
            };
            serves_only_the_truth(&engine, &sample.moments[(sample.moments.len() - 1).saturating_sub(losable)..]);
        }
        checks::lives_on(engine, &disk);
        true
    }
}

fn serves_only_the_truth(engine: &Engine, allowed: &[Moment]) {
    let log = engine.log();
    let view = engine.view();
    let matches = |moment: &&Moment| {
        (moment.hard.term, moment.hard.vote) == (log.hard_state().term, log.hard_state().vote)
            && moment.entries.len() as u64 == log.last().index.0
            && moment.entries[log.base().index.0 as usize..]
                .iter()
                .all(|it| log.entry(it.id.index).unwrap() == *it)
    };
    let moment = allowed.iter().find(matches).expect("the log has lost or changed what was synced");
    let mut plain = Plain::default();
    moment.entries.iter().for_each(|entry| plain.apply(&entry.data));
    assert_eq!((view.revision(), view.hash(Revision::MAX)), (plain.revision, plain.hash(Revision::MAX)));
    for (version, expected) in view.versions().zip(plain.records()) {
        match checks::record(view, version) {
            Ok(record) => assert_eq!(record, *expected),
            Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{error}"),
        }
    }
}
