//! Serves one HTTP/2 connection, and starts a task for each of its requests.
//!
//! It uses `h2` directly, because hyper and tonic above that would cost a small request more than the store does.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use keelson_api::cork::Corked;
use keelson_api::framing::wait_for_capacity;
use keelson_listen::Slot;
use tokio::io::BufStream;
use tonic::body::Body;

use super::authority::AnyAuthority;
use super::clients::{Connection, HANDSHAKE_TIMEOUT};
use super::pieces::Pieces;
use super::{Stream, grpc};
use crate::service::{Encoding, Handler, ROUTES};
use crate::shared::Shared;

/// How much a client may send before the server has read it: on one stream, and on the whole connection.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// How much of one stream's responses may wait for its client. Past this, the handler is not asked for more.
const SEND_BUFFER_BYTES: usize = 256 << 10;
/// After reading this much, a connection lets its calls run. That bounds the frames that wait inside `h2`, so that no
/// burst of cancellations or of small messages reaches the two limits below, which would end the connection.
const READ_BYTES_PER_POLL: usize = 128 << 10;
/// `h2`'s limit on streams that are reset before they are accepted. A call and its cancellation take at least 23 bytes,
/// and each poll accepts all the streams that it has read.
const MAX_PENDING_RESETS: usize = READ_BYTES_PER_POLL / 16;
/// `h2`'s limit on the memory of small frames that nobody has read. It counts up to 256 bytes for a frame, which takes
/// at least 10 on the wire, and a new stream's frames wait for a few polls.
const SMALL_FRAMES_BYTES: usize = 4 * (READ_BYTES_PER_POLL / 10) * 256;

/// Returns when the client closes the connection, or when the member is stopping and the last call has ended.
pub(super) async fn serve(connection: &Arc<Connection>, stream: BufStream<Stream>, slot: &Slot) -> io::Result<()> {
    let shared = connection.shared();
    let cork = Corked::new(stream, READ_BYTES_PER_POLL);
    let mut handshake = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
        .data_frame_budget(SMALL_FRAMES_BYTES)
        .max_concurrent_streams(shared.settings.max_concurrent_streams)
        .handshake::<_, Pieces>(AnyAuthority::new(cork.clone()));
    let handshake = poll_fn(|cx| cork.drive(cx, |cx| handshake.poll_unpin(cx)));
    let mut http2 = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??.map_err(io::Error::other)?;

    let mut stopping = pin!(shared.wait_until(Shared::is_stopping).fuse());
    let mut accept_all = |cx: &mut Context<'_>| {
        if stopping.poll_unpin(cx).is_ready() {
            http2.graceful_shutdown();
        }
        while let Some(stream) = ready!(http2.poll_accept(cx)) {
            let (request, responder) = stream?;
            slot.mark_used();
            start_request(connection.clone(), request, responder);
        }
        Poll::Ready(Ok::<_, h2::Error>(()))
    };
    poll_fn(|cx| cork.drive(cx, &mut accept_all)).await?.map_err(io::Error::other)
}

/// Routes a request, and spawns the task that serves it.
fn start_request(connection: Arc<Connection>, request: Request<RecvStream>, mut responder: SendResponse<Pieces>) {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
    if !is_grpc || !connection.kind.serves_grpc() {
        tokio::spawn(send_http_response(responder, async move { connection.respond(request.map(request_body)).await }));
        return;
    }

    let Some(route) = ROUTES.grpc(request.uri().path()) else {
        let _ = responder.send_response(tonic::Status::unimplemented("unknown method").into_http(), true);
        return;
    };
    if let Some(refusal) = grpc::unsupported_encoding(request.headers()) {
        let _ = responder.send_response(refusal.into_http(), true);
        return;
    }

    let session = connection.session(request.headers(), Encoding::Protobuf);
    let body = request.into_body();
    match &route.handler {
        Handler::Unary(handler) => {
            let handler = |request| handler(session, request);
            tokio::spawn(grpc::serve_unary(connection, route, handler, body, responder));
        }
        Handler::Streaming(handler) => {
            let handler = |requests| handler(session, requests);
            tokio::spawn(grpc::serve_streaming(connection, route, handler, body, responder));
        }
    }
}

/// A request's body, which gives each chunk's share of the flow-control window back as that chunk is read.
fn request_body(mut stream: RecvStream) -> Body {
    Body::new(StreamBody::new(futures_util::stream::poll_fn(move |cx| {
        stream.poll_data(cx).map_ok(|chunk| {
            let _ = stream.flow_control().release_capacity(chunk.len());
            Frame::data(chunk)
        })
    })))
}

/// Sends a response as fast as the client takes it, and drops the work behind it if the client cancels.
async fn send_http_response(
    mut responder: SendResponse<Pieces>,
    response: impl Future<Output = Response<Body>>,
) -> Result<(), h2::Error> {
    let (head, mut body) = tokio::select! {
        biased;
        response = response => response.into_parts(),
        reset = poll_fn(|cx| responder.poll_reset(cx)) => return reset.map(drop),
    };
    let mut stream = responder.send_response(Response::from_parts(head, ()), body.is_end_stream())?;
    if body.is_end_stream() {
        return Ok(());
    }
    while wait_for_capacity(&mut stream).await? {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            reset = poll_fn(|cx| stream.poll_reset(cx)) => return reset.map(drop),
        };
        let Some(frame) = frame else {
            return stream.send_data(Pieces::default(), true);
        };
        let frame = frame.map_err(|_| h2::Reason::INTERNAL_ERROR)?;
        match frame.into_data() {
            Ok(data) => stream.send_data(data.into(), false)?,
            Err(trailers) => return stream.send_trailers(trailers.into_trailers().unwrap_or_default()),
        }
    }
    Ok(())
}
