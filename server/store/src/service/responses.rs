//! Encodes responses for the transport that their call came by, and reserves the memory for that.
//!
//! How much a response is charged depends on its size. A tiny one is not counted, a small one counts against its
//! connection's allowance, and a larger one needs a reservation from the [budget](super::budget).

use std::sync::Arc;

use bytes::Bytes;
use keelson_api::{Code, Error, framing};
use keelson_member::kv::ResponseSize;
use prost::Message;
use serde::Serialize;
use tokio::task::JoinSet;

use super::budget::{ConnectionBudget, PendingResponse, Reservation, SMALL_BYTES};
use crate::net::Pieces;
use crate::shared::run_blocking;

/// gRPC's clients keep a message's length in a signed 32-bit number.
const MAX_RESPONSE_BYTES: u64 = i32::MAX as u64;
/// A response up to this size takes less memory than its call does, so it is not counted.
const TINY_BYTES: usize = 512;
/// The most that JSON adds to a key and its value, beyond what protobuf does: field names, and numbers in decimal.
const JSON_BYTES_PER_KEY: u64 = 128;
/// JSON is at most about this many times as long as protobuf, for all but the shortest responses.
const JSON_FACTOR: u64 = 3;

/// How a unary call's response is written.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    /// For gRPC, with its five-byte prefix.
    Protobuf,
    /// For the gateway.
    Json,
}

impl Encoding {
    /// A larger response is encoded on another thread, or it would hold up the other connections on this one.
    fn max_in_place_bytes(self) -> usize {
        match self {
            Self::Protobuf => 4 << 20,
            Self::Json => 64 << 10,
        }
    }

