//! Builds a store from versions, for a new directory or in place of a running member's data.
//!
//! The versions may come in any order, and go to value segments and an index file in constant memory. Nothing counts
//! until one manifest names those files.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use keelson_raft::{HardState, LogId};

use crate::blocks::MAX_NUMBER;
use crate::checkpoint::Checkpoints;
use crate::disk::Disk;
use crate::engine::{Engine, Options};
use crate::files::{Files, Name};
use crate::index::file::IndexWriter;
use crate::index::{FOREVER, Key, Stamp, Version};
use crate::manifest::{ListedSegment, Manifest};
use crate::open::{SHARED_PLACE, load_view};
use crate::snapshot::{Record, SnapshotMeta, SnapshotReader};
use crate::space::Space;
use crate::values::{Numbers, Provisional, ValueWriter};
use crate::view::View;
use crate::{Error, MAX_ENTRY_BYTES, Revision};

/// Versions are sorted this many bytes at a time, since a start merges the index file's ordered stretches.
const SORTED_BYTES: usize = 1 << 20;

/// Dropping it removes what it wrote.
pub struct Staging {
    values: ValueWriter,
    index_number: u32,
    /// Made on first use, so that no I/O happens on the engine's thread.
    index: Option<IndexWriter>,
    unsorted: Vec<Version>,
    unsorted_bytes: usize,
    newest: Revision,
    /// Whether the directory has yet to be seen to hold no store, whose files these would replace.
    unchecked: bool,
}

/// A whole store on the disk and in memory, ready for `Engine::install`. Dropping it removes its files.
pub struct Staged {
    made: Provisional,
    manifest: Manifest,
    view: View,
    space: Space,
}

impl Staged {
    pub fn state(&self) -> &Bytes {
        &self.manifest.state
    }

    pub fn applied(&self) -> LogId {
        self.manifest.applied
    }
}

impl Staging {
    /// For a directory that holds no store.
    pub fn new(disk: Arc<dyn Disk>, options: &Options) -> Self {
        Self { unchecked: true, ..Self::with_numbers(Files(disk), Numbers::after(0), options) }
    }

    fn with_numbers(files: Files, numbers: Numbers, options: &Options) -> Self {
        let index_number = numbers.next();
        Self {
            values: ValueWriter::new(files, numbers, options.segment_bytes),
            index_number,
            index: None,
            unsorted: Vec::new(),
            unsorted_bytes: 0,
            newest: Revision::ZERO,
            unchecked: false,
        }
    }

    fn check_directory(&mut self) -> Result<(), Error> {
        let files = &self.values.made.files;
        if self.unchecked && files.list()?.iter().any(|name| name.follows_creation()) {
            let cause = io::Error::new(io::ErrorKind::AlreadyExists, "it holds one already");
            return Err(Error::Io { action: "create a store in", path: files.0.path().into(), cause });
        }
        self.unchecked = false;
        Ok(())
    }

    /// Writes the versions that wait, and gives their file.
    fn write_index(&mut self) -> Result<&mut IndexWriter, Error> {
        let index = match self.index.take() {
            Some(index) => index,
            None => {
                self.values.made.names.push(Name::Index(self.index_number));
                IndexWriter::create(&self.values.made.files, self.index_number)?
            }
        };
        let index = self.index.insert(index);
        self.unsorted.sort_by(|a, b| a.stamp.cmp(&b.stamp));
        self.unsorted.drain(..).try_for_each(|version| index.add(&version))?;
        self.unsorted_bytes = 0;
        Ok(index)
    }

    pub fn add(&mut self, record: &Record) -> Result<(), Error> {
        let Record { ref key, ref value, mod_revision: revision, create_revision, version, lease, .. } = *record;
        let in_range = [revision.0, create_revision.0, version].iter().all(|number| (0..MAX_NUMBER).contains(number));
        if key.is_empty() || key.len() + value.len() > MAX_ENTRY_BYTES || !in_range {
            return Err(Error::BadSnapshot { offset: 0, problem: "a key's record makes no sense" });
        }
        self.check_directory()?;
        self.newest = self.newest.max(revision);
        let stamp = Stamp { key: Key::new(key), revision, sub: record.sub_revision };
        let version = if version == 0 {
            Version::deletion(stamp)
        } else {
            let value = self.values.add(value, crc32fast::hash(value))?;
            Version { stamp, until: FOREVER, create_revision, version, lease, value }
        };
        self.unsorted.push(version);
        self.unsorted_bytes += size_of::<Version>() + key.len();
        if self.unsorted_bytes >= SORTED_BYTES {
            self.write_index()?;
        }
        Ok(())
    }

