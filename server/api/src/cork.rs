//! Holds back what `h2` writes until its connection has nothing more to do, as `TCP_CORK` does for a socket.
//!
//! `h2` flushes after every frame of more than a few hundred bytes. Under load that is a system call for each message,
//! where one would do for all the messages that are ready together. So [`Corked`] ignores `h2`'s flushes, and flushes
//! by itself in [`Corked::drive`], through which the connection must always be polled.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufStream, ReadBuf};

/// A byte stream of any kind: TCP or a Unix socket, with or without TLS.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
/// A connection, whatever carries it.
pub type Stream = Box<dyn Io>;

/// A buffered stream that is flushed only by [`Corked::drive`].
///
/// `h2` owns one clone and the connection's task owns the other, so the lock is never contended.
#[derive(Clone)]
pub struct Corked(Arc<Mutex<Inner>>);

struct Inner {
    stream: BufStream<Stream>,
    max_read_per_drive: usize,
    read_in_this_drive: usize,
}

impl Corked {
    /// Corks `stream`. `h2` reads for as long as there is input, so each call of [`Self::drive`] stops reading after
    /// about `max_read_per_drive` bytes, and lets the thread's other tasks run.
    pub fn new(stream: BufStream<Stream>, max_read_per_drive: usize) -> Self {
        Self(Arc::new(Mutex::new(Inner { stream, max_read_per_drive, read_in_this_drive: 0 })))
    }

    /// Polls `h2` through `work`. When `h2` has to wait, this sends all that it has written.
    pub fn drive<T>(
        &self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<io::Result<T>> {
        let polled = work(cx);
        let mut inner = self.0.lock();
        inner.read_in_this_drive = 0;
        match polled {
            Poll::Ready(done) => Poll::Ready(Ok(done)),
            Poll::Pending => match Pin::new(&mut inner.stream).poll_flush(cx) {
                Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
                _ => Poll::Pending,
            },
        }
    }
}

impl AsyncRead for Corked {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut inner = self.0.lock();
        if inner.read_in_this_drive >= inner.max_read_per_drive {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let read = Pin::new(&mut inner.stream).poll_read(cx, buffer);
        inner.read_in_this_drive += buffer.filled().len() - before;
        read
    }
}

impl AsyncWrite for Corked {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().stream).poll_write(cx, bytes)
    }

    /// Does nothing, since only `drive` flushes.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}
