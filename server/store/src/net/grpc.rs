//! Serves one gRPC call, unary or streaming: reads its requests, and sends its responses and its status.
//!
//! A call that the client cancels is dropped together with its handler. A message that is too large is refused as soon
//! as its prefix has arrived.

use std::future::poll_fn;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use keelson_api::framing::{self, Frame, PREFIX_BYTES, wait_for_capacity};
use keelson_api::{Code, Error};
use prometheus_client::metrics::counter::Counter;
use tonic::Status;

use super::clients::{Connection, REQUEST_TIMEOUT};
use super::inbox::Inbox;
use super::pieces::Pieces;
use crate::service::{Requests, Route, StreamMessage};

/// A stream's responses that are ready together are handed to `h2` as one batch, of up to about this size.
const BATCH_BYTES: usize = 32 << 10;
static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// Serves a call with one request and one response. `handler` gives the response with its gRPC prefix.
pub(super) async fn serve_unary<F: Future<Output = Result<Pieces, Error>>>(
    connection: Arc<Connection>,
    route: &Route,
    handler: impl FnOnce(Bytes) -> F,
    mut body: RecvStream,
    mut responder: SendResponse<Pieces>,
) -> Result<(), h2::Error> {
    let mut call = CountedCall::start(connection, route);
    let started = Instant::now();
    let connection = &call.connection;
    let serving = async { handler(read_single_message(connection, &mut body).await?).await };
    let result = tokio::select! {
        biased;
        result = serving => result,
        reset = poll_fn(|cx| responder.poll_reset(cx)) => return reset.map(drop),
    };

    let metrics = &connection.shared().metrics;
    metrics.calls[route.index].seconds.observe(started.elapsed().as_secs_f64());
    match result {
        Ok(frame) => {
            metrics.client_sent.inc_by((frame.remaining() - PREFIX_BYTES) as u64);
            call.code = Code::Ok;
            let mut stream = responder.send_response(response_head(), false)?;
            stream.send_data(frame, false)?;
            stream.send_trailers(HeaderMap::from_iter([(GRPC_STATUS.clone(), HeaderValue::from_static("0"))]))
        }
        Err(error) => {
            call.code = error.code();
            responder.send_response(Status::from(error).into_http(), true).map(drop)
        }
    }
}

/// Serves a call with a stream of responses. `handler` is polled only while the client keeps reading.
pub(super) async fn serve_streaming(
    connection: Arc<Connection>,
    route: &Route,
    handler: impl FnOnce(Requests) -> BoxStream<'static, Result<StreamMessage, Error>>,
    body: RecvStream,
    mut responder: SendResponse<Pieces>,
) -> Result<(), h2::Error> {
    let mut call = CountedCall::start(connection.clone(), route);
    let sent_bytes = connection.shared().metrics.client_sent.clone();
    let requests = RequestReader::new(connection, body).into_stream();
    let mut responses = handler(requests).map(|response| add_prefix(response?, &sent_bytes));

    let mut stream = responder.send_response(response_head(), false)?;
    while wait_for_capacity(&mut stream).await? {
        let mut next = tokio::select! {
            biased;
            next = responses.next() => next,
            reset = poll_fn(|cx| stream.poll_reset(cx)) => return reset.map(drop),
        };

        // Take the responses that are ready without waiting. The stream's end, if it is ready too, gives the status.
        let mut batch = Pieces::default();
        let status = loop {
            match next {
                Some(Ok(frame)) => batch.extend(frame),
                Some(Err(error)) => break Some(Status::from(error)),
                None => break Some(Status::ok("")),
            }
            if batch.remaining() >= BATCH_BYTES {
                break None;
            }
            match responses.next().now_or_never() {
                Some(ready) => next = ready,
                None => break None,
            }
        };

        if batch.has_remaining() {
            stream.send_data(batch, false)?;
        }
        if let Some(status) = status {
            call.code = status.code();
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).map_err(|_| h2::Reason::INTERNAL_ERROR)?;
            return stream.send_trailers(trailers);
        }
    }
    Ok(())
}

/// The refusal for a call whose requests are compressed with anything but gzip, which is all that etcd accepts.
pub(super) fn unsupported_encoding(headers: &HeaderMap) -> Option<Status> {
    let encoding = headers.get(&GRPC_ENCODING)?;
    if encoding == "gzip" || encoding == "identity" {
        return None;
    }
    Some(Status::unimplemented(format!("grpc: Decompressor is not installed for grpc-encoding {encoding:?}")))
}

/// Counts a call in the metrics: as started when this is made, and as handled when this is dropped.
struct CountedCall {
    connection: Arc<Connection>,
    route_index: usize,
    /// The status that is counted. A call that is dropped before it has one counts as canceled.
    code: Code,
}

impl CountedCall {
    fn start(connection: Arc<Connection>, route: &Route) -> Self {
        connection.shared().metrics.calls[route.index].started.inc();
        Self { connection, route_index: route.index, code: Code::Cancelled }
    }
}

impl Drop for CountedCall {
    fn drop(&mut self) {
        self.connection.shared().metrics.calls[self.route_index].count_handled(self.code);
    }
}

fn response_head() -> Response<()> {
    let mut head = Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head
}

