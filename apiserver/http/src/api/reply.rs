//! HTTP responses: whole, streamed, or a fixed document with an entity tag.

use std::fmt::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body::{Body as _, Frame, SizeHint};
use keelson_model::status::{Result, Status};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

/// The limit on all the warnings of one response together, since proxies refuse long headers.
const MAX_WARNING_CHARACTERS: usize = 4096;
/// What each warning is cut to when all of them together are too long.
const SHORT_WARNING_CHARACTERS: usize = 256;

pub type Reply = Response<Body>;

pub enum Body {
    /// `None` if the body is empty or has been sent.
    Whole(Option<Bytes>),
    /// An error breaks the connection or resets the HTTP/2 stream, so that the client cannot take it for the end.
    Stream(BoxStream<'static, Result<Bytes>>),
}

/// An extension of a streamed reply: about how many bytes it will have.
#[derive(Clone, Copy)]
pub struct EstimatedSize(pub usize);

/// A response that is the same for every client.
pub struct Document {
    pub media_type: &'static str,
    pub bytes: Bytes,
    /// The entity tag, without its quotes.
    pub hash: String,
}

pub fn whole(code: StatusCode, media_type: &'static str, bytes: impl Into<Bytes>) -> Reply {
    let bytes = bytes.into();
    new(code, media_type, Body::Whole(if bytes.is_empty() { None } else { Some(bytes) }))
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

/// The size of a whole body, or about that of a streamed list. It is 0 for a watch.
pub fn estimated_size(reply: &Reply) -> usize {
    match reply.extensions().get() {
        Some(EstimatedSize(bytes)) => *bytes,
        None => reply.body().size_hint().lower() as usize,
    }
}

/// Keeps `guard` alive until a streamed body is dropped. With a whole body, it is dropped at once.
pub fn hold(reply: Reply, guard: impl Send + 'static) -> Reply {
    reply.map(|body| {
        let Body::Stream(mut chunks) = body else { return body };
        let poll = move |context: &mut Context| {
            let _dropped_with_the_stream = &guard;
            chunks.poll_next_unpin(context)
        };
        Body::Stream(stream::poll_fn(poll).boxed())
    })
}

/// Like [`hold`], but after `timeout` drops both `guard` and the rest of the body.
///
/// A timer task does the dropping, because nothing polls the body of a client that has stopped reading.
pub fn hold_with_timeout(reply: Reply, guard: impl Send + 'static, timeout: Duration) -> Reply {
    reply.map(|body| {
        let Body::Stream(chunks) = body else { return body };
        let held = Arc::new(Mutex::new(Some((chunks, guard))));

        let mut timer = JoinSet::new();
        timer.spawn({
            let held = Arc::downgrade(&held);
            async move {
                tokio::time::sleep(timeout).await;
                let expired = held.upgrade().and_then(|held| held.lock().take());
                drop(expired);
            }
        });

        let poll = move |context: &mut Context| {
            let _aborted_with_the_stream = &timer;
            if let Some((chunks, _guard)) = &mut *held.lock() {
                return chunks.poll_next_unpin(context);
            }
            Poll::Ready(Some(Err(Status::new(StatusCode::GATEWAY_TIMEOUT, "the answer was read too slowly"))))
        };
        Body::Stream(stream::poll_fn(poll).boxed())
    })
}

/// Adds a `Warning` header for each warning. One with a control character is left out, since clients print warnings
/// to a terminal.
pub fn add_warnings(reply: &mut Reply, warnings: &[String]) {
    let printable = warnings.iter().filter(|warning| !warning.is_empty() && !warning.contains(char::is_control));
    let total_characters: usize = printable.clone().map(|warning| warning.chars().count()).sum();
    let max_characters = if total_characters <= MAX_WARNING_CHARACTERS {
        MAX_WARNING_CHARACTERS
    } else {
        SHORT_WARNING_CHARACTERS
    };

    let mut written_characters = 0;
    for warning in printable {
        if written_characters >= MAX_WARNING_CHARACTERS {
            break;
        }
        let text = format!("{warning:.max_characters$}");
        written_characters += text.chars().count();
        let escaped = text.replace('\\', r"\\").replace('"', r#"\""#);
        if let Ok(value) = HeaderValue::from_bytes(format!("299 - \"{escaped}\"").as_bytes()) {
            reply.headers_mut().append(header::WARNING, value);
        }
    }
}

impl Document {
    pub fn new(media_type: &'static str, value: &Value) -> Self {
        let bytes = Bytes::from(value.to_string());
        let mut hash = String::new();
        for byte in digest(&SHA256, &bytes).as_ref() {
            _ = write!(hash, "{byte:02X}");
        }
        Self { media_type, bytes, hash }
    }

    /// Answers a GET with the document, or with a 304 if the client already has it.
    pub fn reply(&self, head: &Parts) -> Result<Reply> {
        if head.method != Method::GET {
            return Err(Status::method_not_allowed());
        }
        let etag = HeaderValue::try_from(format!("\"{}\"", self.hash)).map_err(Status::internal)?;
        let mut reply = if head.headers.get(header::IF_NONE_MATCH) == Some(&etag) {
            whole(StatusCode::NOT_MODIFIED, self.media_type, "")
        } else {
            whole(StatusCode::OK, self.media_type, self.bytes.clone())
        };
        reply.headers_mut().insert(header::ETAG, etag);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(warnings: &[String]) -> Vec<String> {
        let mut reply = whole(StatusCode::OK, "text/plain", "");
        add_warnings(&mut reply, warnings);
        let values = reply.headers().get_all(header::WARNING).iter();
        values.map(|value| String::from_utf8(value.as_bytes().to_vec()).unwrap()).collect()
    }

    #[test]
    fn a_warning_keeps_its_text_unless_it_has_a_control_character() {
        let warnings = ["नमस्ते\u{a0}e\u{301}", r#"a "b" \"#, "\u{1b}[2J", "a\nb", ""].map(String::from);
        assert_eq!(headers(&warnings), ["299 - \"नमस्ते\u{a0}e\u{301}\"", r#"299 - "a \"b\" \\""#]);
    }

    #[test]
    fn warnings_that_are_too_long_together_are_cut() {
        let header = |length| format!("299 - \"{}\"", "é".repeat(length));
        assert_eq!(headers(&["é".repeat(4096)]), [header(4096)]);
        assert_eq!(headers(&vec!["é".repeat(300); 20]), vec![header(256); 16]);
    }
}
