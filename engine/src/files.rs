//! The files of a data directory: their names, the header that each begins with, and I/O whose errors name the file.
//!
//! This module also decides which failures count as [`Error::DiskFull`]. That error promises that the work may be tried
//! again, so a failed sync or removal never gives it.

use std::fmt;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::disk::{Disk, File, Mapping};
use crate::{Damage, Error};

/// The version of the file formats. It rises with any change that an older release would misread.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// A header holds the magic, a letter for the kind of file, and then four 32-bit fields: the format version, the file's
/// number, a field for the kind of file to use, and a checksum of all that.
pub(crate) const HEADER_BYTES: usize = 24;
const MAGIC: &[u8; 7] = b"KEELSON";
const VERSION_OFFSET: usize = 8;
const EXTRA_OFFSET: usize = 16;
const CHECKSUM_OFFSET: usize = 20;

/// Files that are written in the background are synced at least this often, so that a sync of the log never queues
/// behind much.
pub(crate) const BACKGROUND_SYNC_BYTES: u64 = 4 << 20;

/// How [`Disk::list`] shows the directory in which etcd keeps its data.
const ETCD_DIRECTORY: &str = "member/";

/// One of the engine's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileName {
    Manifest,
    Index(u32),
    Log(u32),
    Values(u32),
    /// Unused space, which is given up when the disk fills.
    Reserve,
    /// An empty file where etcd needs its directory `member`. Without it, etcd would start here as an empty store.
    EtcdGuard,
    /// The next manifest, until it is synced.
    NewManifest,
    /// The next log segment, until its header is synced.
    NewLog,
}

impl FileName {
    /// Accepts only the exact text that [`fmt::Display`] gives, so that no file of anyone else's is taken for ours.
    fn parse(text: &str) -> Option<Self> {
        let number = text.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        let candidates = [
            Self::Index(number),
            Self::Log(number),
            Self::Values(number),
            Self::Manifest,
            Self::Reserve,
            Self::EtcdGuard,
            Self::NewManifest,
            Self::NewLog,
        ];
        candidates.into_iter().find(|name| name.to_string() == text)
    }

    /// Whether such a file exists only once the directory has been made into a store. The other kinds can also be
    /// left by a creation or a restore that was interrupted.
    pub fn implies_store(self) -> bool {
        matches!(self, Self::Manifest | Self::Log(_) | Self::Reserve)
    }

    /// The header of this file. It repeats the kind and the number, so that one file cannot pass for another.
    ///
    /// In a log segment, `extra` is the offset at which the segment before it ends. In other files it is zero.
    pub fn header(self, extra: u32) -> Vec<u8> {
        let (letter, number) = match self {
            Self::Manifest | Self::NewManifest => (b'M', 0),
            Self::Index(number) => (b'I', number),
            Self::Log(number) => (b'L', number),
            Self::Values(number) => (b'V', number),
            Self::Reserve | Self::EtcdGuard | Self::NewLog => (b'-', 0),
        };
        let mut header = MAGIC.to_vec();
        header.put_u8(letter);
        header.put_u32_le(FORMAT_VERSION);
        header.put_u32_le(number);
        header.put_u32_le(extra);
        header.put_u32_le(crc32fast::hash(&header));
        header
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => out.write_str("manifest"),
            Self::Index(number) => write!(out, "index-{number:010}"),
            Self::Log(number) => write!(out, "log-{number:010}"),
            Self::Values(number) => write!(out, "values-{number:010}"),
            Self::Reserve => out.write_str("reserve"),
            Self::EtcdGuard => out.write_str("member"),
            Self::NewManifest => out.write_str("manifest.new"),
            Self::NewLog => out.write_str("log.new"),
        }
    }
}

