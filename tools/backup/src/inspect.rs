//! Checks a stopped member's files, and says what they hold.

use std::path::Path;
use std::sync::Arc;

use keelson_engine::Inspection;
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_member::Identity;
use keelson_member::state::SavedState;
use prost::Message;

use crate::{Result, failed, unusable};

/// All but `files.hard_state`, `files.last` and `files.torn` is as of the last checkpoint.
pub struct Inspected {
    pub files: Inspection,
    pub identity: Identity,
    pub state: SavedState,
}

/// Changes nothing, and refuses a directory that is in use.
pub fn inspect(directory: &Path) -> Result<Inspected> {
    // Locking would make a directory that is missing.
    if !directory.metadata().map_err(failed(directory))?.is_dir() {
        return Err(unusable(directory, "it is not a directory. For a snapshot, use `snapshot verify`"));
    }
    let files = keelson_engine::inspect(Arc::new(Directory::lock(directory, WriteMethod::Pwrite)?))?;
    let files = files.ok_or_else(|| unusable(directory, "the directory holds no store"))?;
    let senseless = |_| unusable(directory, "the manifest's description of the member makes no sense");
    let identity = Identity::decode(files.identity.clone()).map_err(senseless)?;
    let state = SavedState::decode(files.state.clone()).map_err(senseless)?;
    Ok(Inspected { files, identity, state })
}
