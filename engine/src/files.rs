//! The data directory's files by name, with errors that name them, and the header that each one starts with.

use std::fmt;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::Error;
use crate::disk::{Disk, File, Mapping};

/// Raised with any change that an older release would misread.
pub(crate) const FORMAT_VERSION: u32 = 1;
pub(crate) const HEADER_BYTES: usize = 24;
const MAGIC: &[u8; 7] = b"KEELSON";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Manifest,
    Index(u32),
    Log(u32),
    Values(u32),
    /// Room that is given up when the disk fills.
    Reserve,
    /// An empty file where etcd needs its directory `member`. Without it, etcd would start here as an empty store.
    EtcdGuard,
    /// A manifest or a log segment, until it is whole.
    NewManifest,
    NewLog,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let number = text.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        let numbered = [Self::Index, Self::Log, Self::Values].map(|name| name(number));
        let fixed = [Self::Manifest, Self::Reserve, Self::EtcdGuard, Self::NewManifest, Self::NewLog];
        numbered.into_iter().chain(fixed).find(|name| name.to_string() == text)
    }

    /// Whether such a file shows that the directory was made into a store.
    pub fn follows_creation(self) -> bool {
        matches!(self, Self::Manifest | Self::Log(_) | Self::Reserve)
    }

    /// The letter and number that a header repeats, so that one file cannot pass for another.
    fn identity(self) -> (u8, u32) {
        match self {
            Self::Manifest | Self::NewManifest => (b'M', 0),
            Self::Index(number) => (b'I', number),
            Self::Log(number) => (b'L', number),
            Self::Values(number) => (b'V', number),
            Self::Reserve | Self::EtcdGuard | Self::NewLog => (b'-', 0),
        }
    }

    /// `extra` is four bytes for the kind of file to use.
    pub fn header(self, extra: u32) -> Vec<u8> {
        let (letter, number) = self.identity();
        let mut header = MAGIC.to_vec();
        header.put_u8(letter);
        header.put_u32_le(FORMAT_VERSION);
        header.put_u32_le(number);
        header.put_u32_le(extra);
        header.put_u32_le(crc32fast::hash(&header));
        header
    }
}

impl fmt::Display for Name {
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

#[derive(Clone)]
pub(crate) struct Files(pub Arc<dyn Disk>);

impl Files {
    pub fn path(&self, name: Name) -> PathBuf {
        self.0.path().join(name.to_string())
    }

    pub fn damaged(&self, name: Name, offset: usize, problem: &'static str) -> Error {
        Error::Damaged { path: self.path(name), offset: offset as u64, problem }
    }

    /// Our files, in order. Anything else in the directory is left alone, unless it is etcd's.
    pub fn list(&self) -> Result<Vec<Name>, Error> {
        let path = || self.0.path().to_owned();
        let all = self.0.list().map_err(|cause| failure("list", path(), cause))?;
        let mut names: Vec<_> = all.iter().filter_map(|name| Name::parse(name)).collect();
        names.sort();
        if all.iter().any(|name| name == "member/") {
            let has_store = names.iter().any(|name| name.follows_creation());
            return Err(if has_store {
                Error::EtcdBesideStore { path: path() }
            } else {
                Error::EtcdDirectory { path: path() }
            });
        }
        Ok(names)
    }

    /// Makes an empty file, in place of any that an earlier attempt left.
    pub fn create(&self, name: Name) -> Result<Handle, Error> {
        self.remove(name)?;
        let file = self.0.create(&name.to_string()).map_err(|cause| failure("create", self.path(name), cause))?;
        Ok(Handle { file, path: self.path(name) })
    }

    pub fn open(&self, name: Name) -> Result<Handle, Error> {
        match self.0.open(&name.to_string()) {
            Ok(file) => Ok(Handle { file, path: self.path(name) }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(self.damaged(name, 0, "the file is missing")),
            Err(cause) => Err(failure("open", self.path(name), cause)),
        }
    }

    /// Maps a whole file and checks its header.
    pub fn map(&self, name: Name) -> Result<Mapped, Error> {
        let handle = self.open(name)?;
        let size = handle.size()? as usize;
        let mapping = handle.map(size, &self.path(name))?;
        let header = mapping.read(0..HEADER_BYTES).ok_or_else(|| self.damaged(name, 0, "the file is cut short"))?;
        let version = (&header[8..]).get_u32_le();
        let extra = (&header[16..]).get_u32_le();
        let intact = crc32fast::hash(&header[..20]) == (&header[20..]).get_u32_le();
        if intact && header.starts_with(MAGIC) && version > FORMAT_VERSION {
            return Err(Error::NewerFormat { path: self.path(name), version });
        }
        if header != name.header(extra) {
            return Err(self.damaged(name, 0, "the header is not this file's"));
        }
        Ok(Mapped { mapping, size, extra })
    }

    /// Gives a synced file its final name, durably.
    pub fn publish(&self, handle: &mut Handle, from: Name, to: Name) -> Result<(), Error> {
        handle.path = self.path(to);
        self.0
            .rename(&from.to_string(), &to.to_string())
            .map_err(|cause| failure("rename", self.path(from), cause))?;
        self.sync()
    }

    /// Never reports a full disk: removals follow commits, which that error says did not happen.
    pub fn remove(&self, name: Name) -> Result<(), Error> {
        match self.0.remove(&name.to_string()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::Io { action: "remove", path: self.path(name), cause })
            }
            _ => Ok(()),
        }
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.0.sync().map_err(|cause| Error::Io { action: "sync", path: self.0.path().into(), cause })
    }

    pub fn available_bytes(&self) -> Result<u64, Error> {
        self.0.available_bytes().map_err(|cause| failure("measure", self.0.path().into(), cause))
    }
}

pub(crate) struct Mapped {
    pub mapping: Arc<dyn Mapping>,
    pub size: usize,
    pub extra: u32,
}

impl Mapped {
    pub fn bytes(&self) -> Bytes {
        self.mapping.read(0..self.size).unwrap_or_default()
    }
}

/// An open file. A sync that fails is never reported as a full disk, since it must not be tried again.
pub(crate) struct Handle {
    file: Box<dyn File>,
    path: PathBuf,
}

impl Handle {
    pub fn size(&self) -> Result<u64, Error> {
        self.file.size().map_err(|cause| failure("measure", self.path.clone(), cause))
    }

    pub fn allocate(&mut self, range: Range<u64>) -> Result<(), Error> {
        self.file.allocate(range).map_err(|cause| failure("grow", self.path.clone(), cause))
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.file.write(offset, bytes).map_err(|cause| failure("write", self.path.clone(), cause))
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        self.file.sync().map_err(|cause| Error::Io { action: "sync", path: self.path.clone(), cause })
    }

    pub fn write_and_sync(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let result = self.file.write_and_sync(offset, bytes);
        result.map_err(|cause| Error::Io { action: "write and sync", path: self.path.clone(), cause })
    }

    /// `lasting_path` is the name that the file will have while it is read.
    pub fn map(&self, len: usize, lasting_path: &Path) -> Result<Arc<dyn Mapping>, Error> {
        self.file.map(len, lasting_path).map_err(|cause| failure("map", self.path.clone(), cause))
    }
}

fn failure(action: &'static str, path: PathBuf, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull { path },
        _ => Error::Io { action, path, cause },
    }
}

/// A CRC-32 that starts from `seed`. Seeding it with a position makes the same bytes invalid anywhere else.
pub(crate) fn checksum(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}
