//! The engine's only way to the file system, so that a simulated disk can stand in for the real one.
//!
//! The traits promise no more than `docs/internals/format.md` assumes of a disk. Above all, nothing is durable before a
//! sync: a file's sync covers its bytes and its length, and the directory's sync covers the names.

mod bus_error;
mod real;
#[cfg(feature = "sim")]
mod sim;
#[cfg(target_os = "linux")]
mod uring;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub use real::{Directory, WriteMethod};
#[cfg(feature = "sim")]
pub use sim::SimDisk;

/// One directory.
pub trait Disk: Send + Sync {
    /// The directory's path, for messages.
    fn path(&self) -> &Path;

    /// The names in the directory, in any order. The name of a subdirectory ends with a slash.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Makes an empty file. It fails if the name is taken.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;

    /// Opens an existing file for reading and writing.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;

    /// Renames a file atomically, in place of any that is named `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file's name. Its open handles and mappings go on working.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes every creation, rename and removal so far durable.
    fn sync(&self) -> io::Result<()>;

    /// How many more bytes the file system would give this process.
    fn available_bytes(&self) -> io::Result<u64>;
}

/// An open file. There is no way to shrink one, because reading a mapping past its file's end would stop the process.
pub trait File: Send {
    /// The file's length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Makes sure that the range exists, so that a later write to it does not run out of room. New bytes are zeros.
    fn allocate(&mut self, range: Range<u64>) -> io::Result<()>;

    /// Writes all of `bytes`, and grows the file if need be. After an error, any part of them may have been written.
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes the file's bytes and its length durable. After an error, a second sync proves nothing.
    fn sync(&mut self) -> io::Result<()>;

    /// A write and then a sync, which an implementation may be able to do more quickly together.
    fn write_and_sync(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(offset, bytes)?;
        self.sync()
    }

    /// Maps the first `len` bytes for reading. The mapping shows later writes too, so `len` may pass the end of the
    /// file, provided that the caller reads only what has been written. `path` is for messages.
    fn map(&self, len: usize, path: &Path) -> io::Result<Arc<dyn Mapping>>;
}

/// A file's bytes. They stay readable after the file is removed.
pub trait Mapping: Send + Sync {
    /// The bytes in `range`, or `None` if it is not all mapped.
    fn read(&self, range: Range<usize>) -> Option<Bytes>;

    /// Reads one byte, which must have been written, and says whether that had to wait for the disk.
    fn is_cold(&self, _offset: usize) -> bool {
        false
    }

    /// Begins to read the range from the disk, and does not wait for it.
    fn prefetch(&self, _range: Range<usize>) {}
}
