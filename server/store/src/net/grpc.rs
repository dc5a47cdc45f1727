//! Serves gRPC calls, unary and streaming.

use std::future::poll_fn;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use keelson_api::framing::{self, Frame, PREFIX_BYTES, wait_for_capacity};
use keelson_api::{Code, Error};
use prometheus_client::metrics::counter::Counter;
use tonic::Status;

use super::inbox::Inbox;
use super::pieces::Pieces;
use super::{Connection, REQUEST_TIMEOUT};
use crate::service::{Outgoing, Route};

/// A stream's responses that are ready together share their frames, up to about this size.
const BATCH_BYTES: usize = 32 << 10;
static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// Counts a call, as canceled unless it is told otherwise before it is dropped.
pub(super) struct Tally {
    connection: Arc<Connection>,
    route: usize,
    pub code: Code,
}

impl Tally {
    pub fn new(connection: Arc<Connection>, route: &Route) -> Self {
        connection.shared().metrics.calls[route.number].started.inc();
        Self { connection, route: route.number, code: Code::Cancelled }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.connection.shared().metrics.calls[self.route].handled(self.code);
    }
}

pub(super) async fn unary<F: Future<Output = Result<Pieces, Error>>>(
    connection: Arc<Connection>,
    route: &Route,
    handler: impl FnOnce(Bytes) -> F,
    mut body: RecvStream,
    mut responder: SendResponse<Pieces>,
) -> Result<(), h2::Error> {
    let mut tally = Tally::new(connection, route);
    let started = Instant::now();
    let connection = &tally.connection;
    let metrics = &tally.connection.shared().metrics;
    let served = async { handler(read_message(connection, &mut body).await?).await };
    let result = tokio::select! {
        biased;
        result = served => result,
        reset = poll_fn(|cx| responder.poll_reset(cx)) => return reset.map(drop),
    };
    metrics.calls[route.number].seconds.observe(started.elapsed().as_secs_f64());
    match result {
        Ok(frame) => {
            metrics.client_sent.inc_by((frame.remaining() - PREFIX_BYTES) as u64);
            tally.code = Code::Ok;
            let mut stream = responder.send_response(head(), false)?;
            stream.send_data(frame, false)?;
            stream.send_trailers(HeaderMap::from_iter([(GRPC_STATUS.clone(), HeaderValue::from_static("0"))]))
        }
        Err(error) => {
            tally.code = error.code();
            responder.send_response(Status::from(error).into_http(), true).map(drop)
        }
    }
}

fn head() -> Response<()> {
    let mut head = Response::new(());
    head.headers_mut()
        .insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head
}

async fn read_message(connection: &Connection, body: &mut RecvStream) -> Result<Bytes, Error> {
    // Nearly every request is one frame, and has arrived with its headers.
    let mut framed = next_chunk(body).now_or_never().transpose()?.flatten().unwrap_or_default();
    if !body.is_end_stream() || framed_len(connection, &framed)? != Some(framed.len()) {
        let late = |_| Error::Other(Code::DeadlineExceeded, "the request did not arrive".into());
        framed = Box::pin(tokio::time::timeout(REQUEST_TIMEOUT, gather(connection, body, framed)))
            .await
            .map_err(late)??;
    }
    unframe(connection, Frame::parse(framed).expect("the length was checked"))
}

fn unframe(connection: &Connection, Frame { flag, message }: Frame) -> Result<Bytes, Error> {
    let message = match flag {
        0 => message,
        1 => gunzip(connection, &message)?,
        flag => return Err(Error::Other(Code::Internal, format!("grpc: received unexpected payload format {flag}"))),
    };
    connection.shared().metrics.client_received.inc_by(message.len() as u64);
    Ok(message)
}

/// gzip is the only compression that etcd takes.
pub(super) fn refuse_encoding(headers: &HeaderMap) -> Option<Status> {
    let other = headers.get(&GRPC_ENCODING).filter(|encoding| *encoding != "gzip" && *encoding != "identity")?;
    Some(Status::unimplemented(format!("grpc: Decompressor is not installed for grpc-encoding {other:?}")))
}

