//! Builds a store from versions: in a new directory, or to replace a running member's data with a leader's snapshot.
//!
//! The versions may come in any order. They go to value segments and an index file, in constant memory. None of that
//! counts until one manifest names those files, so a store is always either whole or absent.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use keelson_raft::{HardState, LogId};

use crate::blocks::MAX_NUMBER;
use crate::checkpoint::{Checkpoints, ObsoleteFile};
use crate::disk::Disk;
use crate::engine::{Engine, Options};
use crate::files::{FileName, Files};
use crate::index::{ChangeId, IndexWriter, Key, STILL_CURRENT, Version, VersionId};
use crate::manifest::{ListedSegment, Manifest};
use crate::new_files::{FileNumbers, NewFiles};
use crate::open::load_checkpoint;
use crate::snapshot::{Record, SnapshotMeta, SnapshotReader};
use crate::space::{Space, Usage};
use crate::values::ValueWriter;
use crate::view::View;
use crate::{Damage, Error, MAX_ENTRY_BYTES, Revision, SnapshotDefect};

/// Versions are sorted this many bytes at a time. Loading merges the index file's sorted runs, so they should be few.
const SORT_BUFFER_BYTES: usize = 1 << 20;

/// A store that is being built. Dropping it removes what it wrote.
///
/// One from [`Staging::new`] ends with [`Staging::create`], and one from [`Engine::stage`] with [`Staging::receive`].
pub struct Staging {
    /// Its `new_files` also hold the other files that are made here.
    values: ValueWriter,
    index_number: u32,
    /// The index file is made on first use, so that [`Engine::stage`] does no I/O on the engine's thread.
    index_writer: Option<IndexWriter>,
    /// The versions that are not in the index file yet, and the memory that they take.
    unsorted: Vec<Version>,
    unsorted_bytes: usize,
    /// The highest revision of any record so far.
    newest_revision: Revision,
    /// Set for a new directory, until it has been seen to hold no store, whose files the new ones would replace.
    must_check_directory: bool,
}

/// A whole store on the disk and in memory, ready for [`Engine::install`]. Dropping it removes its files.
pub struct Staged {
    new_files: NewFiles,
    /// It lacks what only the running engine knows: the salt, the identity, the vote and the log's position.
    manifest: Manifest,
    view: View,
    space: Space,
}

impl Staged {
    /// The caller's own state, as the snapshot has it.
    pub fn state(&self) -> &Bytes {
        &self.manifest.state
    }

    /// The last entry that the snapshot covers.
    pub fn applied(&self) -> LogId {
        self.manifest.applied
    }

    /// The store's revision, as the snapshot has it.
    pub fn revision(&self) -> Revision {
        self.view.revision()
    }
}

impl Staging {
    /// Begins a store in a directory that holds none.
    pub fn new(disk: Arc<dyn Disk>, options: &Options) -> Self {
        let mut staging = Self::begin(Files::new(disk), FileNumbers::after(0), options);
        staging.must_check_directory = true;
        staging
    }

    fn begin(files: Files, file_numbers: FileNumbers, options: &Options) -> Self {
        let index_number = file_numbers.allocate();
        Self {
            values: ValueWriter::new(files, file_numbers, options.segment_bytes),
            index_number,
            index_writer: None,
            unsorted: Vec::new(),
            unsorted_bytes: 0,
            newest_revision: Revision::ZERO,
            must_check_directory: false,
        }
    }

    /// Adds one version. When it ended is worked out from the key's other versions, once the store is loaded.
    pub fn add(&mut self, record: &Record) -> Result<(), Error> {
        if !is_valid_record(record) {
            return Err(Error::BadSnapshot { offset: 0, problem: SnapshotDefect::RecordInvalid });
        }
        self.check_directory()?;
        self.newest_revision = self.newest_revision.max(record.mod_revision);

        let change = ChangeId { revision: record.mod_revision, sub: record.sub_revision };
        let id = VersionId { key: Key::new(&record.key), change };
        let version = if record.version == 0 {
            Version::deletion(id)
        } else {
            Version {
                id,
                until: STILL_CURRENT,
                create_revision: record.create_revision,
                version: record.version,
                lease: record.lease,
                value: self.values.add(&record.value, crc32fast::hash(&record.value))?,
            }
        };

        self.unsorted.push(version);
        self.unsorted_bytes += size_of::<Version>() + record.key.len();
        if self.unsorted_bytes >= SORT_BUFFER_BYTES {
            self.write_sorted_run()?;
        }
        Ok(())
    }

    /// Adds every version that is left in a snapshot.
    pub fn add_all(&mut self, snapshot: &mut SnapshotReader<impl Read>) -> Result<(), Error> {
        while let Some(record) = snapshot.next_record()? {
            self.add(&record)?;
        }
        Ok(())
    }

    /// Makes the directory a store that [`Engine::open`] opens, with an empty log that follows `meta.applied`.
    ///
    /// `identity` is the caller's to define. `salt` must be random, and secret from clients.
    pub fn create(mut self, meta: SnapshotMeta, identity: Bytes, salt: u32) -> Result<(), Error> {
        self.check_directory()?;
        self.values.new_files.add(FileName::EtcdGuard);
        self.files().create(FileName::EtcdGuard)?;
        let manifest = Manifest { salt, identity, ..self.finish(meta)? };
        manifest.commit(&mut self.values.new_files)
    }

