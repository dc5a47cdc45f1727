//! Opens a data directory: loads the last checkpoint, and recovers the log after it.
//!
//! All reading and checking comes first, so a start that is refused has changed nothing. Only then is what was read
//! made durable, and are the files of interrupted work removed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelson_raft::{HardState, LogId};

use crate::checkpoint::Checkpoints;
use crate::defrag::Defrag;
use crate::disk::Disk;
use crate::engine::{Backoff, Engine, Options};
use crate::files::{FileName, Files, MappedFile};
use crate::index::{self, Version};
use crate::manifest::Manifest;
use crate::new_files::FileNumbers;
use crate::segment::{SegmentId, Segments};
use crate::space::{Space, Usage};
use crate::view::{ScrubCursor, View};
use crate::{Damage, Error, log, reserve};

/// New files are numbered on from the highest in the directory, and a [`SegmentId`] has 31 bits for the number. Past
/// those a new segment would get the id of an old one, so a start leaves a wide margin.
const MAX_FILE_NUMBER: u32 = 2_000_000_000;

/// What [`Engine::open`] found.
pub struct Opened {
    /// The engine as of the last checkpoint. The caller applies the committed entries that follow.
    pub engine: Engine,
    /// The caller's own state, as it was given to that checkpoint.
    pub state: Bytes,
    /// Whether a half-written batch was dropped from the end of the log. It was never acknowledged.
    pub torn: bool,
}

impl Engine {
    /// Opens the store on `disk`. It gives `None` if there is none yet; [`Staging::create`](crate::Staging::create)
    /// makes one.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<Option<Opened>, Error> {
        let files = Files::new(disk);
        let names = files.list()?;
        let Some(Loaded { mut opened, last_batch }) = load(&files, &names, options)? else {
            return Ok(None);
        };
        let engine = &mut opened.engine;

