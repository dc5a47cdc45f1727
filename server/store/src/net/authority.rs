//! Lets in clients whose `:authority` is not a valid URI authority.
//!
//! Some releases of etcd's own client send `#initially=[...]`, and gRPC's C core sends the path of a socket or a list
//! of addresses. etcd never looks at the value, but `h2` resets such a stream. So the bytes that `h2` reads pass
//! through a filter, which finds the header blocks and has [`super::hpack`] rewrite them.
//!
//! The filter is removed for good at a connection's first valid authority, so that other clients pay nothing for it. It
//! is also removed at anything malformed, which is left for `h2` to refuse.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::hpack::{Malformed, Rewriter};

/// The length of the fixed text with which a client opens an HTTP/2 connection.
const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
/// The largest payload of a frame. It is HTTP/2's default, which the server does not raise.
const MAX_FRAME_BYTES: usize = 16 << 10;
/// The most frames of one header block. `h2` accepts fewer for headers of the size that the server allows.
const MAX_BLOCK_FRAMES: usize = 16;
/// The length of the priority fields of a HEADERS frame.
const PRIORITY_BYTES: usize = 5;

// The types of frames.
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
// The flags of a HEADERS frame.
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// The server's end of an HTTP/2 connection, from its first byte. Reads are filtered, and writes pass through.
pub(super) struct AnyAuthority<S> {
    stream: S,
    /// `None` once the filter has been removed.
    filter: Option<Box<Filter>>,
    /// What has passed the filter, and has not been read yet.
    output: BytesMut,
}

