//! Checkpoints: the index's changes are appended to its file, and then a new manifest commits them.
//!
//! Invariants:
//! - A checkpoint holds only applied entries, and only synced entries are applied. So every address in it is durable.
//! - A segment's file is removed only after a manifest without it is durable.

use std::sync::Arc;

use bytes::Bytes;

use crate::disk::Mapping;
use crate::engine::Engine;
use crate::files::{Files, Name};
use crate::index::Version;
use crate::index::file::{Extent, IndexWriter};
use crate::manifest::Manifest;
use crate::values::Provisional;
use crate::view::View;
use crate::{Error, Revision};

/// The file is written anew once it holds this many more records than twice the versions.
const SPARE_RECORDS: u64 = 64;

/// What the next checkpoint has to know of the last.
#[derive(Default)]
pub(crate) struct Checkpoints {
    pub extent: Extent,
    /// The revision that the file is complete for, and that of the checkpoint in flight if there is one.
    pub saved: Revision,
    pub saving: Revision,
    /// Versions in the file that have changed in a way that the index does not show: moved, or gone.
    pub touched: Vec<Version>,
    /// Files that the next manifest leaves out. Unmapping one is slow too, so the mapping goes with it.
    pub obsolete: Vec<(Name, Option<Arc<dyn Mapping>>)>,
    /// Applied since the last checkpoint began.
    pub entries: u64,
    pub bytes: u64,
    pub wanted: bool,
}

impl Checkpoints {
    pub fn new(extent: Extent, revision: Revision) -> Self {
        Self { extent, saved: revision, saving: revision, ..Self::default() }
    }

    /// The file may call this version current. What ended it may be swept too, and the key would then come back.
    pub fn swept(&mut self, version: Version) {
        if version.mod_revision() <= self.saving && version.until > self.saved {
            self.touched.push(version);
        }
    }

    pub fn moved(&mut self, version: Version) {
        if version.mod_revision() <= self.saved {
            self.touched.push(version);
        }
    }
}

pub(crate) struct Checkpoint {
    files: Files,
    /// Let go once its records are written: while it is held, every leaf that a write changes exists twice.
    view: Option<View>,
    manifest: Manifest,
    saved: Revision,
    /// The number of a new index file, to be written whole.
    rewrite: Option<u32>,
    touched: Vec<Version>,
    obsolete: Vec<(Name, Option<Arc<dyn Mapping>>)>,
}

impl Checkpoint {
    pub fn run(&mut self, pause: &mut dyn FnMut() -> bool) -> Result<(), Error> {
        let files = &self.files;
        let view = self.view.take().expect("a checkpoint runs once");
        let mut made = Provisional::new(files.clone());
        let old = self.manifest.index;
        let mut writer;
        if let Some(number) = self.rewrite {
            made.names.push(Name::Index(number));
            writer = IndexWriter::create(files, number)?;
            view.versions().try_for_each(|version| writer.add(version))?;
        } else {
            writer = IndexWriter::extend(files, old)?;
            // In order, they load as one stretch. Stable, so that a later record of a version stays later.
            self.touched.sort_by(|a, b| a.stamp.cmp(&b.stamp));
            let changed = view.index.changed_after(self.saved);
            self.touched.iter().chain(changed).try_for_each(|version| writer.add(version))?;
        }
        drop(view);
        self.manifest.index = writer.finish()?;
        if self.rewrite.is_some() {
            files.sync()?;
        }
        self.manifest.commit(&mut made)?;
        self.touched = Vec::new();
        self.obsolete.extend(self.rewrite.map(|_| (Name::Index(old.number), None)));
        for (name, mapping) in self.obsolete.drain(..) {
            // Freeing a file's blocks can hold up the log's sync for milliseconds.
            pause();
            files.remove(name)?;
            drop(mapping);
        }
        Ok(())
    }
}

impl Engine {
    pub(crate) fn is_checkpoint_due(&self) -> bool {
        self.checkpoints.wanted
            || self.checkpoints.entries >= self.options.checkpoint_entries
            || self.checkpoints.bytes >= self.options.checkpoint_bytes
            || self.space.unused(self.log.replay_from().segment).next().is_some()
    }

    pub(crate) fn begin_checkpoint(&mut self, state: Bytes) -> Checkpoint {
        for id in self.space.unused(self.log.replay_from().segment).collect::<Vec<_>>() {
            self.space.segments.remove(&id);
            self.log.forget_segment(id);
            self.checkpoints.obsolete.push((id.name(), self.view.segments.remove(id)));
        }
        let manifest = Manifest {
            salt: self.salt,
            identity: self.identity.clone(),
            state,
            hard_state: self.log.hard_state(),
            applied: self.applied,
            revision: self.view.revision,
            compacted: self.view.compacted,
            index: self.checkpoints.extent,
            log_base: self.log.base(),
            replay_from: self.log.replay_from(),
            log_end: self.log.end(),
            segments: self.space.listing(),
        };
        let checkpoints = &mut self.checkpoints;
        (checkpoints.saving, checkpoints.entries, checkpoints.bytes, checkpoints.wanted) =
            (manifest.revision, 0, 0, false);
        let records = checkpoints.extent.records + checkpoints.touched.len() as u64;
        let outgrown = records > 2 * self.space.versions + SPARE_RECORDS;
        // On a full disk a whole new file may never fit, and no segment is freed until some checkpoint does.
        let affordable = self.reserve_held || self.space.versions <= checkpoints.touched.len() as u64;
        Checkpoint {
            files: self.view.segments.files.clone(),
            view: Some(self.view.clone()),
            manifest,
            saved: checkpoints.saved,
            rewrite: (outgrown && affordable).then(|| self.numbers.next()),
            touched: std::mem::take(&mut checkpoints.touched),
            obsolete: std::mem::take(&mut checkpoints.obsolete),
        }
    }

    pub(crate) fn end_checkpoint(&mut self, mut checkpoint: Checkpoint, committed: bool) {
        let checkpoints = &mut self.checkpoints;
        if committed {
            (checkpoints.extent, checkpoints.saved) = (checkpoint.manifest.index, checkpoints.saving);
        } else {
            (checkpoints.saving, checkpoints.wanted) = (checkpoints.saved, true);
            checkpoint.touched.append(&mut checkpoints.touched);
            checkpoints.touched = checkpoint.touched;
            checkpoints.obsolete.append(&mut checkpoint.obsolete);
        }
    }
}
