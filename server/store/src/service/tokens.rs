//! Authentication tokens.
//!
//! A token is `USER.EPOCH.ISSUED.SIGNATURE`: the user's name in base64, that user's epoch, the time of issue in seconds
//! since 1970, and an HMAC of those under the cluster's key. So any member can verify a token without having seen it.
//!
//! A token says nothing of permissions, so a change to those applies at once. A new password gives its user a new
//! epoch, which voids the older tokens. A token expires when it has not been used for its TTL, and each member knows
//! only of the uses that it has seen itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use keelson_api::Error;
use keelson_member::Caller;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::shared::run_blocking;

/// The most tokens whose last use is remembered. A further token lasts for one TTL from its issue.
const MAX_REMEMBERED_TOKENS: usize = 100_000;
/// The most passwords that are hashed at one time, so that logins cannot take every core.
const MAX_CONCURRENT_HASHES: usize = 2;

/// Issues and verifies tokens. All times are in seconds since 1970.
pub(crate) struct Tokens {
    ttl_seconds: u64,
    uses: Mutex<Uses>,
    hashing: Arc<Semaphore>,
}

#[derive(Default)]
struct Uses {
    /// When each token was last used on this member, by its signature.
    last_used: HashMap<Vec<u8>, u64>,
    /// When the expired tokens were last dropped from `last_used`.
    last_cleanup: u64,
}

/// What a token with a valid signature says.
struct Claims {
    user: String,
    epoch: u64,
    issued: u64,
    signature: Vec<u8>,
}

impl Tokens {
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl_seconds: ttl.as_secs(),
            uses: Mutex::default(),
            hashing: Arc::new(Semaphore::new(MAX_CONCURRENT_HASHES)),
        }
    }

    /// Hashes or verifies a password on the blocking pool, once few enough others are doing so.
    pub(super) async fn run_bcrypt<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.hashing.clone().acquire_owned().await;
        // The permit goes with the work, which runs to its end even if the call is canceled.
        let work_with_permit = move || {
            let _permit = permit;
            work()
        };
        run_blocking(work_with_permit).await
    }

    pub(super) fn issue(user: &str, epoch: u64, key: &[u8]) -> String {
        Self::issue_at(user, epoch, key, unix_seconds())
    }

    fn issue_at(user: &str, epoch: u64, key: &[u8], now: u64) -> String {
        let signed = format!("{}.{epoch}.{now}", BASE64.encode(user));
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes());
        format!("{signed}.{}", BASE64.encode(signature))
    }

    /// Checks a token's signature and age, and counts this as a use. Its epoch is checked later, with the permissions.
    pub(super) fn verify(&self, token: &[u8], key: &[u8]) -> Result<Caller, Error> {
        self.verify_at(token, key, unix_seconds()).ok_or(Error::InvalidToken)
    }

    fn verify_at(&self, token: &[u8], key: &[u8], now: u64) -> Option<Caller> {
        let Claims { user, epoch, issued, signature } = Claims::parse(token, key)?;
        let is_within_ttl = |since: u64| now <= since.saturating_add(self.ttl_seconds);

        let mut uses = self.uses.lock();
        if !is_within_ttl(uses.last_cleanup) {
            uses.last_used.retain(|_, used| is_within_ttl(*used));
            uses.last_cleanup = now;
        }
        let last_used = uses.last_used.get(&signature).copied();
        if !is_within_ttl(last_used.unwrap_or(issued)) {
            return None;
        }
        if last_used.is_some() || uses.last_used.len() < MAX_REMEMBERED_TOKENS {
            uses.last_used.insert(signature, now);
        }
        Some(Caller { user, epoch, trusted: false })
    }
}

impl Claims {
    /// Returns `None` unless the token was signed with `key`.
    fn parse(token: &[u8], key: &[u8]) -> Option<Self> {
        // Until the first login the cluster has no key, and anyone could sign with the empty one.
        if key.is_empty() {
            return None;
        }
        let token = str::from_utf8(token).ok()?;
        let (signed, signature) = token.strip_prefix("Bearer ").unwrap_or(token).rsplit_once('.')?;
        let signature = BASE64.decode(signature).ok()?;
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes(), &signature).ok()?;

        let mut fields = signed.split('.');
        let user = String::from_utf8(BASE64.decode(fields.next()?).ok()?).ok()?;
        let epoch = fields.next()?.parse().ok()?;
        let issued = fields.next()?.parse().ok()?;
        Some(Self { user, epoch, issued, signature })
    }
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_canceled_login_keeps_its_permit_until_its_hash_is_done() {
        let tokens = Tokens::new(Duration::ZERO);
        let (finish, finished) = std::sync::mpsc::channel::<()>();
        assert!(tokens.run_bcrypt(move || finished.recv()).now_or_never().is_none());
        assert_eq!(tokens.hashing.available_permits(), MAX_CONCURRENT_HASHES - 1);
        drop(finish);
        assert!(tokens.hashing.acquire_many(MAX_CONCURRENT_HASHES as u32).await.is_ok());
    }

    #[test]
    fn a_token_lives_while_it_is_used_and_only_under_its_key() {
        let tokens = Tokens::new(Duration::from_secs(300));
        let token = Tokens::issue_at("a.b", 7, b"key", 1000);
        let user_at = |now| tokens.verify_at(token.as_bytes(), b"key", now).map(|caller| (caller.user, caller.epoch));
        assert_eq!(user_at(1301), None);
        assert_eq!(user_at(1300), Some(("a.b".into(), 7)));
        assert!(user_at(1600).is_some() && user_at(1901).is_none());

        assert!(tokens.verify_at(token.as_bytes(), b"other", 1000).is_none());
        assert!(tokens.verify_at(token.replace(".7.", ".8.").as_bytes(), b"key", 1000).is_none());
        assert!(tokens.verify_at(Tokens::issue_at("root", 1, b"", 1000).as_bytes(), b"", 1000).is_none());
    }
}
