//! The messages of one call: sending its requests, and reading its responses and its status.

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use h2::client::ResponseFuture;
use h2::{RecvStream, SendStream};
use prost::Message;
use tonic::{Code, Status};

use super::connection::{Call, ConnectionError};
use crate::Error;
use crate::framing::{Frame, wait_for_capacity};

/// Why a call did not succeed.
pub(super) enum CallError {
    /// The connection failed, or did not carry gRPC. A request that was sent may have been applied.
    Connection(ConnectionError),
    /// The server ended the call with an error, or sent a message that does not decode.
    Status(Error),
}

impl From<ConnectionError> for CallError {
    fn from(error: ConnectionError) -> Self {
        Self::Connection(error)
    }
}

impl From<h2::Error> for CallError {
    fn from(error: h2::Error) -> Self {
        Self::Connection(ConnectionError::Http2(error))
    }
}

/// Sends the only request of a unary call, and reads its only response.
pub(super) async fn exchange<M: Message + Default>(call: Call, request: Bytes) -> Result<M, CallError> {
    let Call { response, mut body, in_flight: _in_flight } = call;
    // If sending fails, reading the response reports why.
    _ = body.send_data(request, true);

    let mut reader = ResponseReader::begin(response).await?;
    let first = reader.next().await?;
    let second = reader.next::<()>().await?;
    match (first, second) {
        (Some(response), None) => Ok(response),
        _ => Err(ConnectionError::NotOneResponse.into()),
    }
}

/// Sends the requests of a streaming call, each once flow control has let the one before leave.
///
/// A failure only ends the sending, since reading the responses reports why.
pub(super) async fn send_all(mut body: SendStream<Bytes>, mut frames: BoxStream<'static, Bytes>) {
    while let Some(frame) = frames.next().await {
        if body.send_data(frame, false).is_err() {
            return;
        }
        let Ok(true) = wait_for_capacity(&mut body).await else { return };
    }
    _ = body.send_data(Bytes::new(), true);
}

/// Reads the responses of one call, and then its status.
pub(super) struct ResponseReader {
    body: RecvStream,
    /// Bytes that have arrived but have not been decoded yet.
    unread: BytesMut,
    /// A call that ends without any message has its status among the headers, and no trailers.
    header_status: Option<Status>,
}

impl ResponseReader {
    /// Waits for the response's headers.
    pub async fn begin(response: ResponseFuture) -> Result<Self, CallError> {
        let (head, body) = response.await?.into_parts();
        let header_status = Status::from_header_map(&head.headers);
        if header_status.is_none() && !head.status.is_success() {
            return Err(ConnectionError::HttpStatus(head.status).into());
        }
        Ok(Self { body, unread: BytesMut::new(), header_status })
    }

    /// The next response, or `None` once the call has ended with the status OK.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, CallError> {
        loop {
            if let Some(frame) = Frame::take(&mut self.unread) {
                let malformed = |error| CallError::Status(Error::Other(Code::Internal, format!("bad answer: {error}")));
                return M::decode(frame.message).map(Some).map_err(malformed);
            }
            let Some(chunk) = self.body.data().await.transpose()? else { break };
            _ = self.body.flow_control().release_capacity(chunk.len());
            self.unread.extend_from_slice(&chunk);
        }

        let trailers = self.body.trailers().await?;
        let status = self.header_status.take().or_else(|| Status::from_header_map(&trailers?));
        match status {
            Some(status) if status.code() != Code::Ok => Err(CallError::Status(status.into())),
            Some(_) if self.unread.is_empty() => Ok(None),
            _ => Err(ConnectionError::Truncated.into()),
        }
    }
}
