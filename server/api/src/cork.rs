//! Holds back what `h2` writes until its connection has nothing more to do.
//!
//! `h2` flushes after every frame of more than a few hundred bytes. Under load that is a system call for each message,
//! where one would do for all those that are ready together.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufStream, ReadBuf};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
pub type Stream = Box<dyn Io>;

/// `h2` owns one clone and its connection's task the other, so the lock is never contended.
#[derive(Clone)]
pub struct Corked(Arc<Mutex<Inner>>);

struct Inner {
    stream: BufStream<Stream>,
    turn_bytes: usize,
    read_this_turn: usize,
}

impl Corked {
    /// `h2` reads for as long as there is input. Here each `drive` reads about `turn_bytes` at most, and then lets the
    /// thread's other tasks run.
    pub fn new(stream: BufStream<Stream>, turn_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Inner { stream, turn_bytes, read_this_turn: 0 })))
    }

    /// Polls `h2` through `work`, and sends what it wrote once it has to wait.
    pub fn drive<T>(
        &self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<io::Result<T>> {
        let worked = work(cx);
        let mut inner = self.0.lock();
        inner.read_this_turn = 0;
        match worked {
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
        if inner.read_this_turn >= inner.turn_bytes {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let read = Pin::new(&mut inner.stream).poll_read(cx, buffer);
        inner.read_this_turn += buffer.filled().len() - before;
        read
    }
}

impl AsyncWrite for Corked {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().stream).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}
