//! One client's watch stream: its watchers, and the responses that wait to be sent to it.
//!
//! Catching up is in [`super::catch_up`], and progress reports are in [`super::progress`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, pb};
use keelson_engine::{Revision, Span, View};

use super::event::{Event, Filter, WatchResponse};
use super::hub::{Hub, Registration};
use super::inbox::{Delivery, Inbox, Update};
use crate::kv::header;
use crate::ranges;

/// The `watch_id` of a response that is about the whole stream, or about a watcher that could not be created.
pub(super) const NO_WATCH_ID: i64 = -1;
/// The `watch_id` with which a client asks the stream to choose one.
const AUTO_WATCH_ID: i64 = 0;
/// Once a response holds this many bytes of events, it ends with the revision that it has reached.
pub(super) const RESPONSE_BYTES: usize = 512 << 10;
const MAX_WATCHERS: usize = 1 << 20;

/// The member's side of one watch stream.
///
/// The driver repeats this:
/// 1. It sends what [`next_response`](Self::next_response) gives, until there is no more.
/// 2. If the stream [`is_behind`](Self::is_behind), it calls [`catch_up`](Self::catch_up).
/// 3. Otherwise it waits for a request to [`handle`](Self::handle), or for [`changed`](Self::changed).
///
/// The driver goes only as fast as the client reads, which bounds the memory that a slow client costs.
pub struct WatchStream {
    pub(super) hub: Arc<Hub>,
    pub(super) inbox: Arc<Inbox>,
    /// By their `watch_id`.
    pub(super) watchers: BTreeMap<i64, Watcher>,
    /// The ids of exactly those watchers that have no registration.
    pub(super) behind: BTreeSet<i64>,
    /// The watcher that last had its turn at catching up.
    pub(super) last_caught_up: i64,
    /// The lowest id that the stream may choose for a new watcher.
    next_auto_id: i64,

    /// The responses to send, in order. An event counts as given to its watcher once it is here.
    pub(super) responses: VecDeque<WatchResponse>,
    /// The newest revision of any event that has been given.
    pub(super) newest_event: Revision,
    /// If the client has asked for a progress report and has not had it, the revision that the report must reach.
    pub(super) requested_progress: Option<Revision>,
    /// The most bytes of events in one response, for a watcher that accepts fragments.
    fragment_bytes: usize,
}

pub(super) struct Watcher {
    pub filter: Arc<Filter>,
    /// The start revision that the client asked for, or zero if it asked for none.
    pub requested_start: Revision,
    /// The watcher has been given every event before this revision, and none from it on. For a live watcher it moves
    /// only with events, so it can be far behind the hub.
    pub next: Revision,
    /// `None` while the watcher is behind.
    pub registration: Option<Arc<Registration>>,
    accepts_fragments: bool,
    /// Whether the client asked for periodic progress reports.
    pub progress_notify: bool,
    /// Whether the watcher has been given an event since the last periodic report was due.
    pub has_recent_event: bool,
}

/// Why a watcher is not created. Its text is the response's `cancel_reason`, which etcd's clients parse.
#[derive(Debug, thiserror::Error)]
enum CreateError {
    #[error("rpc error: code = {:?} desc = {}", .0.code(), .0)]
    NotAllowed(Error),
    #[error("{}", Error::Compacted)]
    NegativeRevision,
    #[error("mvcc: watcher range is empty")]
    EmptyRange,
    #[error("a stream holds at most {MAX_WATCHERS} watchers")]
    TooManyWatchers,
    #[error("mvcc: duplicate watch ID provided on the WatchStream")]
    DuplicateId,
}

impl WatchStream {
    /// A stream with no watchers. For watchers that accept fragments, a response's events take at most
    /// `fragment_bytes`, unless it has only one.
    pub fn new(hub: Arc<Hub>, fragment_bytes: usize) -> Self {
        Self {
            hub,
            inbox: Arc::default(),
            watchers: BTreeMap::new(),
            behind: BTreeSet::new(),
            last_caught_up: 0,
            next_auto_id: 0,
            responses: VecDeque::new(),
            newest_event: Revision::ZERO,
            requested_progress: None,
            fragment_bytes,
        }
    }

