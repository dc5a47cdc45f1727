//! A directory of the real file system.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use memmap2::{Advice, Mmap, MmapOptions};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

use super::bus_error::Registration;
#[cfg(target_os = "linux")]
use super::uring::Ring;
use super::{Disk, File, Mapping};
use crate::Error;

/// io_uring hands a sync to a thread of the kernel's, and waking that costs a small batch more than a second call does.
#[cfg(target_os = "linux")]
const MIN_URING_BYTES: usize = 64 << 10;

/// Longer than a fault on a page that is in memory, and shorter than a read from a disk.
const COLD_READ: Duration = Duration::from_micros(60);

/// How the log is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMethod {
    /// A large write and its sync go to the kernel together.
    Uring,
    /// `pwrite`, then `fdatasync`.
    Pwrite,
}

impl WriteMethod {
    /// io_uring where the kernel allows it. Container sandboxes often do not.
    pub fn detect() -> Self {
        #[cfg(target_os = "linux")]
        if Ring::new().is_ok() {
            return Self::Uring;
        }
        Self::Pwrite
    }
}

/// Holds the directory's lock for as long as it lives.
pub struct Directory {
    path: PathBuf,
    handle: fs::File,
    io: WriteMethod,
}

impl Directory {
    /// Opens the directory, making it if need be, and locks it against other processes.
    pub fn lock(path: &Path, io: WriteMethod) -> Result<Self, Error> {
        let failed = |action| move |cause| Error::Io { action, path: path.into(), cause };
        create_durably(path).map_err(failed("create"))?;
        let handle = fs::File::open(path).map_err(failed("open"))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), handle, io }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: path.into() }),
            Err(TryLockError::Error(cause)) => Err(failed("lock")(cause)),
        }
    }

    fn file(&self, name: &str, new: bool) -> io::Result<Box<dyn File>> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(new)
            .mode(0o600)
            .open(self.path.join(name))?;
        Ok(Box::new(RealFile {
            file,
            io: self.io,
            #[cfg(target_os = "linux")]
            ring: None,
        }))
    }
}

/// Syncs the parent of each new directory: without its name, all that is synced inside it would be lost.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let new_parents: Vec<_> = path.ancestors().take_while(|each| !each.exists()).filter_map(Path::parent).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    new_parents.into_iter().try_for_each(|parent| fs::File::open(parent)?.sync_all())
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let name_of = |entry: fs::DirEntry| {
            let slash = if entry.path().is_dir() { "/" } else { "" };
            format!("{}{slash}", entry.file_name().display())
        };
        fs::read_dir(&self.path)?.map(|entry| entry.map(name_of)).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.file(name, true)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.file(name, false)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn available_bytes(&self) -> io::Result<u64> {
        let usage = rustix::fs::fstatvfs(&self.handle)?;
        Ok(usage.f_bavail.saturating_mul(usage.f_frsize))
    }
}

struct RealFile {
    file: fs::File,
    io: WriteMethod,
    /// Made on first use, since only the log needs one.
    #[cfg(target_os = "linux")]
    ring: Option<Ring>,
}

impl File for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn allocate(&mut self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let allocate = || fallocate(&self.file, FallocateFlags::empty(), range.start, range.end - range.start);
        match retry_on_intr(allocate) {
            // Such a file system reports a full disk from the write instead.
            Err(Errno::OPNOTSUPP) => self.file.set_len(range.end.max(self.size()?)),
            result => Ok(result?),
        }
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    /// On macOS the standard library uses `F_FULLFSYNC`.
    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn write_and_sync(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        match self.io {
            #[cfg(target_os = "linux")]
            WriteMethod::Uring if bytes.len() >= MIN_URING_BYTES => {
                let ring = self.ring.take().map_or_else(Ring::new, Ok)?;
                self.ring.insert(ring).write_and_sync(&self.file, offset, bytes)
            }
            _ => self.write(offset, bytes).and_then(|()| self.sync()),
        }
    }

    #[allow(unsafe_code)]
    fn map(&self, len: usize, path: &Path) -> io::Result<Arc<dyn Mapping>> {
        // SAFETY: the directory's lock keeps other members out, and this one never truncates a file. Bytes are read
        // only once they are written, and never change afterwards.
        let map = unsafe { MmapOptions::new().len(len).map(&self.file) }?;
        let map = Pages(Arc::new(RegisteredMap { _registration: Registration::new(&map, path)?, map }));
        Ok(Arc::new(RealMapping { bytes: Bytes::from_owner(map.clone()), map }))
    }
}

struct RealMapping {
    bytes: Bytes,
    map: Pages,
}

#[derive(Clone)]
struct Pages(Arc<RegisteredMap>);

/// The fields are dropped in this order.
struct RegisteredMap {
    _registration: Registration,
    map: Mmap,
}

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        &self.0.map
    }
}

impl Mapping for RealMapping {
    fn read(&self, range: Range<usize>) -> Option<Bytes> {
        self.bytes.get(range.clone()).map(|_| self.bytes.slice(range))
    }

    fn is_cold(&self, offset: usize) -> bool {
        let began = Instant::now();
        std::hint::black_box(self.bytes.get(offset).copied());
        began.elapsed() > COLD_READ
    }

    fn prefetch(&self, range: Range<usize>) {
        // Only advice: the read that follows meets any fault itself.
        if self.bytes.get(range.clone()).is_some() {
            let _ = self.map.0.map.advise_range(Advice::WillNeed, range.start, range.len());
        }
    }
}
