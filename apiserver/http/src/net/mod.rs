//! Accepts connections and speaks HTTP/1.1 and HTTP/2 on them. Every wait for a client has a limit.

mod stall;

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use keelson_auth::authn::Peer;
use keelson_listen::{Slot, TcpConnection};
use keelson_net::serving::Tls;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::stall::{StallDetector, TrackedBody};
use crate::api::{Api, Origin};

/// Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 20_000;
const MAX_STREAMS: u32 = 1000;
/// Requests that were cancelled before the server had looked at them. A client whose deadlines pass together may cancel
/// every stream that it is allowed, and those that it had queued behind them. More is a flood, and ends the connection.
const MAX_PENDING_RESETS: usize = 2 * MAX_STREAMS as usize;
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// How much of its bodies an HTTP/2 client may send before they are read. One stream has only a part, so that requests
/// in a queue do not hold up the bodies of those that have seats.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection is closed once a whole such period passes with no request open or begun.
/// That also limits the time for a request's headers. It is closed too if a response lies unread for as long.
/// A shorter `--request-timeout` takes its place.
const IDLE_PERIOD: Duration = Duration::from_secs(45);
/// An HTTP/2 client is pinged after this much silence, and has as long again to answer.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long the requests in flight have to finish when their connection is to close.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// What every connection needs.
pub struct Acceptor {
    pub tls: Arc<Tls>,
    pub serves_http2: bool,
    pub api: Arc<Api>,
}

/// What the requests of one connection share. Each request holds a reference until its response has been sent, so the
/// reference count tells whether any is open.
struct Connection {
    api: Arc<Api>,
    origin: Arc<Origin>,
    /// Whether a request has begun in the current idle period.
    began_request: AtomicBool,
    stalls: StallDetector,
}

impl Acceptor {
    /// Serves until `stop` changes or its sender is dropped, and then until the connections have drained.
    pub async fn serve(self, mut incoming: BoxStream<'static, TcpConnection>, stop: watch::Receiver<()>) {
        let acceptor = Arc::new(self);
        let mut connections = JoinSet::new();
        // `stop` itself is never waited on, so a clone of it notices the change however late it is made.
        let mut stop_accepting = stop.clone();
        loop {
            tokio::select! {
                _ = stop_accepting.changed() => break,
                Some(_finished) = connections.join_next() => {}
                Some(accepted) = incoming.next(), if connections.len() < MAX_CONNECTIONS => {
                    let TcpConnection { stream, from, slot } = accepted;
                    let acceptor = Arc::clone(&acceptor);
                    let stop = stop.clone();
                    connections.spawn(async move {
                        slot.unless_displaced(Box::pin(acceptor.serve_connection(stream, from, &slot, stop))).await
                    });
                }
            }
        }
        drop(incoming);
        while connections.join_next().await.is_some() {}
    }

    async fn serve_connection(&self, socket: TcpStream, address: IpAddr, slot: &Slot, mut stop: watch::Receiver<()>) {
        let handshake = tokio::select! {
            _ = stop.changed() => return,
            handshake = timeout(HANDSHAKE_TIMEOUT, self.tls.accept(socket)) => handshake,
        };
        let (stream, client_chain) = match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::debug!(%error, "a TLS handshake failed");
                return;
            }
        };

        let connection = Arc::new(Connection {
            api: Arc::clone(&self.api),
            origin: Arc::new(Origin::Network { peer: Peer::new(client_chain), address }),
            began_request: AtomicBool::new(false),
            stalls: StallDetector::default(),
        });
        let service = service_fn(|request| {
            let connection = Arc::clone(&connection);
            slot.mark_used();
            connection.began_request.store(true, Ordering::Relaxed);
            async move {
                let reply = connection.api.handle(request, &connection.origin).await;
                Ok::<_, Infallible>(reply.map(|body| TrackedBody::new(body, connection)))
            }
        });

        let protocols = self.protocols();
        let mut serving = pin!(protocols.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = serving.as_mut() => return,
            _ = stop.changed() => {}
            () = connection.until_idle_or_stalled() => {}
        }
        serving.as_mut().graceful_shutdown();
        _ = timeout(DRAIN_TIMEOUT, serving).await;
    }

    fn protocols(&self) -> Builder<TokioExecutor> {
        let mut builder = Builder::new(TokioExecutor::new());
        // The idle period limits the time for headers, so hyper needs no timer for them.
        builder.http1().header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES as usize);
        builder
            .http2()
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL);
        if self.serves_http2 { builder } else { builder.http1_only() }
    }
}

impl Connection {
    /// Completes after a whole period in which no request was open or began, or a response lay unread.
    async fn until_idle_or_stalled(self: &Arc<Self>) {
        let period = IDLE_PERIOD.min(self.api.settings.request_timeout);
        loop {
            sleep(period).await;
            let began_request = self.began_request.swap(false, Ordering::Relaxed);
            let has_open_request = Arc::strong_count(self) > 1;
            if !began_request && !has_open_request {
                return;
            }
            if self.stalls.end_period() {
                return;
            }
        }
    }
}
