//! Writes a snapshot that `etcdutl snapshot restore` accepts.
//!
//! The snapshot is built in a temporary file, and gets its name only once it is whole and synced.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::bolt::{BucketBuilder, PageWriter, Record};
use crate::schema::{self, RevisionKey};
use crate::{Change, Result, State, Unwritable, checksum};

/// A snapshot being written. Dropping it before [`Writer::finish`] leaves no file behind. After an error it must be
/// dropped.
pub struct Writer {
    path: PathBuf,
    temporary: NamedTempFile,
    pages: PageWriter,
    key_bucket: BucketBuilder,
    /// The main and the sub revision of the last change pushed, or zeros.
    last_main: i64,
    last_sub: i64,
}

impl Writer {
    /// Begins a file that only its owner can read. Nothing may exist at `path`.
    pub fn create(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "it exists already").into());
        }
        let temporary = tempfile::Builder::new().prefix(".keelson-").suffix(".part").tempfile_in(directory_of(path))?;
        let pages = PageWriter::new(temporary.as_file().try_clone()?)?;
        Ok(Self {
            path: path.to_owned(),
            temporary,
            pages,
            key_bucket: BucketBuilder::default(),
            last_main: 0,
            last_sub: 0,
        })
    }

    /// Adds a retained change. Changes must come in rising order of revision.
    pub fn push(&mut self, change: &Change) -> Result {
        let Change { main, sub, .. } = *change;
        if (main, sub) <= (self.last_main, self.last_sub) {
            let cause =
                Unwritable::OutOfOrder { main, sub, previous_main: self.last_main, previous_sub: self.last_sub };
            return Err(cause.into());
        }
        if !schema::is_consistent(change) {
            return Err(Unwritable::InconsistentChange { main, sub }.into());
        }
        self.last_main = main;
        self.last_sub = sub;
        self.key_bucket.push(&mut self.pages, schema::encode_change(change))
    }

    /// Adds the rest of the store and the file's hash, syncs the file, and gives it its name.
    pub fn finish(self, state: &State) -> Result {
        let Self { path, temporary, mut pages, mut key_bucket, last_main, .. } = self;
        let implied = schema::store_revision(last_main, state.compacted);
        if state.revision < implied {
            return Err(Unwritable::RevisionTooLow { revision: state.revision, implied }.into());
        }
        if state.revision > implied {
            // etcd learns its revision from its last record, so it gets a record that changes no key.
            let key = RevisionKey::first_of(state.revision).encode();
            key_bucket.push(&mut pages, Record::new(key, Vec::new()))?;
        }

        let mut buckets = vec![(schema::KEY, key_bucket)];
        for (name, mut records) in schema::encode_state(state) {
            records.sort();
            let mut bucket = BucketBuilder::default();
            for record in records {
                bucket.push(&mut pages, record)?;
            }
            buckets.push((name, bucket));
        }
        let size = pages.finish(buckets)?;

        // The hash begins with the meta pages, which are written last, so the file has to be read back.
        let file = temporary.as_file();
        file.write_all_at(&checksum::hash_database(file, size)?, size)?;
        file.sync_all()?;
        temporary.persist_noclobber(&path).map_err(|failure| failure.error)?;
        File::open(directory_of(&path))?.sync_all()?;
        Ok(())
    }
}

fn directory_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent != Path::new("") => parent,
        _ => Path::new("."),
    }
}
