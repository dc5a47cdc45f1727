//! Why work on a snapshot or a data directory fails.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use keelson_etcdfile as etcdfile;

use crate::restore::MAX_BUMPED_REVISION;

/// Why work on a snapshot or a data directory fails.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or a directory that the user named cannot be used.
    #[error("{}: {cause}", path.display())]
    Unusable {
        /// The file or the directory.
        path: PathBuf,
        /// What is wrong with it.
        cause: Box<Cause>,
    },
    /// The engine cannot read or write a data directory. Its error names the file.
    #[error(transparent)]
    Storage(#[from] keelson_engine::Error),
    /// The [`Plan`](crate::Plan) of a restore describes no possible cluster.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// [`Progress::stop`](crate::Progress::stop) was called.
    #[error("interrupted; nothing was made")]
    Stopped,
}

/// What is wrong with a file or a directory. Each message follows the path.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),

    /// The snapshot's path names a directory, a pipe or a device.
    #[error("not a snapshot: it is not a regular file")]
    NotRegularFile,
    /// The file is in neither of the two formats.
    #[error("not a snapshot of Keelson or etcd: {0}")]
    UnknownFormat(etcdfile::OtherKind),

    /// The engine cannot read the stream in a snapshot of Keelson's.
    #[error(transparent)]
    Stream(#[from] keelson_engine::Error),
    /// The state at the start of that stream cannot be decoded.
    #[error("the file is damaged: its leases and users make no sense")]
    MalformedState,
    /// A snapshot of Keelson's ends before its hash does.
    #[error("the file is cut short: it has {size} bytes, and should have {expected}")]
    CutShort {
        /// The file's size.
        size: u64,
        /// The size that its contents imply.
        expected: u64,
    },
    /// A snapshot of Keelson's has bytes after its hash.
    #[error("the file goes on after its end: it has {size} bytes, and should have {expected}")]
    TrailingBytes {
        /// The file's size.
        size: u64,
        /// The size that its contents imply.
        expected: u64,
    },
    /// A snapshot of Keelson's has changed since it was written.
    #[error("{}", etcdfile::Error::HashMismatch)]
    HashMismatch,

    /// A file in etcd's format cannot be read or written.
    #[error(transparent)]
    Etcd(#[from] etcdfile::Error),
    /// A file of etcd's has no hash, and the user has not said that it needs none.
    #[error("{}. Such a copy needs --skip-hash-check", etcdfile::Error::HashMissing)]
    HashMissing,
    /// A change in a file of etcd's has a sub revision that no transaction can reach.
    #[error("the file is damaged: revision {main} has {sub} changes")]
    SubRevisionTooLarge {
        /// The change's main revision.
        main: i64,
        /// Its sub revision.
        sub: i64,
    },
    /// etcd takes any bytes for names and password hashes, and Keelson takes only text.
    #[error("{what} \"{}\" is not UTF-8", name.escape_ascii())]
    NotUtf8 {
        /// Which field it is, as the subject of the message.
        what: &'static str,
        /// The user or the role that has the field.
        name: Bytes,
    },

    /// The snapshot to export is in etcd's format.
    #[error("it is a snapshot of etcd already")]
    AlreadyEtcd,
    /// A version that an export wrote to its temporary file did not come back whole.
    #[error(transparent)]
    SpoolDamaged(#[from] prost::DecodeError),
    /// A restore of the snapshot gave a store that differs from it in the named part.
    #[error("the restored store differs from the file in its {0}")]
    RestoreDiffers(&'static str),

    /// The place for a restore is taken by something other than a directory.
    #[error("it exists, and is not a directory")]
    TargetNotDirectory,
    /// The directory for a restore holds this file, which may be somebody's data.
    #[error("the directory is not empty: it holds {0:?}. Nothing was changed")]
    TargetNotEmpty(String),

    /// The path to inspect is not a directory.
    #[error("it is not a directory. For a snapshot, use `snapshot verify`")]
    NotDataDirectory,
    /// The directory to inspect has no manifest.
    #[error("the directory holds no store")]
    NoStore,
    /// The identity or the state in the manifest cannot be decoded.
    #[error("the manifest's description of the member makes no sense")]
    MalformedManifest,
}

impl Cause {
    /// Makes this the error for the file or directory at `path`.
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::Unusable { path: path.into(), cause: Box::new(self) }
    }
}

/// Adds to an error the path that it is about.
pub(crate) trait WithPath<T> {
    fn with_path(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<Cause>> WithPath<T> for Result<T, E> {
    fn with_path(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| cause.into().at(path))
    }
}

/// What is wrong with the [`Plan`](crate::Plan) of a restore. The messages name the flags that it comes from.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// The list of members does not have this member's name.
    #[error("--initial-cluster does not list this member's name, {0:?}")]
    NameNotListed(String),
    /// The list of members gives this member other peer URLs than it has.
    #[error("--initial-cluster lists {name:?} at {listed:?}, but --initial-advertise-peer-urls is {advertised:?}")]
    PeerUrlsDiffer {
        /// This member's name.
        name: String,
        /// Its URLs in the list.
        listed: Vec<String>,
        /// Its own URLs.
        advertised: Vec<String>,
    },
    /// Raising the revision by this much would leave too few revisions for writes.
    #[error("--bump-revision {0} takes the revision past {MAX_BUMPED_REVISION}")]
    BumpTooLarge(u64),
}
