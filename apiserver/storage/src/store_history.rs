//! Reads a resource's past changes from the store, a bounded amount at a time.
//!
//! Each read opens a watch on the store and closes it again, so a slow client leaves no unread stream on the
//! connection.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use keelson_api::mvcc::event::EventType;
use keelson_api::mvcc::{self, KeyValue};
use keelson_api::pb;
use keelson_api::pb::watch_request::RequestUnion;

use crate::cache::{Event, Unreadable};
use crate::client::with_timeout;
use crate::codec::Age;
use crate::keys::KeyRange;
use crate::reflector::require_open_watch;
use crate::{Entry, Resource, Revision, StoreError};

/// About what a value costs in memory beyond its own bytes.
const VALUE_OVERHEAD_BYTES: usize = 300;
/// A store ignores a progress request while a watch is catching up, so the request is repeated this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(20);
/// The most that is read to extend a cache's history.
const MAX_EXTENSION_BYTES: usize = 16 << 20;

/// Which changes to read: those to `keys` that are later than `after` and no later than `until`.
pub(crate) struct HistoryQuery {
    pub keys: KeyRange,
    pub after: Revision,
    pub until: Revision,
    /// The read ends early, with the revision that takes it past this size.
    pub max_bytes: usize,
}

/// What one read of the store's history gave.
pub(crate) struct HistoryPage {
    pub events: Vec<mvcc::Event>,
    /// `events` has every change that was asked for up to this revision, and none after it.
    pub complete_until: Revision,
}

/// One change to one key, decoded.
pub(crate) struct PastChange {
    pub key: Arc<str>,
    pub revision: Revision,
    pub old: KeyState,
    pub new: KeyState,
}

/// What a key held before or after a change.
pub(crate) enum KeyState {
    Absent,
    Object(Arc<Entry>),
    Unreadable(Arc<Unreadable>),
    /// The key had a value, which the store has dropped.
    Compacted,
}

impl Resource {
    /// Reads at least one whole revision, however large it is, unless the query covers none.
    pub(crate) async fn read_history(&self, query: &HistoryQuery) -> Result<HistoryPage, StoreError> {
        let mut responses = self.storage.watch(self.history_requests(query)).await?;
        let mut events = Vec::new();
        let mut bytes = 0;
        let mut reached = query.after;
        while reached < query.until && (bytes < query.max_bytes || reached == query.after) {
            let response = with_timeout(Box::pin(async { responses.next().await.transpose() })).await?;
            let response = require_open_watch(response)?;
            match response.events.last().map(revision_of_event) {
                // The next fragment may have more of the last revision.
                Some(last) if response.fragment => reached = reached.max(last.previous()),
                Some(last) => reached = last,
                None if response.created => {}
                // A progress report.
                None => reached = reached.max(Revision::of_header(&response.header)),
            }
            let values = response.events.iter().flat_map(|event| event.kv.iter().chain(&event.prev_kv));
            bytes += values.map(|stored| stored.value.len() + VALUE_OVERHEAD_BYTES).sum::<usize>();
            events.extend(response.events);
        }

        let complete_until = reached.min(query.until);
        events.retain(|event| revision_of_event(event) <= complete_until);
        Ok(HistoryPage { events, complete_until })
    }

