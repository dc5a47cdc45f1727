//! One HTTP/2 connection to a member, and the task that runs it.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, PingPong, SendStream};
use tokio::io::BufStream;
use tokio::time::{sleep, timeout};

use crate::cork::{Corked, Stream};

/// How much the server may send on one stream that the caller is not reading.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
/// Far larger than a stream's window, so that a stream that is not being read blocks no other.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// The size of the socket's read buffer, and of its write buffer.
const BUFFER_BYTES: usize = 64 << 10;

/// Why a connection could not be opened, or could not carry a call.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http2(h2::Error),
    /// The failure of an attempt to connect, which every call that waited for that attempt gets.
    #[error(transparent)]
    Connect(Arc<ConnectionError>),
    #[error("connecting timed out")]
    ConnectTimeout,
    #[error("the server does not answer in HTTP/2; it may want TLS")]
    NotHttp2,
    #[error("the server answers with HTTP status {0}")]
    HttpStatus(http::StatusCode),
    #[error("the call did not end with one answer")]
    NotOneResponse,
    #[error("the answer is cut short")]
    Truncated,
}

impl From<h2::Error> for ConnectionError {
    fn from(error: h2::Error) -> Self {
        // The first bytes of a TLS alert or of an HTTP/1.1 response read as the length of a huge frame.
        match error.reason() {
            Some(h2::Reason::FRAME_SIZE_ERROR) => Self::NotHttp2,
            _ => Self::Http2(error),
        }
    }
}

/// How a connection notices that its server has gone silent.
#[derive(Clone, Copy)]
pub(super) struct KeepAlive {
    /// The time between pings, or `None` to send none.
    pub interval: Option<Duration>,
    /// How long a ping may go unanswered.
    pub timeout: Duration,
}

/// A handle to an open connection. The connection closes once all its handles and all its calls are gone.
#[derive(Clone)]
pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    /// Counts the calls in flight. Each call holds a strong reference, and so does the connection's task.
    calls: Weak<()>,
}

/// A call whose headers are on their way to the server.
pub(super) struct Call {
    pub response: ResponseFuture,
    pub body: SendStream<Bytes>,
    /// Marks the call as in flight, so that the connection is pinged. `None` if the connection has already ended.
    pub in_flight: Option<Arc<()>>,
}

impl Connection {
    /// Starts HTTP/2 on `stream`, and returns once the server has answered a ping.
    ///
    /// A connected socket proves too little: the kernel accepts connections for a frozen process, and TLS 1.3 refuses
    /// a client's certificate only after the handshake. A write sent there would have an unknown outcome, and so could
    /// not be repeated on another endpoint.
    pub async fn open(stream: Stream, keep_alive: KeepAlive) -> Result<Self, ConnectionError> {
        let cork = Corked::new(BufStream::with_capacity(BUFFER_BYTES, BUFFER_BYTES, stream), usize::MAX);
        let (sender, mut http2) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .enable_push(false)
            .handshake(cork.clone())
            .await?;

        let mut pings = http2.ping_pong().expect("nothing has taken the new connection's pings");
        let mut running = Box::pin(run(cork, http2));
        tokio::select! {
            biased;
            ended = &mut running => return Err(ended.err().unwrap_or(ConnectionError::NotHttp2)),
            pong = pings.ping(Ping::opaque()) => pong?,
        };

        let calls = Arc::new(());
        let connection = Self { sender, calls: Arc::downgrade(&calls) };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = running => {}
                () = ping_until_unanswered(pings, &calls, keep_alive) => {}
            }
        });
        Ok(connection)
    }

    /// Sends a call's headers. After an error nothing was sent, and the connection is of no more use.
    pub async fn call(self, head: http::Request<()>) -> Result<Call, ConnectionError> {
        let mut sender = self.sender.ready().await?;
        let (response, body) = sender.send_request(head, false)?;
        Ok(Call { response, body, in_flight: self.calls.upgrade() })
    }
}

/// Reads and writes the connection's frames until it ends.
///
/// After each wake-up the thread's other tasks go first, so that their requests leave in one system call.
async fn run(cork: Corked, mut http2: h2::client::Connection<Corked, Bytes>) -> Result<(), ConnectionError> {
    loop {
        let mut has_polled = false;
        // Polls the connection once. Gives its result if it has ended, and otherwise `None` at the next wake-up.
        let poll_once = poll_fn(|cx| {
            if has_polled {
                return Poll::Ready(None);
            }
            has_polled = true;
            cork.drive(cx, |cx| http2.poll_unpin(cx)).map(Some)
        });
        match poll_once.await {
            Some(ended) => return Ok(ended??),
            None => tokio::task::yield_now().await,
        }
    }
}

/// Returns when a ping goes unanswered. An idle connection is not pinged, since etcd closes it for that.
async fn ping_until_unanswered(mut pings: PingPong, calls: &Arc<()>, keep_alive: KeepAlive) {
    let Some(interval) = keep_alive.interval else {
        return std::future::pending().await;
    };
    loop {
        sleep(interval).await;
        let has_calls = Arc::strong_count(calls) > 1;
        if has_calls && timeout(keep_alive.timeout, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
    }
}
