//! The API server's store when both are in one process: plain calls, with no socket and no encoding between them.

use futures_util::stream::BoxStream;
use keelson_api::{Error, pb};
use keelson_apiserver::{Reply, Store};
use keelson_store::Session;

pub struct InProcessStore(pub Session);

impl Store for InProcessStore {
    fn range(&self, request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse> {
        Box::pin(self.0.range(request))
    }

    fn txn(&self, request: pb::TxnRequest) -> Reply<'_, pb::TxnResponse> {
        Box::pin(self.0.txn(request))
    }

    fn compact(&self, request: pb::CompactionRequest) -> Reply<'_, pb::CompactionResponse> {
        Box::pin(self.0.compact(request))
    }

    fn lease_grant(&self, request: pb::LeaseGrantRequest) -> Reply<'_, pb::LeaseGrantResponse> {
        Box::pin(self.0.lease_grant(request))
    }

    fn status(&self) -> Reply<'_, pb::StatusResponse> {
        Box::pin(self.0.status(pb::StatusRequest {}))
    }

    fn watch(
        &self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> Reply<'_, BoxStream<'static, Result<pb::WatchResponse, Error>>> {
        Box::pin(async move { Ok(self.0.clone().watch(requests)) })
    }
}
