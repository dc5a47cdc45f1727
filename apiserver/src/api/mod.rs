//! The request path, top to bottom: parse, authenticate, authorize, route, decode, act, render.

mod access;
mod discovery;
mod health;
mod media;
mod objects;
mod openapi;
mod options;
mod path;
mod render;
mod reply;
mod table;
mod watch;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::request::Parts;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::registry::Registry;
use crate::status::{Result, Status};
use crate::storage::Storage;
use options::Query;
use path::Path;

pub use access::{Credentials, User};
pub use reply::Reply;

const MAX_BODY_BYTES: usize = 3 << 20;
/// A body that is too large is read this much further, since a client that is still sending may miss the answer.
const MAX_DISCARDED_BYTES: usize = 16 << 20;
/// From the headers to the start of the answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Api {
    registry: Arc<Registry>,
    storage: Storage,
    address: SocketAddr,
    /// Built when they are first asked for, to keep them out of the start.
    discovery: OnceLock<discovery::Documents>,
    openapi: OnceLock<openapi::Documents>,
}

/// A request that has been let in.
struct Call<'a> {
    head: &'a Parts,
    query: &'a Query<'a>,
    body: Bytes,
    warnings: &'a mut Vec<String>,
}

impl Api {
    pub fn new(registry: Arc<Registry>, storage: Storage, address: SocketAddr) -> Self {
        Self { registry, storage, address, discovery: OnceLock::new(), openapi: OnceLock::new() }
    }

    pub async fn handle(&self, request: Request<Incoming>, credentials: &Credentials) -> Reply {
        let (head, body) = request.into_parts();
        let mut warnings = Vec::new();
        let outcome = tokio::time::timeout(REQUEST_TIMEOUT, self.serve(&head, body, credentials, &mut warnings)).await;
        let late = |_| Err(Status::new(StatusCode::GATEWAY_TIMEOUT, "Timeout: the request did not complete in time"));
        let reply = outcome.unwrap_or_else(late).unwrap_or_else(|status| {
            if status.code.is_server_error() {
                let (path, error) = (head.uri.path(), status.to_string());
                tracing::warn!(method = %head.method, ?path, ?error, "a request failed");
            }
            render::failure(&status, media::format_for_status(&head.headers))
        });
        reply::with_warnings(reply, &warnings)
    }

    async fn serve(
        &self,
        head: &Parts,
        body: Incoming,
        credentials: &Credentials,
        warnings: &mut Vec<String>,
    ) -> Result<Reply> {
        // Parsed once, so that authorization and routing cannot disagree about what is asked for.
        let text = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let path = Path::parse(&head.method, &text, query.flag("watch") == Some(true));

        let user = access::authenticate(credentials, &head.headers)?;
        access::authorize(user, &path, head)?;

        match path {
            Path::Resource(path) => {
                let call = Call { head, query: &query, body: read_body(body).await?, warnings };
                objects::serve(&self.registry, &path, call).await
            }
            Path::Other(path) => self.describe(path, head, &query).await,
        }
    }

    /// Answers what is about the server rather than about objects.
    async fn describe(&self, path: &str, head: &Parts, query: &Query<'_>) -> Result<Reply> {
        if let Some(reply) = health::probe(&self.storage, path, query).await {
            return reply;
        }
        let document = if path.starts_with("/openapi/") {
            self.openapi.get_or_init(|| openapi::Documents::new(&self.registry)).get(path)
        } else {
            let documents = self.discovery.get_or_init(|| discovery::Documents::new(&self.registry, self.address));
            documents.get(path, media::wants_aggregated_discovery(&head.headers))
        };
        document.ok_or_else(Status::no_route)?.reply(head)
    }
}

async fn read_body(mut body: Incoming) -> Result<Bytes> {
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
