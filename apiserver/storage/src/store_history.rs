//! Reads a resource's past changes from the store, a bounded amount at a time.
//!
//! Each read opens a watch on the store and closes it, so a slow client leaves no unread stream on the connection.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use keelson_api::mvcc::event::EventType;
use keelson_api::mvcc::{self, KeyValue};
use keelson_api::pb;
use keelson_api::pb::watch_request::RequestUnion;

use crate::Revision;
use crate::cache::{Event, Unreadable};
use crate::codec::Age;
use crate::storage::{StoreError, in_time};
use crate::{Entry, Resource, reflector};

/// About what an event costs beyond its values.
const OVERHEAD_BYTES: usize = 300;
/// A store ignores a progress request while a watch is catching up, so it is repeated.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(20);
/// The most that is read to extend a cache's history.
const EXTENSION_BYTES: usize = 16 << 20;

/// Which changes are wanted.
pub(crate) struct Span {
    /// The first key, and the one after the last unless that is the resource's end.
    pub keys: (String, Option<String>),
    pub after: Revision,
    pub until: Revision,
    /// The read ends early, with the revision that takes it past this size.
    pub max_bytes: usize,
}

/// One change to one key.
pub(crate) struct PastChange {
    pub key: Arc<str>,
    pub revision: Revision,
    pub old: State,
    pub new: State,
}

pub(crate) enum State {
    Absent,
    Object(Arc<Entry>),
    Unreadable(Arc<Unreadable>),
    Compacted,
}

impl Resource {
    /// The changes, and the revision up to which they are complete.
    pub(crate) async fn past_changes(&self, span: &Span) -> Result<(Vec<mvcc::Event>, Revision), StoreError> {
        let mut responses = self.storage.watch(self.requests(span)).await?;
        let mut events = Vec::new();
        let mut bytes = 0;
        let mut reached = span.after;
        while reached < span.until && (bytes < span.max_bytes || reached == span.after) {
            let response = in_time(Box::pin(async { responses.next().await.transpose() })).await?;
            let response = reflector::unless_ended(response)?;
            match response.events.last().map(revision_of_event) {
                // The next fragment may have more of the last revision.
                Some(last) if response.fragment => reached = reached.max(last.previous()),
                Some(last) => reached = last,
                None if response.created => {}
                None => reached = reached.max(Revision::of_header(&response.header)),
            }
            let values = response.events.iter().flat_map(|event| event.kv.iter().chain(&event.prev_kv));
            bytes += values.map(|stored| stored.value.len() + OVERHEAD_BYTES).sum::<usize>();
            events.extend(response.events);
        }
        let reached = reached.min(span.until);
        events.retain(|event| revision_of_event(event) <= reached);
        Ok((events, reached))
    }

    fn requests(&self, span: &Span) -> BoxStream<'static, pb::WatchRequest> {
        let (first, end) = &span.keys;
        let create = RequestUnion::CreateRequest(pb::WatchCreateRequest {
            key: self.store_key(first),
            range_end: end.as_ref().map_or_else(|| self.store_end(), |end| self.store_key(end)),
            start_revision: span.after.next().get(),
            prev_kv: true,
            fragment: true,
            ..Default::default()
        });
        let progress = RequestUnion::ProgressRequest(pb::WatchProgressRequest {});
        let repeats = stream::repeat(progress.clone()).then(|request| async {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            request
        });
        let all = stream::iter([create, progress]).chain(repeats);
        all.map(|request| pb::WatchRequest { request_union: Some(request) }).boxed()
    }

    pub(crate) async fn decode_changes(&self, events: &[mvcc::Event]) -> Vec<PastChange> {
        let olds = self.states(events.iter().map(|event| event.prev_kv.as_ref()).collect()).await;
        let news = self.states(events.iter().map(new_value).collect()).await;
        let mut changes = Vec::with_capacity(events.len());
        for ((event, mut old), new) in events.iter().zip(olds).zip(news) {
            let Some(stored) = &event.kv else { continue };
            let is_creation = event.r#type() == EventType::Put && stored.create_revision == stored.mod_revision;
            if event.prev_kv.is_none() && !is_creation {
                old = State::Compacted;
            }
            changes.push(PastChange { key: self.key_of(stored), revision: Revision::of_key(stored), old, new });
        }
        changes
    }

    async fn states(&self, values: Vec<Option<&KeyValue>>) -> Vec<State> {
        let present: Vec<_> = values.iter().copied().flatten().cloned().collect();
        let mut entries = self.entries(&present, Age::Any).await.into_iter();
        let state = |value: Option<&KeyValue>| match value.and_then(|_| entries.next()) {
            None => State::Absent,
            Some(Ok(entry)) => State::Object(entry),
            Some(Err(unreadable)) => State::Unreadable(unreadable),
        };
        values.into_iter().map(state).collect()
    }

    /// Makes the cache's history reach back to `revision`, if that takes little. After a restart every client resumes
    /// from just before the cache was filled, and so they all share a few reads.
    pub(crate) async fn extend_history(&self, revision: Revision) {
        let mut out_of_reach = self.out_of_reach.lock().await;
        let oldest = self.cache.oldest();
        if revision >= oldest || revision <= *out_of_reach || !self.cache.has_room_in_history() {
            return;
        }
        let span = Span { keys: (String::new(), None), after: revision, until: oldest, max_bytes: EXTENSION_BYTES };
        match self.all_events(&span).await {
            Some(events) => self.cache.extend_history(revision..oldest, events),
            None => *out_of_reach = revision,
        }
    }

    /// `None` unless the whole span can be read and decoded. The watcher's own replay then finds out why.
    async fn all_events(&self, span: &Span) -> Option<Vec<Event>> {
        let (events, reached) = self.past_changes(span).await.ok()?;
        if reached < span.until {
            return None;
        }
        let readable = |state| match state {
            State::Absent => Some(None),
            State::Object(entry) => Some(Some(entry)),
            State::Unreadable(_) | State::Compacted => None,
        };
        let event =
            |PastChange { key, revision, old, new }| Some(Event::new(key, revision, readable(old)?, readable(new)?));
        self.decode_changes(&events).await.into_iter().map(event).collect()
    }
}

fn revision_of_event(event: &mvcc::Event) -> Revision {
    event.kv.as_ref().map_or(Revision::ZERO, Revision::of_key)
}

fn new_value(event: &mvcc::Event) -> Option<&KeyValue> {
    if event.r#type() == EventType::Put {
        event.kv.as_ref()
    } else {
        None
    }
}
