//! HTTP answers: whole, streamed, or a fixed document with an entity tag.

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
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use keelson_model::status::{Result, Status};

/// For all warnings of one answer, since proxies refuse long headers.
const MAX_WARNING_CHARACTERS: usize = 4096;
/// What each warning is cut to when all of them together are too long.
const SHORT_WARNING_CHARACTERS: usize = 256;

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

/// Keeps `held` until the stream is dropped.
pub fn holding(reply: Reply, held: impl Send + 'static) -> Reply {
    reply.map(|body| match body {
        Body::Stream(chunks) => Body::Stream(
            chunks
                .inspect(move |_| {
                    let _until_the_stream_is_dropped = &held;
                })
                .boxed(),
        ),
        whole => whole,
    })
}

/// Keeps `held` while the answer is being sent. After `limit` it and the rest of the answer are dropped, even if the
/// client has stopped reading, and so nothing polls the stream.
pub fn within(reply: Reply, limit: Duration, held: impl Send + 'static) -> Reply {
    reply.map(|body| {
        let Body::Stream(chunks) = body else { return body };
        let shared = Arc::new(Mutex::new(Some((chunks, held))));
        let late = Arc::downgrade(&shared);
        let mut timer = JoinSet::new();
        timer.spawn(async move {
            tokio::time::sleep(limit).await;
            drop(late.upgrade().and_then(|shared| shared.lock().take()));
        });
        let poll = move |context: &mut Context| {
            let _aborted_with_the_stream = &timer;
            match &mut *shared.lock() {
                Some((chunks, _)) => chunks.poll_next_unpin(context),
                None => {
                    Poll::Ready(Some(Err(Status::new(StatusCode::GATEWAY_TIMEOUT, "the answer was read too slowly"))))
                }
            }
        };
        Body::Stream(stream::poll_fn(poll).boxed())
    })
}

/// A warning with a control character is left out, since clients print warnings to a terminal.
pub fn with_warnings(mut reply: Reply, warnings: &[String]) -> Reply {
    let printable = || warnings.iter().filter(|warning| !warning.is_empty() && !warning.contains(char::is_control));
    let all_fit = printable().map(|warning| warning.chars().count()).sum::<usize>() <= MAX_WARNING_CHARACTERS;
    let length = if all_fit {
        MAX_WARNING_CHARACTERS
    } else {
        SHORT_WARNING_CHARACTERS
    };
    let mut written = 0;
    for warning in printable() {
        if written >= MAX_WARNING_CHARACTERS {
            break;
        }
        let text = format!("{warning:.length$}");
        written += text.chars().count();
        let value = format!("299 - \"{}\"", text.replace('\\', r"\\").replace('"', r#"\""#));
        if let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) {
            reply.headers_mut().append(header::WARNING, value);
        }
    }
    reply
}

impl Document {
    pub fn new(media_type: &'static str, value: &Value) -> Self {
        let bytes = Bytes::from(value.to_string());
        let mut hash = String::new();
        digest(&SHA256, &bytes).as_ref().iter().for_each(|byte| _ = write!(hash, "{byte:02X}"));
        Self { media_type, bytes, hash }
    }

    pub fn reply(&self, head: &Parts) -> Result<Reply> {
        if head.method != Method::GET {
            return Err(Status::method_not_allowed());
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

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(warnings: &[String]) -> Vec<String> {
        let reply = with_warnings(whole(StatusCode::OK, "text/plain", ""), warnings);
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
