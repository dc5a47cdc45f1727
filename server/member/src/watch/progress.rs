//! Progress reports: responses without events, which say that a watcher has had all its events through a revision.
//!
//! A client that reconnects resumes after the last revision reported. So a report must be:
//! - not ahead of an event that is still to come, or the client would miss that event;
//! - not behind an event that has been given, or the client would get it twice;
//! - not before the revision at which the watcher asked to start, or the client would go back in time.
//!
//! A *requested* report speaks for every watcher on the stream. A *periodic* report speaks for one.

use keelson_api::pb;
use keelson_engine::Revision;

use super::event::WatchResponse;
use super::inbox::Inbox;
use super::stream::{NO_WATCH_ID, WatchStream, Watcher};
use crate::kv::header;

impl WatchStream {
    /// Notes that the client is owed a report that reaches at least `revision`. Requests that overlap get one report.
    pub(super) fn request_progress(&mut self, revision: Revision) {
        self.requested_progress = self.requested_progress.max(Some(revision));
    }

    /// Sends the requested report, if one is owed and every watcher has come far enough. `delivered` must be what
    /// `drain_inbox` has just returned.
    pub(super) fn report_requested_progress(&mut self, delivered: Revision) {
        let Some(requested) = self.requested_progress else { return };
        let revision = requested.max(self.newest_event);

        // The request gets no answer if there is no watcher to speak for, or if one starts in the future.
        let has_future_watcher = self.watchers.values().any(|watcher| watcher.requested_start > revision);
        if self.watchers.is_empty() || has_future_watcher {
            self.requested_progress = None;
            return;
        }
        if self.watchers.values().any(|watcher| watcher.complete_through(delivered) < revision) {
            return;
        }

        if cfg!(debug_assertions) {
            for (&watch_id, watcher) in &self.watchers {
                watcher.assert_nothing_outstanding(watch_id, revision, &self.inbox);
            }
        }
        self.requested_progress = None;
        self.responses.push_back(progress_report(NO_WATCH_ID, revision));
    }

    /// Sends a periodic report to each watcher that asked for them and has had no event since the last call. The driver
    /// calls this once in each progress interval.
    pub fn notify_progress(&mut self) {
        let delivered = self.drain_inbox();
        for (&watch_id, watcher) in &mut self.watchers {
            if !watcher.progress_notify {
                continue;
            }
            let had_event = std::mem::take(&mut watcher.has_recent_event);
            let is_live = watcher.registration.is_some();
            let would_go_back = delivered < watcher.requested_start || delivered < watcher.next.previous();
            if had_event || !is_live || would_go_back {
                continue;
            }

            if cfg!(debug_assertions) {
                watcher.assert_nothing_outstanding(watch_id, delivered, &self.inbox);
            }
            self.responses.push_back(progress_report(watch_id, delivered));
        }
    }
}

impl Watcher {
    /// The revision through which the watcher has been given all its events. `delivered` counts only for a live one.
    fn complete_through(&self, delivered: Revision) -> Revision {
        let given = self.next.previous();
        if self.registration.is_some() { given.max(delivered) } else { given }
    }

    /// Asserts that reporting `revision` passes no event that the watcher has yet to be given. It locks and searches
    /// the inbox, which is too slow for a release build.
    fn assert_nothing_outstanding(&self, watch_id: i64, revision: Revision, inbox: &Inbox) {
        let oldest_outstanding = match &self.registration {
            Some(registration) => inbox.lock().oldest_revision_for(registration),
            None => Some(self.next),
        };
        if let Some(oldest) = oldest_outstanding {
            let oldest = oldest.max(self.next);
            assert!(revision < oldest, "watcher {watch_id} is told of revision {revision} before it has had {oldest}");
        }
    }
}

fn progress_report(watch_id: i64, revision: Revision) -> WatchResponse {
    let head = pb::WatchResponse { header: header(revision), watch_id, ..Default::default() };
    WatchResponse { head, events: Vec::new() }
}