    pub fn add_all(&mut self, snapshot: &mut SnapshotReader<impl Read>) -> Result<(), Error> {
        while let Some(record) = snapshot.next_record()? {
            self.add(&record)?;
        }
        Ok(())
    }

    /// Syncs everything, and describes it as a store with an empty log.
    fn finish(&mut self, meta: SnapshotMeta) -> Result<Manifest, Error> {
        if !meta.is_sensible() || self.newest > meta.revision {
            return Err(Error::BadSnapshot { offset: 0, problem: "its revision makes no sense" });
        }
        self.check_directory()?;
        self.values.finish()?;
        let index = self.write_index()?.finish()?;
        self.values.made.files.sync()?;
        let SnapshotMeta { applied, revision, compacted, state } = meta;
        Ok(Manifest {
            state,
            hard_state: HardState { term: applied.term, vote: None, commit: applied.index },
            applied,
            revision,
            compacted,
            index,
            log_base: applied,
            segments: self.values.segments.iter().map(|id| ListedSegment { id: id.0, dropped: 0 }).collect(),
            ..Manifest::default()
        })
    }

    /// Makes the directory a store that `Engine::open` opens. `salt` must be random and secret from clients.
    pub fn create(mut self, meta: SnapshotMeta, identity: Bytes, salt: u32) -> Result<(), Error> {
        self.check_directory()?;
        self.values.made.names.push(Name::EtcdGuard);
        self.values.made.files.create(Name::EtcdGuard)?;
        let manifest = Manifest { salt, identity, ..self.finish(meta)? };
        manifest.commit(&mut self.values.made)
    }

    /// Reads a whole snapshot, and loads it as a start would.
    pub fn receive(mut self, source: impl Read) -> Result<Staged, Error> {
        let mut snapshot = SnapshotReader::new(source)?;
        self.add_all(&mut snapshot)?;
        let manifest = self.finish(snapshot.meta().clone())?;
        let (view, space) = load_view(&self.values.made.files, &manifest, Vec::new()).map_err(|error| match error {
            // The sender's fault, and not this disk's.
            Error::Damaged { problem: SHARED_PLACE, .. } => Error::BadSnapshot { offset: 0, problem: SHARED_PLACE },
            error => error,
        })?;
        Ok(Staged { made: self.values.made, manifest, view, space })
    }
}

impl Engine {
    /// For a snapshot from another member. It may be filled on any thread while the engine goes on.
    pub fn stage(&self) -> Staging {
        Staging::with_numbers(self.view.segments.files.clone(), self.numbers.clone(), &self.options)
    }

    /// Replaces the data and voids the log, by one manifest that keeps the term and the vote. The engine must be idle.
    /// After [`Error::DiskFull`] nothing has changed.
    pub fn install(&mut self, staged: Staged, hard: HardState) -> Result<(), Error> {
        assert!(self.is_idle(), "work is in flight");
        let Staged { mut made, manifest, mut view, mut space } = staged;
        let end = self.log.end();
        let manifest = Manifest {
            salt: self.salt,
            identity: self.identity.clone(),
            hard_state: HardState { commit: manifest.applied.index, ..hard },
            replay_from: end,
            log_end: end,
            ..manifest
        };
        manifest.commit(&mut made)?;

        // The next checkpoint removes the old files, off this thread.
        let mut checkpoints = Checkpoints { wanted: true, ..Checkpoints::new(manifest.index, manifest.revision) };
        checkpoints.obsolete.append(&mut self.checkpoints.obsolete);
        checkpoints.obsolete.push((Name::Index(self.checkpoints.extent.number), None));
        for (id, mut usage) in std::mem::take(&mut self.space.segments) {
            match self.view.segments.remove(id) {
                Some(mapping) if id.is_log_from(end.segment) => {
                    (usage.live, usage.dropped) = (0, 0);
                    space.segments.insert(id, usage);
                    view.segments.insert(id, mapping);
                }
                mapping => {
                    self.log.forget_segment(id);
                    checkpoints.obsolete.push((id.name(), mapping));
                }
            }
        }
        self.log.reset(manifest.applied, manifest.hard_state);
        self.defrag.void();
        (self.applied, self.view, self.space) = (manifest.applied, view, space);
        (self.checkpoints, self.sweeping) = (checkpoints, false);
        Ok(())
    }
}
