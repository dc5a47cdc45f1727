//! Writes a snapshot that `etcdutl snapshot restore` accepts. It has its name only once it is whole and on disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::bolt::{Pages, Tree};
use crate::{Error, Result, Revision, State, schema};

/// Dropping it before [`Writer::finish`] leaves nothing behind. After an error, that is all it is good for.
pub struct Writer {
    path: PathBuf,
    temporary: NamedTempFile,
    pages: Pages,
    keys: Tree,
    /// The main and sub revision last pushed.
    last: (i64, i64),
}

impl Writer {
    /// Begins a file that only its owner can read. Nothing may exist at `path`.
    pub fn create(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "it exists already").into());
        }
        let temporary = tempfile::Builder::new().prefix(".keelson-").suffix(".part").tempfile_in(directory(path))?;
        let pages = Pages::new(temporary.as_file().try_clone()?)?;
        Ok(Self { path: path.to_owned(), temporary, pages, keys: Tree::default(), last: (0, 0) })
    }

    /// Takes the retained revisions, in rising order.
    pub fn push(&mut self, revision: &Revision) -> Result {
        let Revision { main, sub, .. } = *revision;
        if (main, sub) <= self.last {
            return Err(Error::Unwritable(format!("revision {main}.{sub} after {}.{}", self.last.0, self.last.1)));
        }
        if !schema::is_consistent(revision) {
            return Err(Error::Unwritable(format!("revision {main}.{sub}, whose key or numbers do not fit it")));
        }
        self.last = (main, sub);
        let (key, value) = schema::encode_revision(revision);
        self.keys.push(&mut self.pages, key, value)
    }

    pub fn finish(self, state: &State) -> Result {
        let Self { path, temporary, mut pages, mut keys, last } = self;
        let implied = last.0.max(state.compacted).max(1);
        if state.revision < implied {
            return Err(Error::Unwritable(format!("a store at revision {} that has seen {implied}", state.revision)));
        }
        if state.revision > implied {
            // etcd learns its revision from its last record, so it gets one that changes no key.
            keys.push(&mut pages, schema::revision_key(state.revision, 0, false), Vec::new())?;
        }
        let mut buckets = vec![(schema::KEY, keys)];
        for (name, mut records) in schema::encode_state(state) {
            records.sort();
            let mut tree = Tree::default();
            records.into_iter().try_for_each(|(key, value)| tree.push(&mut pages, key, value))?;
            buckets.push((name, tree));
        }
        let size = pages.finish(buckets)?;

        // The hash begins with the meta pages, which are known last, so the file is read back.
        let file = temporary.as_file();
        file.write_all_at(crate::sha256(file, size)?.as_ref(), size)?;
        file.sync_all()?;
        temporary.persist_noclobber(&path).map_err(|refused| refused.error)?;
        Ok(File::open(directory(&path))?.sync_all()?)
    }
}

fn directory(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}
