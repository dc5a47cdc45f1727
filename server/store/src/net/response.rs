//! Builds plain HTTP responses.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use tonic::body::Body;

pub(super) const JSON: &str = "application/json";

/// A response whose body may still be arriving.
pub(super) fn streamed(status: StatusCode, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// A response whose whole body is at hand.
pub(super) fn complete(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    streamed(status, content_type, Body::new(Full::new(body.into())))
}

pub(super) fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    complete(status, "text/plain; charset=utf-8", text)
}

pub(super) fn not_found() -> Response<Body> {
    text(StatusCode::NOT_FOUND, "404 page not found\n")
}

pub(super) fn method_not_allowed() -> Response<Body> {
    text(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed\n")
}