    /// Takes a request from the client. `view` must be the newest that is published. For a new watcher, `authorize` is
    /// asked whether the client may read its keys.
    pub fn handle(
        &mut self,
        request: pb::WatchRequest,
        view: &View,
        authorize: impl FnOnce(Span<'_>) -> Result<(), Error>,
    ) {
        let revision = view.revision();
        match request.request_union {
            Some(RequestUnion::CreateRequest(create)) => {
                let mut head = pb::WatchResponse { header: header(revision), created: true, ..Default::default() };
                match self.create_watcher(&create, revision, authorize) {
                    Ok(watch_id) => head.watch_id = watch_id,
                    Err(error) => {
                        head.watch_id = NO_WATCH_ID;
                        head.canceled = true;
                        head.cancel_reason = error.to_string();
                    }
                }
                self.queue_without_events(head);
            }
            Some(RequestUnion::CancelRequest(cancel)) => self.cancel_watcher(cancel.watch_id, revision),
            Some(RequestUnion::ProgressRequest(_)) => self.request_progress(revision),
            None => {}
        }
    }

    /// Returns the new watcher's id. `revision` is the store's.
    fn create_watcher(
        &mut self,
        request: &pb::WatchCreateRequest,
        revision: Revision,
        authorize: impl FnOnce(Span<'_>) -> Result<(), Error>,
    ) -> Result<i64, CreateError> {
        let filter = Arc::new(Filter::new(request));
        authorize(filter.span()).map_err(CreateError::NotAllowed)?;
        let requested_start = Revision(request.start_revision);
        if requested_start < Revision::ZERO {
            return Err(CreateError::NegativeRevision);
        }
        if ranges::is_empty(filter.span()) {
            return Err(CreateError::EmptyRange);
        }
        if self.watchers.len() >= MAX_WATCHERS {
            return Err(CreateError::TooManyWatchers);
        }
        let watch_id = match request.watch_id {
            AUTO_WATCH_ID => self.choose_watch_id(),
            chosen if self.watchers.contains_key(&chosen) => return Err(CreateError::DuplicateId),
            chosen => chosen,
        };

        let next = if requested_start == Revision::ZERO {
            revision.next()
        } else {
            requested_start
        };
        let mut registration = None;
        if next > revision {
            registration = self.hub.register(watch_id, &filter, next, &self.inbox, revision);
        }
        if registration.is_none() {
            self.behind.insert(watch_id);
        }
        // A report that is still owed will speak for this watcher too, and must not send it back before its start.
        if self.requested_progress.is_some() {
            self.request_progress(revision);
        }

        let watcher = Watcher {
            filter,
            requested_start,
            next,
            registration,
            accepts_fragments: request.fragment,
            progress_notify: request.progress_notify,
            has_recent_event: false,
        };
        self.watchers.insert(watch_id, watcher);
        Ok(watch_id)
    }

    fn choose_watch_id(&mut self) -> i64 {
        loop {
            let watch_id = self.next_auto_id;
            self.next_auto_id += 1;
            if !self.watchers.contains_key(&watch_id) {
                return watch_id;
            }
        }
    }

    fn cancel_watcher(&mut self, watch_id: i64, revision: Revision) {
        // The events that the hub has already delivered go out before the cancellation.
        self.drain_inbox();
        if self.remove_watcher(watch_id) {
            let head = pb::WatchResponse { header: header(revision), watch_id, canceled: true, ..Default::default() };
            self.queue_without_events(head);
        }
    }

    /// Returns whether the watcher existed.
    pub(super) fn remove_watcher(&mut self, watch_id: i64) -> bool {
        let Some(watcher) = self.watchers.remove(&watch_id) else { return false };
        let was_behind = self.behind.remove(&watch_id);
        let was_live = watcher.registration.is_some();
        assert!(was_live != was_behind, "watcher {watch_id} was live: {was_live}, and behind: {was_behind}");
        if let Some(registration) = &watcher.registration {
            self.hub.unregister(registration);
        }
        true
    }

    /// Completes when the hub may have something new for this stream.
    pub async fn changed(&self) {
        self.inbox.changed.notified().await;
    }

    /// The next response to send, if there is one. It reads no value, so it never waits for the disk.
    pub fn next_response(&mut self) -> Option<WatchResponse> {
        if self.responses.is_empty() {
            // The stream asks to be woken before it looks at the hub, so that a dispatch in between is not missed.
            if self.requested_progress.is_some() {
                self.hub.wake_after_dispatch(&self.inbox);
            }
            let delivered = self.drain_inbox();
            self.report_requested_progress(delivered);
        }
        self.responses.pop_front()
    }

    /// Whether responses are built and waiting. If none is, `next_response` may still find more in the inbox.
    pub fn has_queued(&self) -> bool {
        !self.responses.is_empty()
    }

    /// Whether some watcher needs [`catch_up`](Self::catch_up) to get its events.
    pub fn is_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    /// Turns the inbox into responses. Returns a revision through which every live watcher has then been given its
    /// events.
    pub(super) fn drain_inbox(&mut self) -> Revision {
        // This is read first. Whatever the hub has delivered by now is then sure to be in what is taken next.
        let delivered = self.hub.delivered();

        // Each watcher's deliveries are joined, so that it gets few responses.
        let mut joined: BTreeMap<i64, JoinedEvents> = BTreeMap::new();
        for Delivery { registration, update } in self.inbox.take() {
            let watch_id = registration.watch_id;
            // A delivery is stale if its watcher has been cancelled, even if the id has been used again since.
            let Some(watcher) = self.watchers.get_mut(&watch_id) else { continue };
            if !watcher.has_registration(&registration) {
                continue;
            }
            match update {
                Update::Events { mut events, through } => {
                    watcher.advance(watch_id, &events, through.next());
                    let joined = joined.entry(watch_id).or_default();
                    joined.events.append(&mut events);
                    joined.through = through;
                }
                Update::FellBehind { next } => {
                    watcher.registration = None;
                    watcher.next = watcher.next.max(next);
                    let was_live = self.behind.insert(watch_id);
                    assert!(was_live, "watcher {watch_id} falls behind at revision {next}, but was behind already");
                }
            }
        }
        for (watch_id, JoinedEvents { events, through }) in joined {
            self.queue_events(watch_id, events, through);
        }
        delivered
    }

    /// Gives a watcher the events of some whole revisions, in as many responses as their size needs.
    pub(super) fn queue_events(&mut self, watch_id: i64, events: Vec<Event>, header_revision: Revision) {
        let Some(last) = events.last() else { return };
        let watcher = self.watchers.get_mut(&watch_id).expect("events are queued only for a watcher that exists");
        watcher.has_recent_event = true;
        self.newest_event = self.newest_event.max(last.revision);

        let head = pb::WatchResponse { header: header(header_revision), watch_id, ..Default::default() };
        let mut response_events = Vec::<Event>::new();
        let mut response_bytes = 0;
        for event in events {
            if let Some(&Event { revision: previous, .. }) = response_events.last() {
                let revision = event.revision;
                assert!(previous <= revision, "watcher {watch_id} is given revision {revision} after {previous}");

                let begins_revision = previous < revision;
                let is_full = begins_revision && response_bytes >= RESPONSE_BYTES;
                let needs_split = watcher.accepts_fragments && response_bytes + event.bytes.len() > self.fragment_bytes;
                if is_full || needs_split {
                    let head = pb::WatchResponse { fragment: !begins_revision, ..head.clone() };
                    self.responses.push_back(WatchResponse { head, events: std::mem::take(&mut response_events) });
                    response_bytes = 0;
                }
            }
            response_bytes += event.bytes.len();
            response_events.push(event);
        }
        self.responses.push_back(WatchResponse { head, events: response_events });
    }

    pub(super) fn queue_without_events(&mut self, head: pb::WatchResponse) {
        self.responses.push_back(WatchResponse { head, events: Vec::new() });
    }
}

impl Drop for WatchStream {
    fn drop(&mut self) {
        for registration in self.watchers.values().filter_map(|watcher| watcher.registration.as_ref()) {
            self.hub.unregister(registration);
        }
    }
}

/// All of one watcher's events that were in the inbox.
#[derive(Default)]
struct JoinedEvents {
    events: Vec<Event>,
    /// The watcher has no other events through this revision.
    through: Revision,
}

impl Watcher {
    fn has_registration(&self, registration: &Arc<Registration>) -> bool {
        self.registration.as_ref().is_some_and(|current| Arc::ptr_eq(current, registration))
    }

    /// Records that the watcher is being given `events`, which are all that it has before revision `next`.
    pub fn advance(&mut self, watch_id: i64, events: &[Event], next: Revision) {
        if let Some(&Event { revision, .. }) = events.first() {
            assert!(revision >= self.next, "watcher {watch_id} is given revision {revision}, but is at {}", self.next);
        }
        self.next = next;
    }
}
