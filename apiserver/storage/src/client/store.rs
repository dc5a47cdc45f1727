//! What the API server needs of a store, in etcd v3's messages.
//!
//! A store in another process is reached through the gRPC [`Client`]. One in this process can be called directly.

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use keelson_api::client::Client;
use keelson_api::{Error, methods, pb};

/// The store's answer to one call, once it is awaited.
pub type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// An etcd v3 store. Each method means what etcd's call of that name means, and may be dropped at any point.
pub trait Store: Send + Sync + 'static {
    /// Reads a key, or a range of keys.
    fn range(&self, request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse>;

    /// Checks conditions and makes writes, atomically.
    fn txn(&self, request: pb::TxnRequest) -> Reply<'_, pb::TxnResponse>;

    /// Drops the history before a revision.
    fn compact(&self, request: pb::CompactionRequest) -> Reply<'_, pb::CompactionResponse>;

    /// Creates a lease.
    fn lease_grant(&self, request: pb::LeaseGrantRequest) -> Reply<'_, pb::LeaseGrantResponse>;

    /// Describes the store. Only `version` is read, which tells whether progress reports can be trusted.
    fn status(&self) -> Reply<'_, pb::StatusResponse>;

    /// Opens a watch stream. The API server creates one watch on each, and then sends only progress requests.
    /// It opens another when the answers end or fail.
    fn watch(
        &self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> Reply<'_, BoxStream<'static, Result<pb::WatchResponse, Error>>>;
}

impl Store for Client {
    fn range(&self, request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse> {
        Box::pin(self.call(&methods::RANGE, request))
    }

    fn txn(&self, request: pb::TxnRequest) -> Reply<'_, pb::TxnResponse> {
        Box::pin(self.call(&methods::TXN, request))
    }

    fn compact(&self, request: pb::CompactionRequest) -> Reply<'_, pb::CompactionResponse> {
        Box::pin(self.call(&methods::COMPACT, request))
    }

    fn lease_grant(&self, request: pb::LeaseGrantRequest) -> Reply<'_, pb::LeaseGrantResponse> {
        Box::pin(self.call(&methods::LEASE_GRANT, request))
    }

    fn status(&self) -> Reply<'_, pb::StatusResponse> {
        Box::pin(self.call(&methods::STATUS, pb::StatusRequest {}))
    }

    fn watch(
        &self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> Reply<'_, BoxStream<'static, Result<pb::WatchResponse, Error>>> {
        Box::pin(async move { Ok(self.stream(&methods::WATCH, requests).await?.boxed()) })
    }
}
