//! The request path, top to bottom: parse, authenticate, authorize, route, decode, act, render.

mod discovery;
mod gzip;
mod health;
mod media;
mod metrics;
mod objects;
mod options;
mod path;
mod render;
mod reply;
mod route;
mod table;
mod watch;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use http::request::Parts;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use keelson_authn::{Authenticator, Peer, impersonate};
use keelson_model::status::{Result, Status};
use keelson_model::user::User;
use keelson_registry::{Registry, Remarks};

use metrics::Metrics;
use options::Query;
use path::Path;

pub use reply::Reply;

const MAX_BODY_BYTES: usize = 3 << 20;
/// A body that is too large is read this much further, since a client that is still sending may miss the answer.
const MAX_DISCARDED_BYTES: usize = 16 << 20;

pub trait RequestBody: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin {}
impl<B: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin> RequestBody for B {}

pub struct Api {
    pub registry: Arc<Registry>,
    authenticator: Arc<Authenticator>,
    /// From the headers to the start of the answer.
    request_timeout: Duration,
    documents: discovery::Current,
    metrics: Metrics,
    stopping: AtomicBool,
}

/// Where a request comes from.
pub enum Origin {
    Network(Peer, IpAddr),
    Inside(Arc<User>),
}

/// A request that has been let in.
struct Call<'a> {
    head: &'a Parts,
    query: &'a Query<'a>,
    body: Bytes,
    user: Arc<User>,
    remarks: &'a Arc<Remarks>,
}

impl Api {
    pub fn new(registry: Arc<Registry>, authenticator: Arc<Authenticator>, address: SocketAddr, request_timeout: Duration) -> Self {
        let (documents, metrics) = (discovery::Current::new(address), Metrics::new());
        Self { registry, authenticator, request_timeout, documents, metrics, stopping: AtomicBool::new(false) }
    }

    pub fn begin_shutdown(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub async fn handle(&self, request: Request<impl RequestBody>, origin: &Origin) -> Reply {
        let ((head, body), started, remarks) = (request.into_parts(), Instant::now(), Arc::default());
        // Parsed once, so that authorization and routing cannot disagree about what is asked for.
        let text = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let path = Path::parse(&head.method, &text, query.flag("watch") == Some(true));

        let serving = async {
            let user = match origin {
                Origin::Network(peer, _) => self.authenticator.authenticate(&self.registry, peer, &head.headers, &text).await?,
                Origin::Inside(user) => Arc::clone(user),
            };
            let user = impersonate(&self.registry, &user, &head.headers).await?.unwrap_or(user);
            let access = path.access(&head.method, &query);
            access.borrow().judge(&user, self.registry.authorize(&user, &access.borrow()).await)?;
            let call = Call { head: &head, query: &query, body: read_body(body).await?, user, remarks: &remarks };
            match &path {
                Path::Resource(path) => objects::serve(&self.registry, path, call).await,
                Path::Other(path) => self.describe(path, call).await,
            }
        };
        let timeout = query.timeout().map_or(self.request_timeout, |asked| asked.min(self.request_timeout));
        let late = |_| Err(Status::new(StatusCode::GATEWAY_TIMEOUT, "Timeout: the request did not complete in time"));
        let reply = tokio::time::timeout(timeout, serving).await.unwrap_or_else(late).unwrap_or_else(|status| {
            if status.code.is_server_error() {
                let (path, error) = (head.uri.path(), status.to_string());
                tracing::warn!(method = %head.method, ?path, ?error, "a request failed");
            }
            render::failure(&status, media::format_for_status(&head.headers))
        });
        self.metrics.count(&self.registry, &path, reply.status(), started.elapsed());
        reply::with_warnings(gzip::offer(reply, &head.headers), &remarks.warnings())
    }

    /// Answers what is about the server rather than about objects.
    async fn describe(&self, path: &str, call: Call<'_>) -> Result<Reply> {
        let stopping = self.stopping.load(Ordering::Relaxed);
        if let Some(reply) = health::probe(self.registry.storage(), stopping, path, call.query).await {
            return reply;
        } else if path == "/metrics" {
            return self.metrics.reply(&self.registry);
        } else if let Some((_, media_type, text)) = self.authenticator.documents().iter().find(|each| each.0 == path) {
            return Ok(reply::whole(StatusCode::OK, media_type, text.clone()));
        }
        self.documents.reply(&self.registry, path, &call).await
    }
}

async fn read_body(mut body: impl RequestBody) -> Result<Bytes> {
    let (mut bytes, mut length) = (BytesMut::new(), 0);
    while length <= MAX_DISCARDED_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| Status::bad_request(format!("cannot read the request's body: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        if length <= MAX_BODY_BYTES {
            bytes.extend_from_slice(&data);
        }
    }
    if length > MAX_BODY_BYTES {
        let message = format!("Request entity too large: limit is {MAX_BODY_BYTES}");
        return Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes.freeze())
}
