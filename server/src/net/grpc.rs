//! gRPC calls. A unary one is a single framed message each way, handled here. tonic frames the streams.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use keelson_api::{Code, Error};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Status, Streaming};

use super::{Connection, REQUEST_TIMEOUT};
use crate::service::{Outgoing, Route};

/// A flag for compression, and the message's length.
pub(super) const PREFIX_BYTES: usize = 5;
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

pub(super) async fn unary<F: Future<Output = Result<Bytes, Error>>>(
    connection: Arc<Connection>,
    route: &Route,
    handler: impl FnOnce(Bytes) -> F,
    mut body: RecvStream,
    mut responder: SendResponse<Bytes>,
) -> Result<(), h2::Error> {
    let (mut tally, started) = (Tally::new(connection, route), Instant::now());
    let (connection, metrics) = (&tally.connection, &tally.connection.shared().metrics);
    let served = async {
        let message = read_message(connection, &mut body).await?;
        metrics.client_received.inc_by(message.len() as u64);
        handler(message).await
    };
    let result = tokio::select! {
        biased;
        result = served => result,
        reset = poll_fn(|cx| responder.poll_reset(cx)) => return reset.map(drop),
    };
    metrics.calls[route.number].seconds.observe(started.elapsed().as_secs_f64());
    match result {
        Ok(frame) => {
            metrics.client_sent.inc_by(frame.len() as u64);
            tally.code = Code::Ok;
            let mut head = Response::new(());
            head.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            let mut stream = responder.send_response(head, false)?;
            stream.send_data(frame, false)?;
            stream.send_trailers(HeaderMap::from_iter([(GRPC_STATUS.clone(), HeaderValue::from_static("0"))]))
        }
        Err(error) => {
            tally.code = error.code();
            responder.send_response(Status::from(error).into_http(), true).map(drop)
        }
    }
}

async fn read_message(connection: &Connection, body: &mut RecvStream) -> Result<Bytes, Error> {
    // Nearly every request is one frame, and has arrived with its headers.
    let first = next_chunk(body).now_or_never().transpose()?.flatten().unwrap_or_default();
    if body.is_end_stream()
        && declared_len(connection, &first)? == first.len().checked_sub(PREFIX_BYTES)
        && !first.is_empty()
    {
        return Ok(first.slice(PREFIX_BYTES.min(first.len())..));
    }
    let gathering = tokio::time::timeout(REQUEST_TIMEOUT, gather(connection, body, first));
    Box::pin(gathering).await.map_err(|_| Error::Other(Code::DeadlineExceeded, "the request did not arrive".into()))?
}

async fn gather(connection: &Connection, body: &mut RecvStream, first: Bytes) -> Result<Bytes, Error> {
    let malformed = || Error::Other(Code::Internal, "the request is not exactly one message".into());
    let mut room =
        connection.clients.receiving.try_acquire_many(first.len() as u32).map_err(|_| Error::TooManyRequests)?;
    let mut bytes = BytesMut::from(&first[..]);
    while let Some(chunk) = next_chunk(body).await? {
        room.merge(
            connection.clients.receiving.try_acquire_many(chunk.len() as u32).map_err(|_| Error::TooManyRequests)?,
        );
        bytes.extend_from_slice(&chunk);
        if declared_len(connection, &bytes)?.is_some_and(|len| bytes.len() > PREFIX_BYTES + len) {
            return Err(malformed());
        }
    }
    declared_len(connection, &bytes)?.filter(|len| bytes.len() == PREFIX_BYTES + len).ok_or_else(malformed)?;
    Ok(bytes.freeze().slice(PREFIX_BYTES..))
}

async fn next_chunk(body: &mut RecvStream) -> Result<Option<Bytes>, Error> {
    let chunk = body.data().await.transpose().map_err(|error| Error::Other(Code::Cancelled, error.to_string()))?;
    let _ = body.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len));
    Ok(chunk)
}

/// The length that a message's prefix declares, once that has arrived.
fn declared_len(connection: &Connection, bytes: &[u8]) -> Result<Option<usize>, Error> {
    let Some(mut prefix) = bytes.get(..PREFIX_BYTES) else { return Ok(None) };
    let (compressed, len, limit) = (prefix.get_u8() != 0, prefix.get_u32() as usize, connection.max_message_bytes());
    if compressed {
        return Err(Error::Other(Code::Unimplemented, "compressed requests are not supported".into()));
    }
    if len > limit {
        let message = format!("grpc: received message larger than max ({len} vs. {limit})");
        return Err(Error::Other(Code::ResourceExhausted, message));
    }
    Ok(Some(len))
}

pub(super) async fn streaming(
    connection: Arc<Connection>,
    route: &Route,
    handler: impl FnOnce(BoxStream<'static, Result<Bytes, Error>>) -> BoxStream<'static, Result<Outgoing, Error>> + Send,
    request: Request<Body>,
) -> Response<Body> {
    let mut grpc = tonic::server::Grpc::new(Unparsed).max_decoding_message_size(connection.max_message_bytes());
    let mut call = Some((handler, Tally::new(connection, route)));
    let service = tower::service_fn(move |request: tonic::Request<Streaming<Bytes>>| {
        let (handler, mut tally) = call.take().expect("tonic calls the service once");
        let received = tally.connection.shared().metrics.client_received.clone();
        let requests = request.into_inner().inspect_ok(move |message| _ = received.inc_by(message.len() as u64));
        let mut responses = handler(requests.map_err(Error::from).boxed());
        let counted = futures_util::stream::poll_fn(move |cx| {
            let (tally, next) = (&mut tally, std::task::ready!(responses.poll_next_unpin(cx)));
            match &next {
                Some(Ok(response)) => _ = tally.connection.shared().metrics.client_sent.inc_by(response.len() as u64),
                Some(Err(error)) => tally.code = error.code(),
                None if tally.code == Code::Cancelled => tally.code = Code::Ok,
                None => {}
            }
            std::task::Poll::Ready(next)
        });
        std::future::ready(Ok(tonic::Response::new(counted.map_err(Status::from))))
    });
    grpc.streaming(service, request).await
}

/// Leaves encoding and decoding to the routes, so that tonic's machinery is compiled once and not for each method.
struct Unparsed;

impl Codec for Unparsed {
    type Encode = Outgoing;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }
    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Unparsed {
    type Item = Outgoing;
    type Error = Status;

    fn encode(&mut self, response: Outgoing, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.reserve(response.len());
        response.write(out);
        Ok(())
    }
}

impl Decoder for Unparsed {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
