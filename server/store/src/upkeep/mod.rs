//! Slow chores that a member does for itself, through the same requests that an operator would send.

mod compaction;
mod divergence;
mod scrub;
mod space;

use std::sync::Arc;

pub(crate) use divergence::{check_against_peers, refuse_marked};

use crate::net::Tls;
use crate::shared::Shared;

pub(crate) fn start(shared: &Arc<Shared>, peer_tls: &Arc<Tls>, runtime: &tokio::runtime::Handle) {
    if let Some(retention) = shared.settings.auto_compaction {
        runtime.spawn(compaction::run(shared.clone(), retention));
    }
    runtime.spawn(space::run(shared.clone()));
    runtime.spawn(scrub::run(shared.clone()));
    runtime.spawn(divergence::run(shared.clone(), peer_tls.clone()));
}
