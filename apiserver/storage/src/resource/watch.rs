//! The start of a client's watch: from the cache if its history reaches back far enough, and otherwise from the store.

use std::sync::Arc;

use http::StatusCode;
use keelson_model::status::{Result, Status};

use crate::cache::{Filter, Start, Watch};
use crate::{Replay, Resource, Revision};

/// Where a watch gets its events.
pub enum WatchSource {
    /// From the watch cache, for as long as the watch lasts.
    Cache(Watch),
    /// From the store's history, until the watch has caught up with the cache's.
    Store(Box<Replay>),
}

impl Resource {
    /// Begins a client's watch. The cache must be [`Self::ready`].
    pub async fn watch(self: &Arc<Self>, filter: Filter, start: Start) -> Result<WatchSource> {
        let filter = Arc::new(filter);
        if self.shows_snapshot {
            return self.watch_snapshot(filter, start).map(WatchSource::Cache);
        }
        if let Some(watch) = self.cache.watch(Arc::clone(&filter), start)? {
            return Ok(WatchSource::Cache(watch));
        }

        let Start::After(revision) = start else { unreachable!("the history reaches back to the present") };
        let definition_has_changed = self.versions.as_ref().is_some_and(|versions| revision < versions.changed_at);
        // A replay needs progress reports, since nothing else tells that the store has no more events to send.
        if definition_has_changed || !self.storage.trusts_progress() {
            return Err(self.expired(revision));
        }
        Box::pin(self.extend_history(revision)).await;
        Ok(WatchSource::Store(Box::new(Replay::new(Arc::clone(self), filter, revision))))
    }

    /// A watch on a server that shows a snapshot, which has no changes before its revision or after.
    fn watch_snapshot(&self, filter: Arc<Filter>, start: Start) -> Result<Watch> {
        let watch = self.cache.watch(filter, Start::ReadableState)?;
        let mut watch = watch.expect("the history reaches back to the present");
        if let Start::After(revision) = start {
            if revision < self.cache.history_start() {
                return Err(self.expired(revision));
            }
            // The client has the objects already.
            watch.ready().clear();
        }
        Ok(watch)
    }

    /// The error that tells a client to list again, because it cannot be given the changes after `revision`.
    pub(crate) fn expired(&self, revision: Revision) -> Status {
        let oldest = self.cache.history_start();
        Status::new(StatusCode::GONE, format!("too old resource version: {revision} ({oldest})"))
    }
}
