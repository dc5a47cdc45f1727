//! The part of a client's watch that lies before the cache's history, read from the store's.
//!
//! A replay reads a step at a time, as fast as its client does. Once it has come to a revision that the cache's history
//! covers, it hands over to the cache. The client sees every change once and in order, across that handover.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_api::Error;
use keelson_model::status::{Result, Status};

use crate::cache::{Cause, Event, EventQueue, Filter, Start, Unreadable, Watch};
use crate::store_history::{HistoryPage, HistoryQuery, KeyState, PastChange};
use crate::{Entry, Resource, Revision, StoreError};

/// About how much one step reads.
const STEP_BYTES: usize = 4 << 20;
/// How many keys may be passing through unreadable values at once.
const MAX_SKIPPED_KEYS: usize = 1000;

/// A watch that is being served from the store's history.
pub struct Replay {
    resource: Arc<Resource>,
    filter: Arc<Filter>,
    /// Every change up to this revision has been given.
    revision: Revision,
    /// The keys whose last change was skipped for an unreadable value, each with the state that the client still has.
    skipped: HashMap<Arc<str>, Option<Arc<Entry>>>,
    /// An error that the last step ran into. It is reported once the events before it have been given.
    pending_error: Option<Status>,
}

/// What one step of a replay gives.
pub enum ReplayStep {
    /// The next events, of which there may be none.
    Events(EventQueue),
    /// The replay is over, and this watch on the cache goes on from where it ended.
    CaughtUp(Watch),
}

impl Replay {
    pub(crate) fn new(resource: Arc<Resource>, filter: Arc<Filter>, revision: Revision) -> Self {
        Self { resource, filter, revision, skipped: HashMap::new(), pending_error: None }
    }

    /// The revision up to which every change has been given, for bookmarks.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Takes the next step. After a cancelled call, the replay must not be used again.
    pub async fn next(&mut self) -> Result<ReplayStep> {
        if let Some(error) = self.pending_error.take() {
            return Err(error);
        }
        let resource = &self.resource;
        if let Some(watch) = resource.cache.watch(Arc::clone(&self.filter), Start::After(self.revision))? {
            return Ok(ReplayStep::CaughtUp(watch));
        }

        let query = HistoryQuery {
            keys: self.filter.key_range(&resource.kind),
            after: self.revision,
            until: resource.cache.revision(),
            max_bytes: STEP_BYTES,
        };
        let HistoryPage { mut events, complete_until } = match resource.read_history(&query).await {
            Ok(page) => page,
            Err(StoreError(Error::Compacted)) => return Err(self.expired()),
            Err(error) => return Err(error.into()),
        };
        events.retain(|event| event.kv.as_ref().is_some_and(|stored| self.filter.may_match(&resource.key_of(stored))));
        let changes = resource.decode_changes(&events).await;
        Ok(ReplayStep::Events(self.advance(changes, complete_until)))
    }

    /// Moves past `changes`, and gives what the client is told of them. It stops before one that cannot be told.
    pub(crate) fn advance(&mut self, changes: Vec<PastChange>, complete_until: Revision) -> EventQueue {
        let mut queue = EventQueue::new();
        for change in changes {
            let revision = change.revision;
            match self.event_for(change) {
                Ok(Some(event)) => queue.extend(event.seen_through(&self.filter)),
                Ok(None) => {}
                Err(error) => {
                    // A client resumes after the last revision that it saw, so it must see all of this one or none.
                    queue.retain(|event| event.entry.revision < revision);
                    self.revision = revision.previous();
                    self.pending_error = Some(error);
                    return queue;
                }
            }
        }
        self.revision = complete_until;
        queue
    }

    /// `None` for a value that cannot be decoded and has since been replaced. The key's next change then stands for
    /// both.
    fn event_for(&mut self, change: PastChange) -> Result<Option<Event>> {
        let PastChange { key, revision, old, new } = change;
        let old = match (self.skipped.remove(&key), old) {
            (Some(known_to_client), _) => known_to_client,
            (None, KeyState::Absent) => None,
            (None, KeyState::Object(entry)) => Some(entry),
            (None, KeyState::Compacted) => return Err(self.expired()),
            (None, KeyState::Unreadable(unreadable)) => {
                // What the client has is unknown. Listing again helps it only if the key is readable by now.
                self.require_replaced(&key, &unreadable)?;
                return Err(self.expired());
            }
        };
        match new {
            KeyState::Absent => Ok(Some(Event::new(key, revision, old, None))),
            KeyState::Object(entry) => Ok(Some(Event::new(key, revision, old, Some(entry)))),
            KeyState::Compacted => Err(self.expired()),
            KeyState::Unreadable(unreadable) => {
                self.require_replaced(&key, &unreadable)?;
                if self.skipped.len() == MAX_SKIPPED_KEYS {
                    return Err(self.expired());
                }
                self.skipped.insert(key, old);
                Ok(None)
            }
        }
    }

    /// Fails unless the value can be given up on: it does not decode, and its key has since been deleted or given a
    /// readable value. A failed conversion is never given up on, since the webhook may come back.
    fn require_replaced(&self, key: &str, unreadable: &Unreadable) -> Result<()> {
        if matches!(unreadable.cause, Cause::Conversion(_)) {
            return Err(unreadable.status());
        }
        match self.resource.cache.lookup(key)? {
            // This very value has become readable since it was tried, so no later change will stand for it.
            Some(entry) if entry.revision == Revision::of_key(&unreadable.stored) => Err(unreadable.status()),
            _ => Ok(()),
        }
    }

    fn expired(&self) -> Status {
        self.resource.expired(self.revision)
    }
}
