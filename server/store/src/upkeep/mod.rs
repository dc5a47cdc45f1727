//! Periodic work that a member does for itself, mostly through the same requests that an operator would send.
//!
//! Each kind of work is a task that runs until the member stops. Anything slow in it runs on the blocking pool, since
//! the tasks share a thread with the peer transport.

mod compaction;
mod divergence;
mod scrub;
mod space;

use std::sync::Arc;

pub(crate) use self::divergence::{check_against_peers, refuse_diverged_directory};
pub(crate) use self::space::nearly_full_bytes;
use crate::net::Tls;
use crate::shared::Shared;

/// Spawns the tasks on `runtime`. They end with it.
pub(crate) fn start(shared: &Arc<Shared>, peer_tls: &Arc<Tls>, runtime: &tokio::runtime::Handle) {
    if let Some(retention) = shared.settings.auto_compaction {
        runtime.spawn(compaction::run(shared.clone(), retention));
    }
    runtime.spawn(space::run(shared.clone()));
    runtime.spawn(scrub::run(shared.clone()));
    runtime.spawn(divergence::run(shared.clone(), peer_tls.clone()));
}
