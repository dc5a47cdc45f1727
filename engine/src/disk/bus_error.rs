//! Stops the process with a message when a page of a mapped file cannot be read.
//!
//! The kernel reports a bad sector, or a file that was cut short under us, by SIGBUS in the thread that touched the
//! page. That read cannot go on or unwind, so the handler names the file and exits, as for any other damage.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::REMEDY;

/// Nothing touches a mapped page while it holds this lock, so the handler cannot interrupt its own holder.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { has_handler: false, files: BTreeMap::new() });

struct Registry {
    has_handler: bool,
    /// By the address of the first byte.
    files: BTreeMap<usize, MappedFile>,
}

struct MappedFile {
    len: usize,
    path: String,
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets the handler name a mapping's file. It must be dropped before the mapping, whose addresses will be used again.
pub(super) struct Registration {
    address: usize,
}

impl Registration {
    #[allow(unsafe_code)]
    pub fn new(mapping: &[u8], path: &Path) -> io::Result<Self> {
        let mut registry = registry();
        if !registry.has_handler {
            // SAFETY: `report` does not allocate or panic, and makes only the system calls `write` and `_exit`, beside
            // taking a lock that the faulting thread cannot be holding.
            unsafe { signal_hook_registry::register_sigaction(libc::SIGBUS, report) }?;
            registry.has_handler = true;
        }
        let address = mapping.as_ptr().addr();
        registry
            .files
            .insert(address, MappedFile { len: mapping.len(), path: path.display().to_string() });
        Ok(Self { address })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        registry().files.remove(&self.address);
    }
}

#[allow(unsafe_code)]
fn report(signal: &libc::siginfo_t) {
    // SAFETY: the address is a plain number in every `siginfo_t`, and is only compared here.
    let address = unsafe { signal.si_addr() }.addr();
    let registry = registry();
    let Some((start, file)) = registry.files.range(..=address).next_back() else {
        return die_by_signal();
    };
    let offset = address - start;
    if offset >= file.len {
        return die_by_signal();
    }
    let mut line = io::Cursor::new([0; 1024]);
    let problem = "the disk cannot read it, or the file was cut short";
    // A very long path only shortens the message.
    let _ = writeln!(line, "keelson: {} is damaged at offset {offset}: {problem}. {REMEDY}", file.path);
    let _ = rustix::io::write(io::stderr(), &line.get_ref()[..line.position() as usize]);
    // SAFETY: `_exit` runs no code of ours, and may be called from a signal handler.
    unsafe { libc::_exit(1) }
}

/// For a fault that is not in one of our files.
#[allow(unsafe_code)]
fn die_by_signal() {
    // SAFETY: both may be called from a signal handler. The signal is delivered again once the handler returns.
    unsafe {
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        libc::raise(libc::SIGBUS);
    }
}
