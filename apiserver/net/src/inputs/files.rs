//! Files that an administrator supplies, some of which may change while the server runs.

use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

/// How often to call [`Watched::refresh`].
pub const REFRESH_PERIOD: Duration = Duration::from_millis(500);

/// A file's content, without a byte order mark.
pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(|error| about(path, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

pub fn about(path: &Path, cause: impl Display) -> String {
    format!("{}: {cause}", path.display())
}

/// A value made from files, and made again once they have changed. A change that cannot be used is logged and ignored.
pub struct Watched<T> {
    paths: Vec<PathBuf>,
    current: ArcSwap<T>,
    progress: Mutex<Progress>,
}

/// Digests of the files' contents. `None` stands for files that cannot be read.
struct Progress {
    last_seen: Option<u64>,
    last_tried: Option<u64>,
}

impl<T> Watched<T> {
    /// `make` is given the contents of `paths`.
    pub fn new(paths: Vec<PathBuf>, make: impl FnOnce(&[Vec<u8>]) -> Result<T, String>) -> Result<Self, String> {
        let contents = read_all(&paths)?;
        let seen = Some(digest(&contents));
        let progress = Mutex::new(Progress { last_seen: seen, last_tried: seen });
        Ok(Self { current: ArcSwap::from_pointee(make(&contents)?), paths, progress })
    }

    pub fn get(&self) -> Guard<Arc<T>> {
        self.current.load()
    }

    /// Whether there is a new value. A change counts once two calls in a row have seen it, so that files are not taken
    /// while they are being written.
    pub fn refresh(&self, make: impl FnOnce(&[Vec<u8>]) -> Result<T, String>) -> bool {
        let mut progress = self.progress.lock();
        let contents = read_all(&self.paths);
        let seen = contents.as_deref().ok().map(digest);
        if std::mem::replace(&mut progress.last_seen, seen) != seen || progress.last_tried == seen {
            return false;
        }
        progress.last_tried = seen;
        let made = contents.and_then(|contents| make(&contents)).map(|value| self.current.store(Arc::new(value)));
        match &made {
            Ok(()) => tracing::info!(files = ?self.paths, "reloaded"),
            Err(cause) => tracing::warn!(cause, "cannot reload; the previous content stays in use"),
        }
        made.is_ok()
    }
}

fn digest(contents: &[Vec<u8>]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(contents)
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>, String> {
    paths.iter().map(|path| read(path)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_settled_and_usable_change_is_taken() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let number = |contents: &[Vec<u8>]| serde_json::from_slice::<u8>(&contents[0]).map_err(|why| why.to_string());
        std::fs::write(&file, "\u{feff}1").unwrap();
        let watched = Watched::new(vec![file.path().into()], number).unwrap();
        for (content, expected) in [("2", 1), ("23", 1), ("23", 23), ("x", 23), ("x", 23), ("4", 23), ("4", 4)] {
            std::fs::write(&file, content).unwrap();
            watched.refresh(number);
            assert_eq!(**watched.get(), expected, "{content}");
        }
        drop(file);
        assert!(!watched.refresh(number) && !watched.refresh(number) && **watched.get() == 4);
    }
}
