//! The few shapes of call that the server makes to its store, each with a deadline.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::StatusCode;
use keelson_api::mvcc::KeyValue;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request::{self, RequestDeleteRange, RequestPut, RequestRange};
use keelson_api::pb::response_op;
use keelson_api::{Code, Error, pb};
use keelson_model::status::Status;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::Revision;
use crate::mod_revisions::Revisions;
use crate::store::{Reply, Store};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a write waits for an election. A member that has no leader refuses it unseen, so it can be sent again.
const ELECTION_WAIT: Duration = Duration::from_secs(3);
const ELECTION_PAUSE: Duration = Duration::from_millis(25);
/// Keys in one answer of a long read.
const PAGE_KEYS: i64 = 500;
/// A lease is shared by the keys that are written within this time, or a twentieth of their lifetime if that is less.
const LEASE_REUSE: Duration = Duration::from_secs(60);
const KEYS_PER_LEASE: u32 = 1000;

#[derive(Clone)]
pub struct Storage(Arc<Shared>);

struct Shared {
    store: Arc<dyn Store>,
    revisions: Revisions,
    prefix: String,
    /// Never written. A read of it gives the store's revision.
    health_key: Bytes,
    trusts_progress: bool,
    lease: Mutex<Option<Lease>>,
}

struct Lease {
    id: i64,
    ttl: Duration,
    until: Instant,
    keys: u32,
}

/// A call to the store that failed.
#[derive(Clone, Debug)]
pub struct StoreError(pub Error);

type Result<T> = std::result::Result<T, StoreError>;

/// One key's part in a transaction.
pub struct Step {
    pub key: Bytes,
    /// The mod revision that it must still have. 0 means absent.
    pub seen: Revision,
    pub edit: Edit,
}

pub enum Edit {
    None,
    /// With a lease, or 0.
    Put(Bytes, i64),
    Delete,
}

/// A transaction's revision, or else what its key holds now.
pub type Swapped = std::result::Result<Revision, Option<KeyValue>>;

impl Storage {
    pub async fn open(store: Arc<dyn Store>, prefix: &str) -> Result<Self> {
        let version = in_time(store.status()).await?.version;
        let trusts_progress = reports_progress(&version);
        if !trusts_progress {
            tracing::warn!(
                ?version,
                "this store's progress reports are unreliable, so consistent lists skip the cache"
            );
        }
        let prefix: String = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect();
        let health_key = format!("{prefix}/health").into();
        let revisions = Revisions::start(Arc::clone(&store));
        Ok(Self(Arc::new(Shared {
            store,
            revisions,
            prefix,
            health_key,
            trusts_progress,
            lease: Mutex::default(),
        })))
    }

    /// What every key begins with, such as `/registry`.
    pub fn prefix(&self) -> &str {
        &self.0.prefix
    }

