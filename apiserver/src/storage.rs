//! The few shapes of call that the server makes to its store, each with a deadline.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::mvcc::KeyValue;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::{request_op, response_op};
use keelson_api::{Code, Error, pb};

use crate::store::{Reply, Store};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// Keys in one answer of a long read.
const PAGE_KEYS: i64 = 500;

#[derive(Clone)]
pub struct Storage {
    store: Arc<dyn Store>,
    /// Never written. A read of it gives the store's revision.
    health_key: Bytes,
    /// Older stores may report progress ahead of events that they have yet to send.
    pub trusts_progress: bool,
}

/// A key as it was last seen. Revision 0 means absent.
pub struct Seen {
    pub key: Bytes,
    pub revision: i64,
}

/// A transaction's revision, or else what its key holds now.
pub type Swapped = Result<i64, Option<KeyValue>>;

impl Storage {
    pub async fn open(store: Arc<dyn Store>, prefix: &str) -> Result<Self, Error> {
        let version = in_time(store.status()).await?.version;
        let trusts_progress = reports_progress(&version);
        if !trusts_progress {
            tracing::warn!(
                ?version,
                "this store's progress reports are unreliable, so consistent lists skip the cache"
            );
        }
        Ok(Self { store, health_key: format!("{prefix}/health").into(), trusts_progress })
    }

    /// The newest revision, by a linearizable read.
    pub async fn revision(&self) -> Result<i64, Error> {
        self.probe(0).await
    }

    /// Fails if `revision` is compacted or yet to come.
    pub async fn probe(&self, revision: i64) -> Result<i64, Error> {
        let request = pb::RangeRequest { key: self.health_key.clone(), revision, ..Default::default() };
        Ok(revision_of(&in_time(self.store.range(request)).await?.header))
    }

    pub async fn get(&self, key: Bytes, keys_only: bool) -> Result<Option<KeyValue>, Error> {
        let request = pb::RangeRequest { key, keys_only, ..Default::default() };
        Ok(in_time(self.store.range(request)).await?.kvs.pop())
    }

    /// The first keys from `key` up to `range_end`.
    pub async fn page(&self, key: Bytes, range_end: Bytes, revision: i64) -> Result<pb::RangeResponse, Error> {
        in_time(self.store.range(pb::RangeRequest { key, range_end, revision, limit: PAGE_KEYS, ..Default::default() }))
            .await
    }

    /// Puts `value`, or deletes, if neither the key nor the guard has changed.
    pub async fn swap(&self, seen: Seen, guard: Option<Seen>, value: Option<Bytes>) -> Result<Swapped, Error> {
        let key = seen.key.clone();
        let unchanged = |seen: Seen| equal(seen.key, CompareTarget::Mod, TargetUnion::ModRevision(seen.revision));
        self.write_if([Some(seen), guard].into_iter().flatten().map(unchanged).collect(), key, value).await
    }

    /// Puts `value` if the key has been written exactly `version` times.
    pub async fn claim(&self, key: Bytes, version: i64, value: Bytes) -> Result<Swapped, Error> {
        let compare = equal(key.clone(), CompareTarget::Version, TargetUnion::Version(version));
        self.write_if(vec![compare], key, Some(value)).await
    }

    async fn write_if(&self, compare: Vec<pb::Compare>, key: Bytes, value: Option<Bytes>) -> Result<Swapped, Error> {
        use request_op::Request::{RequestDeleteRange, RequestPut, RequestRange};
        let read = RequestRange(pb::RangeRequest { key: key.clone(), ..Default::default() });
        let write = match value {
            Some(value) => RequestPut(pb::PutRequest { key, value, ..Default::default() }),
            None => RequestDeleteRange(pb::DeleteRangeRequest { key, ..Default::default() }),
        };
        let [success, failure] = [write, read].map(|request| vec![pb::RequestOp { request: Some(request) }]);
        let mut response = in_time(self.store.txn(pb::TxnRequest { compare, success, failure })).await?;
        match response.responses.pop().and_then(|operation| operation.response) {
            _ if response.succeeded => Ok(Ok(revision_of(&response.header))),
            Some(response_op::Response::ResponseRange(mut range)) => Ok(Err(range.kvs.pop())),
            _ => Err(Error::Other(Code::Internal, "the store left out the read of a failed transaction".to_owned())),
        }
    }

    pub async fn compact(&self, revision: i64) -> Result<(), Error> {
        in_time(self.store.compact(pb::CompactionRequest { revision, physical: false })).await.map(drop)
    }

    pub async fn watch(
        &self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> Result<BoxStream<'static, Result<pb::WatchResponse, Error>>, Error> {
        in_time(self.store.watch(requests)).await
    }
}

pub fn revision_of(header: &Option<pb::ResponseHeader>) -> i64 {
    header.as_ref().map_or(0, |header| header.revision)
}

fn equal(key: Bytes, target: CompareTarget, value: TargetUnion) -> pb::Compare {
    let (result, target) = (CompareResult::Equal.into(), target.into());
    pb::Compare { result, target, key, target_union: Some(value), range_end: Bytes::new() }
}

async fn in_time<T>(call: Reply<'_, T>) -> Result<T, Error> {
    let late = |_| Error::Other(Code::DeadlineExceeded, format!("the store did not answer within {CALL_TIMEOUT:?}"));
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(late)?
}

fn reports_progress(version: &str) -> bool {
    let numbers: Vec<u32> = version.split(['.', '-', '+']).map_while(|part| part.parse().ok()).take(3).collect();
    numbers >= vec![3, 5, 13] || (vec![3, 4, 31]..vec![3, 5]).contains(&numbers)
}

#[cfg(test)]
mod tests {
    #[test]
    fn progress_is_trusted_from_the_releases_that_fixed_it() {
        let versions = ["3.4.30", "3.4.31", "3.5.0", "3.5.12", "3.5.13", "3.6.0-rc.1", "junk"];
        assert_eq!(versions.map(super::reports_progress), [false, true, false, false, true, true, false]);
    }
}
