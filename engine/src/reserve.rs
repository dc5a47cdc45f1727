//! The reserve: a file of unused space that is removed when the disk fills.
//!
//! Making room takes room. Deletes and the compaction are entries of the log, and a checkpoint and defragmentation
//! write new files before they remove old ones. The reserve pays for those. While it is not held, the disk counts as
//! full, and the owner refuses writes that add data.

use crate::Error;
use crate::engine::Engine;
use crate::files::{FileName, Files};
use crate::new_files::NewFiles;

/// Makes a reserve of `bytes`, but only if that leaves a quarter as much again for ordinary writes.
pub(crate) fn claim(files: &Files, bytes: u64) -> Result<(), Error> {
    if files.available_bytes()? < bytes + bytes / 4 {
        return Err(Error::DiskFull { path: files.path(FileName::Reserve) });
    }
    let mut new_files = NewFiles::new(files.clone());
    new_files.add(FileName::Reserve);
    files.create(FileName::Reserve)?.allocate(0..bytes)?;
    new_files.keep();
    Ok(())
}

impl Engine {
    /// Removes the reserve if it is held, and returns whether that made room.
    pub(crate) fn release_reserve(&mut self) -> Result<bool, Error> {
        // The file may exist without being held, while a task is claiming it. It then belongs to that task.
        if !self.holds_reserve {
            return Ok(false);
        }
        self.files.remove(FileName::Reserve)?;
        self.holds_reserve = false;
        Ok(true)
    }
}
