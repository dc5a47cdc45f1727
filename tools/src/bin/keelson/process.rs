//! What every server needs of its process: a runtime, signals, and enough open files.

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

/// How many tasks a worker runs between polls of the sockets. With tokio's default of 61, the store sits idle until
/// that many writes are ready.
const EVENT_INTERVAL: u32 = 16;

/// Each request that evaluates a long expression occupies a thread, and another must be left to replace it as a worker.
const MAX_BLOCKING_THREADS: usize = 4096;

/// In a debug build, the YAML reader needs over 2 MiB for the deepest document allowed. Unused pages cost nothing.
const THREAD_STACK_BYTES: usize = 8 << 20;

/// The highest soft limit on open files that macOS accepts.
const MACOS_OPEN_MAX: u64 = 10_240;

/// Runs `work` to its end on a new runtime.
pub fn block_on(mut builder: Builder, work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = builder
        .event_interval(EVENT_INTERVAL)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // Waiting for the runtime's threads could mean waiting for a disk that is stuck.
    runtime.shutdown_background();
    result
}

/// A future that completes at Ctrl-C or SIGTERM, even if the signal comes before the future is first polled.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Raises the soft limit on open files to the hard limit.
///
/// Go programs do this by themselves, so a systemd unit written for etcd may leave the soft limit at 1024.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let set_soft_limit = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum: limit.maximum });
    if set_soft_limit(limit.maximum).is_err() {
        // macOS reports no hard limit, yet refuses an unlimited soft one. If this fails too, the limit stays.
        _ = set_soft_limit(limit.current.max(Some(MACOS_OPEN_MAX)));
    }
}
