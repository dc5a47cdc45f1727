//! Keeps the server from letting anyone in on roles, bindings or service accounts that are over a second old.
//!
//! A cache cannot tell a quiet store from a lost one. So while requests come, the store is asked for its revision twice
//! a second, beside them. Only a request that finds no recent answer waits for one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use http::StatusCode;
use keelson_model::status::{Result, Status};
use keelson_storage::{Catalog, Resource, Storage};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

const MAX_AGE: Duration = Duration::from_secs(1);
const RENEWAL_AGE: Duration = Duration::from_millis(500);
/// Long enough for the store to elect a leader.
const PATIENCE: Duration = Duration::from_secs(7);
const PAUSE: Duration = Duration::from_millis(50);

pub struct Currency {
    storage: Storage,
    resources: Vec<Arc<Resource>>,
    /// The caches have every change that was made before this.
    confirmed: Mutex<Option<Instant>>,
    asking: Arc<tokio::sync::Mutex<()>>,
}

impl Currency {
    pub fn new(catalog: &Catalog) -> Arc<Self> {
        let rbac = ["roles", "clusterroles", "rolebindings", "clusterrolebindings"];
        let all = rbac
            .map(|plural| ("rbac.authorization.k8s.io/v1", plural))
            .into_iter()
            .chain([("v1", "serviceaccounts")]);
        let resources = all.filter_map(|(api_version, plural)| catalog.resource(api_version, plural)).collect();
        Arc::new(Self {
            storage: catalog.storage().clone(),
            resources,
            confirmed: Mutex::default(),
            asking: Arc::default(),
        })
    }

    /// Whether caches of this age will do.
    pub fn holds(self: &Arc<Self>, age: Duration) -> bool {
        if (RENEWAL_AGE..MAX_AGE).contains(&age)
            && let Ok(turn) = Arc::clone(&self.asking).try_lock_owned()
        {
            let this = Arc::clone(self);
            tokio::spawn(async move { drop((timeout(MAX_AGE, this.ask()).await, turn)) });
        }
        age < MAX_AGE
    }

    /// Waits until they will, for a request that came at `arrival`.
    pub async fn restore(&self, arrival: Instant) -> Result<()> {
        let wait = async {
            let _turn = self.asking.lock().await;
            while self.age(arrival) >= MAX_AGE {
                if self.ask().await.is_err() {
                    sleep(PAUSE).await;
                }
            }
        };
        timeout(PATIENCE, wait).await.map_err(|_| {
            let message = "this server has lost touch with the store, and cannot tell who is still allowed in";
            let mut status = Status::new(StatusCode::SERVICE_UNAVAILABLE, message);
            status.details = json!({"retryAfterSeconds": 1});
            status
        })
    }

    pub fn age(&self, at: Instant) -> Duration {
        self.confirmed.lock().map_or(Duration::MAX, |confirmed| at.saturating_duration_since(confirmed))
    }

    async fn ask(&self) -> Result<()> {
        let began = Instant::now();
        // With a store whose progress reports are unreliable, this is all that can be known.
        let answers = async { Ok(self.storage.revision().await?) };
        let caches = try_join_all(self.resources.iter().map(|resource| resource.wait_until_fresh()));
        try_join(answers, caches).await?;
        *self.confirmed.lock() = Some(began);
        Ok(())
    }
}
