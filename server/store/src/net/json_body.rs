//! Reads a request's body as a sequence of JSON values, each as soon as all of it has arrived.
//!
//! JSON does not announce its length, so the only way to know that a value is complete is to parse it. Both the memory
//! and the parsing that one value can cost are bounded.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http_body_util::{BodyExt, Limited};
use keelson_api::{Code, Error};
use serde_json::Value;
use tokio::sync::Semaphore;
use tonic::body::Body;

/// Of a body that is too large, this many times the limit is read and discarded. A client that is still sending would
/// otherwise get a reset connection instead of the refusal.
const DISCARD_FACTOR: usize = 16;
/// While one value arrives in pieces, this many times the limit may be parsed in vain.
const REPARSE_FACTOR: usize = 32;
/// From 2^53 on, a float may have lost digits.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

pub(super) struct JsonBody {
    body: Body,
    /// What has arrived after the last value that was given out.
    buffer: BytesMut,
    /// The most bytes that `buffer` may hold.
    limit: usize,
    /// While the reader waits for more, it holds one of these permits for each byte in `buffer`.
    partial_requests: Arc<Semaphore>,
}

impl JsonBody {
    pub fn new(body: Body, limit: usize, partial_requests: Arc<Semaphore>) -> Self {
        Self { body, buffer: BytesMut::new(), limit, partial_requests }
    }

    /// The body's values. The stream ends after its first error.
    pub fn into_stream(self) -> BoxStream<'static, Result<Value, Error>> {
        stream::try_unfold(self, Self::next).fuse().boxed()
    }

    /// The next value, and the reader for those after it.
    async fn next(mut self) -> Result<Option<(Value, Self)>, Error> {
        let mut has_ended = false;
        let mut reparsed_bytes = 0;
        loop {
            // Parsing only where an object could end keeps a large object from being parsed once for each chunk.
            if has_ended || self.buffer.trim_ascii_end().ends_with(b"}") {
                let mut values = serde_json::Deserializer::from_slice(&self.buffer).into_iter::<Value>();
                let Some(parsed) = values.next() else { return Ok(None) };
                match parsed {
                    Ok(mut value) => {
                        self.buffer.advance(values.byte_offset());
                        normalize(&mut value);
                        return Ok(Some((value, self)));
                    }
                    Err(error) if has_ended || !error.is_eof() => return Err(invalid(error.to_string())),
                    Err(_) if reparsed_bytes > self.limit * REPARSE_FACTOR => {
                        return Err(invalid("the request arrives in too many small pieces".into()));
                    }
                    Err(_) => reparsed_bytes += self.buffer.len(),
                }
            }

            let reserved = self.partial_requests.try_acquire_many(self.buffer.len() as u32);
            let _reserved = reserved.map_err(|_| Error::TooManyRequests)?;
            match self.body.frame().await {
                Some(Ok(frame)) => self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(status)) => return Err(invalid(status.message().into())),
                None => has_ended = true,
            }
            if self.buffer.len() > self.limit {
                drop(self.buffer);
                discard(self.body, self.limit * DISCARD_FACTOR).await;
                return Err(too_large(self.limit));
            }
        }
    }
}

async fn discard(body: Body, max_bytes: usize) {
    let mut rest = Limited::new(body, max_bytes);
    while let Some(Ok(_)) = rest.frame().await {}
}

/// Rewrites what protobuf's JSON allows but our decoder does not: a null field is an absent one, and a whole number
/// may be written `60.0` or `6e1`.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(normalize);
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Number(number) if number.is_f64() => {
            // A number that may have lost digits stays a float, so that the decoder refuses it.
            if let Some(float) = number.as_f64()
                && float.fract() == 0.0
                && float.abs() < MAX_EXACT_FLOAT
            {
                *value = (float as i64).into();
            }
        }
        _ => {}
    }
}

pub(super) fn too_large(limit: usize) -> Error {
    Error::Other(Code::ResourceExhausted, format!("the request is over {limit} bytes"))
}

fn invalid(cause: String) -> Error {
    Error::Other(Code::InvalidArgument, cause)
}
