//! gRPC calls. A unary one is a single framed message each way, handled here. tonic frames the streams.

use std::future::poll_fn;
use std::io::Read;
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
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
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
    let mut framed = next_chunk(body).now_or_never().transpose()?.flatten().unwrap_or_default();
    if !body.is_end_stream() || framed_len(connection, &framed)? != Some(framed.len()) {
        let late = |_| Error::Other(Code::DeadlineExceeded, "the request did not arrive".into());
        framed =
            Box::pin(tokio::time::timeout(REQUEST_TIMEOUT, gather(connection, body, framed))).await.map_err(late)??;
    }
    let message = framed.slice(PREFIX_BYTES..);
    if framed[0] == 0 { Ok(message) } else { gunzip(connection, &message) }
}

/// gzip is the only compression that etcd takes.
fn gunzip(connection: &Connection, compressed: &[u8]) -> Result<Bytes, Error> {
    let (limit, mut message) = (connection.shared().settings.max_message_bytes(), Vec::new());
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
    let mut room =
        connection.clients.receiving.try_acquire_many(first.len() as u32).map_err(|_| Error::TooManyRequests)?;
    let mut bytes = BytesMut::from(&first[..]);
    while let Some(chunk) = next_chunk(body).await? {
        room.merge(
            connection.clients.receiving.try_acquire_many(chunk.len() as u32).map_err(|_| Error::TooManyRequests)?,
        );
        bytes.extend_from_slice(&chunk);
        if framed_len(connection, &bytes)?.is_some_and(|len| bytes.len() > len) {
            return Err(malformed());
        }
    }
    if framed_len(connection, &bytes)? == Some(bytes.len()) { Ok(bytes.freeze()) } else { Err(malformed()) }
}

async fn next_chunk(body: &mut RecvStream) -> Result<Option<Bytes>, Error> {
    let chunk = body.data().await.transpose().map_err(|error| Error::Other(Code::Cancelled, error.to_string()))?;
    let _ = body.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len));
    Ok(chunk)
}

/// The length of a message with its prefix, once the prefix has arrived.
fn framed_len(connection: &Connection, bytes: &[u8]) -> Result<Option<usize>, Error> {
    let Some(mut prefix) = bytes.get(1..PREFIX_BYTES) else { return Ok(None) };
    let (len, limit) = (prefix.get_u32() as usize, connection.shared().settings.max_message_bytes());
    if len > limit { Err(too_large(len, limit)) } else { Ok(Some(PREFIX_BYTES + len)) }
}

pub(super) async fn streaming(
    connection: Arc<Connection>,
    route: &Route,
    handler: impl FnOnce(BoxStream<'static, Result<Bytes, Error>>) -> BoxStream<'static, Result<Outgoing, Error>> + Send,
    request: Request<Body>,
) -> Response<Body> {
    let mut grpc = tonic::server::Grpc::new(Unparsed)
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(connection.shared().settings.max_message_bytes());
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
