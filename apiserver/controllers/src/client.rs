//! Requests to the API server, on untyped JSON. Every request has a deadline, and waits as `Retry-After` asks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use keelson_model::ValueExt;
use keelson_net::outbound::with_root_cause;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::object::Metadata;

/// The part before the slash becomes the controllers' name in `managedFields`.
const AGENT: &str = concat!("keelson-controllers/", env!("CARGO_PKG_VERSION"));
/// The limit on waiting for an answer's head, and again on reading its body.
const DEADLINE: Duration = Duration::from_secs(120);
const MAX_RETRIES: usize = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const PAGE_ITEMS: usize = 500;

pub const JSON: &str = "application/json";
/// Asks for an object's metadata alone. A server that cannot do that sends the whole object.
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// The same as [`METADATA`], for a list.
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A connection to an API server.
#[derive(Clone)]
pub struct Client {
    /// Retries as `Retry-After` asks. Watches use it directly.
    pub(crate) kube: kube::Client,
}

/// Why a request, or a controller's work on a key, failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The API server answered with an error. `status` is the body, or null if that is not JSON.
    #[error("{}", refusal_message(*.code, .status))]
    Refused { code: StatusCode, status: Value },
    #[error("{}", with_root_cause(.0))]
    Transport(Box<kube::Error>),
    #[error("the API server did not answer within {DEADLINE:?}")]
    Timeout,
    #[error("the API server's answer is not the JSON that was expected")]
    UnexpectedJson,
    #[error("the API server has no aggregated discovery")]
    NoAggregatedDiscovery,
    #[error("the owner's kind {kind} is not served in {api_version}")]
    OwnerKindNotServed { api_version: String, kind: String },
    /// The [`Signer`](crate::Signer) failed.
    #[error("a token cannot be signed")]
    Signing,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn has_code(&self, expected: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == expected)
    }

    /// Whether the API server's `Status` lists a cause with this reason.
    pub fn has_cause(&self, reason: &str) -> bool {
        let Self::Refused { status, .. } = self else { return false };
        status["details"]["causes"].items().iter().any(|cause| cause["reason"] == reason)
    }
}

fn refusal_message(code: StatusCode, status: &Value) -> String {
    match status["message"].as_str() {
        Some(message) => message.to_owned(),
        None => format!("the API server answered {}", code.as_u16()),
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Transport(Box::new(error))
    }
}

impl From<serde_json::Error> for Failure {
    /// Drops serde's message, which may quote a value from a Secret.
    fn from(_: serde_json::Error) -> Self {
        Self::UnexpectedJson
    }
}

/// What a deletion does with the object's dependents.
#[derive(Clone, Copy, serde::Serialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// A client that reaches the API server by calling `handle`, with no socket between. It needs a Tokio runtime.
pub fn connect<Handler, Answer, AnswerBody>(handle: Handler) -> Client
where
    Handler: Fn(Request<Bytes>) -> Answer + Send + Sync + 'static,
    Answer: Future<Output = Response<AnswerBody>> + Send + 'static,
    AnswerBody: http_body::Body<Data = Bytes> + Send + 'static,
    AnswerBody::Error: Into<tower::BoxError>,
{
    let handle = Arc::new(handle);
    let service = tower::service_fn(move |request: Request<Body>| {
        let handle = handle.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            Ok::<_, kube::Error>(handle(Request::from_parts(head, body)).await)
        }
    });
    Client::new(kube::Client::new(service, "default"))
}

impl Client {
    /// Adds retries to `transport`. They are a layer under kube's client, so that watches get them too.
    pub(crate) fn new(transport: kube::Client) -> Self {
        let service = tower::service_fn(move |request| send_with_retries(transport.clone(), request));
        Self { kube: kube::Client::new(service, "default") }
    }

    /// Sends a `GET`. Unlike in [`Self::get`], a missing object is a failure.
    pub(crate) async fn fetch(&self, path: &str, accept: &str) -> Result<Value> {
        let request = Request::get(path).header(ACCEPT, accept).body(Body::empty());
        self.execute(request.map_err(kube::Error::HttpError)?).await
    }

