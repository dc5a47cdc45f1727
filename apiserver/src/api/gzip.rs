//! Compresses large answers for clients that accept it. A watch is never compressed.

use std::io::Write;
use std::mem;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use keelson_model::status::Status;

use super::media;
use super::reply::{Body, Reply};

/// Below this, compression costs more time than it saves.
const MIN_BYTES: usize = 128 << 10;

/// About how long a streamed answer will be.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

pub fn offer(mut reply: Reply, request: &HeaderMap) -> Reply {
    let size = reply.extensions().get().map_or(reply.body().size_hint().lower() as usize, |Size(bytes)| *bytes);
    let accepted = media::text(request, header::ACCEPT_ENCODING).unwrap_or_default();
    if size <= MIN_BYTES || !accepted.split(',').any(|coding| coding.trim() == "gzip") {
        return reply;
    }
    reply.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    reply.headers_mut().append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    reply.map(|body| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let chunks = body.into_data_stream().map_ok(Some).chain(stream::iter([Ok(None)]));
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
