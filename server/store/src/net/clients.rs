//! Accepts clients' connections, gives each to a lane, and finds out which protocol it speaks.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use keelson_listen::{Callers, Slot};
use tokio::io::{AsyncBufReadExt, BufStream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tonic::body::Body;

use super::{Accepted, Listener, Stream, Tls, gateway, http2, probes, response};
use crate::service::{Budget, ConnectionBudget, Encoding, Session};
use crate::shared::Shared;

/// The time allowed for TLS and the first bytes, and then again for HTTP/2's handshake.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time allowed for a request's body, and for an idle HTTP/1.1 connection's next request.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The most bytes that partly received requests may hold, on all connections together.
const PARTIAL_REQUESTS_BYTES: usize = 1 << 30;
const READ_BUFFER_BYTES: usize = 32 << 10;
const WRITE_BUFFER_BYTES: usize = 64 << 10;
/// The start of HTTP/2's connection preface. No HTTP/1.1 method begins like this.
const HTTP2_PREFACE_START: &[u8] = b"PRI";

/// What a listener serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListenerKind {
    /// `--listen-client-urls`: gRPC, the gateway and the probes.
    Everything,
    /// `--listen-client-urls`, when HTTP has URLs of its own.
    Grpc,
    /// `--listen-client-http-urls`: the gateway and the probes.
    Http,
    /// `--listen-metrics-urls`: the probes and the metrics.
    Probes,
}

impl ListenerKind {
    pub(super) fn serves_grpc(self) -> bool {
        matches!(self, Self::Everything | Self::Grpc)
    }

    fn serves_gateway(self) -> bool {
        matches!(self, Self::Everything | Self::Http)
    }
}

/// What all of a member's client connections share.
pub(crate) struct Clients {
    shared: Arc<Shared>,
    tls: Tls,
    lanes: Vec<Handle>,
    /// Counts the accepted connections, so that they go to the lanes in rotation.
    accepted_count: AtomicUsize,
    /// Each open connection holds a receiver. Nothing is ever sent.
    open_connections: watch::Sender<()>,
    /// One permit for each byte of [`PARTIAL_REQUESTS_BYTES`].
    partial_requests: Arc<Semaphore>,
    response_budget: Arc<Budget>,
}

impl Clients {
    pub fn new(shared: &Arc<Shared>, tls: Tls, lanes: Vec<Handle>) -> Arc<Self> {
        Arc::new(Self {
            shared: shared.clone(),
            tls,
            lanes,
            accepted_count: AtomicUsize::new(0),
            open_connections: watch::Sender::new(()),
            partial_requests: Arc::new(Semaphore::new(PARTIAL_REQUESTS_BYTES)),
            response_budget: Arc::default(),
        })
    }

    /// Hands a listener's connections to the lanes, until the member begins to stop.
    pub async fn accept(self: Arc<Self>, listener: Listener, kind: ListenerKind) {
        let callers = match kind {
            ListenerKind::Probes => Callers::Probes,
            _ => Callers::Clients,
        };
        let accepting = listener.run(callers, |accepted, slot| self.spawn_connection(accepted, kind, slot));
        tokio::select! {
            error = accepting => self.shared.fail(error),
            () = self.shared.wait_until(Shared::is_stopping) => {}
        }
    }

    /// Waits until no client's connection is open.
    pub async fn all_closed(&self) {
        self.open_connections.closed().await;
    }

    fn spawn_connection(self: &Arc<Self>, accepted: Accepted, kind: ListenerKind, slot: Slot) {
        let lane = &self.lanes[self.accepted_count.fetch_add(1, Ordering::Relaxed) % self.lanes.len()];
        let clients = self.clone();
        let open = self.open_connections.subscribe();
        lane.spawn(async move {
            let from = accepted.from;
            let serving = Box::pin(clients.serve(accepted, kind, &slot));
            if let Some(Err(error)) = slot.unless_displaced(serving).await {
                tracing::debug!(?from, %error, "a client's connection failed");
            }
            drop(open);
        });
    }

