//! One HTTP/2 connection to a member, and the task that runs it.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, PingPong, SendStream};
use tokio::io::BufStream;
use tokio::time::{sleep, timeout};

use crate::cork::{Corked, Stream};

/// What one unread stream may hold. The connection's window is far larger, so that such a stream blocks no other.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct KeepAlive {
    pub interval: Option<Duration>,
    pub timeout: Duration,
}

/// It closes once its clones and its calls are gone.
#[derive(Clone)]
pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    calls: std::sync::Weak<()>,
}

/// A call whose headers are on their way.
pub(super) struct Call {
    pub response: ResponseFuture,
    pub body: SendStream<Bytes>,
    /// While any of these lives, the connection is pinged.
    pub in_flight: Option<Arc<()>>,
}

impl Connection {
    /// Returns only once the server has spoken. The kernel accepts connections for a frozen process, and TLS 1.3
    /// refuses a client's certificate only after the handshake. Nobody could tell whether a write had arrived there.
    pub async fn open(stream: Stream, keep_alive: KeepAlive) -> io::Result<Self> {
        let cork = Corked::new(BufStream::with_capacity(BUFFER_BYTES, BUFFER_BYTES, stream), usize::MAX);
        let mut builder = h2::client::Builder::new();
        builder
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let (sender, mut frames) = builder.enable_push(false).handshake(cork.clone()).await.map_err(cause)?;
        let mut pings = frames.ping_pong().expect("this is the first to ask");
        let mut running = Box::pin(run(cork, frames));
        tokio::select! {
            biased;
            ended = &mut running => return Err(ended.err().unwrap_or_else(|| io::Error::other(NOT_HTTP2))),
            answer = pings.ping(Ping::opaque()) => answer.map_err(cause)?,
        };
        let calls = Arc::new(());
        let connection = Self { sender, calls: Arc::downgrade(&calls) };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = running => {}
                () = until_silent(pings, &calls, keep_alive) => {}
            }
        });
        Ok(connection)
    }

    /// After a failure nothing was sent, and the connection is of no more use.
    pub async fn call(self, head: http::Request<()>) -> io::Result<Call> {
        let (response, body) = self.sender.ready().await.map_err(cause)?.send_request(head, false).map_err(cause)?;
        Ok(Call { response, body, in_flight: self.calls.upgrade() })
    }
}

const NOT_HTTP2: &str = "the server does not answer in HTTP/2; it may want TLS";

fn cause(error: h2::Error) -> io::Error {
    match error.reason() {
        Some(h2::Reason::FRAME_SIZE_ERROR) => io::Error::other(NOT_HTTP2),
        _ => io::Error::other(error),
    }
}

/// After each wake-up it lets the thread's other tasks go first, so that their requests leave in one system call.
async fn run(cork: Corked, mut frames: h2::client::Connection<Corked, Bytes>) -> io::Result<()> {
    loop {
        let mut polled = false;
        let turn = poll_fn(|cx| match std::mem::replace(&mut polled, true) {
            false => cork.drive(cx, |cx| frames.poll_unpin(cx)).map(Some),
            true => Poll::Ready(None),
        });
        match turn.await {
            Some(ended) => return ended?.map_err(cause),
            None => tokio::task::yield_now().await,
        }
    }
}

/// Pings only while there are calls, since etcd hangs up on a client that pings without any.
async fn until_silent(mut pings: PingPong, calls: &Arc<()>, keep_alive: KeepAlive) {
    let Some(interval) = keep_alive.interval else {
        return std::future::pending().await;
    };
    loop {
        sleep(interval).await;
        if Arc::strong_count(calls) > 1 && timeout(keep_alive.timeout, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
    }
}
