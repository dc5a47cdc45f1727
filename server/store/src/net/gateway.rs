//! The API as JSON under `/v3`, as etcd's gRPC gateway serves it.
//!
//! A unary call is one object each way. A stream is a sequence of objects each way, with each response on a line of
//! its own under `result`. Requests are turned into protobuf here, so the handlers are those of gRPC.

use std::convert::Infallible;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{Method, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::StreamBody;
use keelson_api::{Code, Error};
use serde_json::json;
use tonic::body::Body;

use super::Pieces;
use super::clients::{Connection, REQUEST_TIMEOUT};
use super::json_body::{JsonBody, too_large};
use super::response::{self, JSON};
use crate::service::{CallKind, Encoding, Handler, ROUTES, Requests, Route, StreamMessage};
use crate::shared::run_blocking;

/// A larger message of a stream is turned into JSON on another thread, or it would hold up the lane's other
/// connections.
const IN_PLACE_RESPONSE_BYTES: usize = 64 << 10;

/// The method that a path of the gateway stands for. Older clients say `/v3beta` for `/v3`.
pub(super) fn find_route(path: &str) -> Option<&'static Route> {
    match path.strip_prefix("/v3beta/") {
        Some(rest) => ROUTES.gateway(&format!("/v3/{rest}")),
        None => ROUTES.gateway(path),
    }
}

pub(super) async fn respond(connection: &Connection, route: &'static Route, request: Request<Body>) -> Response<Body> {
    if request.method() != Method::POST {
        return response::method_not_allowed();
    }
    // Browsers send `Origin`. Without this check, any web page could write to a store on its visitor's loopback.
    if request.headers().contains_key(header::ORIGIN) {
        return error_response(&Error::Other(Code::PermissionDenied, "requests from web pages are not served".into()));
    }

    let session = connection.session(request.headers(), Encoding::Json);
    let mut requests = decode_requests(connection, route, request.into_body());
    let first = match first_request(route, &mut requests).await {
        Ok(first) => first,
        Err(error) => return error_response(&error),
    };
    match &route.handler {
        Handler::Unary(handler) => match handler(session, first.unwrap_or_default()).await {
            Ok(json) => unary_response(json),
            Err(error) => error_response(&error),
        },
        Handler::Streaming(handler) => {
            let requests = stream::iter(first.map(Ok)).chain(requests).boxed();
            stream_response(route, handler(session, requests)).await
        }
    }
}

/// The objects in a body, each turned into the route's request in protobuf.
fn decode_requests(connection: &Connection, route: &'static Route, body: Body) -> Requests {
    let limit = connection.shared().settings.max_message_bytes();
    // base64 makes four bytes of three, and the names of fields take some more.
    let json_limit = limit * 3 / 2;
    let objects = JsonBody::new(body, json_limit, connection.partial_requests().clone()).into_stream();
    let requests = objects.map(move |object| {
        let request = (route.from_json)(object?)?;
        if request.len() > limit {
            return Err(too_large(limit));
        }
        Ok(request)
    });
    requests.boxed()
}

/// Waits for a call's first request. If the method takes exactly one, an empty body stands for an empty request.
async fn first_request(route: &Route, requests: &mut Requests) -> Result<Option<Bytes>, Error> {
    let first = tokio::time::timeout(REQUEST_TIMEOUT, requests.try_next())
        .await
        .map_err(|_| Error::Other(Code::DeadlineExceeded, "the request did not arrive".into()))??;
    if first.is_none() && route.kind != CallKind::BidiStream {
        return Ok(Some(Bytes::new()));
    }
    Ok(first)
}

fn unary_response(json: Pieces) -> Response<Body> {
    let len = json.remaining();
    let mut response = response::streamed(StatusCode::OK, JSON, body_of(stream::iter(json)));
    response.headers_mut().insert(header::CONTENT_LENGTH, len.into());
    response
}

/// Waits for the stream's first item, so that an error that comes first can still choose the HTTP status.
async fn stream_response(
    route: &'static Route,
    messages: BoxStream<'static, Result<StreamMessage, Error>>,
) -> Response<Body> {
    let mut lines = messages.and_then(move |message| result_line(route, message)).fuse().boxed();
    let first = lines.next().await;
    let status = match &first {
        Some(Err(error)) => http_status(error),
        _ => StatusCode::OK,
    };
    let lines = stream::iter(first).chain(lines).map(|line| line.unwrap_or_else(|error| error_line(&error)));
    response::streamed(status, JSON, body_of(lines.flat_map(stream::iter)))
}

fn body_of(pieces: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    Body::new(StreamBody::new(pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece)))))
}

/// One response of a stream, as a line of JSON.
async fn result_line(route: &Route, StreamMessage { parts, pending }: StreamMessage) -> Result<Pieces, Error> {
    let message = Bytes::from(parts.concat());
    drop(parts);
    let to_json = route.to_json;
    let json = if message.len() <= IN_PLACE_RESPONSE_BYTES {
        to_json(message)?
    } else {
        run_blocking(move || to_json(message)).await??
    };

    let line = Bytes::from([b"{\"result\":", &json[..], b"}\n"].concat());
    Ok(match pending {
        Some(pending) => pending.track([line]),
        None => line.into(),
    })
}

/// The last line of a stream that ends with an error.
fn error_line(error: &Error) -> Pieces {
    let code = error.code() as i32;
    let status = http_status(error).as_u16();
    // Clients of etcd's earlier gateways read `grpc_code` and `http_code`.
    let error = json!({"code": code, "message": error.message(), "grpc_code": code, "http_code": status});
    Bytes::from(format!("{}\n", json!({ "error": error }))).into()
}

fn error_response(error: &Error) -> Response<Body> {
    let body = json!({"error": error.message(), "code": error.code() as i32, "message": error.message()});
    response::complete(http_status(error), JSON, body.to_string())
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
