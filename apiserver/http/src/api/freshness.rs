//! Keeps the server from letting anyone in on cached roles, bindings or service accounts that are over a second old.
//!
//! A cache cannot tell a quiet store from one that it has lost touch with. So while requests keep coming, the caches
//! are checked against the store twice a second, in the background. A request waits only if no recent check succeeded.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use http::StatusCode;
use keelson_model::status::{Result, Status};
use keelson_storage::{Catalog, Resource, Storage};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

/// Caches of this age are too old to use.
const MAX_AGE: Duration = Duration::from_secs(1);
/// A request that finds caches of this age starts a check in the background.
const RENEWAL_AGE: Duration = Duration::from_millis(500);
/// How long a request waits for a check to succeed: long enough for the store to elect a leader.
const WAIT_TIMEOUT: Duration = Duration::from_secs(7);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The resources that authentication and authorization read, by `apiVersion` and plural.
const GUARDED_RESOURCES: [(&str, &str); 5] = [
    ("rbac.authorization.k8s.io/v1", "roles"),
    ("rbac.authorization.k8s.io/v1", "clusterroles"),
    ("rbac.authorization.k8s.io/v1", "rolebindings"),
    ("rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    ("v1", "serviceaccounts"),
];

/// How old the caches of [`GUARDED_RESOURCES`] may be.
pub struct CacheFreshness {
    storage: Storage,
    resources: Vec<Arc<Resource>>,
    /// When the last successful check began. The caches have every change that was made before then.
    confirmed_at: Mutex<Option<Instant>>,
    /// Held during a check, so that only one runs at a time.
    checking: Arc<tokio::sync::Mutex<()>>,
}

impl CacheFreshness {
    pub fn new(catalog: &Catalog) -> Arc<Self> {
        let resources = GUARDED_RESOURCES
            .into_iter()
            .filter_map(|(api_version, plural)| catalog.resource(api_version, plural))
            .collect();
        Arc::new(Self {
            storage: catalog.storage().clone(),
            resources,
            confirmed_at: Mutex::default(),
            checking: Arc::default(),
        })
    }

    /// The most that the caches can lag behind the store as it was at `moment`.
    pub fn age_at(&self, moment: Instant) -> Duration {
        let confirmed_at = *self.confirmed_at.lock();
        confirmed_at.map_or(Duration::MAX, |confirmed_at| moment.saturating_duration_since(confirmed_at))
    }

    /// Whether caches of this age may be used. If they soon may not, this starts a check in the background.
    pub fn accepts(self: &Arc<Self>, age: Duration) -> bool {
        if (RENEWAL_AGE..MAX_AGE).contains(&age)
            && let Ok(checking) = Arc::clone(&self.checking).try_lock_owned()
        {
            let freshness = Arc::clone(self);
            tokio::spawn(async move {
                // If this check fails, the next request that finds the caches too old makes its own.
                _ = timeout(MAX_AGE, freshness.check()).await;
                drop(checking);
            });
        }
        age < MAX_AGE
    }

    /// Waits until the caches are fresh enough for a request that came at `arrival`, or fails with a 503.
    pub async fn wait_until_fresh(&self, arrival: Instant) -> Result<()> {
        let waiting = async {
            let _checking = self.checking.lock().await;
            while self.age_at(arrival) >= MAX_AGE {
                if self.check().await.is_err() {
                    sleep(RETRY_INTERVAL).await;
                }
            }
        };
        timeout(WAIT_TIMEOUT, waiting).await.map_err(|_| {
            let message = "this server has lost touch with the store, and cannot tell who is still allowed in";
            let mut status = Status::new(StatusCode::SERVICE_UNAVAILABLE, message);
            status.details = json!({"retryAfterSeconds": 1});
            status
        })
    }

    /// Waits until each cache has reached the store's current revision.
    async fn check(&self) -> Result<()> {
        let began = Instant::now();
        // With an old etcd, whose progress reports cannot be trusted, all we can learn is that the store answers.
        let store_answers = async { Ok(self.storage.revision().await?) };
        let caches_catch_up = try_join_all(self.resources.iter().map(|resource| resource.wait_until_fresh()));
        try_join(store_answers, caches_catch_up).await?;
        *self.confirmed_at.lock() = Some(began);
        Ok(())
    }
}
