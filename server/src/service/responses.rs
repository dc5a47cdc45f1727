//! Reserves memory for responses, and encodes them for the way that the call came by.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use keelson_api::framing::PREFIX_BYTES;
use keelson_api::{Code, Error};
use keelson_member::kv::Size;
use prost::Message;
use serde::Serialize;

use super::budget::{Reader, Room, SMALL_BYTES};
use crate::net::Pieces;
use crate::shared::blocking;

/// gRPC's clients keep a message's length in a signed 32-bit number.
const MAX_RESPONSE_BYTES: u64 = i32::MAX as u64;
/// The most that JSON adds to a key and its value, beyond what protobuf does: field names, and numbers in decimal.
const JSON_BYTES_PER_KEY: u64 = 128;
/// JSON is at most about this many times as long as protobuf, for all but the shortest responses.
const JSON_FACTOR: u64 = 3;

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    /// Behind gRPC's five-byte prefix.
    Protobuf,
    Json,
}

impl Encoding {
    /// A larger response is encoded on another thread, or it would hold up the other connections on this one.
    fn in_place_bytes(self) -> usize {
        match self {
            Self::Protobuf => 4 << 20,
            Self::Json => 64 << 10,
        }
    }

    /// `len` is the message's length in protobuf.
    fn encode(self, message: &(impl Message + Serialize), len: usize) -> Result<Vec<u8>, Error> {
        match self {
            Self::Protobuf => Ok(framed(message, len)),
            Self::Json => {
                // Growing would copy it, and base64 makes four bytes of three.
                let mut json = Vec::with_capacity(len + len / 2);
                serde_json::to_writer(&mut json, message)
                    .map_err(|error| Error::Other(Code::Internal, error.to_string()))?;
                Ok(json)
            }
        }
    }
}

pub(super) fn framed(message: &impl Message, len: usize) -> Vec<u8> {
    let mut frame = Vec::with_capacity(PREFIX_BYTES + len);
    frame.put_u8(0);
    frame.put_u32(u32::try_from(len).expect("a longer response has been refused"));
    message.encode_raw(&mut frame);
    frame
}

fn check_len(len: u64) -> Result<(), Error> {
    if len > MAX_RESPONSE_BYTES {
        return Err(Error::Other(Code::ResourceExhausted, "the response is over 2 GiB; ask with a limit".into()));
    }
    Ok(())
}

/// A response, with the room that was reserved before it was built, if any was.
pub(super) struct Reserved<R> {
    pub message: R,
    pub room: Option<Room>,
}

impl<R> From<R> for Reserved<R> {
    fn from(message: R) -> Self {
        Self { message, room: None }
    }
}

/// Where a call's responses go.
#[derive(Clone)]
pub(super) struct Recipient {
    pub reader: Arc<Reader>,
    pub encoding: Encoding,
}

impl Recipient {
    /// The memory for building and encoding a response of this size, if it is not refused.
    pub fn memory_for(&self, size: Size) -> Result<u64, Error> {
        check_len(size.content())?;
        Ok(match self.encoding {
            Encoding::Protobuf => size.memory(),
            Encoding::Json => size.memory() + size.content() / 3 + size.keys * JSON_BYTES_PER_KEY,
        })
    }

    /// A response that comes without room gets it here. Until it is encoded, its values only point into mapped files.
    pub async fn encode<R: Message + Serialize + 'static>(self, response: Reserved<R>) -> Result<Pieces, Error> {
        let len = response.message.encoded_len();
        if len as u64 <= SMALL_BYTES {
            return Ok(Bytes::from(self.encoding.encode(&response.message, len)?).into());
        }
        Box::pin(self.encode_large(response, len)).await
    }

    async fn encode_large<R: Message + Serialize + 'static>(
        self,
        Reserved { message, room }: Reserved<R>,
        len: usize,
    ) -> Result<Pieces, Error> {
        check_len(len as u64)?;
        let room = match (room, self.encoding) {
            (Some(room), _) => room,
            (None, Encoding::Protobuf) => self.reader.reserve((PREFIX_BYTES + len) as u64).await,
            (None, Encoding::Json) => self.reader.reserve(JSON_FACTOR * len as u64).await,
        };
        let is_quick = len <= self.encoding.in_place_bytes();
        let encode = move || {
            let encoded = self.encoding.encode(&message, len)?;
            drop(message);
            Ok(self.reader.send(encoded, room))
        };
        if is_quick { encode() } else { blocking(encode).await? }
    }
}

impl Reader {
    /// Counts one message of a stream against the budget. Such a message is of a bounded size.
    pub async fn send_part(self: &Arc<Self>, len: usize, encode: impl FnOnce() -> Vec<u8>) -> Pieces {
        if len as u64 <= SMALL_BYTES {
            return Bytes::from(encode()).into();
        }
        let room = self.reserve(len as u64).await;
        self.send(encode(), room)
    }
}
