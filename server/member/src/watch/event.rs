//! Events in wire form, so that one encoding serves every watcher and a response is only a concatenation.

use std::ops::RangeInclusive;

use bytes::Bytes;
use keelson_api::mvcc::event::EventType;
use keelson_api::pb::watch_create_request::FilterType;
use keelson_api::{mvcc, pb};
use keelson_engine::{Change, Error, Revision, Span, Version, View};
use prost::Message;

use crate::kv::{ResponseSize, key_value};

/// The field of a `WatchResponse` that holds its events.
const EVENTS_FIELD: u32 = 11;

#[derive(Clone)]
pub(super) struct Event {
    pub revision: Revision,
    pub bytes: Bytes,
}

/// Which events a watcher wants, and in which form.
pub(super) struct Interest {
    key: Vec<u8>,
    range_end: Vec<u8>,
    puts: bool,
    deletions: bool,
    pub prev_kv: bool,
}

impl Interest {
    pub fn new(request: &pb::WatchCreateRequest) -> Self {
        let lets = |filter: FilterType| !request.filters.contains(&filter.into());
        Self {
            // No key is empty, so that stands for the lowest.
            key: if request.key.is_empty() { vec![0] } else { request.key.to_vec() },
            range_end: request.range_end.to_vec(),
            puts: lets(FilterType::Noput),
            deletions: lets(FilterType::Nodelete),
            prev_kv: request.prev_kv,
        }
    }

    pub fn span(&self) -> Span<'_> {
        Span::new(&self.key, &self.range_end)
    }

    pub fn wants(&self, outcome: &Version) -> bool {
        if outcome.is_deletion() { self.deletions } else { self.puts }
    }

    /// How large the events of these revisions are, at most.
    pub fn size_of(&self, view: &View, revisions: RangeInclusive<Revision>) -> ResponseSize {
        let mut size = ResponseSize::default();
        for change in view.changes(*revisions.start()).take_while(|change| change.revision <= *revisions.end()) {
            if !self.span().contains(change.key) {
                continue;
            }
            let previous = if self.prev_kv {
                view.get(change.key, change.revision.previous())
            } else {
                None
            };
            for version in view.version_of(change).into_iter().chain(previous) {
                size.add_key(version.key(), version.value_len());
            }
        }
        size
    }
}

/// The previous value is what the key held before the whole revision.
pub(super) fn encode(view: &View, change: Change<'_>, outcome: &Version, prev_kv: bool) -> Result<Event, Error> {
    let read = |version: &Version| view.value(version).map(|value| key_value(version, value));
    // A key's first put has none, even if the same revision deleted an earlier life of that key.
    let previous = (prev_kv && outcome.version != 1)
        .then(|| view.get(change.key, change.revision.previous()))
        .flatten();
    let event = mvcc::Event {
        r#type: if outcome.is_deletion() { EventType::Delete } else { EventType::Put }.into(),
        kv: Some(read(outcome)?),
        prev_kv: previous.map(read).transpose()?,
    };
    let mut bytes = Vec::with_capacity(prost::encoding::message::encoded_len(EVENTS_FIELD, &event));
    prost::encoding::message::encode(EVENTS_FIELD, &event, &mut bytes);
    Ok(Event { revision: change.revision, bytes: bytes.into() })
}

/// A `pb::WatchResponse` whose events are encoded already.
#[derive(Default)]
pub struct WatchResponse {
    /// All but the events.
    pub head: pb::WatchResponse,
    pub(super) events: Vec<Event>,
}

impl WatchResponse {
    /// The message is these pieces in a row. The events are shared, not copied.
    pub fn encode(self) -> Vec<Bytes> {
        let events = self.events.into_iter().map(|event| event.bytes);
        std::iter::once(self.head.encode_to_vec().into()).chain(events).collect()
    }

    /// The values are shared, not copied.
    pub fn decode(self) -> pb::WatchResponse {
        let mut response = self.head;
        for event in self.events {
            response.merge(event.bytes).expect("an event that we encoded decodes");
        }
        response
    }
}
