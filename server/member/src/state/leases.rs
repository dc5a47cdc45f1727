//! Leases, and when each runs out.
//!
//! Grants and renewals go through the log, so every member keeps every deadline, and a new leader goes on from its own
//! instead of starting them again. A member counts from when it applied the renewal, so its deadline can be late but
//! never early. Deadlines are local: only an `Expire` entry ends a lease.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keelson_engine::LeaseId;
use keelson_raft::Index;

pub const MAX_LEASE_SECONDS: i64 = 9_000_000_000;
/// Every checkpoint holds them all. Part of what an entry means, so members must agree on it.
const MAX_LEASES: usize = 2_000_000;
/// An expiry that has not been applied by then is proposed again.
const RETRY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct SavedLease {
    #[prost(int64, tag = 1)]
    pub id: i64,
    /// In seconds.
    #[prost(int64, tag = 2)]
    pub ttl: i64,
    /// The index of the entry that granted or last renewed it.
    #[prost(uint64, tag = 3)]
    pub renewed: u64,
}

impl SavedLease {
    /// A lease of `ttl` seconds, which the entry at `renewed` granted or renewed.
    pub fn new(id: LeaseId, ttl: i64, renewed: Index) -> Self {
        Self { id: id.0, ttl, renewed: renewed.0 }
    }

    /// The lease that the record describes.
    pub fn id(&self) -> LeaseId {
        LeaseId(self.id)
    }
}

struct Lease {
    saved: SavedLease,
    deadline: Duration,
    /// When a leader next looks at it.
    due: Duration,
}

pub(crate) struct Leases {
    /// Stands still while there is no leader, since nobody can renew then.
    pub clock: Duration,
    by_id: BTreeMap<LeaseId, Lease>,
    by_due: BTreeSet<(Duration, LeaseId)>,
}

impl Leases {
    pub fn new(saved: Vec<SavedLease>, clock: Duration) -> Self {
        let mut leases = Self { clock, by_id: BTreeMap::new(), by_due: BTreeSet::new() };
        saved.into_iter().for_each(|lease| leases.start(lease));
        leases
    }

    pub fn saved(&self) -> impl Iterator<Item = SavedLease> {
        self.by_id.values().map(|lease| lease.saved)
    }

    pub fn is_full(&self) -> bool {
        self.by_id.len() >= MAX_LEASES
    }

    pub fn get(&self, id: LeaseId) -> Option<SavedLease> {
        self.by_id.get(&id).map(|lease| lease.saved)
    }

    pub fn seconds_left(&self, id: LeaseId) -> Option<i64> {
        self.by_id.get(&id).map(|lease| lease.deadline.saturating_sub(self.clock).as_secs() as i64)
    }

    /// Grants or renews.
    pub fn start(&mut self, saved: SavedLease) {
        self.remove(saved.id());
        let deadline = self.clock + Duration::from_secs(saved.ttl.clamp(0, MAX_LEASE_SECONDS) as u64);
        self.by_id.insert(saved.id(), Lease { saved, deadline, due: deadline });
        self.by_due.insert((deadline, saved.id()));
    }

    pub fn remove(&mut self, id: LeaseId) {
        if let Some(lease) = self.by_id.remove(&id) {
            self.by_due.remove(&(lease.due, id));
        }
    }

    /// A lease that has run out, and whose expiry was not proposed just now.
    pub fn next_expired(&mut self) -> Option<SavedLease> {
        self.by_due.first().filter(|(due, _)| *due <= self.clock)?;
        let (_, id) = self.by_due.pop_first()?;
        let lease = self.by_id.get_mut(&id)?;
        lease.due = self.clock + RETRY;
        self.by_due.insert((lease.due, id));
        Some(lease.saved)
    }
}
