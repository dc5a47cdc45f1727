//! Checkpoints, which save the index so that a start need not replay the whole log.
//!
//! A checkpoint appends the versions that changed to the index file, and then commits them with a new manifest. Once
//! most of the file's records are out of date, it writes a new file instead. It is also the only thing that removes
//! segments.
//!
//! Invariants:
//! - A checkpoint holds only applied entries, and only synced entries are applied. So every address in it is durable.
//! - A segment is freed only when no version refers to it and a start would not replay it.
//! - A file is removed only after a manifest without it is durable.

use std::sync::Arc;

use bytes::Bytes;

use crate::disk::Mapping;
use crate::engine::{Engine, Options};
use crate::files::{FileName, Files};
use crate::index::{IndexExtent, IndexWriter, Version};
use crate::manifest::Manifest;
use crate::new_files::NewFiles;
use crate::view::View;
use crate::{Error, Revision};

/// The index file is rewritten once it holds this many more records than twice the number of versions.
const SPARE_RECORDS: u64 = 64;

/// What the engine remembers between one checkpoint and the next.
#[derive(Default)]
pub(crate) struct Checkpoints {
    /// The index file of the manifest that is on the disk.
    pub index_file: IndexExtent,
    /// The revision of that manifest. The index file has every change up to it.
    saved_revision: Revision,
    /// The revision of the checkpoint in flight. If there is none, it equals `saved_revision`.
    saving_revision: Revision,
    /// Versions whose record in the index file is out of date, in a way that a search of the index for newer revisions
    /// would not find: their value has moved, or they have ended and been swept. They are in the order of those events.
    outdated: Vec<Version>,
    /// Files to remove once the next manifest is durable.
    pub obsolete: Vec<ObsoleteFile>,
    /// The entries that were applied since the last checkpoint began, and their bytes.
    applied_entries: u64,
    applied_bytes: u64,
    /// Makes a checkpoint due, whatever those counts are.
    pub is_requested: bool,
}

/// A file that the store no longer needs.
pub(crate) struct ObsoleteFile {
    pub name: FileName,
    /// A segment's mapping. Unmapping is slow too, so it is left to the task's thread along with the removal.
    pub mapping: Option<Arc<dyn Mapping>>,
}

impl Checkpoints {
    /// The state just after `manifest` was read or committed.
    pub fn new(manifest: &Manifest) -> Self {
        Self {
            index_file: manifest.index_file,
            saved_revision: manifest.revision,
            saving_revision: manifest.revision,
            ..Self::default()
        }
    }

    pub fn note_applied(&mut self, entry_bytes: usize) {
        self.applied_entries += 1;
        self.applied_bytes += entry_bytes as u64;
    }

    /// Notes a version that a compaction has taken out of the index.
    ///
    /// The index file may hold the version from a time when it was current. The deletion that ended it may be swept
    /// too, and never reach the file, so the key would come back at the next start. Hence the version's end is saved.
    pub fn note_swept(&mut self, version: Version) {
        let may_be_in_file = version.mod_revision() <= self.saving_revision;
        let end_may_be_unsaved = version.until > self.saved_revision;
        if may_be_in_file && end_may_be_unsaved {
            self.outdated.push(version);
        }
    }

    /// Notes a version that has a new address. One that is newer than the index file will be saved in any case.
    pub fn note_relocated(&mut self, version: Version) {
        if version.mod_revision() <= self.saved_revision {
            self.outdated.push(version);
        }
    }

    /// Takes note of a checkpoint whose manifest is durable.
    pub fn commit(&mut self, checkpoint: &Checkpoint) {
        let manifest = &checkpoint.manifest;
        assert_eq!(manifest.revision, self.saving_revision, "a checkpoint that is not the one in flight has ended");
        self.index_file = manifest.index_file;
        self.saved_revision = manifest.revision;
    }

    /// Takes back the work of a checkpoint that ran out of room, for the next one to do.
    pub fn abandon(&mut self, mut checkpoint: Checkpoint) {
        self.saving_revision = self.saved_revision;
        self.is_requested = true;
        // The checkpoint's own versions are the older ones, so they stay ahead of those noted since.
        checkpoint.outdated.append(&mut self.outdated);
        self.outdated = checkpoint.outdated;
        self.obsolete.append(&mut checkpoint.obsolete);
    }

    fn exceeds_limits(&self, options: &Options) -> bool {
        self.applied_entries >= options.checkpoint_entries || self.applied_bytes >= options.checkpoint_bytes
    }
}

/// One checkpoint, with all that it needs to run on another thread.
pub(crate) struct Checkpoint {
    files: Files,
    /// Dropped as soon as its versions are written. While it is held, every leaf that a write changes exists twice.
    view: Option<View>,
    /// Its `index_file` is the old one until the versions are written.
    manifest: Manifest,
    update: IndexUpdate,
    outdated: Vec<Version>,
    obsolete: Vec<ObsoleteFile>,
}

/// How a checkpoint brings the index file up to date.
#[derive(Clone, Copy)]
enum IndexUpdate {
    /// Appends the outdated versions, and those that began or ended after this revision.
    Append { after: Revision },
    /// Writes every retained version to a new file with this number.
    Rewrite { number: u32 },
}