    /// Serves one connection from its first byte to its last.
    async fn serve(self: Arc<Self>, accepted: Accepted, kind: ListenerKind, slot: &Slot) -> io::Result<()> {
        let from = accepted.from;
        let Handshake { stream, certificate_name, is_http2 } = tokio::select! {
            handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.handshake(accepted)) => handshake??,
            () = self.shared.wait_until(Shared::is_stopping) => return Ok(()),
        };

        let budget = Arc::new(ConnectionBudget::new(self.response_budget.clone()));
        let connection = Arc::new(Connection { clients: self, kind, certificate_name, budget });
        let serving = async {
            if is_http2 {
                http2::serve(&connection, stream, slot).await
            } else {
                connection.serve_http1(stream, slot).await
            }
        };
        tokio::select! {
            biased;
            served = serving => served,
            () = connection.budget.stalled() => {
                if connection.shared().may_warn_of_caller() {
                    tracing::warn!(?from, "closed a connection whose unread responses kept other clients waiting");
                }
                Ok(())
            }
        }
    }

    /// Does the TLS handshake, if the listener has TLS, and waits for the client's first bytes.
    async fn handshake(&self, accepted: Accepted) -> io::Result<Handshake> {
        let from = accepted.from;
        let caller = match self.tls.accept(accepted).await {
            Ok(caller) => caller,
            Err(error) => {
                // A check of whether the port is open closes its connection at once, which deserves no warning.
                if error.kind() != io::ErrorKind::UnexpectedEof && self.shared.may_warn_of_caller() {
                    tracing::warn!(?from, %error, "refused a client's connection");
                }
                return Err(error);
            }
        };
        let mut stream = BufStream::with_capacity(READ_BUFFER_BYTES, WRITE_BUFFER_BYTES, caller.stream);
        let is_http2 = stream.fill_buf().await?.starts_with(HTTP2_PREFACE_START);
        Ok(Handshake { stream, certificate_name: caller.certificate_name, is_http2 })
    }
}

/// What is known about a connection before its first request is read.
struct Handshake {
    stream: BufStream<Stream>,
    certificate_name: Option<Arc<str>>,
    is_http2: bool,
}

/// What the requests of one connection share.
pub(super) struct Connection {
    clients: Arc<Clients>,
    pub kind: ListenerKind,
    /// The common name in the client's certificate, if such names are users here.
    certificate_name: Option<Arc<str>>,
    budget: Arc<ConnectionBudget>,
}

impl Connection {
    pub fn shared(&self) -> &Arc<Shared> {
        &self.clients.shared
    }

    /// A request that arrives in pieces holds one of these permits for each byte, until all of it has arrived.
    pub fn partial_requests(&self) -> &Arc<Semaphore> {
        &self.clients.partial_requests
    }

    /// The session for one call with these headers.
    pub fn session(&self, headers: &HeaderMap, encoding: Encoding) -> Session {
        Session::remote(self.shared().clone(), headers, self.certificate_name.clone(), self.budget.clone(), encoding)
    }

    /// Answers any request that is not gRPC, over either version of HTTP.
    pub async fn respond(&self, request: Request<Body>) -> Response<Body> {
        if self.kind == ListenerKind::Grpc {
            return response::not_found();
        }
        if self.kind.serves_gateway()
            && self.shared().settings.gateway
            && let Some(route) = gateway::find_route(request.uri().path())
        {
            return gateway::respond(self, route, request).await;
        }
        let (head, _) = request.into_parts();
        probes::respond(self.shared(), &head).await
    }

    async fn serve_http1(&self, stream: BufStream<Stream>, slot: &Slot) -> io::Result<()> {
        let respond = |request: Request<_>| async {
            slot.mark_used();
            Ok::<_, Infallible>(self.respond(request.map(Body::new)).await)
        };
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT);
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), hyper::service::service_fn(respond)));
        tokio::select! {
            served = &mut serving => return served.map_err(io::Error::other),
            () = self.shared().wait_until(Shared::is_stopping) => serving.as_mut().graceful_shutdown(),
        }
        serving.await.map_err(io::Error::other)
    }
}
