//! Stops the process with a message when a page of a mapped file cannot be read.
//!
//! The kernel reports a bad sector, or a file that someone has cut short, by SIGBUS in the thread that touched the
//! page. That read can neither go on nor unwind. So the handler names the file and exits, as for any other damage.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::DAMAGE_ADVICE;

/// The message is built on the stack, since a signal handler must not allocate. A very long path cuts it short.
const MAX_MESSAGE_BYTES: usize = 1024;

/// No code touches a mapped page while it holds this lock, so a fault never interrupts the thread that holds it.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { has_handler: false, files: BTreeMap::new() });

struct Registry {
    has_handler: bool,
    /// The mapped files, by the address of their first byte.
    files: BTreeMap<usize, RegisteredFile>,
}

struct RegisteredFile {
    /// The length of the mapping.
    len: usize,
    path: String,
}

fn lock_registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets the handler name the file of one mapping.
///
/// It must be dropped before the mapping is, since another mapping may then get the same addresses.
pub(super) struct Registration {
    address: usize,
}

impl Registration {
    /// Registers `mapping`, without reading it. The first call installs the handler.
    #[allow(unsafe_code)]
    pub fn new(mapping: &[u8], path: &Path) -> io::Result<Self> {
        let mut registry = lock_registry();
        if !registry.has_handler {
            // SAFETY: the action must be fit to run inside a signal handler.
            // - It must not allocate or panic. `handle_bus_error` formats into an array, and ignores its errors.
            // - It may make only async-signal-safe calls. It makes `write`, `_exit`, `signal` and `raise`.
            // - It must not wait for anything that the interrupted code holds. Its one lock is `REGISTRY`, and a fault
            //   is delivered to the thread that caused it, which cannot be holding that.
            unsafe { signal_hook_registry::register_sigaction(libc::SIGBUS, handle_bus_error) }?;
            registry.has_handler = true;
        }
        let address = mapping.as_ptr().addr();
        let file = RegisteredFile { len: mapping.len(), path: path.display().to_string() };
        registry.files.insert(address, file);
        Ok(Self { address })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock_registry().files.remove(&self.address);
    }
}

#[allow(unsafe_code)]
fn handle_bus_error(signal: &libc::siginfo_t) {
    // SAFETY: `si_addr` reads one member of a union, which must be initialised. The kernel fills in the whole
    // `siginfo_t`, and any bits make a valid raw pointer. The pointer is only compared, and never followed.
    let address = unsafe { signal.si_addr() }.addr();

    let registry = lock_registry();
    match registry.files.range(..=address).next_back() {
        Some((start, file)) if address - start < file.len => exit_for_damage(&file.path, address - start),
        _ => raise_with_default_action(),
    }
}

#[allow(unsafe_code)]
fn exit_for_damage(path: &str, offset: usize) -> ! {
    let problem = "the disk cannot read it, or the file was cut short";
    let mut message = io::Cursor::new([0; MAX_MESSAGE_BYTES]);
    let _ = writeln!(message, "keelson: {path} is damaged at offset {offset}: {problem}. {DAMAGE_ADVICE}");
    let len = message.position() as usize;
    // A bare system call, since writing through `Stderr` takes a lock.
    let _ = rustix::io::write(io::stderr(), &message.get_ref()[..len]);

    // SAFETY: the call must be async-signal-safe, which `_exit` is. It takes no pointer, and runs no destructor or exit
    // handler that could touch the unreadable page again.
    unsafe { libc::_exit(1) }
}

/// For a fault outside the engine's files: the process dies of the signal, as if there were no handler.
#[allow(unsafe_code)]
fn raise_with_default_action() {
    // SAFETY: both calls must be async-signal-safe, and are. `SIG_DFL` is a valid action for SIGBUS. The signal is
    // blocked while its handler runs, so it is delivered, and ends the process, once the handler returns.
    unsafe {
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        libc::raise(libc::SIGBUS);
    }
}