/// A data directory. Clones refer to the same one.
#[derive(Clone)]
pub(crate) struct Files {
    disk: Arc<dyn Disk>,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk }
    }

    /// The directory's own path, for messages.
    pub fn directory(&self) -> PathBuf {
        self.disk.path().to_owned()
    }

    pub fn path(&self, name: FileName) -> PathBuf {
        self.disk.path().join(name.to_string())
    }

    /// The error for a file that failed a check.
    pub fn damaged(&self, name: FileName, offset: usize, problem: Damage) -> Error {
        Error::Damaged { path: self.path(name), offset: offset as u64, problem }
    }

    /// Lists the engine's files in order, and ignores all others. It refuses a directory that holds etcd's data.
    pub fn list(&self) -> Result<Vec<FileName>, Error> {
        let entries = self.disk.list().map_err(|cause| classify("list", self.directory(), cause))?;
        let mut names: Vec<_> = entries.iter().filter_map(|entry| FileName::parse(entry)).collect();
        names.sort();

        if entries.iter().any(|entry| entry == ETCD_DIRECTORY) {
            let path = self.directory();
            if names.iter().any(|name| name.implies_store()) {
                return Err(Error::EtcdBesideStore { path });
            }
            return Err(Error::EtcdDirectory { path });
        }
        Ok(names)
    }

    /// Makes an empty file, in place of any that an earlier attempt left.
    pub fn create(&self, name: FileName) -> Result<OpenFile, Error> {
        self.remove(name)?;
        let path = self.path(name);
        match self.disk.create(&name.to_string()) {
            Ok(file) => Ok(OpenFile { file, path }),
            Err(cause) => Err(classify("create", path, cause)),
        }
    }

    /// Opens a file that the store needs, so that its absence is damage.
    pub fn open(&self, name: FileName) -> Result<OpenFile, Error> {
        let path = self.path(name);
        match self.disk.open(&name.to_string()) {
            Ok(file) => Ok(OpenFile { file, path }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(self.damaged(name, 0, Damage::FileMissing)),
            Err(cause) => Err(classify("open", path, cause)),
        }
    }

    /// Maps a whole file and checks its header.
    pub fn map(&self, name: FileName) -> Result<MappedFile, Error> {
        let file = self.open(name)?;
        let size = file.size()? as usize;
        let mapping = file.map(size, &self.path(name))?;
        let Some(header) = mapping.read(0..HEADER_BYTES) else {
            return Err(self.damaged(name, 0, Damage::FileTruncated));
        };

        let field = |offset: usize| (&header[offset..]).get_u32_le();
        let is_intact =
            header.starts_with(MAGIC) && crc32fast::hash(&header[..CHECKSUM_OFFSET]) == field(CHECKSUM_OFFSET);
        let version = field(VERSION_OFFSET);
        if is_intact && version > FORMAT_VERSION {
            return Err(Error::NewerFormat { path: self.path(name), version });
        }
        let header_extra = field(EXTRA_OFFSET);
        if header != name.header(header_extra) {
            return Err(self.damaged(name, 0, Damage::WrongHeader));
        }
        Ok(MappedFile { mapping, size, header_extra })
    }

    /// Gives a synced file its final name, and syncs the directory so that the name survives a power cut.
    pub fn publish(&self, file: &mut OpenFile, from: FileName, to: FileName) -> Result<(), Error> {
        file.path = self.path(to);
        self.disk
            .rename(&from.to_string(), &to.to_string())
            .map_err(|cause| classify("rename", self.path(from), cause))?;
        self.sync_directory()
    }

    /// Removes a file, if it exists.
    ///
    /// It never gives [`Error::DiskFull`]. Removals follow a commit, and that error would say that none had happened.
    pub fn remove(&self, name: FileName) -> Result<(), Error> {
        match self.disk.remove(&name.to_string()) {
            Ok(()) => Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(cause) => Err(Error::Io { action: "remove", path: self.path(name), cause }),
        }
    }

    /// Makes every creation, rename and removal so far durable.
    pub fn sync_directory(&self) -> Result<(), Error> {
        self.disk.sync().map_err(|cause| Error::Io { action: "sync", path: self.directory(), cause })
    }

    pub fn available_bytes(&self) -> Result<u64, Error> {
        self.disk.available_bytes().map_err(|cause| classify("measure", self.directory(), cause))
    }
}

/// A whole file in memory, whose header has been checked.
pub(crate) struct MappedFile {
    pub mapping: Arc<dyn Mapping>,
    pub size: usize,
    /// The `extra` that was given to [`FileName::header`].
    pub header_extra: u32,
}

impl MappedFile {
    /// The file's contents, header included.
    pub fn bytes(&self) -> Bytes {
        self.mapping.read(0..self.size).unwrap_or_default()
    }
}

/// A [`File`] that knows its path, so that its errors can name it.
pub(crate) struct OpenFile {
    file: Box<dyn File>,
    path: PathBuf,
}

impl OpenFile {
    pub fn size(&self) -> Result<u64, Error> {
        self.file.size().map_err(|cause| classify("measure", self.path.clone(), cause))
    }

    pub fn allocate(&mut self, range: Range<u64>) -> Result<(), Error> {
        self.file.allocate(range).map_err(|cause| classify("grow", self.path.clone(), cause))
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.file.write(offset, bytes).map_err(|cause| classify("write", self.path.clone(), cause))
    }

    /// A failure is never reported as a full disk, since a failed sync must not be tried again.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.file.sync().map_err(|cause| Error::Io { action: "sync", path: self.path.clone(), cause })
    }

    /// As for [`Self::sync`], a failure is never reported as a full disk. The range must be allocated already.
    pub fn write_and_sync(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let result = self.file.write_and_sync(offset, bytes);
        result.map_err(|cause| Error::Io { action: "write and sync", path: self.path.clone(), cause })
    }

    /// Maps `len` bytes. `final_path` is for messages: it is the name that the file will have while it is read.
    pub fn map(&self, len: usize, final_path: &Path) -> Result<Arc<dyn Mapping>, Error> {
        self.file.map(len, final_path).map_err(|cause| classify("map", self.path.clone(), cause))
    }
}

/// Tells a full disk, after which the work may be tried again, from every other failure.
fn classify(action: &'static str, path: PathBuf, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull { path },
        _ => Error::Io { action, path, cause },
    }
}

/// A CRC-32 that starts from `seed`. Seeding it with a position makes the same bytes invalid anywhere else.
pub(crate) fn seeded_checksum(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}
