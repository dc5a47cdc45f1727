//! Splits each watch stream's responses by watcher, and checks what each watcher got against the store's changes.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use keelson_api::mvcc::event::EventType;
use keelson_api::mvcc::{Event, KeyValue};
use keelson_api::pb;
use keelson_api::pb::watch_create_request::FilterType;
use keelson_api::pb::watch_request::RequestUnion;

use crate::changes::{ChangeLog, is_deletion};
use crate::history::{OPEN_END, range_contains};
use crate::{Exchange, Facts, History, Result, ensure, fail};

/// The `watch_id` of a progress report that is meant for every watcher on the stream.
const ALL_WATCHERS: i64 = -1;
/// No key is empty, so no key sorts before this one.
const LOWEST_KEY: &[u8] = &[0];

/// One watcher that the store created, and all that it received.
pub(crate) struct Watcher<'a> {
    /// The position of its stream in the history.
    stream: usize,
    id: i64,
    request: &'a pb::WatchCreateRequest,
    /// The first revision whose events it must get.
    start: i64,
    /// Each notification with the time at which it arrived, in order.
    received: Vec<(Duration, Notification<'a>)>,
    /// The events of a fragmented response whose last fragment has not arrived yet.
    fragments: Vec<&'a Event>,
}

enum Notification<'a> {
    /// The events of one response, or of all its fragments.
    Events(Vec<&'a Event>),
    /// A report that the watcher has all its events through this revision.
    Progress(i64),
    /// A cancellation, because the store is compacted to this revision.
    Compacted(i64),
}

/// Lists the watchers of all streams. Fails on a response that belongs to no watcher.
pub(crate) fn split_by_watcher(history: &History) -> Result<Vec<Watcher<'_>>> {
    let mut watchers = Vec::new();
    for (stream, exchanges) in history.streams.iter().enumerate() {
        let mut splitter =
            StreamSplitter { stream, watchers: Vec::new(), unanswered: VecDeque::new(), open: BTreeMap::new() };
        for (time, exchange) in exchanges {
            match exchange {
                Exchange::Sent(request) => splitter.handle_request(request),
                Exchange::Received(response) => splitter.handle_response(*time, response)?,
            }
        }
        watchers.append(&mut splitter.watchers);
    }
    Ok(watchers)
}

/// Follows one stream as its client does, and hands each response to the watcher that it is for.
struct StreamSplitter<'a> {
    stream: usize,
    /// Every watcher that the stream has had, in order of creation.
    watchers: Vec<Watcher<'a>>,
    /// The create requests that still wait for their responses, which come in the same order.
    unanswered: VecDeque<&'a pb::WatchCreateRequest>,
    /// The position in `watchers` of each watcher that has not been cancelled, by its id.
    open: BTreeMap<i64, usize>,
}

impl<'a> StreamSplitter<'a> {
    fn handle_request(&mut self, request: &'a pb::WatchRequest) {
        if let Some(RequestUnion::CreateRequest(create)) = &request.request_union {
            self.unanswered.push_back(create);
        }
    }

    fn handle_response(&mut self, time: Duration, response: &'a pb::WatchResponse) -> Result {
        if response.created {
            return self.handle_created(response);
        }

        let is_compacted = response.compact_revision != 0;
        if response.canceled || is_compacted {
            let position = self.open.remove(&response.watch_id);
            if is_compacted && let Some(position) = position {
                self.watchers[position]
                    .received
                    .push((time, Notification::Compacted(response.compact_revision)));
            }
            return Ok(());
        }

        if response.watch_id == ALL_WATCHERS && response.events.is_empty() {
            for &position in self.open.values() {
                self.watchers[position].received.push((time, Notification::Progress(header_revision(response))));
            }
            return Ok(());
        }

        let Some(&position) = self.open.get(&response.watch_id) else {
            fail!(Events, "stream {} has no watcher for {response:?}", self.stream);
        };
        self.watchers[position].receive(time, response)
    }

    fn handle_created(&mut self, response: &pb::WatchResponse) -> Result {
        let stream = self.stream;
        let id = response.watch_id;
        let Some(request) = self.unanswered.pop_front() else {
            fail!(Events, "stream {stream} gets {response:?}");
        };
        ensure!(!self.open.contains_key(&id), Events, "stream {stream} gets {response:?}");
        if response.canceled {
            return Ok(());
        }

        let start = match request.start_revision {
            0 => header_revision(response) + 1,
            start => start,
        };
        self.open.insert(id, self.watchers.len());
        self.watchers
            .push(Watcher { stream, id, request, start, received: Vec::new(), fragments: Vec::new() });
        Ok(())
    }
}

