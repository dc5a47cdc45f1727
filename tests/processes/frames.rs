//! HTTP/2 frame by frame, for what a client library cannot be made to send.

use bytes::{Buf, BufMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A client's connection preface, followed by an empty SETTINGS frame.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RESET: u8 = 3;
const GO_AWAY: u8 = 7;
pub const END_STREAM: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_uint(payload.len() as u64, 3);
    frame.extend([kind, flags]);
    frame.put_u32(stream);
    frame.extend(payload);
    frame
}

/// Encodes header fields as HPACK literals. Each name and value must be shorter than 127 bytes.
pub fn header_block(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in fields {
        block.push(0);
        for text in [name, value] {
            block.push(text.len() as u8);
            block.extend(text.as_bytes());
        }
    }
    block
}

/// The frames of `count` requests from stream 1 on, each cancelled at once, and the ID of the next free stream.
pub fn cancelled_requests(block: &[u8], count: u32) -> (Vec<u8>, u32) {
    let mut frames = Vec::new();
    let next = 2 * count + 1;
    for stream in (1..next).step_by(2) {
        frames.extend(frame(HEADERS, END_HEADERS | END_STREAM, stream, block));
        frames.extend(frame(RESET, 0, stream, &u32::from(h2::Reason::CANCEL).to_be_bytes()));
    }
    (frames, next)
}

/// Whether a body begins on `stream` before the stream or the connection ends.
pub async fn is_answered(socket: &mut (impl AsyncRead + Unpin), stream: u32) -> bool {
    let mut head = [0; 9];
    while socket.read_exact(&mut head).await.is_ok() {
        let mut payload = vec![0; (&head[..]).get_uint(3) as usize];
        let is_ours = (&head[5..]).get_u32() == stream;
        if socket.read_exact(&mut payload).await.is_err() {
            break;
        }
        match head[3] {
            DATA if is_ours => return true,
            RESET if is_ours => break,
            GO_AWAY => break,
            _ => {}
        }
    }
    false
}
