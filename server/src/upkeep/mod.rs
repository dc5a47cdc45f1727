//! Slow chores that a member does for itself, through the same requests that an operator would send.

mod compaction;
mod integrity;
mod space;

use std::sync::Arc;

pub(crate) use integrity::check_against_peers;

use crate::net::Tls;
use crate::shared::Shared;

pub(crate) fn start(shared: &Arc<Shared>, peer_tls: &Arc<Tls>, runtime: &tokio::runtime::Handle) {
    if let Some(retention) = shared.settings.auto_compaction {
        runtime.spawn(compaction::run(shared.clone(), retention));
    }
    runtime.spawn(space::run(shared.clone()));
    runtime.spawn(integrity::scrub(shared.clone()));
    runtime.spawn(integrity::compare_hashes(shared.clone(), peer_tls.clone()));
}
