//! The API as JSON under `/v3`. A stream is a sequence of objects each way, with each response under `result`.

use std::convert::Infallible;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use keelson_api::{Code, Error};
use serde_json::{Value, json};
use tonic::body::Body;

use super::grpc::PREFIX_BYTES;
use super::{Connection, REQUEST_TIMEOUT, response, text, whole};
use crate::service::{Handler, ROUTES, Route};

const JSON: &str = "application/json";

pub(super) fn route(path: &str) -> Option<&'static Route> {
    match path.strip_prefix("/v3beta/") {
        Some(rest) => ROUTES.gateway(&format!("/v3/{rest}")),
        None => ROUTES.gateway(path),
    }
}

pub(super) async fn respond(connection: &Connection, route: &'static Route, request: Request<Body>) -> Response<Body> {
    if request.method() != Method::POST {
        return text(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed\n");
    }
    // Browsers send it, and would otherwise let any page write to a store on its visitor's loopback.
    if request.headers().contains_key(http::header::ORIGIN) {
        return failure(&Error::Other(Code::PermissionDenied, "requests from web pages are not served".into()));
    }
    let session = connection.session(request.headers());
    // base64 makes four bytes of three.
    let objects = objects(request.into_body(), connection.max_message_bytes() * 3 / 2);
    let mut requests = objects.map(|object| (route.from_json)(object?)).boxed();
    let first = match tokio::time::timeout(REQUEST_TIMEOUT, requests.next()).await {
        Ok(first) => first.unwrap_or(Ok(Bytes::new())),
        Err(_) => Err(Error::Other(Code::DeadlineExceeded, "the request did not arrive".into())),
    };
    let answer = async {
        match &route.handler {
            Handler::Unary(handler) => {
                Ok(whole((route.to_json)(handler(session, first?).await?.slice(PREFIX_BYTES..))?))
            }
            Handler::Streaming(handler) => {
                let mut results =
                    handler(session, stream::iter([Ok(first?)]).chain(requests).boxed()).map(|outgoing| {
                        let mut bytes = Vec::new();
                        outgoing?.write(&mut bytes);
                        Ok([b"{\"result\":", &(route.to_json)(bytes.into())?[..], b"}\n"].concat())
                    });
                // An error that comes first can still choose the status.
                let first = results.try_next().await?;
                let lines =
                    stream::iter(first).chain(results.map(|line| line.unwrap_or_else(|error| last_line(&error))));
                Ok(Body::new(StreamBody::new(lines.map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(line)))))))
            }
        }
    };
    answer.await.map_or_else(|error| failure(&error), |body| response(StatusCode::OK, JSON, body))
}

/// The JSON values in a body, each as soon as it is whole.
fn objects(body: Body, limit: usize) -> BoxStream<'static, Result<Value, Error>> {
    let invalid = |cause: String| Error::Other(Code::InvalidArgument, cause);
    let next = move |(mut body, mut buffer): (Body, BytesMut)| async move {
        let mut ended = false;
        loop {
            // Parsing only where an object could end keeps a large one from being parsed once for each chunk.
            if ended || buffer.trim_ascii_end().ends_with(b"}") {
                let mut values = serde_json::Deserializer::from_slice(&buffer).into_iter::<Value>();
                match values.next() {
                    Some(Ok(mut value)) => {
                        buffer.advance(values.byte_offset());
                        drop_nulls(&mut value);
                        return Ok(Some((value, (body, buffer))));
                    }
                    Some(Err(error)) if ended || !error.is_eof() => return Err(invalid(error.to_string())),
                    None => return Ok(None),
                    Some(Err(_)) => {}
                }
            }
            match body.frame().await.transpose().map_err(|status| invalid(status.message().into()))? {
                Some(frame) => buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None => ended = true,
            }
            if buffer.len() > limit {
                return Err(Error::Other(Code::ResourceExhausted, format!("the request is over {limit} bytes")));
            }
        }
    };
    stream::try_unfold((body, BytesMut::new()), next).boxed()
}

/// In protobuf's JSON a null field is an absent one.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn http_status(error: &Error) -> StatusCode {
    match error.code() {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Cancelled => StatusCode::REQUEST_TIMEOUT,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        Code::Ok | Code::Unknown | Code::Internal | Code::DataLoss => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn failure(error: &Error) -> Response<Body> {
    let body = json!({"error": error.message(), "code": error.code() as i32, "message": error.message()});
    response(http_status(error), JSON, whole(body.to_string()))
}

fn last_line(error: &Error) -> Vec<u8> {
    let (status, message) = (http_status(error), error.message());
    let (code, reason) = (error.code() as i32, status.canonical_reason());
    let error = json!({"grpc_code": code, "http_code": status.as_u16(), "message": message, "http_status": reason});
    format!("{}\n", json!({ "error": error })).into()
}