    /// `len` is `message.encoded_len()`, which the caller has computed already.
    fn encode(self, message: &(impl Message + Serialize), len: usize) -> Result<Vec<u8>, Error> {
        match self {
            Self::Protobuf => Ok(framing::encode_with_len(message, len)),
            Self::Json => {
                // base64 makes four bytes of three. The capacity allows for that, since growing would copy the buffer.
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

/// A response, with the memory that was reserved before it was built, if any was.
pub(super) struct Reserved<R> {
    pub message: R,
    pub reservation: Option<Reservation>,
}

impl<R> From<R> for Reserved<R> {
    fn from(message: R) -> Self {
        Self { message, reservation: None }
    }
}

/// One message of a stream, in protobuf.
pub(crate) struct StreamMessage {
    /// The message is these parts in a row. Other streams may share them.
    pub parts: Vec<Bytes>,
    /// Set if the message holds a reservation. Whatever is sent for the message must then be tracked by this.
    pub pending: Option<Arc<PendingResponse>>,
}

impl StreamMessage {
    /// For a message that is too small to be counted against the budget.
    pub(super) fn uncounted(message: impl Message) -> Self {
        Self { parts: vec![message.encode_to_vec().into()], pending: None }
    }
}

/// Where a remote call's responses go: the connection whose budget they count against, and their encoding.
#[derive(Clone)]
pub(super) struct Recipient {
    pub budget: Arc<ConnectionBudget>,
    pub encoding: Encoding,
}

impl Recipient {
    /// The memory for building and encoding a response with these keys and values. Fails if no client could take it.
    pub fn memory_for(&self, size: ResponseSize) -> Result<u64, Error> {
        check_len(size.content())?;
        Ok(match self.encoding {
            Encoding::Protobuf => size.memory(),
            Encoding::Json => size.memory() + size.content() / 3 + size.keys * JSON_BYTES_PER_KEY,
        })
    }

    /// Waits for the memory to encode a message that takes this many bytes in protobuf.
    async fn reserve_for_protobuf(&self, bytes: u64) -> Reservation {
        match self.encoding {
            Encoding::Protobuf => self.budget.reserve(bytes).await,
            Encoding::Json => self.budget.reserve(JSON_FACTOR * bytes).await,
        }
    }

    /// Runs `build` on another thread, once there is memory for a message of that many `bytes` of protobuf.
    ///
    /// This needs a task of its own, because a stream whose client has stalled is not polled. Memory that was granted
    /// to such a stream would never be listed as unsent, and so would never be taken back. The task ends if the stream
    /// is dropped.
    pub async fn build_stream_message<T: Send + 'static>(
        self,
        bytes: u64,
        build: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, Arc<PendingResponse>), Error> {
        let mut task = JoinSet::new();
        task.spawn(async move {
            let reservation = self.reserve_for_protobuf(bytes).await;
            let (built, reservation) = run_blocking(move || (build(), reservation)).await?;
            Ok((built, self.budget.begin_sending(reservation)))
        });
        task.join_next().await.expect("there is one task").map_err(|_| Error::Stopped)?
    }

    /// Encodes one message of a stream. The handlers keep such messages to a bounded size.
    pub async fn encode_stream_message(self, message: impl Message + 'static) -> Result<StreamMessage, Error> {
        let len = message.encoded_len() as u64;
        if len <= SMALL_BYTES {
            return Ok(StreamMessage::uncounted(message));
        }
        let (encoded, pending) = self.build_stream_message(len, move || message.encode_to_vec()).await?;
        Ok(StreamMessage { parts: vec![encoded.into()], pending: Some(pending) })
    }

    /// Encodes the response of a unary call. One that comes without a reservation gets it here, which is soon enough:
    /// until a response is encoded, its values only point into mapped files.
    pub async fn encode<R: Message + Serialize + 'static>(self, response: Reserved<R>) -> Result<Pieces, Error> {
        let len = response.message.encoded_len();
        if len <= TINY_BYTES {
            return Ok(Bytes::from(self.encoding.encode(&response.message, len)?).into());
        }
        if len as u64 <= SMALL_BYTES && self.budget.is_within_allowance() {
            return Ok(self.budget.send_small(self.encoding.encode(&response.message, len)?));
        }
        // Boxed, so that the futures of all other calls stay small.
        Box::pin(self.encode_large(response, len)).await
    }

    async fn encode_large<R: Message + Serialize + 'static>(
        self,
        Reserved { message, reservation }: Reserved<R>,
        len: usize,
    ) -> Result<Pieces, Error> {
        check_len(len as u64)?;
        let reservation = match reservation {
            Some(reservation) => reservation,
            None => self.reserve_for_protobuf(len as u64).await,
        };
        let is_quick = len <= self.encoding.max_in_place_bytes();
        let encode = move || {
            let encoded = self.encoding.encode(&message, len)?;
            drop(message);
            Ok(self.budget.send(encoded, reservation))
        };
        if is_quick { encode() } else { run_blocking(encode).await? }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn unread_small_responses_need_a_reservation_once_their_connection_has_used_its_allowance() {
        const VALUE_BYTES: usize = 15 << 10;
        let budget = Arc::default();
        let [stalled, other] = [(); 2].map(|()| Arc::new(ConnectionBudget::new(Arc::clone(&budget))));
        let respond = |connection: &Arc<ConnectionBudget>| {
            let message = keelson_api::pb::PutRequest { value: vec![7; VALUE_BYTES].into(), ..Default::default() };
            let recipient = Recipient { budget: connection.clone(), encoding: Encoding::Protobuf };
            tokio::task::unconstrained(recipient.encode(message.into())).now_or_never()
        };
        let unread: Vec<_> = std::iter::from_fn(|| respond(&stalled)).take(10_000).collect();
        assert_eq!((unread.len() * VALUE_BYTES) >> 20, 64);
        assert!(respond(&other).is_some());
        drop(unread);
        assert!(stalled.is_within_allowance());
    }

    #[tokio::test]
    async fn memory_granted_to_a_stream_that_is_no_longer_polled_can_be_taken_back() {
        let budget = Arc::default();
        let [stalled, other] = [(); 2].map(|()| Arc::new(ConnectionBudget::new(Arc::clone(&budget))));
        let everything = other.reserve(MAX_RESPONSE_BYTES).await;
        let recipient = Recipient { budget: stalled.clone(), encoding: Encoding::Protobuf };
        let mut part = Box::pin(recipient.build_stream_message(MAX_RESPONSE_BYTES, || ()));
        assert!(part.as_mut().now_or_never().is_none());
        tokio::task::yield_now().await;
        drop(everything);

        let waiting = tokio::spawn(async move { other.reserve(MAX_RESPONSE_BYTES).await });
        stalled.stalled().await;
        drop(part);
        waiting.await.unwrap();
    }
}
