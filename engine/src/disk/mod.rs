//! The one way to the file system, so that a simulated disk can stand in for it.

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

/// One directory. A change to its names is durable only after `sync`.
pub trait Disk: Send + Sync {
    /// For messages.
    fn path(&self) -> &Path;
    /// The names in the directory. That of a directory ends with a slash.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, whose name must be free.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn available_bytes(&self) -> io::Result<u64>;
}

/// A file never shrinks, because reading a mapping past its end would stop the process.
pub trait File: Send {
    fn size(&self) -> io::Result<u64>;
    /// Makes sure that the range exists, so that a later write to it does not run out of room. New bytes are zeros.
    fn allocate(&mut self, range: Range<u64>) -> io::Result<()>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
    fn write_and_sync(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(offset, bytes)?;
        self.sync()
    }
    /// `len` may pass the end of the file, if the caller reads only what has been written. `path` is for messages.
    fn map(&self, len: usize, path: &Path) -> io::Result<Arc<dyn Mapping>>;
}

/// A file's bytes. They stay readable after the file is removed.
pub trait Mapping: Send + Sync {
    /// `None` if the range is not all there.
    fn read(&self, range: Range<usize>) -> Option<Bytes>;
    /// Reads a byte that has been written, and says whether that had to wait for the disk.
    fn is_cold(&self, _offset: usize) -> bool {
        false
    }
    /// Begins to read the range from the disk, and does not wait.
    fn prefetch(&self, _range: Range<usize>) {}
}
