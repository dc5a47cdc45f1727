//! Clients' connections. One port serves gRPC, the JSON gateway and plain HTTP, told apart by the first bytes.

mod authority;
mod gateway;
mod grpc;
mod hpack;
mod http2;
mod inbox;
mod pieces;
mod probes;
mod socket;
mod tls;
mod tls_config;

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::{TokioIo, TokioTimer};
pub(crate) use keelson_api::cork::Stream;
use keelson_listen::{Callers, Slot};
pub(crate) use pieces::Pieces;
pub(crate) use socket::{Accepted, Listener, bind};
pub(crate) use tls::Tls;
use tokio::io::{AsyncBufReadExt, BufStream};
use tokio::sync::{Semaphore, watch};
use tonic::body::Body;

use crate::service::{Budget, Encoding, Reader, Session};
use crate::shared::Shared;

/// For the TLS handshake, and then for the first request's headers.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's body, and for an idle HTTP/1.1 connection's next request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The bytes of large requests that may be half received, on all connections together.
const RECEIVING_BYTES: usize = 1 << 30;
const READ_BUFFER_BYTES: usize = 32 << 10;
const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// What a listener is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Serves {
    Everything,
    Grpc,
    Http,
    Probes,
}

pub(crate) struct Clients {
    shared: Arc<Shared>,
    tls: Tls,
    lanes: Vec<tokio::runtime::Handle>,
    turn: AtomicUsize,
    /// Each open connection holds a receiver.
    open: watch::Sender<()>,
    receiving: Arc<Semaphore>,
    responses: Arc<Budget>,
}

struct Connection {
    clients: Arc<Clients>,
    serves: Serves,
    certificate_name: Option<Arc<str>>,
    reader: Arc<Reader>,
}

impl Clients {
    pub fn new(shared: &Arc<Shared>, tls: Tls, lanes: Vec<tokio::runtime::Handle>) -> Arc<Self> {
        Arc::new(Self {
            shared: shared.clone(),
            tls,
            lanes,
            turn: AtomicUsize::new(0),
            open: watch::Sender::new(()),
            receiving: Arc::new(Semaphore::new(RECEIVING_BYTES)),
            responses: Arc::default(),
        })
    }

    /// Deals connections out to the lanes until the member stops.
    pub async fn accept(self: Arc<Self>, listener: Listener, serves: Serves) {
        let secure = listener.bound.secure;
        let callers = if serves == Serves::Probes {
            Callers::Probes
        } else {
            Callers::Clients
        };
        let accepting = listener.run(callers, |accepted, slot| {
            let clients = self.clone();
            let open = self.open.subscribe();
            self.lanes[self.turn.fetch_add(1, Ordering::Relaxed) % self.lanes.len()].spawn(async move {
                let from = accepted.from;
                let serving = Box::pin(clients.serve(accepted, secure, serves, &slot));
                if let Some(Err(error)) = slot.unless_displaced(serving).await {
                    tracing::debug!(?from, %error, "a client's connection failed");
                }
                drop(open);
            });
        });
        tokio::select! {
            error = accepting => self.shared.fail(error),
            () = self.shared.until(Shared::is_stopping) => {}
        }
    }

    pub async fn all_closed(&self) {
        self.open.closed().await;
    }

    async fn serve(self: Arc<Self>, accepted: Accepted, secure: bool, serves: Serves, slot: &Slot) -> io::Result<()> {
        let from = accepted.from;
        let greeted = async {
            let (stream, name) = self.tls.accept(accepted, secure).await.inspect_err(|error| {
                if error.kind() != io::ErrorKind::UnexpectedEof && self.shared.may_warn_of_caller() {
                    tracing::warn!(?from, %error, "refused a client's connection");
                }
            })?;
            let mut stream = BufStream::with_capacity(READ_BUFFER_BYTES, WRITE_BUFFER_BYTES, stream);
            let is_http2 = stream.fill_buf().await?.starts_with(b"PRI");
            io::Result::Ok((stream, name, is_http2))
        };
        let (stream, certificate_name, is_http2) = tokio::select! {
            greeted = tokio::time::timeout(HANDSHAKE_TIMEOUT, greeted) => greeted??,
            () = self.shared.until(Shared::is_stopping) => return Ok(()),
        };
        let reader = Arc::new(Reader::new(self.responses.clone()));
        let connection = Arc::new(Connection { clients: self, serves, certificate_name, reader });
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
            () = connection.reader.stalled() => {
                if connection.shared().may_warn_of_caller() {
                    tracing::warn!(?from, "closed a connection whose unread responses kept other clients waiting");
                }
                Ok(())
            }
        }
    }
}

impl Connection {
    fn shared(&self) -> &Arc<Shared> {
        &self.clients.shared
    }

    fn session(&self, headers: &http::HeaderMap, encoding: Encoding) -> Session {
        Session::remote(self.shared().clone(), headers, self.certificate_name.clone(), self.reader.clone(), encoding)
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
            () = self.shared().until(Shared::is_stopping) => serving.as_mut().graceful_shutdown(),
        }
        serving.await.map_err(io::Error::other)
    }

    /// Answers whatever is not gRPC.
    async fn respond(&self, request: Request<Body>) -> Response<Body> {
        let has_gateway = matches!(self.serves, Serves::Everything | Serves::Http) && self.shared().settings.gateway;
        match gateway::route(request.uri().path()) {
            Some(route) if has_gateway => gateway::respond(self, route, request).await,
            _ if self.serves == Serves::Grpc => not_found(),
            _ => probes::respond(self.shared(), &request.into_parts().0).await,
        }
    }
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Body::new(Full::new(bytes.into()))
}

fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    response(status, "text/plain; charset=utf-8", whole(text))
}

fn not_found() -> Response<Body> {
    text(StatusCode::NOT_FOUND, "404 page not found\n")
}
