//! Takes a stream's requests from `h2` as they arrive, however slowly they are handled.
//!
//! `h2` keeps each frame apart, at a cost of some 250 bytes, and so ends a connection on which many small frames wait.
//! A burst of lease renewals or of new watchers is just that. Here the frames are joined, and only their bytes wait.
//! The flow-control window bounds those, because it is given back only when they are taken.

use std::sync::Arc;

use bytes::BytesMut;
use h2::{FlowControl, RecvStream};
use keelson_api::{Code, Error};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

pub(super) struct Inbox {
    shared: Arc<Shared>,
    window: FlowControl,
    receiver: AbortHandle,
}

#[derive(Default)]
struct Shared {
    arrived: Mutex<Arrived>,
    changed: Notify,
}

#[derive(Default)]
struct Arrived {
    bytes: BytesMut,
    end: Option<Result<(), Error>>,
}

impl Inbox {
    pub fn new(mut body: RecvStream) -> Self {
        let shared = Arc::new(Shared::default());
        let window = body.flow_control().clone();
        let receiver = tokio::spawn(receive(body, shared.clone())).abort_handle();
        Self { shared, window, receiver }
    }

    /// All the bytes that have arrived, or `None` at the stream's end.
    pub async fn take(&mut self) -> Result<Option<BytesMut>, Error> {
        loop {
            let Arrived { bytes, end } = {
                let mut arrived = self.shared.arrived.lock();
                Arrived { bytes: std::mem::take(&mut arrived.bytes), end: arrived.end.clone() }
            };
            if !bytes.is_empty() {
                let _ = self.window.release_capacity(bytes.len());
                return Ok(Some(bytes));
            }
            match end {
                Some(end) => return end.map(|()| None),
                None => self.shared.changed.notified().await,
            }
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.receiver.abort();
    }
}

async fn receive(mut body: RecvStream, shared: Arc<Shared>) {
    let end = loop {
        match body.data().await {
            Some(Ok(chunk)) => shared.arrived.lock().bytes.extend_from_slice(&chunk),
            Some(Err(error)) => break Err(Error::Other(Code::Cancelled, error.to_string())),
            None => break Ok(()),
        }
        shared.changed.notify_one();
    };
    shared.arrived.lock().end = Some(end);
    shared.changed.notify_one();
}