    /// Older stores may report progress ahead of events that they have yet to send.
    pub(crate) fn trusts_progress(&self) -> bool {
        self.0.trusts_progress
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The newest revision, by a linearizable read.
    pub async fn revision(&self) -> Result<Revision> {
        self.probe(Revision::ZERO).await
    }

    /// Fails if `revision` is compacted or yet to come.
    pub(crate) async fn probe(&self, revision: Revision) -> Result<Revision> {
        let request =
            pb::RangeRequest { key: self.0.health_key.clone(), revision: revision.get(), ..Default::default() };
        Ok(Revision::of_header(&in_time(self.0.store.range(request)).await?.header))
    }

    /// The key's mod revision by a linearizable read, or 0 if it is absent.
    pub(crate) async fn revision_of(&self, key: Bytes) -> Result<Revision> {
        self.0.revisions.of(key).await
    }

    pub async fn get(&self, key: Bytes) -> Result<Option<KeyValue>> {
        let request = pb::RangeRequest { key, ..Default::default() };
        Ok(in_time(self.0.store.range(request)).await?.kvs.pop())
    }

    /// The first keys from `key` up to `range_end`.
    pub async fn page(&self, key: Bytes, range_end: Bytes, revision: Revision) -> Result<pb::RangeResponse> {
        in_time(self.0.store.range(pb::RangeRequest {
            key,
            range_end,
            revision: revision.get(),
            limit: PAGE_KEYS,
            ..Default::default()
        }))
        .await
    }

    /// Makes every edit if no key has changed.
    pub async fn swap(&self, main: Step, others: Vec<Step>) -> Result<Swapped> {
        let key = main.key.clone();
        let mut compare = Vec::new();
        let mut writes = Vec::new();
        for Step { key, seen, edit } in [main].into_iter().chain(others) {
            compare.push(equal(key.clone(), CompareTarget::Mod, TargetUnion::ModRevision(seen.get())));
            match edit {
                Edit::None => {}
                Edit::Put(value, lease) => writes.push(put(key, value, lease)),
                Edit::Delete => writes.push(RequestDeleteRange(pb::DeleteRangeRequest { key, ..Default::default() })),
            }
        }
        self.write_if(compare, writes, key).await
    }

    /// Puts `value` if the key has been written exactly `version` times.
    pub(crate) async fn claim(&self, key: Bytes, version: i64, value: Bytes) -> Result<Swapped> {
        let compare = equal(key.clone(), CompareTarget::Version, TargetUnion::Version(version));
        self.write_if(vec![compare], vec![put(key.clone(), value, 0)], key).await
    }

    /// Puts a key that holds no API object and goes after `ttl`, whatever it held.
    pub async fn put_for(&self, key: Bytes, value: Bytes, ttl: Duration) -> Result<()> {
        let lease = self.grant(ttl).await?;
        self.write_if(Vec::new(), vec![put(key.clone(), value, lease)], key).await.map(drop)
    }

    /// Puts a key that holds no API object, if it is still at the mod revision `seen`.
    pub async fn put_if(&self, key: Bytes, seen: Revision, value: Bytes) -> Result<bool> {
        Ok(self.swap(Step { key, seen, edit: Edit::Put(value, 0) }, Vec::new()).await?.is_ok())
    }

    /// Deletes a key that holds no API object.
    pub async fn delete(&self, key: Bytes) -> Result<()> {
        let delete = RequestDeleteRange(pb::DeleteRangeRequest { key: key.clone(), ..Default::default() });
        self.write_if(Vec::new(), vec![delete], key).await.map(drop)
    }

    async fn write_if(&self, compare: Vec<pb::Compare>, writes: Vec<Request>, key: Bytes) -> Result<Swapped> {
        let operation = |request| pb::RequestOp { request: Some(request) };
        let success = writes.into_iter().map(operation).collect();
        let failure = vec![operation(RequestRange(pb::RangeRequest { key, ..Default::default() }))];
        let request = pb::TxnRequest { compare, success, failure };
        let outcome = once_led(|| self.0.store.txn(request.clone())).await;
        if matches!(outcome, Err(StoreError(Error::LeaseNotFound))) {
            *self.0.lease.lock() = None;
        }
        let mut response = outcome?;
        match response.responses.pop().and_then(|operation| operation.response) {
            _ if response.succeeded => Ok(Ok(Revision::of_header(&response.header))),
            Some(response_op::Response::ResponseRange(mut range)) => Ok(Err(range.kvs.pop())),
            _ => Err(StoreError::internal("the store left out the read of a failed transaction")),
        }
    }

    /// A lease that lasts at least `ttl` from now, or 0 for none.
    pub async fn lease(&self, ttl: Option<Duration>) -> Result<i64> {
        let Some(ttl) = ttl else { return Ok(0) };
        let now = Instant::now();
        if let Some(lease) = &mut *self.0.lease.lock()
            && lease.ttl == ttl
            && now < lease.until
            && lease.keys < KEYS_PER_LEASE
        {
            lease.keys += 1;
            return Ok(lease.id);
        }
        let reuse = LEASE_REUSE.min(ttl / 20);
        let id = self.grant(ttl + reuse).await?;
        *self.0.lease.lock() = Some(Lease { id, ttl, until: now + reuse, keys: 1 });
        Ok(id)
    }

    async fn grant(&self, ttl: Duration) -> Result<i64> {
        let request = pb::LeaseGrantRequest { ttl: ttl.as_secs_f64().ceil() as i64, id: 0 };
        Ok(once_led(|| self.0.store.lease_grant(request)).await?.id)
    }

    pub(crate) async fn compact(&self, revision: Revision) -> Result<()> {
        in_time(self.0.store.compact(pb::CompactionRequest { revision: revision.get(), physical: false }))
            .await
            .map(drop)
    }

    pub(crate) async fn watch(
        &self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> Result<BoxStream<'static, std::result::Result<pb::WatchResponse, Error>>> {
        in_time(self.0.store.watch(requests)).await
    }
}

impl StoreError {
    /// Whether the store, or gRPC before it, refused a request for its size.
    pub fn is_too_large(&self) -> bool {
        match &self.0 {
            Error::Other(Code::ResourceExhausted, message) => message.contains("larger than max"),
            error => *error == Error::RequestTooLarge,
        }
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self(Error::Other(Code::Internal, cause.to_string()))
    }
}

impl From<StoreError> for Status {
    fn from(StoreError(error): StoreError) -> Self {
        match error {
            Error::Compacted => Self::new(StatusCode::GONE, "The resourceVersion for the provided list is too old."),
            Error::RequestTooLarge => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            Error::TooManyRequests => Self {
                details: json!({"retryAfterSeconds": 1}),
                ..Self::new(StatusCode::TOO_MANY_REQUESTS, error)
            },
            _ if error.code() == Code::DeadlineExceeded => Self::new(StatusCode::GATEWAY_TIMEOUT, error),
            _ if error.code() == Code::Unavailable => {
                Self::internal(format!("the store has no quorum or cannot be reached: {error}"))
            }
            _ => Self::internal(error),
        }
    }
}

fn put(key: Bytes, value: Bytes, lease: i64) -> Request {
    RequestPut(pb::PutRequest { key, value, lease, ..Default::default() })
}

fn equal(key: Bytes, target: CompareTarget, value: TargetUnion) -> pb::Compare {
    let result = CompareResult::Equal.into();
    let target = target.into();
    pb::Compare { result, target, key, target_union: Some(value), range_end: Bytes::new() }
}

pub(crate) async fn in_time<T>(call: Reply<'_, T>) -> Result<T> {
    let late = |_| Error::Other(Code::DeadlineExceeded, format!("the store did not answer within {CALL_TIMEOUT:?}"));
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(late).flatten().map_err(StoreError)
}

async fn once_led<'a, T>(call: impl Fn() -> Reply<'a, T>) -> Result<T> {
    let deadline = Instant::now() + ELECTION_WAIT;
    loop {
        match in_time(call()).await {
            Err(StoreError(Error::NoLeader)) if Instant::now() < deadline => tokio::time::sleep(ELECTION_PAUSE).await,
            outcome => return outcome,
        }
    }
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
