//! The API as JSON under `/v3`. A stream is a sequence of objects each way, with each response under `result`.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, Limited, StreamBody};
use keelson_api::{Code, Error};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tonic::body::Body;

use super::{Connection, Pieces, REQUEST_TIMEOUT, response, text, whole};
use crate::service::{Encoding, Handler, Outgoing, ROUTES, Route};
use crate::shared::blocking;

const JSON: &str = "application/json";
/// As multiples of the limit on a request: how much of one that is too large is read, so that its sender gets to see
/// the refusal, and how much may be parsed in vain while an object arrives in pieces.
const DISCARD_FACTOR: usize = 16;
const REPARSE_FACTOR: usize = 32;
/// A larger message of a stream is turned into JSON on another thread, or it would hold up the other connections on this one.
const SMALL_RESPONSE_BYTES: usize = 64 << 10;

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
    let session = connection.session(request.headers(), Encoding::Json);
    let limit = connection.shared().settings.max_message_bytes();
    let message = move |object: Result<Value, Error>| {
        Some((route.from_json)(object?)?)
            .filter(|bytes| bytes.len() <= limit)
            .ok_or_else(|| too_large(limit))
    };
    // base64 makes four bytes of three.
    let mut requests = objects(request.into_body(), limit * 3 / 2, connection.clients.receiving.clone())
        .map(message)
        .boxed();
    let first = match tokio::time::timeout(REQUEST_TIMEOUT, requests.try_next()).await {
        Ok(Ok(first)) => first.or((route.grpc_type != "bidi_stream").then(Bytes::new)),
        Ok(Err(error)) => return failure(&error),
        Err(_) => return failure(&Error::Other(Code::DeadlineExceeded, "the request did not arrive".into())),
    };
    match &route.handler {
        Handler::Unary(handler) => match handler(session, first.unwrap_or_default()).await {
            Ok(json) => success(json),
            Err(error) => failure(&error),
        },
        Handler::Streaming(handler) => {
            let requests = stream::iter(first.map(Ok)).chain(requests).boxed();
            let line = move |outgoing| line(route, outgoing);
            let mut results = handler(session, requests).and_then(line).fuse().boxed();
            // An error that comes first can still choose the status.
            let first = results.next().await;
            let status = if let Some(Err(error)) = &first {
                http_status(error)
            } else {
                StatusCode::OK
            };
            let pieces = stream::iter(first)
                .chain(results)
                .flat_map(|line| stream::iter(line.unwrap_or_else(|error| Bytes::from(last_line(&error)).into())));
            response(status, JSON, body_of(pieces))
        }
    }
}

fn success(json: Pieces) -> Response<Body> {
    let len = json.remaining();
    let mut response = response(StatusCode::OK, JSON, body_of(stream::iter(json)));
    response.headers_mut().insert(http::header::CONTENT_LENGTH, len.into());
    response
}

fn body_of(pieces: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    Body::new(StreamBody::new(pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece)))))
}

async fn line(route: &Route, Outgoing { parts, sending }: Outgoing) -> Result<Pieces, Error> {
    let joined = parts.concat();
    drop(parts);
    let line = Bytes::from([b"{\"result\":", &to_json(route, joined.into()).await?[..], b"}\n"].concat());
    Ok(match sending {
        Some(sending) => sending.track([line]),
        None => line.into(),
    })
}

async fn to_json(route: &Route, message: Bytes) -> Result<Vec<u8>, Error> {
    let convert = route.to_json;
    if message.len() <= SMALL_RESPONSE_BYTES {
        convert(message)
    } else {
        blocking(move || convert(message)).await?
    }
}

fn too_large(limit: usize) -> Error {
    Error::Other(Code::ResourceExhausted, format!("the request is over {limit} bytes"))
}

/// The JSON values in a body, each as soon as it is whole.
fn objects(body: Body, limit: usize, receiving: Arc<Semaphore>) -> BoxStream<'static, Result<Value, Error>> {
    let invalid = |cause: String| Error::Other(Code::InvalidArgument, cause);
    let next = move |(mut body, mut buffer, receiving): (Body, BytesMut, Arc<Semaphore>)| async move {
        let mut ended = false;
        let mut reparsed = 0;
        loop {
            // Parsing only where an object could end keeps a large one from being parsed once for each chunk.
            if ended || buffer.trim_ascii_end().ends_with(b"}") {
                let mut values = serde_json::Deserializer::from_slice(&buffer).into_iter::<Value>();
                match values.next() {
                    Some(Ok(mut value)) => {
                        buffer.advance(values.byte_offset());
                        normalize(&mut value);
                        return Ok(Some((value, (body, buffer, receiving))));
                    }
                    Some(Err(error)) if ended || !error.is_eof() => return Err(invalid(error.to_string())),
                    None => return Ok(None),
                    Some(Err(_)) if reparsed > limit * REPARSE_FACTOR => {
                        return Err(invalid("the request arrives in too many small pieces".into()));
                    }
                    Some(Err(_)) => reparsed += buffer.len(),
                }
            }
            let _room = receiving.try_acquire_many(buffer.len() as u32).map_err(|_| Error::TooManyRequests)?;
            match body.frame().await.transpose().map_err(|status| invalid(status.message().into()))? {
                Some(frame) => buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None => ended = true,
            }
            if buffer.len() > limit {
                drop(buffer);
                let mut rest = Limited::new(body, limit * DISCARD_FACTOR);
                while let Some(Ok(_)) = rest.frame().await {}
                return Err(too_large(limit));
            }
        }
    };
    stream::try_unfold((body, BytesMut::new(), receiving), next).fuse().boxed()
}

/// In protobuf's JSON a null field is an absent one, and a whole number may be written `60.0` or `6e1`.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(normalize);
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Number(number) if number.is_f64() => {
            // From 2^53 on a float has lost digits, and stays one so as to be refused.
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 2f64.powi(53)) {
                *value = (whole as i64).into();
            }
        }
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
    let code = error.code() as i32;
    let status = http_status(error).as_u16();
    // Clients of etcd's earlier gateways read the last two.
    let error = json!({"code": code, "message": error.message(), "grpc_code": code, "http_code": status});
    format!("{}\n", json!({ "error": error })).into()
}
