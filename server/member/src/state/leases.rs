//! The leases, and when each runs out.
//!
//! Grants and renewals go through the log, so every member keeps a deadline for every lease. A new leader goes on from
//! its own deadlines, where etcd's starts them again. A member counts from when it applied the renewal, so its deadline
//! can be late but never early.
//!
//! Deadlines are not replicated. Passing one only makes a leader propose an [`Op::Expire`](crate::Op::Expire), and it
//! is that entry which ends the lease.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keelson_engine::LeaseId;
use keelson_raft::Index;

/// The longest TTL that a lease may have, as in etcd.
pub const MAX_LEASE_SECONDS: i64 = 9_000_000_000;
/// Leases are limited because every checkpoint holds them all. The limit decides what a grant does when it is applied,
/// so all members must agree on it.
const MAX_LEASES: usize = 2_000_000;
/// An expiry that has not been applied after this long is proposed again.
const EXPIRY_RETRY_INTERVAL: Duration = Duration::from_secs(3);

/// The replicated part of a lease. The lease's keys are in the engine's index.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct SavedLease {
    /// The stored form of [`SavedLease::id`].
    #[prost(int64, tag = 1)]
    pub id: i64,
    /// The time that a grant or a renewal gives, in seconds.
    #[prost(int64, tag = 2)]
    pub ttl: i64,
    /// The index of the entry that granted or last renewed the lease. It shows whether an expiry is out of date.
    #[prost(uint64, tag = 3)]
    pub renewed: u64,
}

impl SavedLease {
    /// A lease of `ttl` seconds, which the entry at `renewed` granted or renewed.
    pub fn new(id: LeaseId, ttl: i64, renewed: Index) -> Self {
        Self { id: id.0, ttl, renewed: renewed.0 }
    }

    /// The id by which clients and keys name the lease.
    pub fn id(&self) -> LeaseId {
        LeaseId(self.id)
    }
}

/// All leases, with this member's deadlines for them.
pub(crate) struct Leases {
    /// The time on which deadlines are measured. It stands still while the member knows no leader.
    clock: Duration,
    by_id: BTreeMap<LeaseId, Lease>,
    /// Each lease of `by_id` exactly once, under its `next_check`.
    by_next_check: BTreeSet<(Duration, LeaseId)>,
}

struct Lease {
    saved: SavedLease,
    deadline: Duration,
    /// When a leader next proposes the lease's expiry: at first the deadline, and later after each retry interval.
    next_check: Duration,
}

impl Leases {
    pub fn new(saved: Vec<SavedLease>, clock: Duration) -> Self {
        let mut leases = Self { clock, by_id: BTreeMap::new(), by_next_check: BTreeSet::new() };
        for lease in saved {
            leases.insert(lease);
        }
        leases
    }

    pub fn clock(&self) -> Duration {
        self.clock
    }

    pub fn advance_clock(&mut self, elapsed: Duration) {
        self.clock += elapsed;
    }

    /// All leases, in order of id.
    pub fn iter(&self) -> impl Iterator<Item = SavedLease> {
        self.by_id.values().map(|lease| lease.saved)
    }

    pub fn is_full(&self) -> bool {
        self.by_id.len() >= MAX_LEASES
    }

    pub fn get(&self, id: LeaseId) -> Option<SavedLease> {
        self.by_id.get(&id).map(|lease| lease.saved)
    }

    /// The whole seconds until this member's deadline for the lease, or zero if that has passed.
    pub fn seconds_left(&self, id: LeaseId) -> Option<i64> {
        let lease = self.by_id.get(&id)?;
        Some(lease.deadline.saturating_sub(self.clock).as_secs() as i64)
    }

    /// Adds a lease, or replaces it, and gives it its whole TTL from now.
    pub fn insert(&mut self, saved: SavedLease) {
        let id = saved.id();
        self.remove(id);
        let ttl = Duration::from_secs(saved.ttl.clamp(0, MAX_LEASE_SECONDS) as u64);
        let deadline = self.clock + ttl;
        self.by_id.insert(id, Lease { saved, deadline, next_check: deadline });
        self.by_next_check.insert((deadline, id));
        self.assert_tables_agree();
    }

    /// Removes a lease, and returns it if it existed.
    pub fn remove(&mut self, id: LeaseId) -> Option<SavedLease> {
        let lease = self.by_id.remove(&id)?;
        let was_scheduled = self.by_next_check.remove(&(lease.next_check, id));
        assert!(was_scheduled, "lease {id} was not scheduled for its check at {:?}", lease.next_check);
        Some(lease.saved)
    }

    /// Returns a lease whose expiry should be proposed. It is not returned again for [`EXPIRY_RETRY_INTERVAL`].
    pub fn next_expired(&mut self) -> Option<SavedLease> {
        let &(next_check, id) = self.by_next_check.first()?;
        if next_check > self.clock {
            return None;
        }
        let Some(lease) = self.by_id.get_mut(&id) else {
            panic!("lease {id} is scheduled for a check at {next_check:?}, but does not exist");
        };
        let Lease { saved, deadline, .. } = *lease;
        assert!(
            deadline <= self.clock,
            "lease {id} is expiring at {:?}, before its deadline {deadline:?}",
            self.clock
        );

        lease.next_check = self.clock + EXPIRY_RETRY_INTERVAL;
        self.by_next_check.pop_first();
        self.by_next_check.insert((lease.next_check, id));
        self.assert_tables_agree();
        Some(saved)
    }

    fn assert_tables_agree(&self) {
        let leases = self.by_id.len();
        let checks = self.by_next_check.len();
        assert!(leases == checks, "there are {leases} leases, but {checks} are scheduled for a check");
    }
}
