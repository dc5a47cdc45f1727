//! Compresses large responses for clients that accept it. A watch is never compressed.

use std::io::Write;
use std::mem;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::BodyExt;
use keelson_model::status::Status;

use super::media;
use super::reply::{self, Body, Reply};

/// Below this, compression costs more time than it saves.
const MIN_BYTES: usize = 128 << 10;
/// About a millisecond's work. A longer chunk is compressed in steps, and other requests run between them.
const STEP_BYTES: usize = 64 << 10;

/// What the encoder is given next.
enum Input {
    Data(Bytes),
    End,
}

/// Compresses the reply as it is sent, if it is large and the request's headers accept gzip.
pub fn compress_if_accepted(mut reply: Reply, request_headers: &HeaderMap) -> Reply {
    let accepted = media::header_text(request_headers, header::ACCEPT_ENCODING).unwrap_or_default();
    if reply::estimated_size(&reply) <= MIN_BYTES || !accepted.split(',').any(|coding| coding.trim() == "gzip") {
        return reply;
    }
    reply.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    reply.headers_mut().append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    reply.map(compress)
}

fn compress(body: Body) -> Body {
    let data = body.into_data_stream().map_ok(split_into_steps).try_flatten();
    let inputs = data.map_ok(Input::Data).chain(stream::iter([Ok(Input::End)]));

    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let outputs = inputs.map(move |input| {
        match input? {
            Input::Data(bytes) => encoder.write_all(&bytes).map_err(Status::internal)?,
            Input::End => encoder.try_finish().map_err(Status::internal)?,
        }
        Ok(Bytes::from(mem::take(encoder.get_mut())))
    });
    Body::Stream(outputs.boxed())
}

/// Cuts a chunk into pieces of [`STEP_BYTES`], and yields to the runtime between them.
fn split_into_steps(chunk: Bytes) -> impl Stream<Item = Result<Bytes, Status>> {
    stream::iter((0..chunk.len()).step_by(STEP_BYTES)).then(move |start| {
        let step = chunk.slice(start..chunk.len().min(start + STEP_BYTES));
        async move {
            if start > 0 {
                tokio::task::yield_now().await;
            }
            Ok(step)
        }
    })
}
