//! gRPC's standard health service.
//!
//! As in etcd, only the server as a whole has a health, and that is good whenever the server takes calls.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use keelson_api::{Code, Error, framing};
use prost::Message;

use super::routes::decode;
use super::session::ServedBy;
use super::{Requests, Session, StreamMessage};
use crate::net::Pieces;

pub(super) const CHECK_PATH: &str = "/grpc.health.v1.Health/Check";
pub(super) const WATCH_PATH: &str = "/grpc.health.v1.Health/Watch";

// The values of `ServingStatus`.
const SERVING: i32 = 1;
const SERVICE_UNKNOWN: i32 = 3;

#[derive(Clone, PartialEq, Message)]
struct HealthRequest {
    /// Empty for the server as a whole.
    #[prost(string, tag = 1)]
    service: String,
}

#[derive(Clone, PartialEq, Message)]
struct HealthResponse {
    #[prost(int32, tag = 1)]
    status: i32,
}

pub(super) fn check(session: Session, request: Bytes) -> BoxFuture<'static, Result<Pieces, Error>> {
    Box::pin(async move {
        session.admit(ServedBy::Voters).await?;
        let response = respond(request)?;
        if response.status != SERVING {
            return Err(Error::Other(Code::NotFound, "unknown service".into()));
        }
        Ok(Bytes::from(framing::encode(&response)).into())
    })
}

/// Sends the status once. It never changes, so the stream then stays silent until the member ends it.
pub(super) fn watch(session: Session, requests: Requests) -> BoxStream<'static, Result<StreamMessage, Error>> {
    let first = requests.take(1).map(|request| respond(request?).map(StreamMessage::uncounted));
    session.supervise(ServedBy::Voters, first.chain(stream::pending()).boxed())
}

fn respond(request: Bytes) -> Result<HealthResponse, Error> {
    let HealthRequest { service } = decode(request)?;
    Ok(HealthResponse { status: if service.is_empty() { SERVING } else { SERVICE_UNKNOWN } })
}
