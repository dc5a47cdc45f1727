//! Serves watch streams as the server does, each at its client's pace, and records them.
//!
//! An idle stream runs again only for a request or when the hub says so. A lost wake-up therefore shows.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use keelson_api::pb;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_check::Exchange;
use keelson_member::watch::WatchStream;

use super::{Event, World};
use crate::{Count, Time, Verdict};

const FRAGMENT_BYTES: usize = 300;

pub(crate) struct Stream {
    pub machine: usize,
    /// Each watcher's first revision, as asked for.
    pub watchers: BTreeMap<i64, i64>,
    /// The newest revision of an event, and of a report on the whole stream.
    pub newest_event: i64,
    pub progress: i64,
    inner: WatchStream,
    /// How long the client takes over a response.
    pace: Time,
    running: bool,
    next_id: i64,
}

impl Stream {
    fn is_woken(&self) -> bool {
        self.inner.changed().now_or_never().is_some()
    }
}

impl World {
    /// Gives the stream's place in the history, unless the machine is down.
    pub fn open_stream(&mut self, machine: usize, pace: Time) -> Option<usize> {
        let inner = WatchStream::new(self.machines[machine].process.as_ref()?.hub.clone(), FRAGMENT_BYTES);
        let number = self.history.streams.len();
        let watchers = BTreeMap::new();
        self.history.streams.push(Vec::new());
        let stream =
            Stream { machine, watchers, newest_event: 0, progress: 0, inner, pace, running: false, next_id: 0 };
        self.streams.insert(number, stream);
        Some(number)
    }

    pub fn set_pace(&mut self, number: usize, pace: Time) {
        self.streams.entry(number).and_modify(|stream| stream.pace = pace);
    }

    pub fn tell_stream(&mut self, number: usize, mut request: RequestUnion) {
        let now = self.stamp();
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let Some(process) = &self.machines[stream.machine].process else {
            return;
        };
        if let RequestUnion::CreateRequest(create) = &mut request {
            stream.next_id += 1;
            create.watch_id = stream.next_id;
            stream.watchers.insert(create.watch_id, create.start_revision);
        }
        let request = pb::WatchRequest { request_union: Some(request) };
        self.history.streams[number].push((now, Exchange::Sent(request.clone())));
        stream.inner.handle(request, &process.published.view, |_| Ok(()));
        self.run_stream(number);
    }

    /// The progress interval is over.
    pub fn notify_progress(&mut self, number: usize) {
        self.streams.entry(number).and_modify(|stream| stream.inner.notify_progress());
        self.run_stream(number);
    }

    fn run_stream(&mut self, number: usize) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let machine = stream.machine;
        if !std::mem::replace(&mut stream.running, true) {
            let delay = self.random.u64(..=stream.pace);
            self.after(delay, Event::Pump(number));
        }
        self.heed_nudge(machine);
    }

    pub(super) fn wake_streams(&mut self, machine: usize) {
        let woken = self
            .streams
            .iter()
            .filter(|(_, each)| each.machine == machine && !each.running && each.is_woken());
        woken
            .map(|(number, _)| *number)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| self.run_stream(number));
    }

    pub(super) fn pump(&mut self, number: usize) -> Verdict {
        let now = self.stamp();
        let Some(stream) = self.streams.get_mut(&number) else {
            return Ok(());
        };
        let machine = stream.machine;
        let Some(process) = &self.machines[machine].process else {
            return Ok(());
        };
        stream.running = false;
        if let Some(response) = stream.inner.next_response() {
            let response = response.decode();
            if let Some(kv) = response.events.last().and_then(|event| event.kv.as_ref()) {
                self.counts.add(Count::Events, response.events.len() as u64);
                if !response.fragment {
                    stream.newest_event = stream.newest_event.max(kv.mod_revision);
                }
            } else if response.canceled {
                self.counts.add(Count::WatchesCompacted, (response.compact_revision != 0).into());
                stream.watchers.remove(&response.watch_id);
            } else if let Some(header) = response.header.filter(|_| !response.created) {
                self.counts.add(Count::ProgressReports, 1);
                if response.watch_id == -1 {
                    stream.progress = header.revision;
                }
            }
            self.history.streams[number].push((now, Exchange::Received(response)));
        } else if stream.inner.is_behind() {
            if let Err(error) = stream.inner.catch_up(&process.published.view) {
                return self.fault(machine, error.into());
            }
        } else if !stream.is_woken() {
            return Ok(());
        }
        self.run_stream(number);
        Ok(())
    }
}