        engine.rewrite_last_batch(last_batch)?;
        if !names.contains(&FileName::EtcdGuard) {
            match files.create(FileName::EtcdGuard) {
                // The member must be able to start on a full disk. A later start makes the file.
                Ok(_) | Err(Error::DiskFull { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        // The manifest's own rename may not be durable yet, and nothing may be removed until it is.
        files.sync_directory()?;

        for name in names {
            if !engine.needs_file(name)? {
                files.remove(name)?;
            } else if name == FileName::Reserve {
                engine.holds_reserve = true;
            }
        }
        if !engine.holds_reserve {
            match reserve::claim(&files, engine.options.reserve_bytes) {
                Ok(()) => engine.holds_reserve = true,
                Err(Error::DiskFull { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(opened))
    }

    /// Makes the log's last batch durable.
    ///
    /// What recovery read may be only in the page cache. The process may have died before the sync, or after a sync
    /// that failed and left the pages marked as clean. Writing the batch again makes a new sync cover it.
    fn rewrite_last_batch(&self, range: Range<usize>) -> Result<(), Error> {
        if range.is_empty() {
            return Ok(());
        }
        let id = self.log.newest_segment_id();
        let offset = range.start as u64;
        // The bytes are copied out of the mapping, since they are written over themselves.
        let batch = self.view.segments.read(id, range)?.to_vec();
        let mut file = self.files.open(id.file_name())?;
        file.write(offset, &batch)?;
        file.sync()
    }

    /// Whether a file belongs to the store as it was loaded. Any other is left over from interrupted work.
    fn needs_file(&self, name: FileName) -> Result<bool, Error> {
        Ok(match name {
            FileName::Manifest | FileName::EtcdGuard => true,
            FileName::Index(number) => number == self.checkpoints.index_file.number,
            FileName::Log(number) => self.space.segments.contains_key(&SegmentId::log(number)),
            FileName::Values(number) => self.space.segments.contains_key(&SegmentId::values(number)),
            FileName::Reserve => self.files.open(name)?.size()? == self.options.reserve_bytes,
            FileName::NewManifest | FileName::NewLog => false,
        })
    }
}

/// A store that has been read, but not yet made ready for writing.
struct Loaded {
    opened: Opened,
    /// Where the last good batch lies in the log's newest segment. It is empty if that segment has none to replay.
    last_batch: Range<usize>,
}

/// Reads and checks the directory, whose files are `names`. It changes nothing.
fn load(files: &Files, names: &[FileName], options: Options) -> Result<Option<Loaded>, Error> {
    if !names.iter().any(|name| name.implies_store()) {
        // Starting as an empty store would hide from the operator that the restore did not finish.
        if names.iter().any(|name| matches!(name, FileName::Values(_))) {
            return Err(files.damaged(FileName::Manifest, 0, Damage::InterruptedRestore));
        }
        return Ok(None);
    }

    let mut newest_log_segment = 0;
    let mut highest_file_number = 0;
    for name in names {
        match *name {
            FileName::Log(number) | FileName::Index(number) | FileName::Values(number) if number > MAX_FILE_NUMBER => {
                return Err(files.damaged(*name, 0, Damage::FileNumberTooHigh));
            }
            FileName::Log(number) => newest_log_segment = newest_log_segment.max(number),
            FileName::Index(number) | FileName::Values(number) => highest_file_number = highest_file_number.max(number),
            _ => {}
        }
    }

    let manifest = Manifest::read(files)?;
    let recovered = log::recover(files, &manifest, newest_log_segment, options.segment_bytes)?;
    let (view, space) = load_checkpoint(files, &manifest, recovered.segments)?;
    let checkpoints = Checkpoints::new(&manifest);
    let engine = Engine {
        options,
        files: files.clone(),
        file_numbers: FileNumbers::after(highest_file_number),
        salt: manifest.salt,
        identity: manifest.identity,
        log: recovered.log,
        view,
        space,
        checkpoints,
        defrag: Defrag::default(),
        extra_log_bytes: None,
        is_sweeping: false,
        is_task_running: false,
        holds_reserve: false,
        backoff: Backoff::default(),
    };
    let opened = Opened { engine, state: manifest.state, torn: recovered.torn };
    Ok(Some(Loaded { opened, last_batch: recovered.last_batch }))
}

/// Builds the view that a manifest describes, and its accounts.
///
/// `log_segments` are those that recovery has mapped already. They may be newer than any that the manifest lists.
pub(crate) fn load_checkpoint(
    files: &Files,
    manifest: &Manifest,
    log_segments: Vec<(SegmentId, MappedFile)>,
) -> Result<(View, Space), Error> {
    let mut segments = Segments::new(files.clone());
    let mut space = Space::default();
    for (id, file) in log_segments {
        space.segments.insert(id, Usage::unreferenced(file.size as u64));
        segments.insert(id, file.mapping);
    }
    for listed in &manifest.segments {
        let id = SegmentId(listed.id);
        if let Some(usage) = space.segments.get_mut(&id) {
            usage.dropped = listed.dropped;
            continue;
        }
        let file = files.map(id.file_name())?;
        space.segments.insert(id, Usage { size: file.size as u64, live: 0, dropped: listed.dropped });
        segments.insert(id, file.mapping);
    }

    let index = index::load(files, manifest.index_file, manifest.compacted)?;
    for version in index.versions_after(None) {
        check_loaded_version(version, files, manifest, &space)?;
        space.add_version(version.accounted_bytes(), version.value);
    }

    // Loading leaves out every compacted version, so there is nothing to sweep.
    let Manifest { revision, compacted, .. } = *manifest;
    Ok((View { index, segments, revision, compacted, sweep_revision: compacted }, space))
}

/// Checks a version of the index file against the other files. The assertions of the running engine rely on this.
fn check_loaded_version(version: &Version, files: &Files, manifest: &Manifest, space: &Space) -> Result<(), Error> {
    let value = version.value;
    let segment_size = space.segments.get(&value.segment).map_or(0, |usage| usage.size);
    if !value.is_empty() && u64::from(value.offset) + u64::from(value.len) > segment_size {
        return Err(files.damaged(value.segment.file_name(), segment_size as usize, Damage::ValueMissing));
    }

    let begins_later = version.mod_revision() > manifest.revision;
    let ends_later = !version.is_current() && version.until > manifest.revision;
    if begins_later || ends_later {
        return Err(files.damaged(FileName::Index(manifest.index_file.number), 0, Damage::IndexAheadOfManifest));
    }
    Ok(())
}

/// What a stopped member's files hold. All but `hard_state`, `last` and `torn` is as of their last checkpoint.
pub struct Inspection {
    /// The caller's description of the member, from when the directory was made.
    pub identity: Bytes,
    /// The caller's own state as of `applied`.
    pub state: Bytes,
    /// The newest term, vote and commit index in the log.
    pub hard_state: HardState,
    /// The last entry that the checkpoint covers.
    pub applied: LogId,
    /// The last entry of the log, committed or not.
    pub last: LogId,
    /// The keys as of `applied`.
    pub view: View,
    /// How many log segments and value segments the store uses.
    pub segments: usize,
    /// See [`Engine::size`].
    pub size: u64,
    /// See [`Engine::size_in_use`].
    pub size_in_use: u64,
    /// Whether the log ends with a half-written batch, which the next start will drop.
    pub torn: bool,
}

/// Checks every checksum that a start or a read could meet, and changes nothing. It gives `None` if the directory holds
/// no store.
pub fn inspect(disk: Arc<dyn Disk>) -> Result<Option<Inspection>, Error> {
    let files = Files::new(disk);
    let names = files.list()?;
    let Some(loaded) = load(&files, &names, Options::default())? else {
        return Ok(None);
    };
    let Opened { engine, state, torn } = loaded.opened;
    engine.view.scrub(ScrubCursor::default(), u64::MAX)?;

    Ok(Some(Inspection {
        state,
        hard_state: engine.log.hard_state(),
        applied: engine.applied(),
        last: engine.log.last(),
        segments: engine.space.segments.len(),
        size: engine.size(),
        size_in_use: engine.size_in_use(),
        torn,
        identity: engine.identity,
        view: engine.view,
    }))
}
