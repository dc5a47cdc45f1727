//! Why a file cannot be read or written.

use std::io;

/// Why a file cannot be read or written. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused. Damage to a file is never reported in this way.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file has no bytes at all.
    #[error("the file is empty")]
    Empty,
    /// The file is not etcd's, whole or damaged.
    #[error("not an etcd snapshot: {0}")]
    OtherKind(OtherKind),
    /// The file ends before its last page.
    #[error("the file is cut short: it has {size} bytes, and needs {needed}")]
    CutShort {
        /// The file's size in bytes.
        size: u64,
        /// The least size that its meta pages imply.
        needed: u64,
    },
    /// The file's size leaves no place for a SHA-256, and the caller required one.
    #[error("the file has no SHA-256 at its end: it is cut short, or was copied from a data directory")]
    HashMissing,
    /// Some byte of the file has changed since it was written.
    #[error("the file is damaged: it does not match the SHA-256 at its end")]
    HashMismatch,
    /// The bbolt structure is broken.
    #[error("the file is damaged: page {page} {cause}")]
    DamagedPage {
        /// The page's number.
        page: u64,
        /// What is wrong with the page.
        cause: PageDamage,
    },
    /// The bbolt structure is sound, but holds a record that etcd would not write.
    #[error("the file is damaged: a record in its bucket {bucket:?} is malformed")]
    DamagedRecord {
        /// The bucket's name.
        bucket: &'static str,
    },
    /// The file is from a release of etcd whose schema may differ.
    #[error("the file has storage version {0:?}; only etcd 3.4 to 3.7 are understood")]
    Version(String),
    /// Something that must be held in memory whole is over its limit.
    #[error("{what} must not exceed {} MiB", limit >> 20)]
    TooLarge {
        /// What is too large, as the subject of the message.
        what: &'static str,
        /// The limit in bytes.
        limit: usize,
    },
    /// What was given to a [`Writer`](crate::Writer) is no state that etcd could be in.
    #[error("cannot write {0}")]
    Unwritable(Unwritable),
}

/// What shows that a file is not an etcd snapshot.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum OtherKind {
    /// The path names a directory, a pipe or a device.
    #[error("it is not a regular file")]
    NotRegularFile,
    /// The first meta page lacks bbolt's magic number or version.
    #[error("it does not begin as a bbolt file does")]
    NotBolt,
    /// The database has far more buckets than etcd makes.
    #[error("it is a bbolt file with too many buckets")]
    TooManyBuckets,
    /// The database lacks the `key` or the `meta` bucket.
    #[error("it is a bbolt file without etcd's buckets")]
    MissingBuckets,
}

/// What is wrong with a page. Each message completes a sentence that begins with "page N".
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum PageDamage {
    /// A meta page does not match its FNV-1a checksum.
    #[error("fails its checksum")]
    BadChecksum,
    /// A meta page's page size is out of range, or is not a power of two.
    #[error("gives an impossible size for a page")]
    ImpossiblePageSize,
    /// The second meta page gives another page size than the first.
    #[error("disagrees with page 0 about the size of a page")]
    PageSizesDiffer,
    /// A branch or a bucket points at a meta page, or past the last page.
    #[error("is referred to, but is not among the file's pages")]
    OutOfRange,
    /// The number in the page's header is not its position in the file.
    #[error("has another page's number")]
    WrongNumber,
    /// The page's overflow pages would lie beyond the pages in use.
    #[error("runs past the last page")]
    PastLastPage,
    /// The walk has gone too deep, or has read more pages than the file has.
    #[error("is part of a loop")]
    Loop,
    /// The page is of another kind, or is a branch without children.
    #[error("is neither a branch nor a leaf")]
    NotTreeNode,
    /// An element's key has an impossible size, or does not follow the element before.
    #[error("has a malformed element")]
    MalformedElement,
    /// An element, or its key or value, lies beyond the page and its overflow pages.
    #[error("has an element that runs past its end")]
    ElementPastEnd,
    /// A key is not greater than the one before.
    #[error("has a key out of order")]
    KeyOutOfOrder,
    /// A leaf of the root bucket holds a plain value.
    #[error("holds something other than a bucket")]
    NotBucket,
    /// An inline bucket holds a page of another kind.
    #[error("holds a bucket that is not a leaf")]
    InlineBucketNotLeaf,
    /// A bucket holds another, which etcd never does.
    #[error("holds a bucket within a bucket")]
    NestedBucket,
}

/// What a writer was given that etcd's file cannot hold. Each message completes "cannot write".
#[derive(Debug, thiserror::Error)]
pub enum Unwritable {
    /// A record's key, such as a user's name, is empty or longer than bbolt allows.
    #[error("a name of {0} bytes")]
    KeyLength(usize),
    /// Two records of one bucket have this key.
    #[error("\"{}\" twice", .0.escape_ascii())]
    DuplicateKey(Vec<u8>),
    /// A change does not come after the one pushed before it.
    #[error("revision {main}.{sub} after {previous_main}.{previous_sub}")]
    OutOfOrder {
        /// The change's main revision.
        main: i64,
        /// The change's sub revision.
        sub: i64,
        /// The main revision of the change before.
        previous_main: i64,
        /// The sub revision of the change before.
        previous_sub: i64,
    },
    /// A change has no key, or its key's revisions and version contradict the change's own revision.
    #[error("revision {main}.{sub}, whose key or numbers do not fit it")]
    InconsistentChange {
        /// The change's main revision.
        main: i64,
        /// The change's sub revision.
        sub: i64,
    },
    /// The store's revision is lower than its last change or its compacted revision.
    #[error("a store at revision {revision} that has seen {implied}")]
    RevisionTooLow {
        /// The revision that the state gives.
        revision: i64,
        /// The revision that etcd would work out from the file.
        implied: i64,
    },
}

impl From<Unwritable> for Error {
    fn from(cause: Unwritable) -> Self {
        Self::Unwritable(cause)
    }
}
