//! One client's watch stream: its watchers, and the responses that it is owed, in order.
//!
//! The driver calls `next_response` until there is none, then `catch_up` while `is_behind`, and otherwise waits for a
//! request or for `changed`. It does so only as fast as the client reads, which bounds what a slow client costs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, pb};
use keelson_engine::{self as engine, Revision, Span, View};

use super::event::{self, Event, Interest, WatchResponse};
use super::hub::{Delivery, Hub, Inbox, Live, News};
use crate::kv::{ResponseSize, header};

/// The id of a response that is about the whole stream, or about no watcher.
const NO_WATCHER: i64 = -1;
/// A response is closed at the first end of a revision past this size.
const RESPONSE_BYTES: usize = 512 << 10;
/// One step of catching up looks at about this many changes.
const CHANGES_PER_STEP: usize = 16 << 10;
const MAX_WATCHERS: usize = 1 << 20;

struct Watcher {
    interest: Arc<Interest>,
    /// As asked for. Progress below it would send a client that resumes back in time.
    start: Revision,
    next: Revision,
    live: Option<Arc<Live>>,
    fragment: bool,
    progress_notify: bool,
    /// Whether it has had no event since the last periodic report.
    quiet: bool,
}

pub struct WatchStream {
    hub: Arc<Hub>,
    inbox: Arc<Inbox>,
    fragment_bytes: usize,
    watchers: BTreeMap<i64, Watcher>,
    /// Those that are behind take turns.
    behind: BTreeSet<i64>,
    last_turn: i64,
    next_id: i64,
    /// The newest revision of any event given out. A report below it would make a resuming client get events twice.
    newest_given: Revision,
    /// The revision that a requested report has to reach.
    progress_owed: Option<Revision>,
    out: VecDeque<WatchResponse>,
}

impl WatchStream {
    pub fn new(hub: Arc<Hub>, fragment_bytes: usize) -> Self {
        let (inbox, watchers, behind, out) = Default::default();
        Self {
            hub,
            inbox,
            fragment_bytes,
            watchers,
            behind,
            last_turn: 0,
            next_id: 0,
            newest_given: Revision::ZERO,
            progress_owed: None,
            out,
        }
    }