impl<'a> Watcher<'a> {
    /// Records a response with events, or a progress report for this watcher alone.
    fn receive(&mut self, time: Duration, response: &'a pb::WatchResponse) -> Result {
        ensure!(self.request.fragment || !response.fragment, Events, "{self} gets a fragment");
        self.fragments.extend(&response.events);
        if response.events.is_empty() {
            self.received.push((time, Notification::Progress(header_revision(response))));
        } else if !response.fragment {
            self.received.push((time, Notification::Events(std::mem::take(&mut self.fragments))));
        }
        Ok(())
    }

    /// Whether it watches every key, without a filter.
    pub fn sees_everything(&self) -> bool {
        let request = self.request;
        &request.key[..] <= LOWEST_KEY && request.range_end == OPEN_END && request.filters.is_empty()
    }

    /// The events of each response, with fragments joined.
    pub fn event_batches(&self) -> impl Iterator<Item = &[&'a Event]> {
        self.received.iter().filter_map(|(_, notification)| match notification {
            Notification::Events(events) => Some(&events[..]),
            _ => None,
        })
    }

    /// Checks that the watcher got exactly its events, and that every progress report and cancellation was true.
    pub fn check(&self, facts: &Facts<'_>) -> Result {
        let change_log = &facts.change_log;
        let newest = change_log.newest();
        // The first revision whose events the watcher has not got yet.
        let mut next = self.start;
        // The revision of the last event, or the one before the start. A client resumes after its last progress
        // report, so a report below this would make it get events twice.
        let mut floor = self.start - 1;

        for (time, notification) in &self.received {
            match *notification {
                Notification::Events(ref events) => {
                    let through = events.last().map_or(0, |event| revision_of(event));
                    let expected: Vec<_> = self.expected_changes(change_log, next, through).collect();
                    let actual = events.iter().map(|event| event.kv.as_ref());
                    let is_exact = actual.eq(expected.iter().copied().map(Some));
                    ensure!(is_exact, Events, "at {time:?} {self} is owed {expected:?}, and gets {events:?}");
                    for event in events {
                        self.check_event(facts, *time, event)?;
                    }
                    next = through + 1;
                    floor = through;
                }
                Notification::Progress(revision) => {
                    let missed = self.expected_changes(change_log, next, revision).next();
                    ensure!(missed.is_none(), Progress, "{self} is told of revision {revision} before {missed:?}");
                    let is_in_range = (floor..=newest).contains(&revision);
                    ensure!(
                        is_in_range,
                        Progress,
                        "{self} is told of revision {revision}, outside {floor} to {newest}"
                    );
                    next = next.max(revision + 1);
                }
                Notification::Compacted(revision) => {
                    let is_explained = next < revision && revision <= facts.compactions.at_most(*time);
                    ensure!(
                        is_explained,
                        Compaction,
                        "{self} needs revision {next}, and is told that {revision} is compacted"
                    );
                }
            }
        }
        Ok(())
    }

    /// The changes that the watcher must get for the revisions `from..=through`, in order.
    fn expected_changes<'log>(
        &self,
        change_log: &'log ChangeLog,
        from: i64,
        through: i64,
    ) -> impl Iterator<Item = &'log KeyValue> {
        (from..=through.min(change_log.newest()))
            .flat_map(|revision| change_log.changes(revision))
            .filter(|change| self.matches(change))
    }

    fn matches(&self, change: &KeyValue) -> bool {
        let excluding_filter = if is_deletion(change) {
            FilterType::Nodelete
        } else {
            FilterType::Noput
        };
        range_contains(&self.request.key, &self.request.range_end, &change.key)
            && !self.request.filters.contains(&excluding_filter.into())
    }

    /// Checks an event's type and its previous value.
    fn check_event(&self, facts: &Facts<'_>, time: Duration, event: &Event) -> Result {
        let Some(change) = &event.kv else { return Ok(()) };
        let is_delete_event = event.r#type() == EventType::Delete;
        ensure!(is_delete_event == is_deletion(change), Events, "{self} gets {event:?}");

        let creates_key = change.version == 1;
        let previous = if self.request.prev_kv && !creates_key {
            facts.change_log.get(&change.key, change.mod_revision - 1)
        } else {
            None
        };
        if event.prev_kv.as_ref() != previous {
            let may_be_compacted = facts.compactions.at_most(time) >= change.mod_revision;
            ensure!(event.prev_kv.is_none() && may_be_compacted, PrevKv, "{self} gets {event:?} after {previous:?}");
        }
        Ok(())
    }
}

impl fmt::Display for Watcher<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "watcher {} of stream {} (from revision {})", self.id, self.stream, self.start)
    }
}

/// The revision that made the event's change.
pub(crate) fn revision_of(event: &Event) -> i64 {
    event.kv.as_ref().map_or(0, |kv| kv.mod_revision)
}

fn header_revision(response: &pb::WatchResponse) -> i64 {
    response.header.as_ref().map_or(0, |header| header.revision)
}