    /// The request that creates the watch, and after it progress requests without end.
    fn history_requests(&self, query: &HistoryQuery) -> BoxStream<'static, pb::WatchRequest> {
        let create = RequestUnion::CreateRequest(pb::WatchCreateRequest {
            key: self.store_key(&query.keys.start),
            range_end: self.store_end(&query.keys),
            start_revision: query.after.next().get(),
            prev_kv: true,
            fragment: true,
            ..Default::default()
        });
        let progress = RequestUnion::ProgressRequest(pb::WatchProgressRequest {});
        let repeats = stream::repeat(progress.clone()).then(|request| async {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            request
        });
        let requests = stream::iter([create, progress]).chain(repeats);
        requests.map(|request| pb::WatchRequest { request_union: Some(request) }).boxed()
    }

    pub(crate) async fn decode_changes(&self, events: &[mvcc::Event]) -> Vec<PastChange> {
        let old_states = self.decode_states(events.iter().map(|event| event.prev_kv.as_ref()).collect()).await;
        let new_states = self.decode_states(events.iter().map(new_value).collect()).await;
        let mut changes = Vec::with_capacity(events.len());
        for ((event, mut old), new) in events.iter().zip(old_states).zip(new_states) {
            let Some(stored) = &event.kv else { continue };
            let is_creation = event.r#type() == EventType::Put && stored.create_revision == stored.mod_revision;
            if event.prev_kv.is_none() && !is_creation {
                old = KeyState::Compacted;
            }
            changes.push(PastChange { key: self.key_of(stored), revision: Revision::of_key(stored), old, new });
        }
        changes
    }

    /// One state for each of `values`. They are decoded together, so that a conversion webhook is called once.
    async fn decode_states(&self, values: Vec<Option<&KeyValue>>) -> Vec<KeyState> {
        let present: Vec<_> = values.iter().copied().flatten().cloned().collect();
        let mut decoded = self.decode_all(&present, Age::Unknown).await.into_iter();
        let state_of = |value: Option<&KeyValue>| match value.and_then(|_| decoded.next()) {
            None => KeyState::Absent,
            Some(Ok(entry)) => KeyState::Object(entry),
            Some(Err(unreadable)) => KeyState::Unreadable(unreadable),
        };
        values.into_iter().map(state_of).collect()
    }

    /// Makes the cache's history reach back to `revision`, if that takes little. After a restart every client resumes
    /// from just before the cache was filled, and in this way they all share a few reads.
    pub(crate) async fn extend_history(&self, revision: Revision) {
        let mut failed_extension = self.failed_extension.lock().await;
        let start = self.cache.history_start();
        if revision >= start || revision <= *failed_extension || !self.cache.has_room_in_history() {
            return;
        }
        let query = HistoryQuery { keys: KeyRange::ALL, after: revision, until: start, max_bytes: MAX_EXTENSION_BYTES };
        match self.read_cache_events(&query).await {
            Some(events) => self.cache.extend_history(revision..start, events),
            None => *failed_extension = revision,
        }
    }

    /// `None` unless every change can be read and decoded. The watcher's own replay then finds out why not.
    async fn read_cache_events(&self, query: &HistoryQuery) -> Option<Vec<Event>> {
        let page = self.read_history(query).await.ok()?;
        // The cache asserts that its history is in order, and no answer of a store may trip that.
        let is_in_order = page.events.is_sorted_by_key(revision_of_event);
        if page.complete_until < query.until || !is_in_order {
            return None;
        }
        self.decode_changes(&page.events).await.into_iter().map(PastChange::into_cache_event).collect()
    }
}

impl PastChange {
    /// `None` if either state is unknown, since the cache's history has no way to say so.
    fn into_cache_event(self) -> Option<Event> {
        let mut entries = [None, None];
        for (entry, state) in entries.iter_mut().zip([self.old, self.new]) {
            match state {
                KeyState::Absent => {}
                KeyState::Object(object) => *entry = Some(object),
                KeyState::Unreadable(_) | KeyState::Compacted => return None,
            }
        }
        let [old, new] = entries;
        Some(Event::new(self.key, self.revision, old, new))
    }
}

fn revision_of_event(event: &mvcc::Event) -> Revision {
    event.kv.as_ref().map_or(Revision::ZERO, Revision::of_key)
}

/// What the key holds after the event.
fn new_value(event: &mvcc::Event) -> Option<&KeyValue> {
    match event.r#type() {
        EventType::Put => event.kv.as_ref(),
        EventType::Delete => None,
    }
}