/// The pieces of one response's frame. The message is counted in `sent_bytes`.
fn add_prefix(message: StreamMessage, sent_bytes: &Counter) -> Result<impl Iterator<Item = Bytes> + use<>, Error> {
    let parts = match message.pending {
        Some(pending) => pending.track(message.parts).into_iter().collect(),
        None => message.parts,
    };
    let Ok(len) = u32::try_from(parts.iter().map(Bytes::len).sum::<usize>()) else {
        return Err(Error::Other(Code::ResourceExhausted, "the response is over 4 GiB".into()));
    };
    sent_bytes.inc_by(len.into());
    let prefix = Bytes::copy_from_slice(&framing::prefix(framing::UNCOMPRESSED, len));
    Ok(std::iter::once(prefix).chain(parts))
}

/// Reads the request of a unary call, whose body must be exactly one message.
async fn read_single_message(connection: &Connection, body: &mut RecvStream) -> Result<Bytes, Error> {
    // Nearly every request is one chunk that arrived with its headers, and needs no copy and no timer.
    let mut bytes = match next_chunk(body).now_or_never() {
        Some(chunk) => chunk?.unwrap_or_default(),
        None => Bytes::new(),
    };
    let is_complete = body.is_end_stream() && checked_frame_len(connection, &bytes)? == Some(bytes.len());
    if !is_complete {
        // Boxed, so that the futures of all other calls stay small.
        bytes = Box::pin(tokio::time::timeout(REQUEST_TIMEOUT, read_to_end(connection, body, bytes)))
            .await
            .map_err(|_| Error::Other(Code::DeadlineExceeded, "the request did not arrive".into()))??;
    }
    unpack(connection, Frame::parse(bytes).ok_or_else(not_one_message)?)
}

/// Appends the rest of a unary call's body to its `first` chunk. Stops early if there is more than one message.
async fn read_to_end(connection: &Connection, body: &mut RecvStream, first: Bytes) -> Result<Bytes, Error> {
    let reserve =
        |len: usize| connection.partial_requests().try_acquire_many(len as u32).map_err(|_| Error::TooManyRequests);
    let mut reserved = reserve(first.len())?;
    let mut bytes = BytesMut::from(&first[..]);
    while let Some(chunk) = next_chunk(body).await? {
        reserved.merge(reserve(chunk.len())?);
        bytes.extend_from_slice(&chunk);
        if checked_frame_len(connection, &bytes)?.is_some_and(|len| bytes.len() > len) {
            return Err(not_one_message());
        }
    }
    // The loop has not checked the length if `first` was the only chunk.
    checked_frame_len(connection, &bytes)?;
    Ok(bytes.freeze())
}

/// The body's next chunk, whose share of the flow-control window is given back at once.
async fn next_chunk(body: &mut RecvStream) -> Result<Option<Bytes>, Error> {
    let chunk = body.data().await.transpose();
    let chunk = chunk.map_err(|error| Error::Other(Code::Cancelled, error.to_string()))?;
    let _ = body.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len));
    Ok(chunk)
}

/// Splits the body of a streaming call into its messages.
struct RequestReader {
    connection: Arc<Connection>,
    inbox: Inbox,
    /// What has been taken from the inbox, and has not been given out as a message yet.
    unread: BytesMut,
}

impl RequestReader {
    fn new(connection: Arc<Connection>, body: RecvStream) -> Self {
        Self { connection, inbox: Inbox::new(body), unread: BytesMut::new() }
    }

    fn into_stream(self) -> Requests {
        let messages = stream::try_unfold(self, async |mut reader| {
            let message = reader.next().await?;
            Ok(message.map(|message| (message, reader)))
        });
        messages.boxed()
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            checked_frame_len(&self.connection, &self.unread)?;
            if let Some(frame) = Frame::take(&mut self.unread) {
                return unpack(&self.connection, frame).map(Some);
            }
            match self.inbox.take().await? {
                Some(arrived) => self.unread.unsplit(arrived),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(Error::Other(Code::Internal, "the stream ends inside a message".into())),
            }
        }
    }
}

/// The length of the frame that `bytes` begin with, once its prefix has arrived. Fails if the message is too large.
fn checked_frame_len(connection: &Connection, bytes: &[u8]) -> Result<Option<usize>, Error> {
    let Some(len) = framing::message_len(bytes) else { return Ok(None) };
    let limit = connection.shared().settings.max_message_bytes();
    if len > limit {
        return Err(too_large(len, limit));
    }
    Ok(Some(PREFIX_BYTES + len))
}

/// A frame's message, decompressed if need be, and counted in the metrics.
fn unpack(connection: &Connection, frame: Frame) -> Result<Bytes, Error> {
    let shared = connection.shared();
    let message = match frame.flag {
        framing::UNCOMPRESSED => frame.message,
        framing::COMPRESSED => gunzip(&frame.message, shared.settings.max_message_bytes())?,
        flag => return Err(Error::Other(Code::Internal, format!("grpc: received unexpected payload format {flag}"))),
    };
    shared.metrics.client_received.inc_by(message.len() as u64);
    Ok(message)
}

/// Decompresses at most one byte more than `limit`, which is enough to refuse the message.
fn gunzip(compressed: &[u8], limit: usize) -> Result<Bytes, Error> {
    let mut message = Vec::new();
    match flate2::read::GzDecoder::new(compressed).take(limit as u64 + 1).read_to_end(&mut message) {
        Ok(len) if len > limit => Err(too_large(len, limit)),
        Ok(_) => Ok(message.into()),
        Err(error) => {
            Err(Error::Other(Code::Internal, format!("the request is compressed, but not with gzip: {error}")))
        }
    }
}

fn too_large(len: usize, limit: usize) -> Error {
    Error::Other(Code::ResourceExhausted, format!("grpc: received message larger than max ({len} vs. {limit})"))
}

fn not_one_message() -> Error {
    Error::Other(Code::Internal, "the request is not exactly one message".into())
}
