//! gRPC's messages on an HTTP/2 stream: each is a flag for compression, its length in four bytes, and its bytes.

use std::future::poll_fn;

use bytes::{Buf, Bytes, BytesMut};
use h2::SendStream;

pub const PREFIX_BYTES: usize = 5;

/// The length of a message without its prefix, once the prefix has arrived.
pub fn announced_len(bytes: &[u8]) -> Option<usize> {
    bytes.get(1..PREFIX_BYTES).map(|mut len| len.get_u32() as usize)
}

/// Takes the first message with its prefix, if all of it has arrived.
pub fn take_whole(unread: &mut BytesMut) -> Option<Bytes> {
    let len = announced_len(unread).map(|len| PREFIX_BYTES + len).filter(|len| *len <= unread.len())?;
    // The last message takes the buffer along, so that a quiet stream holds none.
    Some(
        if len == unread.len() {
            std::mem::take(unread)
        } else {
            unread.split_to(len)
        }
        .freeze(),
    )
}

/// Waits until the other side has taken enough of what went before. False if it never will.
pub async fn has_room<B: Buf>(stream: &mut SendStream<B>) -> Result<bool, h2::Error> {
    // Asking for one byte is enough to learn that, and takes nothing from other streams.
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        let Some(_) = poll_fn(|cx| stream.poll_capacity(cx)).await.transpose()? else {
            return Ok(false);
        };
    }
    stream.reserve_capacity(0);
    Ok(true)
}
