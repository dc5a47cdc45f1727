//! Reserves memory for responses, and encodes them for the way that the call came by.

use std::sync::Arc;

use bytes::Bytes;
use keelson_api::{Code, Error, framing};
use keelson_member::kv::ResponseSize;
use prost::Message;
use serde::Serialize;
use tokio::task::JoinSet;

use super::budget::{Reader, Room, SMALL_BYTES, Sending};
use crate::net::Pieces;
use crate::shared::blocking;

/// gRPC's clients keep a message's length in a signed 32-bit number.
const MAX_RESPONSE_BYTES: u64 = i32::MAX as u64;
/// A response up to this size takes less memory than its call does, so it is not counted.
const TINY_BYTES: usize = 512;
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
            Self::Protobuf => Ok(framing::encode_with_len(message, len)),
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

/// One message of a stream, in protobuf.
pub(crate) struct Outgoing {
    /// Other streams may share these.
    pub parts: Vec<Bytes>,
    /// If the message holds room, whatever is sent for it must be tracked by this.
    pub sending: Option<Arc<Sending>>,
}

impl Outgoing {
    pub(super) fn uncounted(message: impl Message) -> Self {
        Self { parts: vec![message.encode_to_vec().into()], sending: None }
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
    pub fn memory_for(&self, size: ResponseSize) -> Result<u64, Error> {
        check_len(size.content())?;
        Ok(match self.encoding {
            Encoding::Protobuf => size.memory(),
            Encoding::Json => size.memory() + size.content() / 3 + size.keys * JSON_BYTES_PER_KEY,
        })
    }

    /// Waits for the room to encode something that takes this much in protobuf.
    async fn reserve_for_protobuf(&self, bytes: u64) -> Room {
        match self.encoding {
            Encoding::Protobuf => self.reader.reserve(bytes).await,
            Encoding::Json => self.reader.reserve(JSON_FACTOR * bytes).await,
        }
    }

    /// Builds part of a stream on another thread, once there is room for that many `bytes` of protobuf.
    ///
    /// A stream whose client has stalled is not polled. Room granted to it would never be listed as unsent, and so never
    /// be taken back. Hence a task of its own, which ends if the stream is dropped.
    pub async fn build_part<T: Send + 'static>(
        self,
        bytes: u64,
        build: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, Arc<Sending>), Error> {
        let mut task = JoinSet::new();
        task.spawn(async move {
            let room = self.reserve_for_protobuf(bytes).await;
            let (built, room) = blocking(move || (build(), room)).await?;
            Ok((built, self.reader.begin_sending(room)))
        });
        task.join_next().await.expect("there is one task").map_err(|_| Error::Stopped)?
    }

    /// Encodes one message of a stream, which is of a bounded size.
    pub async fn encode_part(self, message: impl Message + 'static) -> Result<Outgoing, Error> {
        let len = message.encoded_len() as u64;
        if len <= SMALL_BYTES {
            return Ok(Outgoing::uncounted(message));
        }
        let (encoded, sending) = self.build_part(len, move || message.encode_to_vec()).await?;
        Ok(Outgoing { parts: vec![encoded.into()], sending: Some(sending) })
    }

    /// A response that comes without room gets it here. Until it is encoded, its values only point into mapped files.
    pub async fn encode<R: Message + Serialize + 'static>(self, response: Reserved<R>) -> Result<Pieces, Error> {
        let len = response.message.encoded_len();
        if len <= TINY_BYTES {
            return Ok(Bytes::from(self.encoding.encode(&response.message, len)?).into());
        }
        if len as u64 <= SMALL_BYTES && self.reader.is_within_allowance() {
            return Ok(self.reader.send_small(self.encoding.encode(&response.message, len)?));
        }
        Box::pin(self.encode_large(response, len)).await
    }

    async fn encode_large<R: Message + Serialize + 'static>(
        self,
        Reserved { message, room }: Reserved<R>,
        len: usize,
    ) -> Result<Pieces, Error> {
        check_len(len as u64)?;
        let room = match room {
            Some(room) => room,
            None => self.reserve_for_protobuf(len as u64).await,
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn unread_small_responses_take_room_once_their_connection_has_used_its_allowance() {
        const VALUE_BYTES: usize = 15 << 10;
        let budget = Arc::default();
        let [stalled, other] = [(); 2].map(|()| Arc::new(Reader::new(Arc::clone(&budget))));
        let respond = |reader: &Arc<Reader>| {
            let message = keelson_api::pb::PutRequest { value: vec![7; VALUE_BYTES].into(), ..Default::default() };
            let recipient = Recipient { reader: reader.clone(), encoding: Encoding::Protobuf };
            tokio::task::unconstrained(recipient.encode(message.into())).now_or_never()
        };
        let unread: Vec<_> = std::iter::from_fn(|| respond(&stalled)).take(10_000).collect();
        assert_eq!((unread.len() * VALUE_BYTES) >> 20, 64);
        assert!(respond(&other).is_some());
        drop(unread);
        assert!(stalled.is_within_allowance());
    }

    #[tokio::test]
    async fn room_granted_to_a_stream_that_is_no_longer_polled_can_be_taken_back() {
        let budget = Arc::default();
        let [stalled, other] = [(); 2].map(|()| Arc::new(Reader::new(Arc::clone(&budget))));
        let everything = other.reserve(MAX_RESPONSE_BYTES).await;
        let recipient = Recipient { reader: stalled.clone(), encoding: Encoding::Protobuf };
        let mut part = Box::pin(recipient.build_part(MAX_RESPONSE_BYTES, || ()));
        assert!(part.as_mut().now_or_never().is_none());
        tokio::task::yield_now().await;
        drop(everything);

        let waiting = tokio::spawn(async move { other.reserve(MAX_RESPONSE_BYTES).await });
        stalled.stalled().await;
        drop(part);
        waiting.await.unwrap();
    }
}
