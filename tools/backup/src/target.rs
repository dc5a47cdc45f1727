//! The directory that a restore fills.
//!
//! A new one is built under another name and renamed. One that exists may be a mount point, or have an owner and a
//! mode that must stay, so it is filled in place. There the manifest, written last, is what makes a store, and a
//! member refuses to start on values without one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelson_engine::disk::{Directory, Disk, WriteMethod};

use crate::{Result, failed, parent, unusable};

pub struct Target {
    pub disk: Arc<Directory>,
    path: PathBuf,
    /// Whether `disk` has yet to take the name `path`. It is removed if it never does.
    provisional: bool,
}

impl Target {
    /// `unique` tells this restore from any other.
    pub fn claim(path: &Path, unique: u64) -> Result<Self> {
        let provisional = match path.symlink_metadata() {
            Ok(_) if path.is_dir() => false,
            Ok(_) => return Err(unusable(path, "it exists, and is not a directory")),
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            Err(error) => return Err(unusable(path, error)),
        };
        let place = if provisional {
            parent(path).join(format!(".keelctl-{unique:016x}.part"))
        } else {
            path.into()
        };
        let disk = Arc::new(Directory::lock(&place, WriteMethod::Pwrite)?);
        let target = Self { disk, path: path.into(), provisional };

        let mut names = target.disk.list().map_err(failed(path))?;
        names.retain(|name| name != "lost+found/");
        if let Some(name) = names.iter().filter(|name| !is_leftover(name)).min() {
            return Err(unusable(path, format!("the directory is not empty: it holds {name:?}. Nothing was changed")));
        }
        names.iter().try_for_each(|name| target.disk.remove(name)).map_err(failed(path))?;
        Ok(target)
    }

    pub fn finish(mut self) -> Result {
        if self.provisional {
            fs::rename(self.disk.path(), &self.path).map_err(failed(&self.path))?;
            self.provisional = false;
            File::open(parent(&self.path))
                .and_then(|parent| parent.sync_all())
                .map_err(failed(&self.path))?;
        }
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.provisional {
            // Something has failed already, and that is the error to report.
            let _ = fs::remove_dir_all(self.disk.path());
        }
    }
}

/// Whether a restore that was killed may have left this file. Every store has others too.
fn is_leftover(name: &str) -> bool {
    match name.split_once('-') {
        Some(("values" | "index", number)) => number.len() == 10 && number.bytes().all(|byte| byte.is_ascii_digit()),
        _ => name == "manifest.new" || name == "member",
    }
}
