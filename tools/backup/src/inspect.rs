//! Checks a stopped member's files, and says what they hold.

use std::path::Path;
use std::sync::Arc;

use keelson_engine::Inspection;
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_member::Identity;
use keelson_member::state::SavedState;
use prost::Message;

use crate::error::WithPath;
use crate::{Cause, Result};

/// What a data directory holds.
pub struct Inspected {
    /// The keys and the log. `hard_state`, `last` and `torn` describe the end of the log, and all the rest is as of the
    /// last checkpoint.
    pub files: Inspection,
    /// Whose directory it is.
    pub identity: Identity,
    /// The members, alarms, leases and users, as of the last checkpoint.
    pub state: SavedState,
}

/// Checks every checksum in a data directory, and changes nothing. It refuses a directory that is in use.
pub fn inspect(directory: &Path) -> Result<Inspected> {
    // This check comes first, because locking would create a directory that is missing.
    if !directory.metadata().with_path(directory)?.is_dir() {
        return Err(Cause::NotDataDirectory.at(directory));
    }
    let disk = Arc::new(Directory::lock(directory, WriteMethod::Pwrite)?);
    let files = keelson_engine::inspect(disk)?.ok_or_else(|| Cause::NoStore.at(directory))?;

    let malformed = |_| Cause::MalformedManifest.at(directory);
    let identity = Identity::decode(files.identity.clone()).map_err(malformed)?;
    let state = SavedState::decode(files.state.clone()).map_err(malformed)?;
    Ok(Inspected { files, identity, state })
}
