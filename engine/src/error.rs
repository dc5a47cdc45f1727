//! What can go wrong with this member's files, or with a snapshot that it reads.
//!
//! These errors are local to one member, so none of them may become the result of applying an entry.

use std::io;
use std::path::PathBuf;

/// What the operator should do about a damaged file.
pub(crate) const DAMAGE_ADVICE: &str =
    "Remove this member from its cluster and add it again with an empty data directory, or restore a snapshot";

/// Why the engine could not do what it was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk ran out of room. Nothing was lost, and the same work may be tried again later.
    #[error("no room on the disk for {}", path.display())]
    DiskFull {
        /// The file that could not grow.
        path: PathBuf,
    },
    /// A system call failed, and the member must stop. After a failed sync the kernel may have dropped the dirty
    /// pages, so a second sync could succeed without having saved them.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// A verb that completes "cannot ...", such as "sync".
        action: &'static str,
        /// The file or directory that the call was about.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
    /// A file does not hold what this member wrote to it.
    #[error("{} is damaged at offset {offset}: {problem}. {DAMAGE_ADVICE}", path.display())]
    Damaged {
        /// The damaged file, which may be missing altogether.
        path: PathBuf,
        /// Where the part that failed its check begins.
        offset: u64,
        /// Which check failed.
        problem: Damage,
    },
    /// A snapshot's stream is at fault. This member's own files are unharmed.
    #[error("the snapshot is unusable at offset {offset}: {problem}")]
    BadSnapshot {
        /// How far the stream had been read, or zero if the defect has no one place in it.
        offset: u64,
        /// Which check failed.
        problem: SnapshotDefect,
    },
    /// A file or a snapshot was written by a later release.
    #[error("{} has format version {version}, which only a newer Keelson can read", path.display())]
    NewerFormat {
        /// The file, or the words "the snapshot".
        path: PathBuf,
        /// The format version in its header.
        version: u32,
    },
    /// Another process holds the data directory's lock.
    #[error("the data directory {} is in use by another process", path.display())]
    Locked {
        /// The data directory.
        path: PathBuf,
    },
    /// The data directory is etcd's.
    #[error(
        "{} holds etcd's data, which Keelson does not open in place. Convert its member/snap/db with \
         `keelctl snapshot restore`, into another directory",
        path.display()
    )]
    EtcdDirectory {
        /// The data directory.
        path: PathBuf,
    },
    /// The data directory holds both stores. That can happen only if it lacked the file `member`, which keeps etcd out.
    #[error(
        "{0} holds a Keelson store, but etcd has been started on it, and has begun a separate store in \
         {0}/member. Keelson's data is untouched. Move {0}/member away to use it; what clients wrote to etcd \
         meanwhile is only there",
        path.display()
    )]
    EtcdBesideStore {
        /// The data directory.
        path: PathBuf,
    },
}

/// What is wrong with a file of the data directory. The text follows the file's name in [`Error::Damaged`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// The store needs a file that is not there.
    #[error("the file is missing")]
    FileMissing,
    /// The file ends before bytes that are known to have been written.
    #[error("the file is cut short")]
    FileTruncated,
    /// The header is corrupt, or names another file.
    #[error("the header is not this file's")]
    WrongHeader,

    /// The number in the file's name is so high that too few are left for new files.
    #[error("its number is out of range")]
    FileNumberTooHigh,
    /// There are value segments, but no manifest.
    #[error("the file is missing, as after an interrupted restore")]
    InterruptedRestore,
    /// The manifest's one block is corrupt.
    #[error("it fails its checksum")]
    ManifestChecksum,
    /// The manifest passes its checksum, but does not decode or contradicts itself.
    #[error("it makes no sense")]
    ManifestInvalid,

    /// A block of the index file is corrupt.
    #[error("a block fails its checksum")]
    BlockChecksum,
    /// A block of the index file passes its checksum, but does not decode.
    #[error("a block makes no sense")]
    BlockInvalid,
    /// The length that the manifest gives for the index file is not the end of a block.
    #[error("it does not end where the manifest says")]
    IndexLength,
    /// The index file has a change from after the manifest's revision.
    #[error("it is ahead of the manifest")]
    IndexAheadOfManifest,
    /// Two versions in the index file have the same revision and sub-revision.
    #[error("two changes have the same place in one revision")]
    DuplicateChange,

    /// The index points to a value beyond the end of its segment, or in a segment that the manifest does not list.
    #[error("the file is missing or cut short")]
    ValueMissing,
    /// A value differs from the one that was applied.
    #[error("a value fails its checksum")]
    ValueChecksum,

    /// An entry that the running engine read back from the log is corrupt.
    #[error("a record fails its checksum")]
    RecordChecksum,
    /// Recovery met a corrupt batch, and something later proves that the batch was synced.
    #[error("a record that was synced fails its checksum")]
    SyncedBatchChecksum,
    /// The last batch is corrupt but not torn, so it may have been acknowledged.
    #[error("the last batch was wholly written, and fails its checksum")]
    LastBatchChecksum,
    /// A batch does not follow on from the entries before it.
    #[error("entries are missing before this batch")]
    LogGap,
    /// The log lacks entries that are known to be committed or applied.
    #[error("the log ends before its committed entries do")]
    CommittedEntriesMissing,
}

/// What is wrong with a snapshot, or with the records given to a [`Staging`](crate::Staging).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotDefect {
    /// The stream does not begin with [`SNAPSHOT_MAGIC`](crate::SNAPSHOT_MAGIC).
    #[error("it is not a Keelson snapshot")]
    WrongMagic,
    /// The format version is zero, which no release writes.
    #[error("its header is damaged")]
    HeaderInvalid,
    /// The stream ends before its closing block.
    #[error("it is cut short")]
    Truncated,
    /// The [`SnapshotMeta`](crate::SnapshotMeta) does not decode, or contradicts itself.
    #[error("its description makes no sense")]
    MetaInvalid,
    /// The store's revision is out of range, or older than one of its records.
    #[error("its revision makes no sense")]
    RevisionInvalid,
    /// A block is corrupt.
    #[error("a block fails its checksum")]
    BlockChecksum,
    /// A block passes its checksum, but does not decode.
    #[error("a block makes no sense")]
    BlockInvalid,
    /// A record has no key, is too large, or has a number that is out of range.
    #[error("a key's record makes no sense")]
    RecordInvalid,
    /// The versions are not strictly ordered by key and then newest first.
    #[error("a version is repeated or out of order")]
    OutOfOrder,
    /// Two versions have the same revision and sub-revision.
    #[error("two changes have the same place in one revision")]
    DuplicateChange,
}
