//! A directory of the real file system. Files are written by system calls, and read through memory mappings.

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

/// The store holds secrets, so only its owner may read it.
const FILE_MODE: u32 = 0o600;
const DIRECTORY_MODE: u32 = 0o700;

/// Smaller writes do not use io_uring. It hands the sync to a thread of the kernel's, and waking that thread costs a
/// small batch more than a second system call does.
#[cfg(target_os = "linux")]
const MIN_URING_BYTES: usize = 64 << 10;

/// This is longer than a fault on a page that is in memory, and shorter than a read from a disk.
const COLD_READ_TIME: Duration = Duration::from_micros(60);

/// How the log's batches are written and synced. The bytes on the disk are the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMethod {
    /// A large write and its sync go to the kernel together, through io_uring.
    Uring,
    /// `pwrite`, and then `fdatasync`.
    Pwrite,
}

impl WriteMethod {
    /// Chooses io_uring where the kernel allows it. Container sandboxes often do not.
    pub fn detect() -> Self {
        #[cfg(target_os = "linux")]
        if Ring::new().is_ok() {
            return Self::Uring;
        }
        Self::Pwrite
    }
}

/// A real directory, which is locked against other processes for as long as this lives.
pub struct Directory {
    path: PathBuf,
    /// The open directory, which holds the lock.
    handle: fs::File,
    write_method: WriteMethod,
}

impl Directory {
    /// Opens and locks the directory, after making it and its parents if they are missing.
    pub fn lock(path: &Path, write_method: WriteMethod) -> Result<Self, Error> {
        let failed = |action, cause| Error::Io { action, path: path.into(), cause };

        create_directory_durably(path).map_err(|cause| failed("create", cause))?;
        let handle = fs::File::open(path).map_err(|cause| failed("open", cause))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), handle, write_method }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: path.into() }),
            Err(TryLockError::Error(cause)) => Err(failed("lock", cause)),
        }
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Box<dyn File>> {
        let file = options.read(true).write(true).open(self.path.join(name))?;
        Ok(Box::new(RealFile {
            file,
            write_method: self.write_method,
            #[cfg(target_os = "linux")]
            ring: None,
        }))
    }
}

/// Makes the directory, and syncs the parent of each one that is new. If a power cut took a directory's name, all that
/// was synced inside it would be lost too.
fn create_directory_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(&path)?;
    for parent in missing.into_iter().filter_map(Path::parent) {
        fs::File::open(parent)?.sync_all()?;
    }
    Ok(())
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let suffix = if entry.path().is_dir() { "/" } else { "" };
            names.push(format!("{}{suffix}", entry.file_name().display()));
        }
        Ok(names)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_with(name, OpenOptions::new().create_new(true).mode(FILE_MODE))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_with(name, &mut OpenOptions::new())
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
    write_method: WriteMethod,
    /// The ring is made on first use, since only the log's segments need one.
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
        let len = range.end - range.start;
        match retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), range.start, len)) {
            Ok(()) => Ok(()),
            // A file system without `fallocate` reports a full disk from the write instead.
            Err(Errno::OPNOTSUPP) => self.file.set_len(range.end.max(self.size()?)),
            Err(errno) => Err(errno.into()),
        }
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn sync(&mut self) -> io::Result<()> {
        // On macOS the standard library uses `F_FULLFSYNC` for this, as it must.
        self.file.sync_data()
    }

    fn write_and_sync(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        match self.write_method {
            #[cfg(target_os = "linux")]
            WriteMethod::Uring if bytes.len() >= MIN_URING_BYTES => {
                let ring = match &mut self.ring {
                    Some(ring) => ring,
                    None => self.ring.insert(Ring::new()?),
                };
                ring.write_and_sync(&self.file, offset, bytes)
            }
            _ => {
                self.write(offset, bytes)?;
                self.sync()
            }
        }
    }

    #[allow(unsafe_code)]
    fn map(&self, len: usize, path: &Path) -> io::Result<Arc<dyn Mapping>> {
        // SAFETY: mapped bytes must not change while they are read, and must be backed by the file.
        // - Other members cannot change them, because of the directory's lock. That nobody else does is one of the
        //   assumptions in `docs/internals/format.md`.
        // - The engine reads bytes only once they are written. It writes over them only at a start, with the same
        //   bytes.
        // - The engine never shrinks a file, and reads nothing past the end of one. If a page cannot be read all the
        //   same, `bus_error` ends the process.
        let mmap = unsafe { MmapOptions::new().len(len).map(&self.file) }?;
        let registration = Registration::new(&mmap, path)?;
        let shared = Arc::new(RegisteredMmap { _registration: registration, mmap });
        let bytes = Bytes::from_owner(BytesOwner(shared.clone()));
        Ok(Arc::new(RealMapping { bytes, shared }))
    }
}

struct RealMapping {
    /// The whole mapping. Each slice of it that is handed out keeps the mapping alive.
    bytes: Bytes,
    /// The same mapping, for giving the kernel advice about it.
    shared: Arc<RegisteredMmap>,
}

/// Fields are dropped in the order of their declaration, and the registration must go first.
struct RegisteredMmap {
    _registration: Registration,
    mmap: Mmap,
}

/// Lets a [`Bytes`] share the ownership of a mapping.
struct BytesOwner(Arc<RegisteredMmap>);

impl AsRef<[u8]> for BytesOwner {
    fn as_ref(&self) -> &[u8] {
        &self.0.mmap
    }
}

impl RealMapping {
    fn contains(&self, range: &Range<usize>) -> bool {
        range.start <= range.end && range.end <= self.bytes.len()
    }
}

impl Mapping for RealMapping {
    fn read(&self, range: Range<usize>) -> Option<Bytes> {
        if !self.contains(&range) {
            return None;
        }
        Some(self.bytes.slice(range))
    }

    fn is_cold(&self, offset: usize) -> bool {
        let began = Instant::now();
        std::hint::black_box(self.bytes.get(offset).copied());
        began.elapsed() > COLD_READ_TIME
    }

    fn prefetch(&self, range: Range<usize>) {
        if self.contains(&range) {
            // This is only advice. If it fails, the read that follows waits for the disk itself.
            let _ = self.shared.mmap.advise_range(Advice::WillNeed, range.start, range.len());
        }
    }
}
