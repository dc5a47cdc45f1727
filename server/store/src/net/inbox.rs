//! Takes a stream's requests from `h2` as they arrive, however slowly they are handled.
//!
//! `h2` keeps each DATA frame apart, at a cost of some 250 bytes, and so closes a connection on which many small frames
//! wait. A burst of lease renewals or of new watchers is just that. Here the frames are joined into one buffer. The
//! flow-control window bounds that buffer, because the window is given back only when the handler takes the bytes.

use std::sync::Arc;

use bytes::BytesMut;
use h2::{FlowControl, RecvStream};
use keelson_api::{Code, Error};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

/// The receiving half of one stream, read ahead by a task that ends when this is dropped.
pub(super) struct Inbox {
    buffer: Arc<Buffer>,
    window: FlowControl,
    receiver: AbortHandle,
}

/// What the receiving task and the [`Inbox`] share.
#[derive(Default)]
struct Buffer {
    arrived: Mutex<Arrived>,
    /// Notified after each change to `arrived`.
    changed: Notify,
}

#[derive(Default)]
struct Arrived {
    bytes: BytesMut,
    /// Set once nothing more will arrive, with the error if the stream was reset.
    end: Option<Result<(), Error>>,
}

impl Inbox {
    pub fn new(mut body: RecvStream) -> Self {
        let buffer = Arc::new(Buffer::default());
        let window = body.flow_control().clone();
        let receiver = tokio::spawn(receive(body, buffer.clone())).abort_handle();
        Self { buffer, window, receiver }
    }

    /// Waits for bytes, and returns all that have arrived. Returns `None` at the stream's end.
    pub async fn take(&mut self) -> Result<Option<BytesMut>, Error> {
        loop {
            let Arrived { bytes, end } = {
                let mut arrived = self.buffer.arrived.lock();
                Arrived { bytes: std::mem::take(&mut arrived.bytes), end: arrived.end.clone() }
            };
            if !bytes.is_empty() {
                let _ = self.window.release_capacity(bytes.len());
                return Ok(Some(bytes));
            }
            match end {
                Some(end) => return end.map(|()| None),
                None => self.buffer.changed.notified().await,
            }
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.receiver.abort();
    }
}

/// Moves the body's chunks into the buffer until the stream ends.
async fn receive(mut body: RecvStream, buffer: Arc<Buffer>) {
    let end = loop {
        match body.data().await {
            Some(Ok(chunk)) => buffer.arrived.lock().bytes.extend_from_slice(&chunk),
            Some(Err(error)) => break Err(Error::Other(Code::Cancelled, error.to_string())),
            None => break Ok(()),
        }
        buffer.changed.notify_one();
    };
    buffer.arrived.lock().end = Some(end);
    buffer.changed.notify_one();
}
