//! Checks what clients saw of a store against what etcd's API promises. It knows nothing of how the store is run.
//!
//! Revisions give the order of writes, so the checker does not have to search for one. The watchers of every key report
//! what each revision changed. Given that:
//! - Each revision must have exactly one cause: a write, or the end of a lease.
//! - Each response must be what a model of etcd gives at the revision that the response names.
//! - A linearizable call must not name a revision older than one that any client had seen when the call began.
//!
//! A [`History`] can be checked only if it meets these conditions:
//! - The store starts empty, at revision 1, and every write to it is in the history.
//! - Unfiltered watchers of every key have, between them, received every revision. So a test may compact only the
//!   revisions that such a watcher has received.
//! - Each lease is granted under an id of the client's choice, and no id is used twice.
//! - Ranges use no sort and no filter.
//!
//! Values should be unique, which makes the checks sharper.

mod causes;
mod changes;
mod compactions;
mod history;
mod leases;
mod model;
mod responses;
mod timeline;
mod watches;

use std::collections::BTreeMap;

use crate::changes::ChangeLog;
use crate::compactions::Compactions;
pub use crate::history::{Call, Exchange, Hash, History, Outcome, Request, Response};
use crate::leases::Leases;
use crate::timeline::Timeline;

/// The revision of an empty store. The first write makes the next one.
const INITIAL_REVISION: i64 = 1;
/// The lease id of a key that has no lease.
const NO_LEASE: i64 = 0;

/// Checks a history against every [`Rule`], and returns the first violation found.
pub fn check(history: &History) -> Result<(), Violation> {
    let watchers = watches::split_by_watcher(history)?;
    let change_log = ChangeLog::new(&watchers)?;
    let leases = Leases::new(history, &change_log)?;
    let timeline = Timeline::new(history, leases.observations());
    let compactions = Compactions::new(history);
    let facts = Facts { history, change_log, timeline, leases, compactions };

    let acknowledged = responses::check(&facts)?;
    facts.leases.check_lease_calls()?;
    causes::check(&facts, &acknowledged)?;
    timeline::check_servers_never_go_back(history)?;
    for watcher in &watchers {
        watcher.check(&facts)?;
    }
    check_hashes(&history.hashes)
}

/// A promise of etcd's API that a history can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A linearizable call takes effect between its start and its end.
    RealTime,
    /// A response is what the model gives.
    Response,
    /// An acknowledged write is in the store's history.
    Durability,
    /// A revision is made by one write or by the end of one lease, and a write makes at most one revision.
    Cause,
    /// Revisions neither skip nor go back, and a key's version and creation revision follow from its changes.
    Revisions,
    /// Members give the same hash for the same revision and the same compacted revision.
    Hashes,
    /// A revision is refused as compacted exactly when it has been compacted.
    Compaction,
    /// A watcher gets all of its events, in order, once, and by whole revisions.
    Events,
    /// An event has the key's previous value if the watcher asked for it, unless that value has been compacted.
    PrevKv,
    /// A progress report is neither ahead of an undelivered event nor behind a delivered one.
    Progress,
    /// A lease lasts for its TTL. Then all its keys are deleted in one revision, and the lease never comes back.
    Lease,
    /// The history does not meet the conditions for being checked.
    Unsupported,
}

/// A place where a history breaks a rule.
#[derive(Debug, thiserror::Error)]
#[error("{rule:?}: {detail}")]
pub struct Violation {
    /// The rule that is broken.
    pub rule: Rule,
    /// The calls, events and revisions that show it, for a person to read.
    pub detail: String,
}

type Result<T = (), E = Violation> = std::result::Result<T, E>;

/// Returns a [`Violation`] of the named rule from the enclosing function.
macro_rules! fail {
    ($rule:ident, $($detail:tt)+) => {
        return Err($crate::Violation { rule: $crate::Rule::$rule, detail: format!($($detail)+) })
    };
}
use fail;

/// Does [`fail!`] unless the condition holds. The detail is formatted only on failure.
macro_rules! ensure {
    ($condition:expr, $rule:ident, $($detail:tt)+) => {
        if !$condition {
            $crate::fail!($rule, $($detail)+);
        }
    };
}
use ensure;

/// The history, and what is derived from it once for all the checks.
struct Facts<'a> {
    history: &'a History,
    change_log: ChangeLog,
    timeline: Timeline,
    leases: Leases<'a>,
    compactions: Compactions<'a>,
}

fn check_hashes(hashes: &[Hash]) -> Result {
    let mut first_hashes = BTreeMap::new();
    for hash in hashes {
        let first = *first_hashes.entry((hash.revision, hash.compacted)).or_insert(hash);
        ensure!(first.hash == hash.hash, Hashes, "{first:?} and {hash:?} differ");
    }
    Ok(())
}
