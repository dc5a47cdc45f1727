//! Makes a panic in the member's code end the process.
//!
//! A failed assertion means that the member's state can no longer be trusted. Unwinding would release the locks around
//! that state, since `parking_lot`'s do not poison, and tokio would swallow the panic of a task. So a panic hook logs
//! the facts and exits before anything unwinds, while the panicking thread still holds its locks. To the data directory
//! that is the same as a crash, which it is built to survive.
//!
//! The hook acts only on code that is marked as the member's: every thread that the store starts, and the store's work
//! on a caller's thread. Any other panic unwinds as usual. Under `keelson up`, a bug in one request of the API server
//! therefore still fails only that request.

use std::cell::Cell;
use std::panic::PanicHookInfo;
use std::pin::Pin;
use std::sync::Once;
use std::task::{Context, Poll};
use std::thread::JoinHandle;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};

use crate::Error;

/// The same as for any other error that stops the member.
const EXIT_CODE: i32 = 1;

thread_local! {
    /// Whether this thread is running the member's code.
    static PANIC_IS_FATAL: Cell<bool> = const { Cell::new(false) };
}

/// Installs the hook, once for the process. The hook from before still runs first, and prints any backtrace.
pub(crate) fn install_hook() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            previous_hook(panic);
            if PANIC_IS_FATAL.get() {
                log_and_exit(panic);
            }
        }));
    });
}

fn log_and_exit(panic: &PanicHookInfo<'_>) -> ! {
    let thread = std::thread::current();
    let fault = format!("the {} thread met a bug and has stopped", thread.name().unwrap_or("unnamed"));
    let location = panic.location().map(ToString::to_string);
    tracing::error!(%fault, cause = panic.payload_as_str(), location, "stopping");
    std::process::exit(EXIT_CODE)
}

/// Makes every later panic on the calling thread fatal.
pub(crate) fn mark_this_thread() {
    PANIC_IS_FATAL.set(true);
}

/// Starts a thread on which every panic is fatal.
pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    std::thread::Builder::new().name(name.into()).spawn(|| scope(work)).map_err(Error::Thread)
}

/// Runs `work` on the calling thread, which need not be the store's. A panic inside `work` is fatal.
pub(crate) fn scope<T>(work: impl FnOnce() -> T) -> T {
    let was_fatal = PANIC_IS_FATAL.replace(true);
    let result = work();
    PANIC_IS_FATAL.set(was_fatal);
    result
}

/// A stream that is polled and dropped inside [`scope`], on whichever thread owns it.
pub(crate) struct ScopedStream<T>(Option<BoxStream<'static, T>>);

impl<T> ScopedStream<T> {
    pub fn new(stream: BoxStream<'static, T>) -> Self {
        Self(Some(stream))
    }
}

impl<T> Stream for ScopedStream<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let stream = self.0.as_mut().expect("only `drop` takes the stream");
        scope(|| stream.poll_next_unpin(cx))
    }
}

impl<T> Drop for ScopedStream<T> {
    fn drop(&mut self) {
        scope(|| drop(self.0.take()));
    }
}
