//! The directory that a restore fills. A restore that fails or is killed must not leave something that passes for a
//! store.
//!
//! A new directory is built under a temporary name, and renamed at the end. A directory that exists may be a mount
//! point, or have an owner and a mode that must stay, so it is filled in place. That is safe too, because the manifest
//! is written last, and a member refuses to start on values without a manifest.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelson_engine::disk::{Directory, Disk, WriteMethod};

use crate::error::WithPath;
use crate::{Cause, Result, directory_of};

/// The number of digits in the names of the engine's numbered files.
const FILE_NUMBER_DIGITS: usize = 10;

/// An empty directory that is locked for a restore.
pub(crate) struct Target {
    pub disk: Arc<Directory>,
    /// Where the user wants the directory.
    path: PathBuf,
    /// Whether `disk` is still under its temporary name. If so, dropping the target removes it.
    is_temporary: bool,
}

impl Target {
    /// Locks the directory, or a temporary one beside it, and removes what a killed restore has left there. `unique`
    /// must differ from that of any other restore.
    pub fn claim(path: &Path, unique: u64) -> Result<Self> {
        let is_temporary = match path.symlink_metadata() {
            Ok(_) if path.is_dir() => false,
            Ok(_) => return Err(Cause::TargetNotDirectory.at(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            Err(error) => return Err(Cause::Io(error).at(path)),
        };
        let working_path = if is_temporary {
            directory_of(path).join(format!(".keelctl-{unique:016x}.part"))
        } else {
            path.into()
        };
        let disk = Arc::new(Directory::lock(&working_path, WriteMethod::Pwrite)?);

        let target = Self { disk, path: path.into(), is_temporary };
        target.remove_leftovers().with_path(path)?;
        Ok(target)
    }

    /// Empties the directory, but only if everything in it may have been left by a restore.
    fn remove_leftovers(&self) -> Result<(), Cause> {
        let mut names = self.disk.list()?;
        // A new file system has this directory at its root.
        names.retain(|name| name != "lost+found/");
        if let Some(name) = names.iter().filter(|name| !is_leftover(name)).min() {
            return Err(Cause::TargetNotEmpty(name.clone()));
        }
        for name in &names {
            self.disk.remove(name)?;
        }
        Ok(())
    }

    /// Gives a new directory its real name, durably.
    pub fn finish(mut self) -> Result {
        if self.is_temporary {
            fs::rename(self.disk.path(), &self.path).with_path(&self.path)?;
            self.is_temporary = false;
            let parent = File::open(directory_of(&self.path)).with_path(&self.path)?;
            parent.sync_all().with_path(&self.path)?;
        }
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.is_temporary {
            // Something has failed already, and that is the error to report.
            let _ = fs::remove_dir_all(self.disk.path());
        }
    }
}

/// Whether a restore that was killed may have left this file. Every complete store has other files too.
fn is_leftover(name: &str) -> bool {
    match name.split_once('-') {
        Some(("values" | "index", number)) => {
            number.len() == FILE_NUMBER_DIGITS && number.bytes().all(|byte| byte.is_ascii_digit())
        }
        _ => name == "manifest.new" || name == "member",
    }
}