    /// Sends a request that has a body.
    pub(crate) async fn send(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, JSON)
            .header(CONTENT_TYPE, content_type)
            .body(body.to_string().into_bytes().into());
        self.execute(request.map_err(kube::Error::HttpError)?).await
    }

    async fn execute(&self, request: Request<Body>) -> Result<Value> {
        let (head, body) = self.kube.send(request).await?.into_parts();
        let body = timeout(DEADLINE, body.collect_bytes()).await.map_err(|_| Failure::Timeout)??;

        let parse = || serde_json::from_slice(&body).map(Value::Object);
        // The controllers may share their threads with an API server, which a long parse must not hold up.
        let answer = if body.len() < keelson_offload::COSTLY_BYTES {
            parse()
        } else {
            keelson_offload::blocking(parse)
        };
        if !head.status.is_success() {
            return Err(Failure::Refused { code: head.status, status: answer.unwrap_or_default() });
        }
        Ok(answer?)
    }

    /// Reads an object as it is now. `None` means that it does not exist.
    ///
    /// A 404 that names no object, as when the resource is no longer served at this path, proves nothing about the
    /// object. It is a failure.
    pub(crate) async fn get(&self, path: &str, accept: &str) -> Result<Option<Value>> {
        match self.fetch(path, accept).await {
            Err(Failure::Refused { code: StatusCode::NOT_FOUND, status })
                if !status["details"]["name"].text().is_empty() =>
            {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    pub(crate) async fn get_metadata(&self, path: &str) -> Result<Option<Metadata>> {
        let Some(object) = self.get(path, METADATA).await? else { return Ok(None) };
        Ok(Some(Metadata::of(&object)?))
    }

    /// Passes each object of a collection to `visit`, holding one page in memory at a time.
    pub(crate) async fn list(&self, path: &str, accept: &str, visit: &mut (dyn FnMut(Value) + Send)) -> Result<()> {
        let mut url = format!("{path}?limit={PAGE_ITEMS}");
        loop {
            let mut page = self.fetch(&url, accept).await?;
            for object in page.take_field("items").items_mut() {
                visit(object.take());
            }
            let token = page["metadata"]["continue"].text();
            if token.is_empty() {
                return Ok(());
            }
            let token: String = form_urlencoded::byte_serialize(token.as_bytes()).collect();
            url = format!("{path}?limit={PAGE_ITEMS}&continue={token}");
        }
    }

    pub(crate) async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.send(Method::POST, path, JSON, object).await
    }

    pub(crate) async fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.send(Method::PUT, path, JSON, object).await
    }

    /// Sets one field of an object's metadata, on condition that the object is still as it was `read`.
    pub(crate) async fn set_metadata(&self, path: &str, read: &Metadata, field: &str, value: Value) -> Result<()> {
        let patch = json!({"metadata": {"resourceVersion": read.resource_version, field: value}});
        ignore_not_found(self.send(Method::PATCH, path, "application/merge-patch+json", &patch).await)
    }

    /// Deletes an object, on condition that it is still as it was `read`.
    pub(crate) async fn delete(&self, path: &str, read: &Metadata, propagation: Propagation) -> Result<()> {
        let mut options = delete_options(propagation);
        options.set("preconditions", json!({"uid": read.uid, "resourceVersion": read.resource_version}));
        ignore_not_found(self.send(Method::DELETE, path, JSON, &options).await)
    }
}

pub fn delete_options(propagation: Propagation) -> Value {
    json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": propagation})
}

/// Treats a write to an object that no longer exists as a success.
pub fn ignore_not_found<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(failure) if !failure.has_code(StatusCode::NOT_FOUND) => Err(failure),
        _ => Ok(()),
    }
}

async fn send_with_retries(transport: kube::Client, request: Request<Body>) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    head.headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
    let body = body.collect_bytes().await?;
    let mut retries = 0;
    loop {
        let request = Request::from_parts(head.clone(), body.clone().into());
        let response = timeout(DEADLINE, transport.send(request)).await.map_err(|_| Failure::Timeout)??;
        let Some(pause) = retry_after(&response) else { return Ok(response) };
        // Wait even after the last refusal, since the caller will soon try again.
        tokio::time::sleep(pause).await;
        retries += 1;
        if retries > MAX_RETRIES {
            return Ok(response);
        }
    }
}

/// The pause that a busy server asks for.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let is_busy = response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error();
    if !is_busy {
        return None;
    }
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}
