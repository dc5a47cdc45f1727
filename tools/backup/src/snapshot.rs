//! A snapshot of either kind, in the terms of Keelson's store.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use keelson_engine::{Record, Revision, SNAPSHOT_MAGIC};
use keelson_etcdfile::{self as etcdfile, HashCheck, Status};
use keelson_member::state::SavedState;

use crate::{Progress, Result, etcd, failed, native, unusable};

/// The SHA-256 of a snapshot, without the copy of it that ends the file.
pub(crate) type Digest = [u8; 32];

pub struct Snapshot {
    pub(crate) path: PathBuf,
    pub(crate) revision: Revision,
    /// [`Revision::NEVER_COMPACTED`] before the first compaction.
    pub(crate) compacted: Revision,
    pub(crate) state: SavedState,
    size: u64,
    source: Source,
}

enum Source {
    Keelson(File, HashCheck),
    Etcd(Box<etcdfile::Reader>),
}

/// Which versions to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Versions {
    All,
    /// The newest of each key that exists.
    Current,
}

impl Snapshot {
    /// An etcd file is checked whole here, and one of Keelson's each time that it is read.
    pub fn open(path: &Path, hash_check: HashCheck) -> Result<Self> {
        // Opening a named pipe would wait for ever.
        let metadata = path.metadata().map_err(failed(path))?;
        if !metadata.is_file() {
            return Err(unusable(path, "not a snapshot: it is not a regular file"));
        }
        let file = File::open(path).map_err(failed(path))?;
        let mut start = Vec::new();
        (&file).take(SNAPSHOT_MAGIC.len() as u64).read_to_end(&mut start).map_err(failed(path))?;
        let (revision, compacted, state, source) = if !start.is_empty() && SNAPSHOT_MAGIC.starts_with(&start) {
            let (meta, state) = native::describe(&file, path)?;
            (meta.revision, meta.compacted, state, Source::Keelson(file, hash_check))
        } else {
            let reader = etcdfile::Reader::open(path, hash_check).map_err(|error| match error {
                etcdfile::Error::OtherKind(why) => unusable(path, format!("not a snapshot of Keelson or etcd: {why}")),
                etcdfile::Error::HashMissing => unusable(path, format!("{error}. Such a copy needs --skip-hash-check")),
                _ => unusable(path, error),
            })?;
            let state = reader.state();
            let saved = etcd::saved_state(state).map_err(|cause| unusable(path, cause))?;
            let compacted = if state.compacted > 0 {
                Revision(state.compacted)
            } else {
                Revision::NEVER_COMPACTED
            };
            (Revision(state.revision), compacted, saved, Source::Etcd(Box::new(reader)))
        };
        Ok(Self { path: path.into(), revision, compacted, state, size: metadata.len(), source })
    }

    pub(crate) fn is_etcd(&self) -> bool {
        matches!(self.source, Source::Etcd(_))
    }

    /// Those at which its keys can be read.
    pub fn revisions(&self) -> std::ops::RangeInclusive<Revision> {
        self.compacted.max(Revision::FIRST)..=self.revision
    }

    /// Of the file.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Checks the whole file. For Keelson's, the hash is the start of its SHA-256, and every version counts as a key.
    pub fn status(&self, progress: &Progress) -> Result<Status> {
        if let Source::Etcd(reader) = &self.source {
            return Ok(reader.status().clone());
        }
        let mut total_keys = 0;
        let [a, b, c, d, ..] = self.read(Versions::All, progress, |_| {
            total_keys += 1;
            Ok(())
        })?;
        let hash = u32::from_be_bytes([a, b, c, d]);
        Ok(Status { hash, revision: self.revision.0, total_keys, total_size: self.size, version: None })
    }

    /// Gives the versions in no promised order. None of them may be trusted until this has returned.
    pub(crate) fn read(
        &self,
        versions: Versions,
        progress: &Progress,
        mut each: impl FnMut(&Record) -> Result,
    ) -> Result<Digest> {
        let mut each = |record: &Record| {
            progress.advance(record.key.len() + record.value.len())?;
            each(record)
        };
        match &self.source {
            Source::Keelson(file, hash_check) => native::read(file, &self.path, *hash_check, versions, each),
            Source::Etcd(reader) => {
                let refused = |error| unusable(&self.path, error);
                let revisions = if versions == Versions::All {
                    reader.changes()
                } else {
                    reader.current()
                };
                for revision in revisions.map_err(refused)? {
                    each(&etcd::record(revision.map_err(refused)?).map_err(|cause| unusable(&self.path, cause))?)?;
                }
                reader.digest().map_err(refused)
            }
        }
    }
}