fn gunzip(connection: &Connection, compressed: &[u8]) -> Result<Bytes, Error> {
    let limit = connection.shared().settings.max_message_bytes();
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

async fn gather(connection: &Connection, body: &mut RecvStream, first: Bytes) -> Result<Bytes, Error> {
    let malformed = || Error::Other(Code::Internal, "the request is not exactly one message".into());
    let mut room = connection
        .clients
        .receiving
        .try_acquire_many(first.len() as u32)
        .map_err(|_| Error::TooManyRequests)?;
    let mut bytes = BytesMut::from(&first[..]);
    while let Some(chunk) = next_chunk(body).await? {
        room.merge(
            connection
                .clients
                .receiving
                .try_acquire_many(chunk.len() as u32)
                .map_err(|_| Error::TooManyRequests)?,
        );
        bytes.extend_from_slice(&chunk);
        if framed_len(connection, &bytes)?.is_some_and(|len| bytes.len() > len) {
            return Err(malformed());
        }
    }
    if framed_len(connection, &bytes)? == Some(bytes.len()) {
        Ok(bytes.freeze())
    } else {
        Err(malformed())
    }
}

async fn next_chunk(body: &mut RecvStream) -> Result<Option<Bytes>, Error> {
    let chunk = body
        .data()
        .await
        .transpose()
        .map_err(|error| Error::Other(Code::Cancelled, error.to_string()))?;
    let _ = body.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len));
    Ok(chunk)
}

/// The length of a message with its prefix, once the prefix has arrived.
fn framed_len(connection: &Connection, bytes: &[u8]) -> Result<Option<usize>, Error> {
    let Some(len) = framing::message_len(bytes) else { return Ok(None) };
    let limit = connection.shared().settings.max_message_bytes();
    if len > limit {
        Err(too_large(len, limit))
    } else {
        Ok(Some(PREFIX_BYTES + len))
    }
}

pub(super) async fn streaming(
    connection: Arc<Connection>,
    route: &Route,
    handler: impl FnOnce(BoxStream<'static, Result<Bytes, Error>>) -> BoxStream<'static, Result<Outgoing, Error>>,
    body: RecvStream,
    mut responder: SendResponse<Pieces>,
) -> Result<(), h2::Error> {
    let mut tally = Tally::new(connection.clone(), route);
    let requests = stream::try_unfold(
        (connection, Inbox::new(body), BytesMut::new()),
        async |(connection, mut inbox, mut unread)| {
            let message = next_message(&connection, &mut inbox, &mut unread).await?;
            Ok(message.map(|message| (message, (connection, inbox, unread))))
        },
    );
    let sent = tally.connection.shared().metrics.client_sent.clone();
    let mut responses = handler(requests.boxed()).map(|response| with_prefix(response?, &sent));
    let mut stream = responder.send_response(head(), false)?;
    while wait_for_capacity(&mut stream).await? {
        let mut ready = tokio::select! {
            biased;
            next = responses.next() => Some(next),
            reset = poll_fn(|cx| stream.poll_reset(cx)) => return reset.map(drop),
        };
        let mut batch = Pieces::default();
        while let Some(Some(Ok(response))) = ready {
            batch.extend(response);
            ready = if batch.remaining() < BATCH_BYTES {
                responses.next().now_or_never()
            } else {
                None
            };
        }
        if batch.has_remaining() {
            stream.send_data(batch, false)?;
        }
        if let Some(end) = ready {
            let status = end.and_then(Result::err).map_or_else(|| Status::ok(""), Status::from);
            tally.code = status.code();
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).map_err(|_| h2::Reason::INTERNAL_ERROR)?;
            return stream.send_trailers(trailers);
        }
    }
    Ok(())
}

fn with_prefix(message: Outgoing, sent: &Counter) -> Result<impl Iterator<Item = Bytes> + use<>, Error> {
    let too_large = |_| Error::Other(Code::ResourceExhausted, "the response is over 4 GiB".into());
    let parts = match message.sending {
        Some(sending) => sending.track(message.parts).into_iter().collect(),
        None => message.parts,
    };
    let len = u32::try_from(parts.iter().map(Bytes::len).sum::<usize>()).map_err(too_large)?;
    sent.inc_by(len.into());
    Ok(std::iter::once(Bytes::copy_from_slice(&framing::prefix(framing::UNCOMPRESSED, len))).chain(parts))
}

async fn next_message(
    connection: &Connection,
    inbox: &mut Inbox,
    unread: &mut BytesMut,
) -> Result<Option<Bytes>, Error> {
    loop {
        // Too large a message is refused by its prefix, before it is gathered.
        framed_len(connection, unread)?;
        if let Some(framed) = Frame::take(unread) {
            return unframe(connection, framed).map(Some);
        }
        match inbox.take().await? {
            Some(arrived) => unread.unsplit(arrived),
            None if unread.is_empty() => return Ok(None),
            None => return Err(Error::Other(Code::Internal, "the stream ends inside a message".into())),
        }
    }
}
