//! The few shapes of call that the API server makes to its store, each with a deadline.
//!
//! Keys here are whole keys of the store, and values are opaque. How a call travels is left to the [`Store`].

mod error;
mod lease;
mod mod_revisions;
mod store;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::mvcc::KeyValue;
use keelson_api::{Code, Error, pb};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::error::StoreError;
pub use self::lease::LeaseId;
use self::lease::SharedLease;
use self::mod_revisions::ModRevisionReader;
pub use self::store::{Reply, Store};
pub use self::transaction::{ConditionalEdit, Edit, TxnOutcome};
use crate::Revision;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a write waits for the store to elect a leader.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(3);
const ELECTION_RETRY_PAUSE: Duration = Duration::from_millis(25);
/// How many keys one answer of a long read holds.
const KEYS_PER_PAGE: i64 = 500;

type Result<T> = std::result::Result<T, StoreError>;

/// A client of one store. Its clones share their state.
#[derive(Clone)]
pub struct Storage(Arc<Shared>);

struct Shared {
    store: Arc<dyn Store>,
    mod_revisions: ModRevisionReader,
    /// Begins with a slash unless it is empty, and never ends with one.
    prefix: String,
    /// A key that is never written. A read of it gives the store's revision and no data.
    health_key: Bytes,
    trusts_progress: bool,
    lease: Mutex<Option<SharedLease>>,
}

impl Storage {
    /// Asks the store for its version, and so fails if it is down. `prefix` is the value of `--etcd-prefix`.
    pub async fn open(store: Arc<dyn Store>, prefix: &str) -> Result<Self> {
        let version = with_timeout(store.status()).await?.version;
        let trusts_progress = has_reliable_progress(&version);
        if !trusts_progress {
            tracing::warn!(
                ?version,
                "this store's progress reports are unreliable, so consistent lists skip the cache"
            );
        }

        let segments = prefix.split('/').filter(|segment| !segment.is_empty());
        let prefix: String = segments.flat_map(|segment| ["/", segment]).collect();
        Ok(Self(Arc::new(Shared {
            mod_revisions: ModRevisionReader::start(Arc::clone(&store)),
            store,
            health_key: format!("{prefix}/health").into(),
            prefix,
            trusts_progress,
            lease: Mutex::default(),
        })))
    }

    /// What every key begins with, such as `/registry`.
    pub fn prefix(&self) -> &str {
        &self.0.prefix
    }

    /// Whether a progress report on a watch proves that every event up to its revision has been sent.
    pub(crate) fn trusts_progress(&self) -> bool {
        self.0.trusts_progress
    }

    /// Whether both are clients of the same store, so that their keys can share a transaction.
    pub fn is_same_store(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The store's newest revision, by a linearizable read.
    pub async fn revision(&self) -> Result<Revision> {
        self.probe(Revision::ZERO).await
    }

    /// Reads nothing at `revision`, which fails if that is compacted or yet to come. Gives the newest revision.
    pub(crate) async fn probe(&self, revision: Revision) -> Result<Revision> {
        let key = self.0.health_key.clone();
        let request = pb::RangeRequest { key, revision: revision.get(), ..Default::default() };
        let response = with_timeout(self.0.store.range(request)).await?;
        Ok(Revision::of_header(&response.header))
    }

    /// The key's mod revision by a linearizable read, or zero if the key is absent.
    pub(crate) async fn mod_revision(&self, key: Bytes) -> Result<Revision> {
        self.0.mod_revisions.read(key).await
    }

    /// What the key holds, by a linearizable read.
    pub async fn get(&self, key: Bytes) -> Result<Option<KeyValue>> {
        let request = pb::RangeRequest { key, ..Default::default() };
        let mut response = with_timeout(self.0.store.range(request)).await?;
        Ok(response.kvs.pop())
    }

    /// The first keys from `key` up to but not including `range_end`, as they were at `revision`. The answer says
    /// whether there are more.
    pub async fn page(&self, key: Bytes, range_end: Bytes, revision: Revision) -> Result<pb::RangeResponse> {
        let revision = revision.get();
        let request = pb::RangeRequest { key, range_end, revision, limit: KEYS_PER_PAGE, ..Default::default() };
        with_timeout(self.0.store.range(request)).await
    }

    /// Lets the store drop its history before `revision`.
    pub(crate) async fn compact(&self, revision: Revision) -> Result<()> {
        let request = pb::CompactionRequest { revision: revision.get(), physical: false };
        with_timeout(self.0.store.compact(request)).await?;
        Ok(())
    }

    /// Opens a watch stream. Only the opening has a deadline.
    pub(crate) async fn watch(
        &self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> Result<BoxStream<'static, std::result::Result<pb::WatchResponse, Error>>> {
        with_timeout(self.0.store.watch(requests)).await
    }
}

/// Waits for one answer of the store, for at most `CALL_TIMEOUT`.
pub(crate) async fn with_timeout<T>(call: Reply<'_, T>) -> Result<T> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(answer) => answer.map_err(StoreError),
        Err(_) => {
            let message = format!("the store did not answer within {CALL_TIMEOUT:?}");
            Err(StoreError(Error::Other(Code::DeadlineExceeded, message)))
        }
    }
}

/// Repeats a write while the store has no leader. That is safe, since a member without one refuses a write unapplied.
async fn retry_while_leaderless<'a, T>(call: impl Fn() -> Reply<'a, T>) -> Result<T> {
    let deadline = Instant::now() + ELECTION_TIMEOUT;
    loop {
        match with_timeout(call()).await {
            Err(StoreError(Error::NoLeader)) if Instant::now() < deadline => {
                tokio::time::sleep(ELECTION_RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

/// Before 3.4.31 and 3.5.13, etcd could report progress ahead of events that it had yet to send.
fn has_reliable_progress(version: &str) -> bool {
    let numbers: Vec<u32> = version.split(['.', '-', '+']).map_while(|part| part.parse().ok()).take(3).collect();
    let is_fixed_3_4 = (vec![3, 4, 31]..vec![3, 5]).contains(&numbers);
    is_fixed_3_4 || numbers >= vec![3, 5, 13]
}

#[cfg(test)]
mod tests {
    #[test]
    fn progress_is_trusted_from_the_releases_that_fixed_it() {
        for (version, is_reliable) in [
            ("3.4.30", false),
            ("3.4.31", true),
            ("3.5.0", false),
            ("3.5.12", false),
            ("3.5.13", true),
            ("3.6.0-rc.1", true),
            ("junk", false),
        ] {
            assert_eq!(super::has_reliable_progress(version), is_reliable, "{version}");
        }
    }
}
