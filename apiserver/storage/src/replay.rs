//! The part of a watch that lies before the cache's history, read from the store's.
//!
//! It goes in rounds, as fast as the client reads. Once the cache's history reaches back far enough, the cache takes over.

use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use keelson_api::Error;
use keelson_model::status::{Result, Status};

use crate::Revision;
use crate::cache::{Cause, Event, EventQueue, Filter, Start, Unreadable, Watch};
use crate::store_history::{PastChange, Span, State};
use crate::{Entry, Resource};

const ROUND_BYTES: usize = 4 << 20;
/// How many keys may be passing through unreadable values at once.
const MAX_SKIPPED_KEYS: usize = 1000;

pub struct Replay {
    resource: Arc<Resource>,
    filter: Arc<Filter>,
    /// Every change up to this revision has been given.
    revision: Revision,
    /// For each key whose latest value was unreadable and has since been replaced: the state that the client has.
    skipped: HashMap<Arc<str>, Option<Arc<Entry>>>,
    /// Met in the last round, and reported once the events before it have been given.
    failure: Option<Status>,
}

pub enum ReplayStep {
    /// There may be none.
    Events(EventQueue),
    CaughtUp(Watch),
}

impl Replay {
    pub(crate) fn new(resource: Arc<Resource>, filter: Arc<Filter>, revision: Revision) -> Self {
        Self { resource, filter, revision, skipped: HashMap::new(), failure: None }
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Not safe to cancel and call again.
    pub async fn next(&mut self) -> Result<ReplayStep> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let cache = &self.resource.cache;
        if let Some(watch) = cache.watch(Arc::clone(&self.filter), Start::After(self.revision))? {
            return Ok(ReplayStep::CaughtUp(watch));
        }
        let keys = self.filter.range(&self.resource.kind);
        let span = Span { keys, after: self.revision, until: cache.revision(), max_bytes: ROUND_BYTES };
        let (mut events, reached) = self.resource.past_changes(&span).await.map_err(|failure| match failure.0 {
            Error::Compacted => self.expired(),
            _ => failure.into(),
        })?;
        events.retain(|event| event.kv.as_ref().is_some_and(|kv| self.filter.may_match(&self.resource.key_of(kv))));
        let changes = self.resource.decode_changes(&events).await;
        Ok(ReplayStep::Events(self.interpret(changes, reached)))
    }

    /// What the client is told of `changes`, as far as it can be told.
    pub(crate) fn interpret(&mut self, changes: Vec<PastChange>, reached: Revision) -> EventQueue {
        let mut queue = EventQueue::new();
        for change in changes {
            let revision = change.revision;
            match self.event(change) {
                Ok(event) => queue.extend(event.and_then(|event| event.seen_through(&self.filter))),
                Err(failure) => {
                    // A client resumes after the last revision that it saw, so it must see all of this one or none.
                    queue.retain(|event| event.entry.revision < revision);
                    self.revision = revision.previous();
                    self.failure = Some(failure);
                    return queue;
                }
            }
        }
        self.revision = reached;
        queue
    }

    /// `None` for a value that cannot be decoded and has since been replaced. The next change then stands for both.
    fn event(&mut self, PastChange { key, revision, old, new }: PastChange) -> Result<Option<Event>> {
        let old = match (self.skipped.remove(&key), old) {
            (Some(known), _) => known,
            (None, State::Absent) => None,
            (None, State::Object(entry)) => Some(entry),
            (None, State::Compacted) => return Err(self.expired()),
            (None, State::Unreadable(unreadable)) => {
                self.check_replaced(&key, &unreadable)?;
                return Err(self.expired());
            }
        };
        match new {
            State::Absent => Ok(Some(Event::new(key, revision, old, None))),
            State::Object(entry) => Ok(Some(Event::new(key, revision, old, Some(entry)))),
            State::Compacted => Err(self.expired()),
            State::Unreadable(unreadable) => {
                self.check_replaced(&key, &unreadable)?;
                if self.skipped.len() == MAX_SKIPPED_KEYS {
                    return Err(self.expired());
                }
                self.skipped.insert(key, old);
                Ok(None)
            }
        }
    }

    /// Fails unless the value is one to give up on: it does not decode, and its key now holds a readable one or is gone.
    fn check_replaced(&self, key: &str, unreadable: &Unreadable) -> Result<()> {
        match unreadable.cause {
            Cause::Decoding(_) => match self.resource.cache.lookup(key)? {
                // The very value has become readable since it was tried, so no later change will stand for it.
                Some(entry) if entry.revision == Revision::of_key(&unreadable.stored) => Err(unreadable.status()),
                _ => Ok(()),
            },
            Cause::Conversion(_) => Err(unreadable.status()),
        }
    }

    fn expired(&self) -> Status {
        expired(&self.resource, self.revision)
    }
}

/// Tells a client that cannot be given the changes after `revision` to list again.
pub(crate) fn expired(resource: &Resource, revision: Revision) -> Status {
    Status::new(StatusCode::GONE, format!("too old resource version: {revision} ({})", resource.cache.oldest()))
}
