//! Tokens: a user, that user's epoch and the time of issue, signed with the cluster's key.
//!
//! Any member can check one without having seen it. It says nothing of permissions, so a change to those applies at
//! once, and a new password ends it through the epoch.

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

use crate::shared::blocking;

/// Past this many tokens in use, a new one lasts only from its issue.
const MAX_REMEMBERED: usize = 100_000;
/// Passwords being hashed at one time, so that logins cannot take every core.
const HASHES_AT_ONCE: usize = 2;

pub(crate) struct Tokens {
    ttl: u64,
    /// Use keeps a token alive on this member. By signature, with when those that had run out were last dropped.
    last_used: Mutex<(HashMap<Vec<u8>, u64>, u64)>,
    hashing: Arc<Semaphore>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

impl Tokens {
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl: ttl.as_secs(),
            last_used: Mutex::default(),
            hashing: Arc::new(Semaphore::new(HASHES_AT_ONCE)),
        }
    }

    /// Hashes a password when its turn comes. The turn goes with the work, which outlives a call that is canceled.
    pub(super) async fn hash<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        let turn = self.hashing.clone().acquire_owned().await;
        blocking(move || (work(), turn).0).await
    }

    pub(super) fn issue(user: &str, epoch: u64, key: &[u8]) -> String {
        Self::issue_at(user, epoch, key, now())
    }

    fn issue_at(user: &str, epoch: u64, key: &[u8], now: u64) -> String {
        let claims = format!("{}.{epoch}.{now}", BASE64.encode(user));
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), claims.as_bytes());
        format!("{claims}.{}", BASE64.encode(signature))
    }

    pub(super) fn check(&self, token: &[u8], key: &[u8]) -> Result<Caller, Error> {
        self.check_at(token, key, now()).ok_or(Error::InvalidToken)
    }

    fn check_at(&self, token: &[u8], key: &[u8], now: u64) -> Option<Caller> {
        let token = str::from_utf8(token).ok().filter(|_| !key.is_empty())?;
        let (claims, signature) = token.strip_prefix("Bearer ").unwrap_or(token).rsplit_once('.')?;
        let signature = BASE64.decode(signature).ok()?;
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, key), claims.as_bytes(), &signature).ok()?;
        let mut parts = claims.split('.');
        let user = String::from_utf8(BASE64.decode(parts.next()?).ok()?).ok()?;
        let (epoch, issued): (u64, u64) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);

        let (last_used, swept) = &mut *self.last_used.lock();
        let is_alive = |since: u64| now <= since.saturating_add(self.ttl);
        if !is_alive(*swept) {
            last_used.retain(|_, used| is_alive(*used));
            *swept = now;
        }
        let known = last_used.get(&signature).copied();
        if !is_alive(known.unwrap_or(issued)) {
            return None;
        }
        if known.is_some() || last_used.len() < MAX_REMEMBERED {
            last_used.insert(signature, now);
        }
        Some(Caller { user, epoch, trusted: false })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_canceled_login_keeps_its_turn_until_its_hash_is_done() {
        let tokens = Tokens::new(Duration::ZERO);
        let (finish, finished) = std::sync::mpsc::channel::<()>();
        assert!(tokens.hash(move || finished.recv()).now_or_never().is_none());
        assert_eq!(tokens.hashing.available_permits(), HASHES_AT_ONCE - 1);
        drop(finish);
        assert!(tokens.hashing.acquire_many(HASHES_AT_ONCE as u32).await.is_ok());
    }

    #[test]
    fn a_token_lives_while_it_is_used_and_only_under_its_key() {
        let tokens = Tokens::new(Duration::from_secs(300));
        let token = Tokens::issue_at("a.b", 7, b"key", 1000);
        let user_at = |now| tokens.check_at(token.as_bytes(), b"key", now).map(|caller| (caller.user, caller.epoch));
        assert_eq!(user_at(1301), None);
        assert_eq!(user_at(1300), Some(("a.b".into(), 7)));
        assert!(user_at(1600).is_some() && user_at(1901).is_none());

        assert!(tokens.check_at(token.as_bytes(), b"other", 1000).is_none());
        assert!(tokens.check_at(token.replace(".7.", ".8.").as_bytes(), b"key", 1000).is_none());
        assert!(tokens.check_at(Tokens::issue_at("root", 1, b"", 1000).as_bytes(), b"", 1000).is_none());
    }
}
