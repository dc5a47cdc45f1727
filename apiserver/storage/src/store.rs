//! What the API server needs of a store, in etcd v3's messages, and that over gRPC.

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use keelson_api::client::Client;
use keelson_api::{Error, methods, pb};

/// The answer to one call.
pub type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// An etcd v3 store. Each method means what etcd's call of that name means, and may be dropped at any point.
pub trait Store: Send + Sync + 'static {
    fn range(&self, request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse>;

    fn txn(&self, request: pb::TxnRequest) -> Reply<'_, pb::TxnResponse>;

    fn compact(&self, request: pb::CompactionRequest) -> Reply<'_, pb::CompactionResponse>;

    fn lease_grant(&self, request: pb::LeaseGrantRequest) -> Reply<'_, pb::LeaseGrantResponse>;

    /// Only `version` is read: it says whether progress reports can be trusted.
    fn status(&self) -> Reply<'_, pb::StatusResponse>;

    /// Opens a watch stream. The server creates one watch on each, then sends only progress requests.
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
