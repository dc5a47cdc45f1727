//! The frames in which members exchange everything after the greeting.
//!
//! A frame is the payload's length, its CRC-32, and the payload. Both numbers are little-endian `u32`s.
//!
//! tokio-util's codecs do not fit: an encoder copies each payload into its own buffer, while a frame here shares the
//! log's entries with the frames for the other members.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest payload: the largest entry, with room for the entries that travel beside it.
pub(super) const MAX_PAYLOAD_BYTES: usize = keelson_engine::MAX_ENTRY_BYTES + (4 << 20);
const HEADER_BYTES: usize = 8;
/// How long [`send`] waits for the other end to take one frame.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
/// The reader's buffer grows by this much whenever it has less than [`MIN_READ_BYTES`] free.
const READ_BYTES: usize = 128 << 10;
const MIN_READ_BYTES: usize = READ_BYTES / 8;

/// Frames that are to go out together. Their payloads are shared, not copied.
#[derive(Default)]
pub(super) struct Frames {
    chunks: Vec<Bytes>,
    /// The length of all chunks together, headers included.
    pub len: usize,
}

impl Frames {
    fn single(payload: Bytes) -> Self {
        let mut frames = Self::default();
        frames.push(|chunks| chunks.push(payload));
        frames
    }

    /// Adds one frame, whose payload is the chunks that `append_payload` appends.
    pub fn push(&mut self, append_payload: impl FnOnce(&mut Vec<Bytes>)) {
        // The header depends on the payload, so an empty chunk keeps its place.
        let header_index = self.chunks.len();
        self.chunks.push(Bytes::new());
        append_payload(&mut self.chunks);

        let mut payload_len = 0;
        let mut hasher = crc32fast::Hasher::new();
        for chunk in &self.chunks[header_index + 1..] {
            payload_len += chunk.len();
            hasher.update(chunk);
        }
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.put_u32_le(payload_len as u32);
        header.put_u32_le(hasher.finalize());
        self.chunks[header_index] = header.into();
        self.len += HEADER_BYTES + payload_len;
    }

    /// Writes chunk after chunk and does not flush, so `out` should be buffered.
    pub async fn write(&self, out: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        for chunk in &self.chunks {
            out.write_all(chunk).await?;
        }
        Ok(())
    }
}

/// Writes one frame, and flushes it.
pub(super) async fn send(out: &mut (impl AsyncWrite + Unpin), payload: impl Into<Bytes>) -> io::Result<()> {
    let sending = async {
        Frames::single(payload.into()).write(out).await?;
        out.flush().await
    };
    tokio::time::timeout(SEND_TIMEOUT, sending).await?
}

/// Sends a frame without a payload: a ping, the end of a snapshot, or the echo of either.
pub(super) async fn send_empty(out: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    send(out, Bytes::new()).await
}

/// Splits the bytes of one connection into payloads, and checks each against its checksum.
#[derive(Default)]
pub(super) struct FrameReader {
    buffer: BytesMut,
}

impl FrameReader {
    /// Reads until a whole frame has arrived. `max_silence` limits each read, so a large frame may take longer.
    pub async fn next(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        max_payload_bytes: usize,
        max_silence: Duration,
    ) -> io::Result<Bytes> {
        loop {
            if let Some(payload) = self.next_buffered(max_payload_bytes)? {
                return Ok(payload);
            }
            if self.buffer.capacity() - self.buffer.len() < MIN_READ_BYTES {
                self.buffer.reserve(READ_BYTES);
            }
            let read_bytes = tokio::time::timeout(max_silence, stream.read_buf(&mut self.buffer)).await??;
            if read_bytes == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Waits for a frame without a payload. Any other frame is an error.
    pub async fn next_empty(&mut self, stream: &mut (impl AsyncRead + Unpin), max_silence: Duration) -> io::Result<()> {
        self.next(stream, 0, max_silence).await.map(drop)
    }

    /// The next payload, if earlier reads have brought all of its frame.
    pub fn next_buffered(&mut self, max_payload_bytes: usize) -> io::Result<Option<Bytes>> {
        let Some(mut header) = self.buffer.get(..HEADER_BYTES) else {
            return Ok(None);
        };
        let payload_len = header.get_u32_le() as usize;
        let checksum = header.get_u32_le();
        if payload_len > max_payload_bytes {
            return Err(io::Error::other("a frame is too large, or this is not a Keelson member"));
        }
        if self.buffer.len() < HEADER_BYTES + payload_len {
            return Ok(None);
        }

        let payload = self.buffer.split_to(HEADER_BYTES + payload_len).freeze().slice(HEADER_BYTES..);
        if crc32fast::hash(&payload) != checksum {
            return Err(io::Error::other("a frame fails its checksum"));
        }
        Ok(Some(payload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_given_only_whole_and_undamaged() {
        let bytes = Frames::single("payload".into()).chunks.concat();
        let read = |bytes: &[u8], limit| FrameReader { buffer: bytes.into() }.next_buffered(limit).map_err(drop);
        assert_eq!(read(&bytes, 7), Ok(Some("payload".into())));
        assert_eq!(read(&bytes[..bytes.len() - 1], 7), Ok(None));
        assert_eq!(read(&bytes, 6), Err(()));
        assert_eq!(read(&[&bytes[..bytes.len() - 1], b"?"].concat(), 7), Err(()));
    }
}
