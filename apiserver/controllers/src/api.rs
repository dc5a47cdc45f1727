//! Requests to the API server, on untyped JSON. Every one has a deadline, and waits as `Retry-After` asks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use keelson_model::ValueExt;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::object::Metadata;

/// Its first part names us in `managedFields`.
const AGENT: &str = concat!("keelson-controllers/", env!("CARGO_PKG_VERSION"));
const DEADLINE: Duration = Duration::from_secs(120);
const MAX_RETRIES: usize = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const PAGE: usize = 500;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

pub const JSON: &str = "application/json";
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A connection to an API server.
#[derive(Clone)]
pub struct Client(pub(crate) kube::Client);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", .status["message"].as_str().map_or_else(|| format!("the API server answered {}", .code), str::to_owned))]
    Refused { code: u16, status: Value },
    #[error("{0}")]
    Other(String),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn is(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        let Self::Refused { status, .. } = self else { return false };
        status["details"]["causes"].items().iter().any(|cause| cause["reason"] == reason)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Other(with_causes(&error))
    }
}

impl From<serde_json::Error> for Failure {
    /// serde's own message may quote a value.
    fn from(_: serde_json::Error) -> Self {
        Self::Other("the API server's answer is not the JSON that was expected".into())
    }
}

/// An error's text, and its root cause if that adds something.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let text = error.to_string();
    let root = std::iter::successors(error.source(), |error| error.source()).last().map(ToString::to_string);
    root.filter(|root| !text.contains(root))
        .map_or_else(|| text.clone(), |root| format!("{text}: {root}"))
}

/// A client that reaches the API server by calling `call`, with no socket between. It needs a Tokio runtime.
pub fn connect<F, A, B>(call: F) -> Client
where
    F: Fn(Request<Bytes>) -> A + Send + Sync + 'static,
    A: Future<Output = Response<B>> + Send + 'static,
    B: http_body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<tower::BoxError>,
{
    let call = Arc::new(call);
    let service = tower::service_fn(move |request: Request<Body>| {
        let call = call.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            Ok::<_, kube::Error>(call(Request::from_parts(head, body)).await)
        }
    });
    Client::over(kube::Client::new(service, "default"))
}

/// The path of a collection or, with a name, of an object. `root` is such as `/apis/apps/v1`.
pub fn path(root: &str, namespace: &str, plural: &str, name: &str) -> String {
    let mut path = root.to_owned();
    let scope = if namespace.is_empty() { "" } else { "namespaces" };
    for segment in [scope, namespace, plural, name].into_iter().filter(|segment| !segment.is_empty()) {
        path.push('/');
        path.extend(utf8_percent_encode(segment, ESCAPED));
    }
    path
}

/// The path of something in the core group.
pub fn core(namespace: &str, plural: &str, name: &str) -> String {
    path("/api/v1", namespace, plural, name)
}

/// Takes "not found" for success.
pub fn unless_gone<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(failure) if !failure.is(404) => Err(failure),
        _ => Ok(()),
    }
}

impl Client {
    /// Watches go through this layer too, so they also wait when they are told to.
    pub(crate) fn over(transport: kube::Client) -> Self {
        let service = tower::service_fn(move |request| send_patiently(transport.clone(), request));
        Self(kube::Client::new(service, "default"))
    }

    /// `media` is the type of the body or, if that is null, of the answer.
    pub(crate) async fn send(&self, method: Method, path: &str, media: &str, body: &Value) -> Result<Value> {
        let request = Request::builder().method(method).uri(path);
        let request = match body {
            Value::Null => request.header(ACCEPT, media).body(Body::empty()),
            _ => request
                .header(ACCEPT, JSON)
                .header(CONTENT_TYPE, media)
                .body(body.to_string().into_bytes().into()),
        };
        let (head, body) = self.0.send(request.map_err(kube::Error::HttpError)?).await?.into_parts();
        let body = tokio::time::timeout(DEADLINE, body.collect_bytes()).await.map_err(|_| too_slow())??;
        let parse = || serde_json::from_slice(&body).map(Value::Object);
        // The controllers may share their threads with an API server.
        let answer = if body.len() < keelson_offload::COSTLY_BYTES {
            parse()
        } else {
            keelson_offload::blocking(parse)
        };
        if !head.status.is_success() {
            return Err(Failure::Refused { code: head.status.as_u16(), status: answer.unwrap_or_default() });
        }
        Ok(answer?)
    }

    /// A live read. `None` means that the object is absent: a 404 that names no object, as when its resource is no
    /// longer served at this path, proves nothing and is a failure.
    pub(crate) async fn get(&self, path: &str, accept: &str) -> Result<Option<Value>> {
        match self.send(Method::GET, path, accept, &Value::Null).await {
            Err(Failure::Refused { code: 404, status }) if !status["details"]["name"].text().is_empty() => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub(crate) async fn metadata(&self, path: &str) -> Result<Option<Metadata>> {
        Ok(self.get(path, METADATA).await?.as_ref().map(Metadata::of).transpose()?)
    }

    /// Visits a collection as it is now, holding one page at a time.
    pub(crate) async fn list(&self, path: &str, accept: &str, visit: &mut (dyn FnMut(Value) + Send)) -> Result<()> {
        let mut query = String::new();
        loop {
            let url = format!("{path}?limit={PAGE}{query}");
            let mut page = self.send(Method::GET, &url, accept, &Value::Null).await?;
            page.take_field("items").items_mut().iter_mut().for_each(|item| visit(item.take()));
            match page["metadata"]["continue"].text() {
                "" => return Ok(()),
                token => {
                    query =
                        format!("&continue={}", String::from_iter(form_urlencoded::byte_serialize(token.as_bytes())))
                }
            }
        }
    }

    pub(crate) async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.send(Method::POST, path, JSON, object).await
    }

    pub(crate) async fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.send(Method::PUT, path, JSON, object).await
    }

    /// Sets one field of the metadata, if the object is still as it was `read`.
    pub(crate) async fn set_metadata(&self, path: &str, read: &Metadata, field: &str, value: Value) -> Result<()> {
        let patch = json!({"metadata": {"resourceVersion": read.resource_version, field: value}});
        unless_gone(self.send(Method::PATCH, path, "application/merge-patch+json", &patch).await)
    }

    /// Deletes an object if it is still as it was `read`.
    pub(crate) async fn delete(&self, path: &str, read: &Metadata, policy: &str) -> Result<()> {
        let mut options = delete_options(policy);
        options.set("preconditions", json!({"uid": read.uid, "resourceVersion": read.resource_version}));
        unless_gone(self.send(Method::DELETE, path, JSON, &options).await)
    }
}

pub fn delete_options(policy: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": policy})
}

async fn send_patiently(transport: kube::Client, request: Request<Body>) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    head.headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
    let body = body.collect_bytes().await?;
    let mut retries = 0;
    loop {
        let sent = transport.send(Request::from_parts(head.clone(), body.clone().into()));
        let response = tokio::time::timeout(DEADLINE, sent).await.map_err(|_| too_slow())??;
        let Some(pause) = retry_after(&response) else { return Ok(response) };
        // The last refusal waits too, since the caller will soon try again.
        tokio::time::sleep(pause).await;
        retries += 1;
        if retries > MAX_RETRIES {
            return Ok(response);
        }
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    let busy = response.status() == 429 || response.status().is_server_error();
    busy.then(|| Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

fn too_slow() -> Failure {
    Failure::Other(format!("the API server did not answer within {DEADLINE:?}"))
}
