//! The messages of one call: sending its requests, and reading its answer.

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use h2::client::ResponseFuture;
use h2::{RecvStream, SendStream};
use prost::Message;
use tonic::{Code, Status};

use crate::Error;
use crate::framing::{Frame, wait_for_capacity};

pub(super) enum Failure {
    Connection(String),
    Answer(Error),
}

/// Sends each frame once the one before has left. If that fails, the answer says why.
pub(super) async fn send_all(mut body: SendStream<Bytes>, mut frames: BoxStream<'static, Bytes>) -> Option<()> {
    while let Some(frame) = frames.next().await {
        body.send_data(frame, false).ok()?;
        if !wait_for_capacity(&mut body).await.ok()? {
            return None;
        }
    }
    body.send_data(Bytes::new(), true).ok()
}

pub(super) struct Answer {
    body: RecvStream,
    unread: BytesMut,
    /// A call that ends without a message has its status among the headers.
    status: Option<Status>,
}

impl Answer {
    pub async fn begin(response: ResponseFuture) -> Result<Self, Failure> {
        let (head, body) = response.await?.into_parts();
        let status = Status::from_header_map(&head.headers);
        if status.is_none() && !head.status.is_success() {
            return Err(Failure::Connection(format!("the server answers with HTTP status {}", head.status)));
        }
        Ok(Self { body, unread: BytesMut::new(), status })
    }

    /// `None` once the call has ended well.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Failure> {
        loop {
            if let Some(frame) = Frame::take(&mut self.unread) {
                let malformed = |error| Failure::Answer(Error::Other(Code::Internal, format!("bad answer: {error}")));
                return M::decode(frame.message).map(Some).map_err(malformed);
            }
            let Some(chunk) = self.body.data().await.transpose()? else { break };
            _ = self.body.flow_control().release_capacity(chunk.len());
            self.unread.extend_from_slice(&chunk);
        }
        let trailers = self.body.trailers().await?;
        match self.status.take().or_else(|| Status::from_header_map(&trailers?)) {
            Some(status) if status.code() != Code::Ok => Err(Failure::Answer(status.into())),
            Some(_) if self.unread.is_empty() => Ok(None),
            _ => Err(Failure::Connection("the answer is cut short".into())),
        }
    }
}

impl From<h2::Error> for Failure {
    fn from(error: h2::Error) -> Self {
        Self::Connection(error.to_string())
    }
}
