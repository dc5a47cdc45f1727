//! An issuer's signing keys. They are fetched when its first token arrives, and again when a token fits none of them or
//! they have grown old. While the issuer is down, the keys last fetched stay in use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use keelson_model::ValueExt;
use keelson_net::outbound::{Client, Settings};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::config::Source;
use crate::authn::jose::{Jwt, PublicKey};

/// From the end of one fetch to the start of the next. Anyone can ask for one, by sending a forged token.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
/// So that a key which the issuer withdrew does not work for ever.
const MAX_AGE: Duration = Duration::from_secs(300);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_KEYS: usize = 256;

pub(super) struct Keys {
    client: Client,
    issuer: String,
    discovery_url: String,
    known: ArcSwap<Known>,
    fetching: Arc<Mutex<()>>,
}

#[derive(Default)]
struct Known {
    keys: Vec<PublicKey>,
    tried: Option<Instant>,
    failure: Option<String>,
}

impl Known {
    fn is_older_than(&self, age: Duration) -> bool {
        self.tried.is_none_or(|tried| tried.elapsed() >= age)
    }
}

impl Keys {
    pub fn new(source: &Source) -> Result<Arc<Self>, String> {
        let authorities = Some(source.certificate_authority.clone().into_bytes()).filter(|pem| !pem.is_empty());
        let client = Client::new(Settings { authorities, ..Settings::default() });
        let discovery_url = match source.discovery_url.as_str() {
            "" => format!("{}/.well-known/openid-configuration", source.url.trim_end_matches('/')),
            url => url.to_owned(),
        };
        Ok(Arc::new(Self {
            client: client.map_err(|error| format!("issuer.certificateAuthority: {error}"))?,
            issuer: source.url.clone(),
            discovery_url,
            known: ArcSwap::default(),
            fetching: Arc::default(),
        }))
    }

    pub async fn verify(self: &Arc<Self>, jwt: &Jwt<'_>) -> Result<(), String> {
        let before = self.known.load_full();
        if jwt.is_signed_by(&before.keys) {
            if before.is_older_than(MAX_AGE)
                && let Ok(turn) = Arc::clone(&self.fetching).try_lock_owned()
            {
                tokio::spawn(Arc::clone(self).refresh(turn));
            }
            return Ok(());
        }
        let turn = Arc::clone(&self.fetching).lock_owned().await;
        if self.known.load().is_older_than(FETCH_PAUSE) {
            // In a task of its own, so that a client cannot start fetch after fetch by hanging up.
            _ = tokio::spawn(Arc::clone(self).refresh(turn)).await;
        } else {
            drop(turn);
        }
        let after = self.known.load_full();
        if !Arc::ptr_eq(&before, &after) && jwt.is_signed_by(&after.keys) {
            return Ok(());
        }
        Err(match &after.failure {
            Some(failure) => format!("its issuer's keys cannot be fetched: {failure}"),
            None => "no key of its issuer has signed it".into(),
        })
    }

    async fn refresh(self: Arc<Self>, _turn: OwnedMutexGuard<()>) {
        let (keys, failure) = match self.fetch().await {
            Ok(keys) => (keys, None),
            Err(cause) => {
                tracing::warn!(issuer = self.issuer, cause, "cannot fetch the keys of an OIDC issuer");
                (self.known.load().keys.clone(), Some(cause))
            }
        };
        self.known.store(Arc::new(Known { keys, tried: Some(Instant::now()), failure }));
    }

    async fn fetch(&self) -> Result<Vec<PublicKey>, String> {
        let document = self.client.get_json(&self.discovery_url, FETCH_TIMEOUT).await;
        let document = document.map_err(|error| format!("discovery: {error}"))?;
        let url = document["jwks_uri"].text();
        if document["issuer"] != self.issuer {
            return Err("the discovery document names another issuer".into());
        } else if !url.starts_with("https://") {
            return Err("the discovery document has no https jwks_uri".into());
        }
        let set = self.client.get_json(url, FETCH_TIMEOUT).await.map_err(|error| format!("key set: {error}"))?;
        let keys = set["keys"].as_array().ok_or("the key set has no list of keys")?;
        Ok(keys.iter().filter_map(PublicKey::from_jwk).take(MAX_KEYS).collect())
    }
}
