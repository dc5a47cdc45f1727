//! Notices a client that has stopped reading a response.
//!
//! Nothing polls the body of such a response, so the body cannot time itself out. Instead, time is cut into periods,
//! and each period has a token. A body or a chunk that waits for the client holds the token of the period in which it
//! began to wait. If a token is still held when the next period ends, the client has stalled.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use super::Connection;

/// Its reference count tells how many bodies and chunks have been waiting since one period.
type Token = Arc<()>;

/// The tokens of one connection.
#[derive(Default)]
pub struct StallDetector(Mutex<Tokens>);

#[derive(Default)]
struct Tokens {
    current: Token,
    previous: Token,
}

/// A response's body. It keeps its connection from counting as idle.
pub struct TrackedBody<B> {
    body: B,
    connection: Arc<Connection>,
    /// `None` while it is the server that has nothing to send.
    waiting: Option<Token>,
}

/// A piece of a body. hyper drops it once it has been written to the connection.
pub struct TrackedChunk {
    bytes: Bytes,
    _waiting: Token,
}

impl StallDetector {
    /// Ends the current period. Tells whether anything has waited for the client through all of it.
    pub fn end_period(&self) -> bool {
        let Tokens { current, previous } = &mut *self.0.lock();
        let has_stalled = Arc::strong_count(previous) > 1;
        // Unless the client has stalled, nothing holds the previous token, so the new period can use it.
        std::mem::swap(current, previous);
        has_stalled
    }

    fn token(&self) -> Token {
        Arc::clone(&self.0.lock().current)
    }
}

impl<B> TrackedBody<B> {
    pub(super) fn new(body: B, connection: Arc<Connection>) -> Self {
        Self { body, waiting: Some(connection.stalls.token()), connection }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for TrackedBody<B> {
    type Data = TrackedChunk;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<TrackedChunk>, B::Error>>> {
        self.waiting = None;
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let token = self.connection.stalls.token();
        self.waiting = Some(Arc::clone(&token));
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(|bytes| TrackedChunk { bytes, _waiting: token }))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for TrackedChunk {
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
