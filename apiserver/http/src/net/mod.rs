//! Accepts connections and speaks HTTP/1.1 and HTTP/2 on them. Every wait for a client has a limit.

mod unread;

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

use self::unread::{Sending, Unread};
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
/// That also limits the time for a request's headers. It is closed too if an answer lies unread for as long.
/// A shorter `--request-timeout` takes its place.
const IDLE_PERIOD: Duration = Duration::from_secs(45);
/// An HTTP/2 client is pinged after this much silence, and has as long again to answer.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// For requests in flight when their connection is to close.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// What the requests of one connection share. Each holds a reference until its answer has been sent.
struct Client {
    api: Arc<Api>,
    origin: Arc<Origin>,
    began_request: AtomicBool,
    unread: Unread,
}

/// Serves until `stop` changes or its sender is dropped, and then until the connections have drained.
pub async fn serve(
    mut incoming: BoxStream<'static, TcpConnection>,
    tls: Arc<Tls>,
    http2: bool,
    api: Arc<Api>,
    mut stop: watch::Receiver<()>,
) {
    let mut connections = JoinSet::new();
    let unseen = stop.clone();
    loop {
        tokio::select! {
            _ = stop.changed() => break,
            Some(_) = connections.join_next() => {}
            Some(TcpConnection { stream, from, slot }) = incoming.next(), if connections.len() < MAX_CONNECTIONS => {
                let tls = Arc::clone(&tls);
                let api = Arc::clone(&api);
                let stop = unseen.clone();
                connections.spawn(async move {
                    slot.unless_displaced(Box::pin(connection(stream, from, &slot, tls, http2, api, stop))).await
                });
            }
        }
    }
    drop(incoming);
    while connections.join_next().await.is_some() {}
}

async fn connection(
    socket: TcpStream,
    address: IpAddr,
    slot: &Slot,
    tls: Arc<Tls>,
    http2: bool,
    api: Arc<Api>,
    mut stop: watch::Receiver<()>,
) {
    let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket));
    let (stream, chain) = tokio::select! {
        _ = stop.changed() => return,
        accepted = handshake => match accepted.unwrap_or_else(|late| Err(late.into())) {
            Ok(accepted) => accepted,
            Err(error) => return tracing::debug!(%error, "a TLS handshake failed"),
        },
    };

    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES as usize);
    builder.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
    builder.http2().max_pending_accept_reset_streams(MAX_PENDING_RESETS);
    builder
        .http2()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL);
    let builder = if http2 { builder } else { builder.http1_only() };

    let period = IDLE_PERIOD.min(api.request_timeout);
    let origin = Arc::new(Origin::Network(Peer::new(chain), address));
    let client = Arc::new(Client { api, origin, began_request: AtomicBool::new(false), unread: Unread::default() });
    let service = service_fn(|request| {
        let client = Arc::clone(&client);
        slot.mark_used();
        client.began_request.store(true, Ordering::Relaxed);
        async move {
            let reply = client.api.handle(request, &client.origin).await;
            Ok::<_, Infallible>(reply.map(|body| Sending::new(body, client)))
        }
    });
    let idle = async {
        loop {
            sleep(period).await;
            let is_idle = !client.began_request.swap(false, Ordering::Relaxed) && Arc::strong_count(&client) == 1;
            if is_idle || client.unread.turn() {
                break;
            }
        }
    };

    let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = serving.as_mut() => return,
        _ = stop.changed() => {}
        () = idle => {}
    }
    serving.as_mut().graceful_shutdown();
    _ = timeout(DRAIN_TIMEOUT, serving).await;
}