    /// Reads a whole snapshot from `source`, and loads the result as a start would.
    pub fn receive(mut self, source: impl Read) -> Result<Staged, Error> {
        let mut snapshot = SnapshotReader::new(source)?;
        self.add_all(&mut snapshot)?;
        let manifest = self.finish(snapshot.meta().clone())?;

        match load_checkpoint(self.files(), &manifest, Vec::new()) {
            Ok((view, space)) => Ok(Staged { new_files: self.values.new_files, manifest, view, space }),
            // Only loading can find this. It is the sender's fault, and not this disk's.
            Err(Error::Damaged { problem: Damage::DuplicateChange, .. }) => {
                Err(Error::BadSnapshot { offset: 0, problem: SnapshotDefect::DuplicateChange })
            }
            Err(error) => Err(error),
        }
    }

    fn files(&self) -> &Files {
        self.values.new_files.files()
    }

    /// Refuses a directory that holds a store already. It must precede the first write.
    fn check_directory(&mut self) -> Result<(), Error> {
        if !self.must_check_directory {
            return Ok(());
        }
        if self.files().list()?.iter().any(|name| name.implies_store()) {
            let cause = io::Error::new(io::ErrorKind::AlreadyExists, "it holds one already");
            return Err(Error::Io { action: "create a store in", path: self.files().directory(), cause });
        }
        self.must_check_directory = false;
        Ok(())
    }

    /// Sorts the waiting versions and adds them to the index file, whose writer it returns.
    fn write_sorted_run(&mut self) -> Result<&mut IndexWriter, Error> {
        let writer = match self.index_writer.take() {
            Some(writer) => writer,
            None => {
                self.values.new_files.add(FileName::Index(self.index_number));
                IndexWriter::create(self.files(), self.index_number)?
            }
        };
        let writer = self.index_writer.insert(writer);

        self.unsorted.sort_by(|left, right| left.id.cmp(&right.id));
        for version in self.unsorted.drain(..) {
            writer.add(&version)?;
        }
        self.unsorted_bytes = 0;
        Ok(writer)
    }

    /// Syncs every file, and describes them as a store with an empty log.
    fn finish(&mut self, meta: SnapshotMeta) -> Result<Manifest, Error> {
        if !meta.is_valid() || self.newest_revision > meta.revision {
            return Err(Error::BadSnapshot { offset: 0, problem: SnapshotDefect::RevisionInvalid });
        }
        self.check_directory()?;
        self.values.finish()?;
        let index_file = self.write_sorted_run()?.finish()?;
        self.files().sync_directory()?;

        let SnapshotMeta { applied, revision, compacted, state } = meta;
        Ok(Manifest {
            state,
            hard_state: HardState { term: applied.term, vote: None, commit: applied.index },
            applied,
            revision,
            compacted,
            index_file,
            log_base: applied,
            segments: self.values.segments.iter().map(|id| ListedSegment { id: id.0, dropped: 0 }).collect(),
            ..Manifest::default()
        })
    }
}

/// Whether the index file could hold the record, and a start would accept it there.
fn is_valid_record(record: &Record) -> bool {
    let numbers = [record.mod_revision.0, record.create_revision.0, record.version];
    !record.key.is_empty()
        && record.key.len() + record.value.len() <= MAX_ENTRY_BYTES
        && numbers.iter().all(|number| (0..MAX_NUMBER).contains(number))
}

impl Engine {
    /// Begins a store beside this one, for a snapshot from another member. It may be filled on any thread while the
    /// engine goes on.
    pub fn stage(&self) -> Staging {
        Staging::begin(self.files.clone(), self.file_numbers.clone(), &self.options)
    }

    /// Replaces all data with a snapshot's and empties the log. One manifest commits that, together with the term and
    /// the vote of `hard_state`. After [`Error::DiskFull`] nothing has changed.
    ///
    /// # Panics
    ///
    /// If the engine is not [idle](Engine::is_idle).
    pub fn install(&mut self, staged: Staged, hard_state: HardState) -> Result<(), Error> {
        self.assert_idle("install a snapshot");
        let Staged { mut new_files, manifest, view, space } = staged;
        // The log's files go on. Replaying them from their present end skips all that they hold so far.
        let manifest = Manifest {
            salt: self.salt,
            identity: self.identity.clone(),
            hard_state: HardState { commit: manifest.applied.index, ..hard_state },
            replay_from: self.log.end(),
            log_end: self.log.end(),
            ..manifest
        };
        manifest.commit(&mut new_files)?;

        self.log.reset_to_snapshot(manifest.applied, manifest.hard_state);
        self.defrag.snapshot_installed();
        self.is_sweeping = false;
        let old_view = std::mem::replace(&mut self.view, view);
        let old_space = std::mem::replace(&mut self.space, space);
        let old_checkpoints = std::mem::replace(&mut self.checkpoints, Checkpoints::new(&manifest));
        self.retire_old_files(old_view, old_space, old_checkpoints);
        Ok(())
    }

    /// Leaves the replaced store's files to the next checkpoint, which removes them off this thread. Only the segment
    /// that the log is writing to is carried over.
    fn retire_old_files(&mut self, mut view: View, space: Space, checkpoints: Checkpoints) {
        let mut obsolete = checkpoints.obsolete;
        obsolete.push(ObsoleteFile { name: FileName::Index(checkpoints.index_file.number), mapping: None });
        for (id, usage) in space.segments {
            match view.segments.remove(id) {
                Some(mapping) if id.is_log_from(self.log.newest_segment()) => {
                    self.space.segments.insert(id, Usage::unreferenced(usage.size));
                    self.view.segments.insert(id, mapping);
                }
                mapping => {
                    self.log.forget_segment(id);
                    obsolete.push(ObsoleteFile { name: id.file_name(), mapping });
                }
            }
        }
        self.checkpoints.obsolete = obsolete;
        self.checkpoints.is_requested = true;
    }
}
