//! An issuer's signing keys.
//!
//! They are fetched when the issuer's first token arrives, and again when a token fits none of them or they have grown
//! old. While the issuer is down, the keys that were last fetched stay in use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use keelson_model::ValueExt;
use keelson_net::outbound::{Client, Settings};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::config::IssuerConfig;
use super::error::{FetchError, InvalidField, Refusal};
use crate::authn::jose::{Jwt, PublicKey};

/// The least time from the end of one fetch to the start of the next. Anyone can cause a fetch with a forged token.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);
/// Keys this old are fetched again, so that a key which the issuer has withdrawn does not work for ever.
const MAX_AGE: Duration = Duration::from_secs(300);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_KEYS: usize = 256;

pub(super) struct KeySet {
    client: Client,
    issuer_url: String,
    discovery_url: String,
    latest: ArcSwap<FetchResult>,
    /// Held during a fetch, so that there is only one at a time.
    fetch_lock: Arc<Mutex<()>>,
}

#[derive(Default)]
struct FetchResult {
    /// The keys of the latest fetch that succeeded.
    keys: Vec<PublicKey>,
    /// When the latest fetch ended, whether or not it succeeded. `None` before the first.
    finished_at: Option<Instant>,
    failure: Option<Arc<FetchError>>,
}

impl FetchResult {
    fn is_older_than(&self, age: Duration) -> bool {
        self.finished_at.is_none_or(|finished_at| finished_at.elapsed() >= age)
    }
}

impl KeySet {
    pub fn new(config: &IssuerConfig) -> Result<Arc<Self>, InvalidField> {
        let mut settings = Settings::default();
        if !config.certificate_authority.is_empty() {
            settings.authorities = Some(config.certificate_authority.clone().into_bytes());
        }
        let client = Client::new(settings).map_err(|error| InvalidField::new("issuer.certificateAuthority", error))?;
        let discovery_url = match config.discovery_url.as_str() {
            "" => format!("{}/.well-known/openid-configuration", config.url.trim_end_matches('/')),
            url => url.to_owned(),
        };
        Ok(Arc::new(Self {
            client,
            issuer_url: config.url.clone(),
            discovery_url,
            latest: ArcSwap::default(),
            fetch_lock: Arc::default(),
        }))
    }

    /// Verifies a token's signature. It waits for a fetch only if none of the known keys fits.
    pub async fn verify(self: &Arc<Self>, jwt: &Jwt<'_>) -> Result<(), Refusal> {
        let before = self.latest.load_full();
        if jwt.is_signed_by(&before.keys) {
            if before.is_older_than(MAX_AGE) {
                self.refresh_in_background();
            }
            return Ok(());
        }

        self.refresh_unless_recent().await;
        let after = self.latest.load_full();
        if !Arc::ptr_eq(&before, &after) && jwt.is_signed_by(&after.keys) {
            return Ok(());
        }
        match &after.failure {
            Some(failure) => Err(Refusal::KeysUnavailable(Arc::clone(failure))),
            None => Err(Refusal::Signature),
        }
    }

    fn refresh_in_background(self: &Arc<Self>) {
        if let Ok(guard) = Arc::clone(&self.fetch_lock).try_lock_owned() {
            tokio::spawn(Arc::clone(self).refresh(guard));
        }
    }

    /// Waits for any fetch that is under way, and then fetches unless that has just been done.
    async fn refresh_unless_recent(self: &Arc<Self>) {
        let guard = Arc::clone(&self.fetch_lock).lock_owned().await;
        if self.latest.load().is_older_than(MIN_FETCH_INTERVAL) {
            // The fetch has a task of its own, so that a client cannot start one after another by hanging up.
            _ = tokio::spawn(Arc::clone(self).refresh(guard)).await;
        }
    }

    async fn refresh(self: Arc<Self>, _fetch_guard: OwnedMutexGuard<()>) {
        let outcome = self.fetch().await;
        let finished_at = Some(Instant::now());
        let result = match outcome {
            Ok(keys) => FetchResult { keys, finished_at, failure: None },
            Err(error) => {
                let cause = error.to_string();
                tracing::warn!(issuer = self.issuer_url, cause, "cannot fetch the keys of an OIDC issuer");
                FetchResult { keys: self.latest.load().keys.clone(), finished_at, failure: Some(Arc::new(error)) }
            }
        };
        self.latest.store(Arc::new(result));
    }

    async fn fetch(&self) -> Result<Vec<PublicKey>, FetchError> {
        let discovery =
            self.client.get_json(&self.discovery_url, FETCH_TIMEOUT).await.map_err(FetchError::Discovery)?;
        if discovery["issuer"] != self.issuer_url {
            return Err(FetchError::OtherIssuer);
        }
        let key_set_url = discovery["jwks_uri"].text();
        if !key_set_url.starts_with("https://") {
            return Err(FetchError::NoKeySetUrl);
        }
        let key_set = self.client.get_json(key_set_url, FETCH_TIMEOUT).await.map_err(FetchError::KeySet)?;
        let keys = key_set["keys"].as_array().ok_or(FetchError::NoKeys)?;
        Ok(keys.iter().filter_map(PublicKey::from_jwk).take(MAX_KEYS).collect())
    }
}
