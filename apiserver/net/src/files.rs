//! Files that an administrator supplies, some of which may change while the server runs.
//!
//! Changes are found by reading the files again and again. That works however a file is replaced: in place, by a
//! rename, or by the swap of symbolic links with which the kubelet updates a volume.

use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

/// How often the owner of a [`Reloadable`] should call [`Reloadable::refresh`].
pub const REFRESH_PERIOD: Duration = Duration::from_millis(500);

/// An error together with the file that it is about. It reads `PATH: CAUSE`.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError<Cause> {
    /// The file, as the administrator named it.
    pub path: PathBuf,
    /// What is wrong with the file.
    pub cause: Cause,
}

impl<Cause> FileError<Cause> {
    /// Attributes `cause` to the file at `path`.
    pub fn new(path: &Path, cause: impl Into<Cause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }
}

/// A file cannot be read at all.
pub type ReadError = FileError<io::Error>;

/// Reads a whole file, without any byte order mark at its start.
pub fn read(path: &Path) -> Result<Vec<u8>, ReadError> {
    let bytes = std::fs::read(path).map_err(|error| ReadError::new(path, error))?;
    Ok(keelson_text::strip_byte_order_mark(&bytes).to_vec())
}

/// A value that is built from files, and built again when they change.
///
/// It always holds a usable value: a change that cannot be used is logged and ignored.
pub struct Reloadable<T> {
    paths: Vec<PathBuf>,
    current: ArcSwap<T>,
    digests: Mutex<Digests>,
}

/// Digests of the files' contents. `None` means that a file could not be read.
struct Digests {
    /// What the latest refresh found.
    last_seen: Option<u64>,
    /// What a value was last built from, whether or not that succeeded. A broken file is thus reported only once.
    last_tried: Option<u64>,
}

impl<T> Reloadable<T> {
    /// Builds the first value. `build` is given the contents of `paths`, in the same order.
    pub fn new<E: From<ReadError>>(
        paths: Vec<PathBuf>,
        build: impl FnOnce(&[Vec<u8>]) -> Result<T, E>,
    ) -> Result<Self, E> {
        let contents = read_all(&paths)?;
        let current = ArcSwap::from_pointee(build(&contents)?);
        let seen = Some(digest(&contents));
        let digests = Mutex::new(Digests { last_seen: seen, last_tried: seen });
        Ok(Self { paths, current, digests })
    }

    /// The latest usable value. This takes no lock.
    pub fn get(&self) -> Guard<Arc<T>> {
        self.current.load()
    }

    /// Reads the files again, and returns whether that gave a new value.
    ///
    /// A change counts only once two calls in a row have seen it, so that a half-written file is not used.
    pub fn refresh<E: From<ReadError> + Display>(&self, build: impl FnOnce(&[Vec<u8>]) -> Result<T, E>) -> bool {
        let mut digests = self.digests.lock();
        let contents = read_all(&self.paths);
        let seen = contents.as_deref().ok().map(digest);
        let has_settled = digests.last_seen == seen;
        digests.last_seen = seen;
        if !has_settled || digests.last_tried == seen {
            return false;
        }
        digests.last_tried = seen;

        match contents.map_err(E::from).and_then(|contents| build(&contents)) {
            Ok(value) => {
                self.current.store(Arc::new(value));
                tracing::info!(files = ?self.paths, "reloaded");
                true
            }
            Err(error) => {
                tracing::warn!(cause = error.to_string(), "cannot reload; the previous content stays in use");
                false
            }
        }
    }
}

fn digest(contents: &[Vec<u8>]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(contents)
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>, ReadError> {
    paths.iter().map(|path| read(path)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_number(contents: &[Vec<u8>]) -> Result<u8, Box<dyn std::error::Error>> {
        Ok(serde_json::from_slice(&contents[0])?)
    }

    #[test]
    fn only_a_settled_and_usable_change_is_taken() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}1").unwrap();
        let number = Reloadable::new(vec![file.path().into()], parse_number).unwrap();
        for (content, expected) in [("2", 1), ("23", 1), ("23", 23), ("x", 23), ("x", 23), ("4", 23), ("4", 4)] {
            std::fs::write(&file, content).unwrap();
            number.refresh(parse_number);
            assert_eq!(**number.get(), expected, "{content}");
        }

        drop(file);
        assert!(!number.refresh(parse_number));
        assert!(!number.refresh(parse_number));
        assert_eq!(**number.get(), 4);
    }
}
