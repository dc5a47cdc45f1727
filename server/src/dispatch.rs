//! The thread that hands each published state's changes to the watchers.

use std::sync::Arc;

use crossbeam_channel::Receiver;
use keelson_member::Published;

use crate::shared::Shared;

/// States waiting to be dispatched. Any more are skipped, and the next dispatch covers their changes.
pub(crate) const DISPATCH_BACKLOG: usize = 16;

pub(crate) enum Dispatch {
    Of(Arc<Published>),
    Newest,
    Stop,
}

pub(crate) fn dispatch(shared: &Shared, queue: &Receiver<Dispatch>) {
    while let Ok(first) = queue.recv() {
        let mut states: Vec<Arc<Published>> = Vec::new();
        for order in std::iter::once(first).chain(queue.try_iter().take(DISPATCH_BACKLOG)) {
            match order {
                Dispatch::Of(state) => states.push(state),
                Dispatch::Newest => {}
                Dispatch::Stop => return,
            }
        }
        states.push(shared.state());
        // The newest state covers the others, unless a compaction has taken some of their changes since.
        states.dedup_by(|newer, kept| {
            let covers = newer.view.intact_after() == kept.view.intact_after();
            if covers {
                std::mem::swap(newer, kept);
            }
            covers
        });
        if let Err(error) = states.iter().try_for_each(|state| shared.hub.dispatch(&state.view)) {
            shared.fail(error);
        }
    }
}