impl<S> AnyAuthority<S> {
    pub fn new(stream: S) -> Self {
        let filter = Filter { input: BytesMut::new(), skip_bytes: PREFACE_BYTES, rewriter: Rewriter::default() };
        Self { stream, filter: Some(Box::new(filter)), output: BytesMut::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for AnyAuthority<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.output.is_empty() {
            let Some(filter) = &mut this.filter else {
                return Pin::new(&mut this.stream).poll_read(cx, buffer);
            };
            // The caller's buffer serves as scratch space, from which the new bytes move to the filter.
            let before = buffer.filled().len();
            ready!(Pin::new(&mut this.stream).poll_read(cx, buffer))?;
            let has_ended = buffer.filled().len() == before;
            filter.input.extend_from_slice(&buffer.filled()[before..]);
            buffer.set_filled(before);
            if has_ended || filter.run(&mut this.output) != Ok(FilterState::NeedsMore) {
                this.output.extend_from_slice(&filter.input);
                this.filter = None;
            }
        }

        let len = this.output.len().min(buffer.remaining());
        buffer.put_slice(&this.output[..len]);
        this.output.advance(len);
        if this.output.is_empty() {
            // This frees the buffer, which most connections never need again.
            this.output = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for AnyAuthority<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Follows the frames of a connection, and rewrites its header blocks.
struct Filter {
    /// What has arrived and has not been passed on.
    input: BytesMut,
    /// How many more bytes pass without being looked at: the rest of the preface, or of a frame without headers.
    skip_bytes: usize,
    rewriter: Rewriter,
}

/// Why the filter has stopped moving bytes.
#[derive(PartialEq)]
enum FilterState {
    /// The next frame's header, or a header block, has not arrived in full.
    NeedsMore,
    /// The client sends valid authorities. What is left in `input` is to pass unchanged.
    Finished,
}

impl Filter {
    /// Moves as much as it can from `input` to `out`.
    fn run(&mut self, out: &mut BytesMut) -> Result<FilterState, Malformed> {
        loop {
            let passed = self.skip_bytes.min(self.input.len());
            out.extend_from_slice(&self.input[..passed]);
            self.input.advance(passed);
            self.skip_bytes -= passed;

            let Some(header) = FrameHeader::parse(&self.input) else {
                return Ok(FilterState::NeedsMore);
            };
            if header.kind != HEADERS {
                self.skip_bytes = FRAME_HEADER_BYTES + header.len;
                continue;
            }
            let Some(block) = HeaderBlock::parse(header, &self.input)? else {
                return Ok(FilterState::NeedsMore);
            };
            let rewritten = self.rewriter.rewrite(&block.fragments.concat())?;
            if rewritten.had_valid_authority {
                return Ok(FilterState::Finished);
            }
            put_frames(out, header, &[block.priority, &rewritten.block].concat());
            let consumed = block.framed_len;
            self.input.advance(consumed);
        }
    }
}

/// The nine bytes before every frame. `len` is the length of the payload that follows.
#[derive(Clone, Copy)]
struct FrameHeader {
    len: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl FrameHeader {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut header = bytes.get(..FRAME_HEADER_BYTES)?;
        Some(Self {
            len: header.get_uint(3) as usize,
            kind: header.get_u8(),
            flags: header.get_u8(),
            stream: header.get_u32(),
        })
    }

    fn put(self, out: &mut BytesMut) {
        out.put_uint(self.len as u64, 3);
        out.put_u8(self.kind);
        out.put_u8(self.flags);
        out.put_u32(self.stream);
    }
}

/// A HEADERS frame and its CONTINUATION frames.
#[derive(Default)]
struct HeaderBlock<'a> {
    /// The priority fields, which are empty unless the first frame has the flag for them.
    priority: &'a [u8],
    /// Each frame's part of the block, without padding.
    fragments: Vec<&'a [u8]>,
    /// The length of all the frames, with their headers and padding.
    framed_len: usize,
}

impl<'a> HeaderBlock<'a> {
    /// Returns `None` until the whole block has arrived. `bytes` begin with the frame whose header is `first`.
    fn parse(first: FrameHeader, bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let mut block = Self::default();
        for frame_index in 0..MAX_BLOCK_FRAMES {
            let frame = &bytes[block.framed_len..];
            let Some(header) = FrameHeader::parse(frame) else { return Ok(None) };
            let continues = header.kind == CONTINUATION && header.stream == first.stream;
            if header.len > MAX_FRAME_BYTES || (frame_index > 0 && !continues) {
                return Err(Malformed);
            }
            let Some(mut payload) = frame.get(FRAME_HEADER_BYTES..FRAME_HEADER_BYTES + header.len) else {
                return Ok(None);
            };
            if frame_index == 0 && header.flags & PADDED != 0 {
                let padding = usize::from(*payload.split_off_first().ok_or(Malformed)?);
                payload = &payload[..payload.len().checked_sub(padding).ok_or(Malformed)?];
            }
            if frame_index == 0 && header.flags & PRIORITY != 0 {
                block.priority = payload.split_off(..PRIORITY_BYTES).ok_or(Malformed)?;
            }
            block.fragments.push(payload);
            block.framed_len += FRAME_HEADER_BYTES + header.len;
            if header.flags & END_HEADERS != 0 {
                return Ok(Some(block));
            }
        }
        Err(Malformed)
    }
}

/// Splits a block into new frames, without padding. Its length may differ from what the client sent, which is harmless
/// because flow control does not count headers.
fn put_frames(out: &mut BytesMut, first: FrameHeader, mut payload: &[u8]) {
    let mut header = FrameHeader { flags: first.flags & !(PADDED | END_HEADERS), ..first };
    loop {
        let (fragment, rest) = payload.split_at(payload.len().min(MAX_FRAME_BYTES));
        header.len = fragment.len();
        if rest.is_empty() {
            header.flags |= END_HEADERS;
        }
        header.put(out);
        out.put_slice(fragment);
        if rest.is_empty() {
            return;
        }
        payload = rest;
        header = FrameHeader { kind: CONTINUATION, flags: 0, ..header };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const END_STREAM: u8 = 0x1;

    fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> BytesMut {
        let mut out = BytesMut::new();
        FrameHeader { len: payload.len(), kind, flags, stream }.put(&mut out);
        out.put_slice(payload);
        out
    }

    /// Encodes as Go does: each field is Huffman-coded and added to the table, and sent by index while it is there.
    #[derive(Default)]
    struct Encoder {
        table: VecDeque<(&'static str, String)>,
    }

    impl Encoder {
        fn field(&mut self, block: &mut Vec<u8>, name: &'static str, value: &str) {
            if let Some(age) =
                self.table.iter().position(|(old_name, old_value)| *old_name == name && old_value == value)
            {
                return put_integer(block, 0x80, 62 + age);
            }
            block.push(0x40);
            for text in [name, value] {
                let mut coded = Vec::new();
                httlib_huffman::encode(text.as_bytes(), &mut coded).unwrap();
                put_integer(block, 0x80, coded.len());
                block.extend(coded);
            }
            self.table.push_front((name, value.into()));
            while self.table.iter().map(|(name, value)| 32 + name.len() + value.len()).sum::<usize>() > 4096 {
                self.table.pop_back();
            }
        }
    }

    fn put_integer(block: &mut Vec<u8>, first_bit: u8, frame_index: usize) {
        block.push(first_bit | frame_index.min(127) as u8);
        if let Some(rest) = frame_index.checked_sub(127) {
            prost::encoding::encode_varint(rest as u64, block);
        }
    }

    #[tokio::test]
    async fn h2_reads_every_request_through_padding_continuations_and_evictions() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let long = "a:1,".repeat(100);
        let authorities = ["#initially=[http://127.0.0.1:2379]", "tmp%2Fstore.sock", "a:1,b:2", &long];
        let mut encoder = Encoder::default();
        let mut sent = BytesMut::from(PREFACE);
        let mut expected = Vec::new();
        for stream in (1..1000).step_by(2) {
            let authority = random.choice(authorities).unwrap();
            let len = if random.u8(..100) == 0 { 20_000 } else { 40 * random.usize(1..20) };
            let token = "t".repeat(len);
            let mut block = vec![0x83, 0x86, 0x84];
            encoder.field(&mut block, ":authority", authority);
            encoder.field(&mut block, "token", &token);
            expected.push((authority.len(), token));

            let (first, second) = block.split_at(random.usize(..block.len()));
            if random.bool() {
                let padded = [&[3, 0, 0, 0, 0, 16], first, &[0; 3]].concat();
                sent.put(frame(HEADERS, PADDED | PRIORITY, stream, &padded));
                sent.put(frame(CONTINUATION, END_HEADERS, stream, second));
            } else {
                sent.put(frame(HEADERS, END_HEADERS, stream, &block));
            }
            // A body that looks like headers must pass as it is.
            sent.put(frame(0, END_STREAM, stream, &frame(HEADERS, END_HEADERS, stream, b"\x01\x01%")));
        }

        let (mut client, server) = tokio::io::duplex(random.usize(1..300));
        let (mut answers, mut requests) = tokio::io::split(&mut client);
        let serve = async {
            let mut builder = h2::server::Builder::new();
            let handshake = builder.max_header_list_size(64 << 10).handshake::<_, &[u8]>(AnyAuthority::new(server));
            let mut connection = handshake.await.unwrap();
            for (len, token) in expected {
                let (request, mut responder) = connection.accept().await.unwrap().unwrap();
                assert_eq!(request.uri().authority().unwrap().as_str().len(), len);
                assert_eq!(request.headers()["token"], token);
                responder.send_response(http::Response::new(()), true).unwrap();
            }
        };
        let mut sink = tokio::io::sink();
        let _ = tokio::join!(serve, requests.write_all(&sent), tokio::io::copy(&mut answers, &mut sink));
    }

    #[tokio::test]
    async fn after_a_valid_authority_or_a_malformed_block_every_byte_passes_unchanged() {
        let invalid = frame(HEADERS, END_HEADERS, 3, b"\x01\x01%");
        for first in [
            frame(HEADERS, END_HEADERS | PADDED, 1, b"\x02\x41\x03a:1\0\0"),
            frame(HEADERS, END_HEADERS, 1, b"\x41\x7f"),
            frame(HEADERS, END_HEADERS | PADDED, 1, b"\x09"),
            frame(HEADERS, 0, 1, b"\x83"),
        ] {
            let sent = [PREFACE, &first, &invalid].concat();
            let mut read = Vec::new();
            AnyAuthority::new(&sent[..]).read_to_end(&mut read).await.unwrap();
            assert_eq!(read, sent);
        }
    }
}
