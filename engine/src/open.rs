//! Opens a data directory: loads the last checkpoint, and reads the log after it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelson_raft::{HardState, LogId};

use crate::Error;
use crate::checkpoint::Checkpoints;
use crate::defrag::Defrag;
use crate::disk::Disk;
use crate::engine::{Engine, Options, Retry};
use crate::files::{Files, Mapped, Name};
use crate::index::{self, KeyIndex};
use crate::log::{self, Recovered};
use crate::manifest::Manifest;
use crate::segment::{SegmentId, Segments};
use crate::space::{Space, Usage};
use crate::tasks::claim_reserve;
use crate::values::Numbers;
use crate::view::{ScrubCursor, View};

pub(crate) const SHARED_PLACE: &str = "two changes have the same place in one revision";

pub struct Opened {
    /// As of the last checkpoint. The caller applies the committed entries that follow.
    pub engine: Engine,
    pub state: Bytes,
    /// Whether a half-written batch was dropped from the end of the log. It was never acknowledged.
    pub torn: bool,
}

impl Engine {
    /// Gives `None` for a directory that holds no store yet; `Staging::create` makes one.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<Option<Opened>, Error> {
        let files = Files(disk);
        let names = files.list()?;
        let Some((mut opened, last_batch)) = load(&files, &names, options)? else {
            return Ok(None);
        };
        let engine = &mut opened.engine;

        // What was just read may be only in the cache: the process may have died before a sync, or after one that
        // failed and left its pages marked clean. Writing the last batch again makes this sync cover it.
        if !last_batch.is_empty() {
            let id = SegmentId::log(engine.log.end().segment);
            let batch = engine.view.segments.read(id, last_batch.clone())?.to_vec();
            let mut file = files.open(id.name())?;
            file.write(last_batch.start as u64, &batch)?;
            file.sync()?;
        }
        if !names.contains(&Name::EtcdGuard) {
            match files.create(Name::EtcdGuard) {
                // The member must start on a full disk. A later start makes the file.
                Ok(_) | Err(Error::DiskFull { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        files.sync()?;

        let reserve_bytes = engine.options.reserve_bytes;
        for name in names {
            let kept = match name {
                Name::Manifest | Name::EtcdGuard => true,
                Name::Index(number) => number == engine.checkpoints.extent.number,
                Name::Log(number) => engine.space.segments.contains_key(&SegmentId::log(number)),
                Name::Values(number) => engine.space.segments.contains_key(&SegmentId::values(number)),
                Name::Reserve => files.open(name)?.size()? == reserve_bytes,
                Name::NewManifest | Name::NewLog => false,
            };
            engine.reserve_held |= kept && name == Name::Reserve;
            if !kept {
                files.remove(name)?;
            }
        }
        if !engine.reserve_held {
            engine.reserve_held = match claim_reserve(&files, reserve_bytes) {
                Err(Error::DiskFull { .. }) => false,
                result => result.map(|()| true)?,
            };
        }
        Ok(Some(opened))
    }
}

/// Reads the directory and changes nothing. Also gives where the last batch lies.
fn load(files: &Files, names: &[Name], options: Options) -> Result<Option<(Opened, Range<usize>)>, Error> {
    if !names.iter().any(|name| name.follows_creation()) {
        if names.iter().any(|name| matches!(name, Name::Values(_))) {
            return Err(files.damaged(Name::Manifest, 0, "the file is missing, as after an interrupted restore"));
        }
        return Ok(None);
    }
    let manifest = Manifest::read(files)?;
    let mut newest_log = 0;
    let mut highest = 0;
    for name in names {
        match *name {
            Name::Log(number) => newest_log = newest_log.max(number),
            Name::Index(number) | Name::Values(number) => highest = highest.max(number),
            _ => {}
        }
    }
    let Recovered { log, segments, last_batch, torn } =
        log::recover(files, &manifest, newest_log, options.segment_bytes)?;
    let (view, space) = load_view(files, &manifest, segments)?;
    let engine = Engine {
        options,
        salt: manifest.salt,
        identity: manifest.identity,
        numbers: Numbers::after(highest),
        log,
        applied: manifest.applied,
        view,
        space,
        checkpoints: Checkpoints::new(manifest.index, manifest.revision),
        defrag: Defrag::default(),
        extra_log_bytes: None,
        sweeping: false,
        task_running: false,
        reserve_held: false,
        retry: Retry::default(),
    };
    Ok(Some((Opened { engine, state: manifest.state, torn }, last_batch)))
}

/// Builds the index that a manifest describes, over its segments and those `mapped` already.
pub(crate) fn load_view(
    files: &Files,
    manifest: &Manifest,
    mapped: Vec<(SegmentId, Mapped)>,
) -> Result<(View, Space), Error> {
    let mut segments = Segments::new(files.clone());
    let mut space = Space::default();
    let mut add = |space: &mut Space, id, mapped: Mapped| {
        space.segments.insert(id, Usage { size: mapped.size as u64, ..Usage::default() });
        segments.insert(id, mapped.mapping);
    };
    mapped.into_iter().for_each(|(id, mapped)| add(&mut space, id, mapped));
    for listed in &manifest.segments {
        let id = SegmentId(listed.id);
        if !space.segments.contains_key(&id) {
            add(&mut space, id, files.map(id.name())?);
        }
        space.segments.entry(id).and_modify(|usage| usage.dropped = listed.dropped);
    }
    let revision = manifest.revision;
    let compacted = manifest.compacted;
    let index = index::load::load(files, manifest.index, compacted, |versions| KeyIndex::new(versions, compacted))?
        .ok_or_else(|| files.damaged(Name::Index(manifest.index.number), 0, SHARED_PLACE))?;
    for version in index.versions(None) {
        let value = version.value;
        let size = space.segments.get(&value.segment).map_or(0, |usage| usage.size);
        if value.len > 0 && u64::from(value.offset) + u64::from(value.len) > size {
            return Err(files.damaged(value.segment.name(), size as usize, "the file is missing or cut short"));
        }
        if version.mod_revision() > manifest.revision || (version.until > manifest.revision && !version.is_current()) {
            return Err(files.damaged(Name::Index(manifest.index.number), 0, "it is ahead of the manifest"));
        }
        space.add(version.accounted_bytes(), value);
    }
    Ok((View { index, segments, revision, compacted, swept: compacted }, space))
}

/// What a stopped member's files hold, as of their last checkpoint.
pub struct Inspection {
    pub identity: Bytes,
    pub state: Bytes,
    pub hard_state: HardState,
    pub applied: LogId,
    pub last: LogId,
    pub view: View,
    pub segments: usize,
    pub size: u64,
    pub size_in_use: u64,
    pub torn: bool,
}

/// Checks every checksum that a start or a read could meet, and changes nothing.
pub fn inspect(disk: Arc<dyn Disk>) -> Result<Option<Inspection>, Error> {
    let files = Files(disk);
    let Some((Opened { engine, state, torn }, _)) = load(&files, &files.list()?, Options::default())? else {
        return Ok(None);
    };
    engine.view.scrub(ScrubCursor::default(), u64::MAX)?;
    Ok(Some(Inspection {
        state,
        hard_state: engine.log.hard_state(),
        applied: engine.applied,
        last: engine.log.last(),
        segments: engine.space.segments.len(),
        size: engine.size(),
        size_in_use: engine.size_in_use(),
        torn,
        identity: engine.identity,
        view: engine.view,
    }))
}
