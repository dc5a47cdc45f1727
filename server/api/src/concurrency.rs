//! The keys behind etcd's locks and elections.
//!
//! Each contender for the lock or election `NAME` creates the key `NAME/LEASE` on a lease of its own. The contenders
//! form a queue in the order in which their keys were created, and the first one holds the lock or leads. A contender
//! that waits watches only the key just ahead of its own, so that a release wakes a single waiter.
//!
//! etcd's clients, `keelctl` and the store's Lock and Election services all follow this convention, and so can share a
//! queue. This module builds the keys and the requests. Sending them, and keeping the lease alive, is left to the
//! caller.

use bytes::Bytes;

use crate::pb;
use crate::pb::range_request::{SortOrder, SortTarget};

/// The key of the contender that has this lease. The lease is in hexadecimal with a sign, as Go prints it.
pub fn contender_key(name: &[u8], lease: i64) -> Bytes {
    let sign = if lease < 0 { "-" } else { "" };
    let suffix = format!("/{sign}{:x}", lease.unsigned_abs());
    [name, suffix.as_bytes()].concat().into()
}

/// Reads the contender that holds the lock or leads, if there is any contender.
pub fn first_contender(name: &[u8]) -> pb::RangeRequest {
    pb::RangeRequest { sort_order: SortOrder::Ascend.into(), limit: 1, ..contenders(name) }
}

/// Reads the last `limit` contenders among those that had joined by `revision`, the latest first.
pub fn last_contenders(name: &[u8], revision: i64, limit: i64) -> pb::RangeRequest {
    pb::RangeRequest {
        sort_order: SortOrder::Descend.into(),
        max_create_revision: revision,
        limit,
        ..contenders(name)
    }
}

/// Watches the keys of all contenders, from `start_revision` on.
pub fn watch_contenders(name: &[u8], start_revision: i64) -> pb::WatchCreateRequest {
    let pb::RangeRequest { key, range_end, .. } = contenders(name);
    pb::WatchCreateRequest { key, range_end, start_revision, ..Default::default() }
}

/// Reads every key under `NAME/`, sorted by the revision at which it was created.
fn contenders(name: &[u8]) -> pb::RangeRequest {
    pb::RangeRequest {
        key: [name, b"/"].concat().into(),
        // `0` is the byte after `/`.
        range_end: [name, b"0"].concat().into(),
        sort_target: SortTarget::Create.into(),
        ..Default::default()
    }
}
