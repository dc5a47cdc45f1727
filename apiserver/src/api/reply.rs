//! HTTP answers: whole, streamed, or a fixed document with an entity tag.

use std::fmt::Write;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body::{Frame, SizeHint};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use keelson_model::status::{Result, Status};

/// About how much of a list or a watch is encoded at a time.
pub const CHUNK_BYTES: usize = 64 << 10;
/// For all `Warning` headers of one answer. Proxies refuse long headers.
const MAX_WARNING_BYTES: usize = 4096;

pub type Reply = Response<Body>;

/// An error in a stream breaks the connection or resets the stream, so it cannot be taken for the end.
pub enum Body {
    Whole(Option<Bytes>),
    Stream(BoxStream<'static, Result<Bytes>>),
}

/// An answer that is the same for everyone.
pub struct Document {
    pub media_type: &'static str,
    pub bytes: Bytes,
    pub hash: String,
}

pub fn whole(code: StatusCode, media_type: &'static str, bytes: impl Into<Bytes>) -> Reply {
    new(code, media_type, Body::Whole(Some(bytes.into()).filter(|bytes| !bytes.is_empty())))
}

pub fn streamed(media_type: &'static str, chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Reply {
    new(StatusCode::OK, media_type, Body::Stream(chunks.boxed()))
}

fn new(code: StatusCode, media_type: &'static str, body: Body) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = code;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    reply
}

pub fn with_warnings(mut reply: Reply, warnings: &[String]) -> Reply {
    let mut bytes = 0;
    for warning in warnings {
        // Escapes quotes, and control characters too, so that a terminal prints them as text.
        let value = format!("299 - {warning:?}");
        bytes += value.len();
        if let (Ok(value), ..=MAX_WARNING_BYTES) = (HeaderValue::from_bytes(value.as_bytes()), bytes) {
            reply.headers_mut().append(header::WARNING, value);
        }
    }
    reply
}

impl Document {
    pub fn new(media_type: &'static str, value: &Value) -> Self {
        let (bytes, mut hash) = (Bytes::from(value.to_string()), String::new());
        digest(&SHA256, &bytes).as_ref().iter().for_each(|byte| _ = write!(hash, "{byte:02X}"));
        Self { media_type, bytes, hash }
    }

    pub fn reply(&self, head: &Parts) -> Result<Reply> {
        if head.method != Method::GET {
            return Err(Status::wrong_method());
        }
        let tag = HeaderValue::try_from(format!("\"{}\"", self.hash)).map_err(Status::internal)?;
        let mut reply = match head.headers.get(header::IF_NONE_MATCH) {
            Some(known) if known == tag => whole(StatusCode::NOT_MODIFIED, self.media_type, ""),
            _ => whole(StatusCode::OK, self.media_type, self.bytes.clone()),
        };
        reply.headers_mut().insert(header::ETAG, tag);
        reply.headers_mut().insert(header::VARY, HeaderValue::from_static("Accept"));
        Ok(reply)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take().map(Frame::data).map(Ok)),
            Self::Stream(chunks) => chunks.poll_next_unpin(context).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Stream(_) => SizeHint::default(),
        }
    }
}
