//! Checks what clients saw of a store against what etcd's API promises. It knows nothing of how the store is run.
//!
//! Revisions give the order of writes, so no search is needed. The watchers of every key tell what each revision
//! changed. Each revision must then have exactly one cause, each response must be what a model gives at the revision
//! that it names, and no linearizable call may name a revision older than one that anybody had seen when it began.
//!
//! What a [`History`] has to be like:
//! - The store starts empty, at revision 1, and every write to it is in the history.
//! - Unfiltered watchers of every key have, between them, received every revision. So compact only what one has seen.
//! - Each lease is granted under an id of the client's choice, and no id twice.
//! - Ranges use no sort and no filter. Values should be unique, which makes the checks sharper.

mod causes;
mod compactions;
mod history;
mod leases;
mod ledger;
mod model;
mod responses;
mod timeline;
mod watches;

use std::collections::BTreeMap;

pub use history::{Call, Exchange, Hash, History, Outcome, Request, Response};

use crate::compactions::Compactions;
use crate::leases::Leases;
use crate::ledger::Ledger;
use crate::timeline::Timeline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A linearizable call takes effect between its start and its end.
    RealTime,
    /// A response is what the model gives.
    Response,
    /// An acknowledged write is in the store's history.
    Durability,
    /// A revision comes of one write or one lease's end, and a write makes at most one.
    Cause,
    /// Revisions neither skip nor go back, and a key's numbers follow from them.
    Revisions,
    Hashes,
    /// Only what was compacted is refused, and that always.
    Compaction,
    /// A watcher gets its events in order, all of them, once, and by whole revisions.
    Events,
    PrevKv,
    /// Progress is neither ahead of an event nor behind one.
    Progress,
    /// A lease lasts its time, and then its keys go together and for good.
    Lease,
    /// The history is not one that can be checked.
    Unsupported,
}

#[derive(Debug, thiserror::Error)]
#[error("{rule:?}: {detail}")]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

type Verdict<T = ()> = Result<T, Violation>;

macro_rules! ensure {
    ($holds:expr, $rule:ident, $($detail:tt)+) => {
        if !$holds {
            return Err($crate::Violation { rule: $crate::Rule::$rule, detail: format!($($detail)+) });
        }
    };
}
use ensure;

/// What all the checks draw on.
struct Facts<'a> {
    history: &'a History,
    ledger: Ledger,
    timeline: Timeline,
    leases: Leases<'a>,
    compactions: Compactions<'a>,
}

/// Gives the first violation found.
pub fn check(history: &History) -> Result<(), Violation> {
    let watchers = watches::by_watcher(history)?;
    let ledger = Ledger::new(&watchers)?;
    let leases = Leases::new(history, &ledger)?;
    let timeline = Timeline::new(history, leases.sightings());
    let facts = Facts { history, ledger, timeline, leases, compactions: Compactions::new(history) };

    let acknowledged = responses::check(&facts)?;
    facts.leases.check()?;
    causes::check(&facts, &acknowledged)?;
    timeline::check_servers(history)?;
    watchers.iter().try_for_each(|watcher| watcher.check(&facts))?;
    check_hashes(&history.hashes)
}

fn check_hashes(hashes: &[Hash]) -> Verdict {
    let mut known = BTreeMap::new();
    for hash in hashes {
        let first = *known.entry((hash.revision, hash.compacted)).or_insert(hash);
        ensure!(first.hash == hash.hash, Hashes, "{first:?} and {hash:?} differ");
    }
    Ok(())
}
