//! gRPC's framing of messages on an HTTP/2 stream.
//!
//! A frame is a five-byte prefix and then the message. The prefix is one byte that says whether the message is
//! compressed, and the message's length as a big-endian `u32`. Limits on that length are left to the callers.

use std::future::poll_fn;

use bytes::{Buf, Bytes, BytesMut};
use h2::SendStream;
use prost::Message;

/// The length of the prefix that stands before every message.
pub const PREFIX_BYTES: usize = 5;
/// The first byte of a frame whose message is not compressed.
pub const UNCOMPRESSED: u8 = 0;
/// The first byte of a frame whose message is compressed as the call's `grpc-encoding` header says.
pub const COMPRESSED: u8 = 1;

/// The prefix for a message of `len` bytes. `flag` is [`UNCOMPRESSED`] or [`COMPRESSED`].
pub fn prefix(flag: u8, len: u32) -> [u8; PREFIX_BYTES] {
    let mut prefix = [flag; PREFIX_BYTES];
    prefix[1..].copy_from_slice(&len.to_be_bytes());
    prefix
}

/// Encodes a message as one uncompressed frame.
pub fn encode(message: &impl Message) -> Vec<u8> {
    encode_with_len(message, message.encoded_len())
}

/// Like [`encode`], for a caller that has already computed `message.encoded_len()`.
pub fn encode_with_len(message: &impl Message, len: usize) -> Vec<u8> {
    // A message of over 4 GiB announces the largest length, which every receiver refuses.
    let announced_len = u32::try_from(len).unwrap_or(u32::MAX);
    let mut frame = Vec::with_capacity(PREFIX_BYTES + len);
    frame.extend_from_slice(&prefix(UNCOMPRESSED, announced_len));
    message.encode_raw(&mut frame);
    frame
}

/// The length of the message in the frame that `bytes` begin with, or `None` until the whole prefix has arrived.
pub fn message_len(bytes: &[u8]) -> Option<usize> {
    let mut len = bytes.get(1..PREFIX_BYTES)?;
    Some(len.get_u32() as usize)
}

/// One whole frame that was received.
pub struct Frame {
    /// The first byte of the prefix, which the sender may have set to anything.
    pub flag: u8,
    /// The message without the prefix, still compressed if the flag says so.
    pub message: Bytes,
}

impl Frame {
    /// Splits the bytes of exactly one frame, without copying. Returns `None` for any other bytes.
    pub fn parse(mut bytes: Bytes) -> Option<Self> {
        if PREFIX_BYTES + message_len(&bytes)? != bytes.len() {
            return None;
        }
        let flag = bytes[0];
        bytes.advance(PREFIX_BYTES);
        Some(Self { flag, message: bytes })
    }

    /// Removes the first frame from `unread`, if all of that frame has arrived.
    pub fn take(unread: &mut BytesMut) -> Option<Self> {
        let frame_len = PREFIX_BYTES + message_len(unread)?;
        if frame_len > unread.len() {
            return None;
        }
        // The last frame takes the whole buffer with it, so that an idle stream holds no memory.
        let bytes = if frame_len == unread.len() {
            std::mem::take(unread)
        } else {
            unread.split_to(frame_len)
        };
        Self::parse(bytes.freeze())
    }
}

/// Waits until flow control lets `stream` send more. Returns false if the stream has closed, and so never will.
pub async fn wait_for_capacity<B: Buf>(stream: &mut SendStream<B>) -> Result<bool, h2::Error> {
    // Reserving a single byte is enough to be woken, and takes next to nothing from the connection's other streams.
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        let granted = poll_fn(|cx| stream.poll_capacity(cx)).await.transpose()?;
        if granted.is_none() {
            return Ok(false);
        }
    }
    stream.reserve_capacity(0);
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb;

    #[test]
    fn a_frame_is_taken_only_once_all_of_it_has_arrived() {
        let frame = encode(&pb::PutRequest { key: "k".into(), ..Default::default() });
        assert_eq!(frame, b"\0\0\0\0\x03\x0a\x01k");
        for len in 0..frame.len() {
            assert!(Frame::take(&mut BytesMut::from(&frame[..len])).is_none());
        }

        let mut unread = BytesMut::from(&frame.repeat(2)[..]);
        assert!(Frame::parse(unread.clone().freeze()).is_none());
        assert_eq!(Frame::take(&mut unread).unwrap().message, frame[PREFIX_BYTES..]);
        assert_eq!(unread, frame);
    }
}
