//! Leases, by which keys such as those of Events expire.
//!
//! A lease for each key would double the writes to the store. So keys that are written at about the same time share
//! one, which is granted for a little longer than they need.

use std::time::Duration;

use keelson_api::pb;
use tokio::time::Instant;

use super::{Result, Storage, retry_while_leaderless};

/// New keys may join a lease for one part in this many of their lifetime, up to `MAX_REUSE_TIME`.
const REUSE_DIVISOR: u32 = 20;
const MAX_REUSE_TIME: Duration = Duration::from_secs(60);
const MAX_KEYS_PER_LEASE: u32 = 1000;

/// A lease of the store. The keys that are attached to it are deleted when it expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseId(pub(super) i64);

/// The lease that new keys join.
pub(super) struct SharedLease {
    id: LeaseId,
    /// The lifetime that it guarantees to a key which joins before `reusable_until`.
    ttl: Duration,
    reusable_until: Instant,
    key_count: u32,
}

impl Storage {
    /// A lease for one more key, which lasts at least `ttl` from now.
    pub(crate) async fn shared_lease(&self, ttl: Duration) -> Result<LeaseId> {
        let now = Instant::now();
        if let Some(lease) = &mut *self.0.lease.lock()
            && lease.ttl == ttl
            && now < lease.reusable_until
            && lease.key_count < MAX_KEYS_PER_LEASE
        {
            lease.key_count += 1;
            return Ok(lease.id);
        }

        let reuse_time = MAX_REUSE_TIME.min(ttl / REUSE_DIVISOR);
        let id = self.grant_lease(ttl + reuse_time).await?;
        *self.0.lease.lock() = Some(SharedLease { id, ttl, reusable_until: now + reuse_time, key_count: 1 });
        Ok(id)
    }

    /// Makes the next key get a new lease, because the store does not know the shared one.
    pub(super) fn forget_shared_lease(&self) {
        *self.0.lease.lock() = None;
    }

    pub(super) async fn grant_lease(&self, ttl: Duration) -> Result<LeaseId> {
        // With no id given, the store chooses one.
        let request = pb::LeaseGrantRequest { ttl: ttl.as_secs_f64().ceil() as i64, id: 0 };
        let response = retry_while_leaderless(|| self.0.store.lease_grant(request)).await?;
        Ok(LeaseId(response.id))
    }
}