impl Checkpoint {
    /// Writes the index file, commits the manifest, and removes the files that it leaves out. After
    /// [`Error::DiskFull`] the old manifest still stands, and nothing has been removed.
    ///
    /// `pause` is that of `Task::run_with_pauses`. A removal cannot be made smaller, so its result is not used.
    pub fn run(&mut self, pause: &mut dyn FnMut() -> bool) -> Result<(), Error> {
        let view = self.view.take().expect("a checkpoint runs once");
        let old_index_file = FileName::Index(self.manifest.index_file.number);
        let mut new_files = NewFiles::new(self.files.clone());
        self.manifest.index_file = match self.update {
            IndexUpdate::Append { after } => self.append_to_index_file(view, after)?,
            IndexUpdate::Rewrite { number } => self.write_new_index_file(view, number, &mut new_files)?,
        };

        self.manifest.commit(&mut new_files)?;

        self.outdated = Vec::new();
        if matches!(self.update, IndexUpdate::Rewrite { .. }) {
            self.obsolete.push(ObsoleteFile { name: old_index_file, mapping: None });
        }
        for ObsoleteFile { name, mapping } in self.obsolete.drain(..) {
            // Freeing a file's blocks can hold up the log's sync for milliseconds.
            pause();
            self.files.remove(name)?;
            drop(mapping);
        }
        Ok(())
    }

    fn append_to_index_file(&mut self, view: View, after: Revision) -> Result<IndexExtent, Error> {
        let mut writer = IndexWriter::append_to(&self.files, self.manifest.index_file)?;
        // Sorted versions load as one run. The sort is stable, so that a later record of a version stays later.
        self.outdated.sort_by(|left, right| left.id.cmp(&right.id));
        for version in self.outdated.iter().chain(view.index.changed_after(after)) {
            writer.add(version)?;
        }
        drop(view);
        writer.finish()
    }

    fn write_new_index_file(&self, view: View, number: u32, new_files: &mut NewFiles) -> Result<IndexExtent, Error> {
        new_files.add(FileName::Index(number));
        let mut writer = IndexWriter::create(&self.files, number)?;
        for version in view.versions() {
            writer.add(version)?;
        }
        drop(view);
        let extent = writer.finish()?;
        self.files.sync_directory()?;
        Ok(extent)
    }
}

impl Engine {
    pub(crate) fn is_checkpoint_due(&self) -> bool {
        self.checkpoints.is_requested
            || self.checkpoints.exceeds_limits(&self.options)
            || self.space.unused_segments(self.log.replay_from().segment).next().is_some()
    }

    /// Captures the applied state, with the caller's own `state`, for a checkpoint to save.
    pub(crate) fn begin_checkpoint(&mut self, state: Bytes) -> Checkpoint {
        self.assert_ready_for_checkpoint();
        self.free_unused_segments();
        let update = self.choose_index_update();
        let manifest = Manifest {
            salt: self.salt,
            identity: self.identity.clone(),
            state,
            hard_state: self.log.hard_state(),
            applied: self.applied(),
            revision: self.view.revision,
            compacted: self.view.compacted,
            index_file: self.checkpoints.index_file,
            log_base: self.log.base(),
            replay_from: self.log.replay_from(),
            log_end: self.log.end(),
            segments: self.space.listing(),
        };

        let checkpoints = &mut self.checkpoints;
        checkpoints.saving_revision = manifest.revision;
        checkpoints.applied_entries = 0;
        checkpoints.applied_bytes = 0;
        checkpoints.is_requested = false;
        Checkpoint {
            files: self.files.clone(),
            view: Some(self.view.clone()),
            manifest,
            update,
            outdated: std::mem::take(&mut checkpoints.outdated),
            obsolete: std::mem::take(&mut checkpoints.obsolete),
        }
    }

    /// A manifest that broke one of these rules would be refused at the next start, or would lose data there.
    fn assert_ready_for_checkpoint(&self) {
        self.log.assert_invariants();
        let Checkpoints { saved_revision, saving_revision, .. } = self.checkpoints;
        let View { revision, compacted, .. } = self.view;
        assert!(saving_revision == saved_revision, "the checkpoint of revision {saving_revision} is still in flight");
        assert!(saved_revision <= revision, "the revision has gone back from {saved_revision} to {revision}");
        assert!(compacted <= revision, "the store is compacted at {compacted}, past its revision {revision}");
    }

    /// Takes the unused segments out of the store. Their files stay until the manifest without them is durable.
    fn free_unused_segments(&mut self) {
        let unused: Vec<_> = self.space.unused_segments(self.log.replay_from().segment).collect();
        if unused.is_empty() {
            return;
        }
        debug_assert!(
            !self
                .view
                .index
                .versions_after(None)
                .any(|version| version.value.lies_in(|id| unused.contains(id))),
            "one of {unused:?} has no live bytes by the accounts, but the index refers to it"
        );
        for id in unused {
            self.space.remove_segment(id);
            self.log.forget_segment(id);
            let mapping = self.view.segments.remove(id);
            self.checkpoints.obsolete.push(ObsoleteFile { name: id.file_name(), mapping });
        }
    }

    fn choose_index_update(&self) -> IndexUpdate {
        let versions = self.space.version_count();
        let outdated = self.checkpoints.outdated.len() as u64;
        let records = self.checkpoints.index_file.records.saturating_add(outdated);
        let is_mostly_dead = records > 2 * versions + SPARE_RECORDS;
        // On a full disk a whole new file may never fit, and no segment is freed until some checkpoint does. There the
        // file is rewritten only if appending would write as much.
        let can_afford_rewrite = self.holds_reserve || versions <= outdated;
        if is_mostly_dead && can_afford_rewrite {
            IndexUpdate::Rewrite { number: self.file_numbers.allocate() }
        } else {
            IndexUpdate::Append { after: self.checkpoints.saved_revision }
        }
    }
}
