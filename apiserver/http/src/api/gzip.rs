//! Compresses large answers for clients that accept it. A watch is never compressed.

use std::io::Write;
use std::mem;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use keelson_model::status::Status;

use super::media;
use super::reply::{Body, Reply};

/// Below this, compression costs more time than it saves.
const MIN_BYTES: usize = 128 << 10;
/// About a millisecond's work. A longer piece of an answer is compressed in steps, and other requests run between them.
const STEP_BYTES: usize = 64 << 10;

/// About how long a streamed answer will be.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

impl Size {
    pub fn of(reply: &Reply) -> usize {
        reply.extensions().get().map_or(reply.body().size_hint().lower() as usize, |Size(bytes)| *bytes)
    }
}

pub fn offer(mut reply: Reply, request: &HeaderMap) -> Reply {
    let size = Size::of(&reply);
    let accepted = media::text(request, header::ACCEPT_ENCODING).unwrap_or_default();
    if size <= MIN_BYTES || !accepted.split(',').any(|coding| coding.trim() == "gzip") {
        return reply;
    }
    reply.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    reply.headers_mut().append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    reply.map(|body| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let chunks = body
            .into_data_stream()
            .map_ok(in_steps)
            .try_flatten()
            .map_ok(Some)
            .chain(stream::iter([Ok(None)]));
        let compress = move |chunk: Result<Option<Bytes>, Status>| {
            match chunk? {
                Some(chunk) => encoder.write_all(&chunk),
                None => encoder.try_finish(),
            }
            .map_err(Status::internal)?;
            Ok(Bytes::from(mem::take(encoder.get_mut())))
        };
        Body::Stream(chunks.map(compress).boxed())
    })
}

fn in_steps(piece: Bytes) -> impl Stream<Item = Result<Bytes, Status>> {
    stream::iter((0..piece.len()).step_by(STEP_BYTES)).then(move |start| {
        let step = piece.slice(start..piece.len().min(start + STEP_BYTES));
        async move {
            if start > 0 {
                tokio::task::yield_now().await;
            }
            Ok(step)
        }
    })
}