    /// `view` is the newest published. `allow` says whether the client may read a span.
    pub fn handle(
        &mut self,
        request: pb::WatchRequest,
        view: &View,
        allow: impl FnOnce(Span<'_>) -> Result<(), Error>,
    ) {
        let revision = view.revision();
        match request.request_union {
            Some(RequestUnion::CreateRequest(create)) => {
                let mut head = pb::WatchResponse { header: header(revision), created: true, ..Default::default() };
                match self.create(&create, revision, allow) {
                    Ok(id) => head.watch_id = id,
                    Err(reason) => (head.watch_id, head.canceled, head.cancel_reason) = (NO_WATCHER, true, reason),
                }
                self.say(head);
            }
            Some(RequestUnion::CancelRequest(pb::WatchCancelRequest { watch_id })) => {
                self.collect();
                if let Some(watcher) = self.watchers.remove(&watch_id) {
                    watcher.live.inspect(|live| self.hub.leave(live));
                    self.behind.remove(&watch_id);
                    self.say(pb::WatchResponse {
                        header: header(revision),
                        watch_id,
                        canceled: true,
                        ..Default::default()
                    });
                }
            }
            Some(RequestUnion::ProgressRequest(_)) => self.progress_owed = self.progress_owed.max(Some(revision)),
            None => {}
        }
    }

    /// Gives the new watcher's id, or the reason for refusing, in the form that etcd's clients parse.
    fn create(
        &mut self,
        request: &pb::WatchCreateRequest,
        revision: Revision,
        allow: impl FnOnce(Span<'_>) -> Result<(), Error>,
    ) -> Result<i64, String> {
        let interest = Arc::new(Interest::new(request));
        allow(interest.span()).map_err(|error| format!("rpc error: code = {:?} desc = {error}", error.code()))?;
        if request.start_revision < 0 {
            return Err(Error::Compacted.to_string());
        }
        if !interest.span().contains(interest.span().start()) {
            return Err("mvcc: watcher range is empty".into());
        }
        if self.watchers.len() >= MAX_WATCHERS {
            return Err(format!("a stream holds at most {MAX_WATCHERS} watchers"));
        }
        let id = match request.watch_id {
            0 => loop {
                self.next_id += 1;
                if !self.watchers.contains_key(&(self.next_id - 1)) {
                    break self.next_id - 1;
                }
            },
            id if self.watchers.contains_key(&id) => {
                return Err("mvcc: duplicate watch ID provided on the WatchStream".into());
            }
            id => id,
        };
        let start = Revision(request.start_revision);
        let fragment = request.fragment;
        let progress_notify = request.progress_notify;
        let next = if start == Revision::ZERO { revision.next() } else { start };
        let live = (next > revision).then(|| self.hub.join(id, &interest, next, &self.inbox, revision)).flatten();
        if live.is_none() {
            self.behind.insert(id);
        }
        // A report that is still owed will speak for this watcher too, and must not send it back before its start.
        self.progress_owed = self.progress_owed.map(|owed| owed.max(revision));
        self.watchers
            .insert(id, Watcher { interest, start, next, live, fragment, progress_notify, quiet: true });
        Ok(id)
    }

    /// Completes when the hub may have something for this stream.
    pub async fn changed(&self) {
        self.inbox.changed.notified().await;
    }

    pub fn next_response(&mut self) -> Option<WatchResponse> {
        if self.out.is_empty() {
            if self.progress_owed.is_some() {
                // Before looking, so that a dispatch in between is not missed.
                self.hub.wake_after_dispatch(&self.inbox);
            }
            let delivered = self.collect();
            self.report_progress(delivered);
        }
        self.out.pop_front()
    }

    /// Turns the inbox into responses. Returns a revision that every live watcher has then been given whole.
    fn collect(&mut self) -> Revision {
        let delivered = self.hub.delivered();
        let mut gathered: BTreeMap<i64, (Vec<Event>, Revision)> = BTreeMap::new();
        for Delivery { watcher: live, news } in self.inbox.take() {
            let is_current = |watcher: &&mut Watcher| watcher.live.as_ref().is_some_and(|own| Arc::ptr_eq(own, &live));
            let Some(watcher) = self.watchers.get_mut(&live.id).filter(is_current) else {
                continue;
            };
            match news {
                News::Events { mut events, through } => {
                    let (all, revision) = gathered.entry(live.id).or_default();
                    all.append(&mut events);
                    (*revision, watcher.next) = (through, through.next());
                }
                News::Behind(from) => {
                    (watcher.live, watcher.next) = (None, watcher.next.max(from));
                    self.behind.insert(live.id);
                }
            }
        }
        gathered.into_iter().for_each(|(id, (events, revision))| self.give(id, events, revision));
        delivered
    }

    /// Queues whole revisions, under the header's `revision`.
    fn give(&mut self, watch_id: i64, events: Vec<Event>, revision: Revision) {
        let Some((watcher, last)) = self.watchers.get_mut(&watch_id).zip(events.last()) else {
            return;
        };
        (watcher.quiet, self.newest_given) = (false, self.newest_given.max(last.revision));
        let head = pb::WatchResponse { header: header(revision), watch_id, ..Default::default() };
        let mut piece = Vec::<Event>::new();
        let mut bytes = 0;
        for event in events {
            if let Some(previous) = piece.last() {
                let ends_revision = previous.revision < event.revision;
                let too_large = watcher.fragment && bytes + event.bytes.len() > self.fragment_bytes;
                if too_large || (ends_revision && bytes >= RESPONSE_BYTES) {
                    let head = pb::WatchResponse { fragment: !ends_revision, ..head.clone() };
                    self.out.push_back(WatchResponse { head, events: std::mem::take(&mut piece) });
                    bytes = 0;
                }
            }
            bytes += event.bytes.len();
            piece.push(event);
        }
        self.out.push_back(WatchResponse { head, events: piece });
    }

    pub fn has_queued(&self) -> bool {
        !self.out.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    /// Reads a bounded stretch of history for the watchers that are behind. It may wait for the disk.
    pub fn catch_up(&mut self, view: &View) -> Result<(), engine::Error> {
        self.catch_up_within(view, usize::MAX).map(drop)
    }

    /// The same, but it stops short of a watcher's step that is over `max_bytes`, and gives that step's size. The next
    /// call begins with that step.
    pub fn catch_up_within(&mut self, view: &View, max_bytes: usize) -> Result<Option<ResponseSize>, engine::Error> {
        let mut budget = CHANGES_PER_STEP;
        while budget > 0 && self.out.is_empty() {
            let later = self.behind.range(self.last_turn..).find(|id| **id != self.last_turn);
            let Some(&id) = later.or(self.behind.first()) else { break };
            budget -= 1;
            if let Some(size) = self.catch_up_one(id, view, &mut budget, max_bytes)? {
                return Ok(Some(size));
            }
            self.last_turn = id;
            // It has read all of this view, and a dispatch has passed that.
            if self.behind.contains(&id) && self.watchers[&id].next > view.revision() {
                break;
            }
        }
        Ok(None)
    }

    fn catch_up_one(
        &mut self,
        id: i64,
        view: &View,
        budget: &mut usize,
        max_bytes: usize,
    ) -> Result<Option<ResponseSize>, engine::Error> {
        let watcher = self.watchers.get_mut(&id).expect("a watcher that is behind exists");
        if watcher.next < view.compacted() {
            self.watchers.remove(&id);
            self.behind.remove(&id);
            let header = header(view.revision());
            let compact_revision = view.compacted().0;
            self.say(pb::WatchResponse {
                header,
                watch_id: id,
                canceled: true,
                compact_revision,
                ..Default::default()
            });
            return Ok(None);
        }
        let mut events = Vec::new();
        let mut bytes = 0;
        let mut next = watcher.next.max(view.revision().next());
        let mut current = watcher.next;
        for change in view.changes(watcher.next) {
            if change.revision > current && (bytes >= RESPONSE_BYTES || *budget == 0) {
                next = change.revision;
                break;
            }
            (current, *budget) = (change.revision, budget.saturating_sub(1));
            let outcome = watcher.interest.span().contains(change.key).then(|| view.version_of(change)).flatten();
            if let Some(outcome) = outcome.filter(|outcome| watcher.interest.wants(outcome)) {
                // What came before the compacted revision is gone, whether or not this member has swept it yet.
                let prev_kv = watcher.interest.prev_kv && change.revision > view.compacted();
                let event = event::encode(view, change, outcome, prev_kv)?;
                bytes += event.bytes.len();
                if bytes > max_bytes {
                    return Ok(Some(watcher.interest.size_of(view, watcher.next..=change.revision)));
                }
                events.push(event);
            }
        }
        watcher.next = next;
        if next > view.revision() {
            watcher.live = self.hub.join(id, &watcher.interest, next, &self.inbox, view.revision());
            if watcher.live.is_some() {
                self.behind.remove(&id);
            }
        }
        self.give(id, events, view.revision());
        Ok(None)
    }

    fn report_progress(&mut self, delivered: Revision) {
        let Some(owed) = self.progress_owed else { return };
        let revision = owed.max(self.newest_given);
        if self.watchers.is_empty() || self.watchers.values().any(|watcher| revision < watcher.start) {
            self.progress_owed = None;
        } else if self.watchers.values().all(|watcher| watcher.complete_through(delivered) >= revision) {
            self.progress_owed = None;
            self.say(pb::WatchResponse { header: header(revision), watch_id: NO_WATCHER, ..Default::default() });
        }
    }

    /// To be called at the progress interval: reports to each watcher that asked, and has had no event meanwhile.
    pub fn notify_progress(&mut self) {
        let delivered = self.collect();
        for (&watch_id, watcher) in self.watchers.iter_mut().filter(|(_, watcher)| watcher.progress_notify) {
            let current = watcher.live.is_some() && delivered >= watcher.start.max(watcher.next.previous());
            if std::mem::replace(&mut watcher.quiet, true) && current {
                let head = pb::WatchResponse { header: header(delivered), watch_id, ..Default::default() };
                self.out.push_back(WatchResponse { head, events: Vec::new() });
            }
        }
    }

    fn say(&mut self, head: pb::WatchResponse) {
        self.out.push_back(WatchResponse { head, events: Vec::new() });
    }
}

impl Watcher {
    fn complete_through(&self, delivered: Revision) -> Revision {
        if self.live.is_some() {
            delivered.max(self.next.previous())
        } else {
            self.next.previous()
        }
    }
}

impl Drop for WatchStream {
    fn drop(&mut self) {
        self.watchers
            .values()
            .filter_map(|watcher| watcher.live.as_ref())
            .for_each(|live| self.hub.leave(live));
    }
}
