//! Makes a connection count as made only once the server has spoken.
//!
//! The kernel accepts connections for a frozen process, and TLS 1.3 refuses a client's certificate only after the
//! handshake. hyper would send requests into either, and nobody could tell whether a write had arrived.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};

/// How an HTTP/2 client begins. A port that also serves HTTP/1.1 stays silent until it has seen this.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A connection whose preface has been sent and answered. It drops the preface that hyper writes again.
pub(super) struct Greeted<T> {
    io: BufReader<T>,
    to_drop: usize,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Greeted<T> {
    pub(super) async fn new(io: T) -> io::Result<Self> {
        // Longer reads bypass the buffer.
        let mut io = BufReader::with_capacity(1, io);
        io.write_all(PREFACE).await?;
        io.flush().await?;
        // The answer is a short frame, so the first byte of its length is 0.
        match io.fill_buf().await? {
            [0] => Ok(Self { io, to_drop: PREFACE.len() }),
            _ => Err(io::Error::other("the server does not answer in HTTP/2; it may want TLS")),
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Greeted<T> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, into)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Greeted<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.to_drop == 0 {
            return Pin::new(&mut self.io).poll_write_vectored(context, slices);
        }
        let dropped = self.to_drop.min(slices.iter().map(|slice| slice.len()).sum());
        self.to_drop -= dropped;
        Poll::Ready(Ok(dropped))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
