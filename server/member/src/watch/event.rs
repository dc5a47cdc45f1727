//! Which events a watcher wants, and their encoding.
//!
//! Events are kept in wire form. One encoding then serves every watcher, and a response is a mere concatenation.

use std::ops::RangeInclusive;

use bytes::Bytes;
use keelson_api::mvcc::event::EventType;
use keelson_api::pb::watch_create_request::FilterType;
use keelson_api::{mvcc, pb};
use keelson_engine::{Change, Error, Revision, Span, Version, View};
use prost::Message;

use crate::kv::{ResponseSize, key_value};

/// The number of the `events` field in `pb::WatchResponse`.
const EVENTS_FIELD: u32 = 11;
/// No key is empty, so no key sorts before this one.
const LOWEST_KEY: &[u8] = &[0];

/// A `pb::WatchResponse` whose events are already encoded.
#[derive(Default)]
pub struct WatchResponse {
    /// Every field but the events.
    pub head: pb::WatchResponse,
    pub(super) events: Vec<Event>,
}

impl WatchResponse {
    /// Returns the encoded message in pieces, to be sent one after another. The events are shared, not copied.
    pub fn encode(self) -> Vec<Bytes> {
        let head = self.head.encode_to_vec().into();
        let events = self.events.into_iter().map(|event| event.bytes);
        std::iter::once(head).chain(events).collect()
    }

    /// Returns the message itself, for a client in this process. Keys and values are shared, not copied.
    pub fn decode(self) -> pb::WatchResponse {
        let mut response = self.head;
        for event in self.events {
            response.merge(event.bytes).expect("an event that this member encoded can be decoded");
        }
        response
    }
}

/// One change to one key, encoded as an element of a response's `events` field.
#[derive(Clone)]
pub(super) struct Event {
    pub revision: Revision,
    pub bytes: Bytes,
}

/// Whether an event carries the value that its key had before.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PrevKv {
    Include,
    Omit,
}

impl Event {
    /// Encodes a change. `version` is the put or the deletion that the change made.
    pub fn encode(view: &View, change: Change<'_>, version: &Version, prev_kv: PrevKv) -> Result<Self, Error> {
        let read = |version: &Version| view.value(version).map(|value| key_value(version, value));
        // A put that creates its key has no previous value, even if the same revision deleted an earlier life of the
        // key.
        let creates_key = version.version == 1;
        let previous = if prev_kv == PrevKv::Include && !creates_key {
            version_before(view, change)
        } else {
            None
        };
        let event_type = if version.is_deletion() { EventType::Delete } else { EventType::Put };
        let event = mvcc::Event {
            r#type: event_type.into(),
            kv: Some(read(version)?),
            prev_kv: previous.map(read).transpose()?,
        };

        let mut bytes = Vec::with_capacity(prost::encoding::message::encoded_len(EVENTS_FIELD, &event));
        prost::encoding::message::encode(EVENTS_FIELD, &event, &mut bytes);
        Ok(Self { revision: change.revision, bytes: bytes.into() })
    }
}

/// What the changed key held before the change's whole revision.
fn version_before<'a>(view: &'a View, change: Change<'_>) -> Option<&'a Version> {
    view.get(change.key, change.revision.previous())
}

/// Which events a watcher wants, and in which form.
pub(super) struct Filter {
    key: Vec<u8>,
    range_end: Vec<u8>,
    wants_puts: bool,
    wants_deletions: bool,
    pub prev_kv: PrevKv,
}

impl Filter {
    pub fn new(request: &pb::WatchCreateRequest) -> Self {
        let key = if request.key.is_empty() { LOWEST_KEY } else { &request.key };
        Self {
            key: key.to_vec(),
            range_end: request.range_end.to_vec(),
            wants_puts: !request.filters.contains(&FilterType::Noput.into()),
            wants_deletions: !request.filters.contains(&FilterType::Nodelete.into()),
            prev_kv: if request.prev_kv { PrevKv::Include } else { PrevKv::Omit },
        }
    }

    /// The keys that are watched.
    pub fn span(&self) -> Span<'_> {
        Span::new(&self.key, &self.range_end)
    }

    /// Whether the watcher wants this kind of event, a put or a deletion. The key is not looked at.
    pub fn wants_kind_of(&self, version: &Version) -> bool {
        if version.is_deletion() {
            self.wants_deletions
        } else {
            self.wants_puts
        }
    }

    /// An upper bound on the size of the watcher's events in these revisions. No value is read.
    pub fn max_size(&self, view: &View, revisions: RangeInclusive<Revision>) -> ResponseSize {
        let mut size = ResponseSize::default();
        let changes = view.changes(*revisions.start()).take_while(|change| change.revision <= *revisions.end());
        for change in changes.filter(|change| self.span().contains(change.key)) {
            if let Some(version) = view.version_of(change) {
                size.add_key(version.key(), version.value_len());
            }
            if self.prev_kv == PrevKv::Include
                && let Some(previous) = version_before(view, change)
            {
                size.add_key(previous.key(), previous.value_len());
            }
        }
        size
    }
}
