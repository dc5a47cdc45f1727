//! Reads history for the watchers that are behind, until they can go live.
//!
//! The work is done in bounded turns, and the watchers of a stream take turns in order of id. So one watcher that is
//! far behind neither holds up the others nor takes much memory.

use std::ops::Bound::{Excluded, Unbounded};

use keelson_api::pb;
use keelson_engine::{Error, Revision, View};

use super::event::{Event, PrevKv};
use super::stream::{RESPONSE_BYTES, WatchStream, Watcher};
use crate::kv::{ResponseSize, header};

/// One call of [`WatchStream::catch_up`] looks at about this many changes.
const CHANGES_PER_CALL: usize = 16 << 10;

/// The result of reading history for one turn of one watcher.
enum History {
    /// All of the watcher's events before revision `next`.
    Read { events: Vec<Event>, next: Revision },
    /// The turn needs more memory than the caller allows.
    TooLarge(ResponseSize),
}

impl WatchStream {
    /// Reads a bounded stretch of history for the watchers that are behind. It may wait for the disk.
    pub fn catch_up(&mut self, view: &View) -> Result<(), Error> {
        self.catch_up_within(view, usize::MAX)?;
        Ok(())
    }

    /// Does the same as [`catch_up`](Self::catch_up), but stops before a turn whose events would take over `max_bytes`,
    /// and returns the size of that turn. The next call begins with the same turn.
    pub fn catch_up_within(&mut self, view: &View, max_bytes: usize) -> Result<Option<ResponseSize>, Error> {
        let mut budget = CHANGES_PER_CALL;
        while budget > 0 && self.responses.is_empty() {
            let Some(watch_id) = self.next_to_catch_up() else { break };
            // A turn costs something even if it finds no change.
            budget -= 1;
            if let Some(size) = self.take_turn(watch_id, view, &mut budget, max_bytes)? {
                return Ok(Some(size));
            }
            self.last_caught_up = watch_id;

            // If the watcher has read all of this view and is still behind, a dispatch has passed the view. It takes a
            // newer view to go on.
            if self.behind.contains(&watch_id) && self.watchers[&watch_id].next > view.revision() {
                break;
            }
        }
        Ok(None)
    }

    fn next_to_catch_up(&self) -> Option<i64> {
        let mut later = self.behind.range((Excluded(self.last_caught_up), Unbounded));
        later.next().or(self.behind.first()).copied()
    }

    /// Gives one watcher its turn. Returns the turn's size instead if that is over `max_bytes`.
    fn take_turn(
        &mut self,
        watch_id: i64,
        view: &View,
        budget: &mut usize,
        max_bytes: usize,
    ) -> Result<Option<ResponseSize>, Error> {
        let watcher = self.watchers.get_mut(&watch_id).expect("a watcher that is behind exists");
        assert!(watcher.registration.is_none(), "watcher {watch_id} is catching up although it is live");
        if watcher.next < view.compacted() {
            self.cancel_as_compacted(watch_id, view);
            return Ok(None);
        }

        let (events, next) = match read_history(watcher, view, budget, max_bytes)? {
            History::Read { events, next } => (events, next),
            History::TooLarge(size) => return Ok(Some(size)),
        };
        watcher.advance(watch_id, &events, next);

        let has_read_whole_view = watcher.next > view.revision();
        if has_read_whole_view {
            watcher.registration =
                self.hub.register(watch_id, &watcher.filter, watcher.next, &self.inbox, view.revision());
            if watcher.registration.is_some() {
                self.behind.remove(&watch_id);
            }
        }
        self.queue_events(watch_id, events, view.revision());
        Ok(None)
    }

    fn cancel_as_compacted(&mut self, watch_id: i64, view: &View) {
        self.remove_watcher(watch_id);
        self.queue_without_events(pb::WatchResponse {
            header: header(view.revision()),
            watch_id,
            canceled: true,
            compact_revision: view.compacted().0,
            ..Default::default()
        });
    }
}

/// Reads a watcher's events from its next revision on, until a response is full or the budget of changes is spent. It
/// always reads whole revisions, and at least one.
fn read_history(watcher: &Watcher, view: &View, budget: &mut usize, max_bytes: usize) -> Result<History, Error> {
    let filter = &watcher.filter;
    let mut events = Vec::new();
    let mut total_bytes = 0;
    let mut current_revision = watcher.next;
    for change in view.changes(watcher.next) {
        let begins_revision = change.revision > current_revision;
        if begins_revision && (total_bytes >= RESPONSE_BYTES || *budget == 0) {
            return Ok(History::Read { events, next: change.revision });
        }
        current_revision = change.revision;
        *budget = budget.saturating_sub(1);

        if !filter.span().contains(change.key) {
            continue;
        }
        let Some(version) = view.version_of(change) else { continue };
        if !filter.wants_kind_of(version) {
            continue;
        }

        // What came before the compacted revision counts as gone, whether or not this member has swept it yet.
        let prev_kv = if change.revision > view.compacted() {
            filter.prev_kv
        } else {
            PrevKv::Omit
        };
        let event = Event::encode(view, change, version, prev_kv)?;
        total_bytes += event.bytes.len();
        if total_bytes > max_bytes {
            return Ok(History::TooLarge(filter.max_size(view, watcher.next..=change.revision)));
        }
        events.push(event);
    }
    Ok(History::Read { events, next: watcher.next.max(view.revision().next()) })
}
