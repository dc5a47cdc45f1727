//! Sorts each stream's responses by watcher, and holds each watcher to the store's history.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use keelson_api::mvcc::event::EventType;
use keelson_api::mvcc::{Event, KeyValue};
use keelson_api::pb;
use keelson_api::pb::watch_create_request::FilterType;
use keelson_api::pb::watch_request::RequestUnion;

use crate::history::covers;
use crate::{Exchange, Facts, History, Verdict, ensure};

pub(crate) struct Watcher<'a> {
    stream: usize,
    id: i64,
    request: &'a pb::WatchCreateRequest,
    start: i64,
    news: Vec<(Duration, News<'a>)>,
    fragments: Vec<&'a Event>,
}

enum News<'a> {
    /// One response, or all its fragments.
    Events(Vec<&'a Event>),
    Progress(i64),
    Compacted(i64),
}

pub(crate) fn by_watcher(history: &History) -> Verdict<Vec<Watcher<'_>>> {
    let mut watchers: Vec<Watcher<'_>> = Vec::new();
    for (stream, exchanges) in history.streams.iter().enumerate() {
        let mut asked = VecDeque::new();
        let mut open = BTreeMap::new();
        for (time, exchange) in exchanges {
            let response = match exchange {
                Exchange::Sent(pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) }) => {
                    asked.push_back(create);
                    continue;
                }
                Exchange::Sent(_) => continue,
                Exchange::Received(response) => response,
            };
            let id = response.watch_id;
            let revision = response.header.as_ref().map_or(0, |header| header.revision);
            if response.created {
                let request = asked.pop_front();
                ensure!(request.is_some() && !open.contains_key(&id), Events, "stream {stream} gets {response:?}");
                if let Some(request) = request.filter(|_| !response.canceled) {
                    let start = if request.start_revision == 0 {
                        revision + 1
                    } else {
                        request.start_revision
                    };
                    open.insert(id, watchers.len());
                    watchers.push(Watcher { stream, id, request, start, news: Vec::new(), fragments: Vec::new() });
                }
            } else if response.canceled || response.compact_revision != 0 {
                if let Some(at) = open.remove(&id).filter(|_| response.compact_revision != 0) {
                    watchers[at].news.push((*time, News::Compacted(response.compact_revision)));
                }
            } else if id == -1 && response.events.is_empty() {
                open.values().for_each(|&at| watchers[at].news.push((*time, News::Progress(revision))));
            } else {
                ensure!(open.contains_key(&id), Events, "stream {stream} has no watcher for {response:?}");
                let watcher = &mut watchers[open[&id]];
                ensure!(watcher.request.fragment || !response.fragment, Events, "{watcher} gets a fragment");
                watcher.fragments.extend(&response.events);
                if response.events.is_empty() {
                    watcher.news.push((*time, News::Progress(revision)));
                } else if !response.fragment {
                    watcher.news.push((*time, News::Events(std::mem::take(&mut watcher.fragments))));
                }
            }
        }
    }
    Ok(watchers)
}

impl<'a> Watcher<'a> {
    pub fn sees_everything(&self) -> bool {
        let request = self.request;
        request.key[..] <= [0][..] && request.range_end[..] == [0] && request.filters.is_empty()
    }

    pub fn batches(&self) -> impl Iterator<Item = &[&'a Event]> {
        self.news
            .iter()
            .filter_map(|(_, news)| if let News::Events(events) = news { Some(&events[..]) } else { None })
    }

    fn wants(&self, change: &KeyValue) -> bool {
        let filter = if change.version == 0 {
            FilterType::Nodelete
        } else {
            FilterType::Noput
        };
        covers(&self.request.key, &self.request.range_end, &change.key)
            && !self.request.filters.contains(&filter.into())
    }

    pub fn check(&self, facts: &Facts<'_>) -> Verdict {
        let ledger = &facts.ledger;
        let newest = facts.ledger.newest();
        let owed = |from, through: i64| {
            (from..=through.min(newest))
                .flat_map(|revision| ledger.changes(revision))
                .filter(|change| self.wants(change))
        };
        // A client that resumes does so after the last event or progress, which must not be before `floor`.
        let mut next = self.start;
        let mut floor = self.start - 1;
        for (time, news) in &self.news {
            match *news {
                News::Events(ref events) => {
                    let through = events.last().and_then(|event| event.kv.as_ref()).map_or(0, |kv| kv.mod_revision);
                    let given = events.iter().map(|event| event.kv.as_ref());
                    let expected = || owed(next, through).collect::<Vec<_>>();
                    let right = given.eq(owed(next, through).map(Some));
                    ensure!(right, Events, "at {time:?} {self} is owed {:?}, and gets {events:?}", expected());
                    events.iter().try_for_each(|event| self.check_event(facts, *time, event))?;
                    (next, floor) = (through + 1, through);
                }
                News::Progress(revision) => {
                    let missed = owed(next, revision).next();
                    ensure!(missed.is_none(), Progress, "{self} is told of revision {revision} before {missed:?}");
                    let possible = (floor..=newest).contains(&revision);
                    ensure!(possible, Progress, "{self} is told of revision {revision}, outside {floor} to {newest}");
                    next = next.max(revision + 1);
                }
                News::Compacted(revision) => {
                    let possible = next < revision && revision <= facts.compactions.at_most(*time);
                    ensure!(
                        possible,
                        Compaction,
                        "{self} needs revision {next}, and is told that {revision} is compacted"
                    );
                }
            }
        }
        Ok(())
    }

    fn check_event(&self, facts: &Facts<'_>, time: Duration, event: &Event) -> Verdict {
        let Some(change) = &event.kv else { return Ok(()) };
        ensure!((event.r#type() == EventType::Delete) == (change.version == 0), Events, "{self} gets {event:?}");
        let wanted = self.request.prev_kv && change.version != 1;
        let previous = wanted.then(|| facts.ledger.get(&change.key, change.mod_revision - 1)).flatten();
        let may_be_gone = || event.prev_kv.is_none() && facts.compactions.at_most(time) >= change.mod_revision;
        ensure!(
            event.prev_kv.as_ref() == previous || may_be_gone(),
            PrevKv,
            "{self} gets {event:?} after {previous:?}"
        );
        Ok(())
    }
}

impl std::fmt::Display for Watcher<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "watcher {} of stream {} (from revision {})", self.id, self.stream, self.start)
    }
}
