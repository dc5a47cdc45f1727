//! Notices a client that has stopped reading an answer.
//!
//! Nothing polls such an answer, so it cannot time itself out. Instead whatever waits for the client holds a token of
//! the period in which it began to wait, and the connection looks for tokens that have outlived a whole period.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use super::Client;

/// The tokens of this period and of the one before.
#[derive(Default)]
pub struct Unread(Mutex<[Arc<()>; 2]>);

/// An answer's body. It keeps its connection from counting as idle.
pub struct Sending<B> {
    body: B,
    client: Arc<Client>,
    /// `None` while it is the server that has nothing to send.
    waiting: Option<Arc<()>>,
}

/// Dropped once it has been written to the connection.
pub struct Chunk {
    bytes: Bytes,
    _waiting: Arc<()>,
}

impl Unread {
    /// Begins a new period. Tells whether anything has waited through all of the last.
    pub fn turn(&self) -> bool {
        let mut tokens = self.0.lock();
        tokens.swap(0, 1);
        Arc::strong_count(&tokens[0]) > 1
    }

    fn token(&self) -> Arc<()> {
        Arc::clone(&self.0.lock()[0])
    }
}

impl<B> Sending<B> {
    pub(super) fn new(body: B, client: Arc<Client>) -> Self {
        Self { body, waiting: Some(client.unread.token()), client }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Sending<B> {
    type Data = Chunk;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Chunk>, B::Error>>> {
        self.waiting = None;
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let token = self.client.unread.token();
        self.waiting = Some(Arc::clone(&token));
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(|bytes| Chunk { bytes, _waiting: token }))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
