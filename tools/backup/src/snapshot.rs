//! A snapshot in either format, presented in the terms of Keelson's store.

use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use keelson_engine::{Record, Revision, SNAPSHOT_MAGIC};
use keelson_etcdfile::{self as etcdfile, HashCheck, Status};
use keelson_member::state::SavedState;

use crate::error::WithPath;
use crate::{Cause, Progress, Result, etcd, native};

/// The SHA-256 of a snapshot, without the copy of it that ends the file.
pub(crate) type Digest = [u8; 32];

/// An open snapshot file, Keelson's or etcd's.
pub struct Snapshot {
    pub(crate) path: PathBuf,
    pub(crate) revision: Revision,
    /// [`Revision::NEVER_COMPACTED`] before the first compaction.
    pub(crate) compacted: Revision,
    /// The state other than keys. A snapshot of etcd's gives only leases and users.
    pub(crate) state: SavedState,
    size: u64,
    source: Source,
}

enum Source {
    Keelson { file: File, hash_check: HashCheck },
    Etcd(Box<etcdfile::Reader>),
}

/// Which versions of keys to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Versions {
    /// Every put and deletion that is retained.
    All,
    /// The newest version of each key that exists.
    Current,
}

impl Snapshot {
    /// Opens a snapshot, and tells its format by its first bytes.
    ///
    /// A file of etcd's is checked whole here. One of Keelson's is checked each time that its keys are read.
    pub fn open(path: &Path, hash_check: HashCheck) -> Result<Self> {
        // Opening a named pipe would wait for ever.
        let metadata = path.metadata().with_path(path)?;
        if !metadata.is_file() {
            return Err(Cause::NotRegularFile.at(path));
        }
        let file = File::open(path).with_path(path)?;
        if begins_like_keelson(&file).with_path(path)? {
            Self::open_keelson(file, path, metadata.len(), hash_check).with_path(path)
        } else {
            Self::open_etcd(path, metadata.len(), hash_check).with_path(path)
        }
    }

    fn open_keelson(file: File, path: &Path, size: u64, hash_check: HashCheck) -> Result<Self, Cause> {
        let (meta, state) = native::read_head(&file)?;
        let source = Source::Keelson { file, hash_check };
        Ok(Self { path: path.into(), revision: meta.revision, compacted: meta.compacted, state, size, source })
    }

    fn open_etcd(path: &Path, size: u64, hash_check: HashCheck) -> Result<Self, Cause> {
        let reader = etcdfile::Reader::open(path, hash_check).map_err(|error| match error {
            etcdfile::Error::OtherKind(kind) => Cause::UnknownFormat(kind),
            etcdfile::Error::HashMissing => Cause::HashMissing,
            other => Cause::Etcd(other),
        })?;
        Ok(Self {
            path: path.into(),
            revision: Revision(reader.state().revision),
            compacted: etcd::import_compacted(reader.state().compacted),
            state: etcd::import_state(reader.state())?,
            size,
            source: Source::Etcd(Box::new(reader)),
        })
    }

    pub(crate) fn is_etcd(&self) -> bool {
        matches!(self.source, Source::Etcd(_))
    }

    /// The revisions at which the snapshot's keys can be read.
    pub fn revisions(&self) -> RangeInclusive<Revision> {
        self.compacted.max(Revision::FIRST)..=self.revision
    }

    /// The file's size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Checks the whole file, and describes it as `etcdutl snapshot status` does.
    ///
    /// For a snapshot of Keelson's, the hash is the start of the file's SHA-256, and every version counts as a key.
    pub fn status(&self, progress: &Progress) -> Result<Status> {
        if let Source::Etcd(reader) = &self.source {
            return Ok(reader.status().clone());
        }
        let mut total_keys = 0;
        let digest = self.read(Versions::All, progress, |_| {
            total_keys += 1;
            Ok(())
        })?;
        let hash = u32::from_be_bytes(*digest.first_chunk().expect("a SHA-256 has more than 32 bits"));
        Ok(Status { hash, revision: self.revision.0, total_keys, total_size: self.size, version: None })
    }

    /// Calls `visit` for the chosen versions, in no promised order, and returns the file's hash. The hash may be
    /// checked only at the end, so no version may be trusted until this has returned.
    pub(crate) fn read(
        &self,
        versions: Versions,
        progress: &Progress,
        mut visit: impl FnMut(&Record) -> Result,
    ) -> Result<Digest> {
        let visit_with_progress = |record: &Record| {
            progress.advance(record.key.len() + record.value.len())?;
            visit(record)
        };
        match &self.source {
            Source::Keelson { file, hash_check } => {
                native::read_versions(file, &self.path, *hash_check, versions, visit_with_progress)
            }
            Source::Etcd(reader) => read_etcd_versions(reader, &self.path, versions, visit_with_progress),
        }
    }
}

/// A file that is cut short within the magic bytes counts too, so that it is reported as cut short.
fn begins_like_keelson(file: &File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(SNAPSHOT_MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(!start.is_empty() && SNAPSHOT_MAGIC.starts_with(&start))
}

fn read_etcd_versions(
    reader: &etcdfile::Reader,
    path: &Path,
    versions: Versions,
    mut visit: impl FnMut(&Record) -> Result,
) -> Result<Digest> {
    let changes = match versions {
        Versions::All => reader.changes(),
        Versions::Current => reader.current(),
    };
    for change in changes.with_path(path)? {
        let record = etcd::import_change(change.with_path(path)?).with_path(path)?;
        visit(&record)?;
    }
    reader.digest().with_path(path)
}
