//! Serves watch streams as the server does, each at its client's pace, and records them in the history.
//!
//! An idle stream is polled again only after a request, or when the hub wakes it. So a lost wake-up shows as a stream
//! that never catches up.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use keelson_api::pb;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_check::Exchange;
use keelson_member::watch::WatchStream;

use super::{Event, World};
use crate::{Count, Counts, Time, Verdict};

/// The pace of a client that keeps up with its events.
pub(crate) const FAST_PACE: Time = 100;
/// Small, so that ordinary responses are split into fragments.
const FRAGMENT_BYTES: usize = 300;
/// The watch id of a progress report that covers every watcher of its stream.
const WHOLE_STREAM: i64 = -1;

/// One watch stream: the server's end of it, and what its client knows.
pub(crate) struct Stream {
    pub machine: usize,
    /// The start revision that each watcher asked for, by watch id. A watcher is removed once it is cancelled.
    pub start_revisions: BTreeMap<i64, i64>,
    /// The newest revision whose events have been received completely.
    pub event_revision: i64,
    /// The revision of the newest progress report that covered the whole stream.
    pub progress_revision: i64,
    server: WatchStream,
    /// The longest that the client takes over one response.
    pace: Time,
    poll_scheduled: bool,
    last_watch_id: i64,
}

impl Stream {
    /// Whether the hub has woken the stream since this was last asked.
    fn take_wake_up(&self) -> bool {
        self.server.changed().now_or_never().is_some()
    }

    /// Updates what the client knows, and the counts.
    fn observe(&mut self, response: &pb::WatchResponse, counts: &mut Counts) {
        if let Some(kv) = response.events.last().and_then(|event| event.kv.as_ref()) {
            counts.add(Count::Events, response.events.len() as u64);
            if !response.fragment {
                self.event_revision = self.event_revision.max(kv.mod_revision);
            }
        } else if response.canceled {
            if response.compact_revision != 0 {
                counts.add(Count::WatchesCompacted, 1);
            }
            self.start_revisions.remove(&response.watch_id);
        } else if !response.created
            && let Some(header) = response.header
        {
            counts.add(Count::ProgressReports, 1);
            if response.watch_id == WHOLE_STREAM {
                self.progress_revision = header.revision;
            }
        }
    }
}

impl World {
    /// Opens a stream whose client takes up to `pace` over each response. Returns the stream's number, which is its
    /// position in the history, or `None` if the machine is down.
    pub fn open_stream(&mut self, machine: usize, pace: Time) -> Option<usize> {
        let stream = Stream {
            machine,
            start_revisions: BTreeMap::new(),
            event_revision: 0,
            progress_revision: 0,
            server: WatchStream::new(self.process(machine)?.hub.clone(), FRAGMENT_BYTES),
            pace,
            poll_scheduled: false,
            last_watch_id: 0,
        };
        let number = self.history.streams.len();
        self.history.streams.push(Vec::new());
        self.streams.insert(number, stream);
        Some(number)
    }

    /// Changes how long a stream's client takes over each response, from the next response on.
    pub fn set_pace(&mut self, number: usize, pace: Time) {
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.pace = pace;
        }
    }

    /// Sends a request on a stream, unless that has ended. A new watcher gets the stream's next id, counting from one.
    pub fn send_watch_request(&mut self, number: usize, mut request: RequestUnion) {
        let now = self.next_timestamp();
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let Some(process) = &self.machines[stream.machine].process else {
            return;
        };
        if let RequestUnion::CreateRequest(create) = &mut request {
            stream.last_watch_id += 1;
            create.watch_id = stream.last_watch_id;
            stream.start_revisions.insert(create.watch_id, create.start_revision);
        }
        let request = pb::WatchRequest { request_union: Some(request) };
        self.history.streams[number].push((now, Exchange::Sent(request.clone())));
        stream.server.handle(request, &process.published.view, |_| Ok(()));
        self.schedule_poll(number);
    }

    /// Acts as the server does when the interval between progress notifications is over.
    pub fn notify_progress(&mut self, number: usize) {
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.server.notify_progress();
        }
        self.schedule_poll(number);
    }

    fn schedule_poll(&mut self, number: usize) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let machine = stream.machine;
        if !stream.poll_scheduled {
            stream.poll_scheduled = true;
            let delay = self.random.u64(..=stream.pace);
            self.schedule(delay, Event::PollStream { stream: number });
        }
        self.dispatch_if_hub_asked(machine);
    }

    /// Schedules a poll of each of the machine's idle streams that the hub has woken.
    pub(super) fn wake_streams(&mut self, machine: usize) {
        let mut woken = Vec::new();
        for (&number, stream) in &self.streams {
            if stream.machine == machine && !stream.poll_scheduled && stream.take_wake_up() {
                woken.push(number);
            }
        }
        for number in woken {
            self.schedule_poll(number);
        }
    }

    /// Delivers one response, or does one step of catching up. A stream with neither to do becomes idle.
    pub(super) fn poll_stream(&mut self, number: usize) -> Verdict {
        let now = self.next_timestamp();
        let Some(stream) = self.streams.get_mut(&number) else {
            return Ok(());
        };
        let machine = stream.machine;
        let Some(process) = &self.machines[machine].process else {
            return Ok(());
        };
        stream.poll_scheduled = false;

        if let Some(response) = stream.server.next_response() {
            let response = response.decode();
            stream.observe(&response, &mut self.counts);
            self.history.streams[number].push((now, Exchange::Received(response)));
        } else if stream.server.is_behind() {
            if let Err(error) = stream.server.catch_up(&process.published.view) {
                return self.handle_fault(machine, error.into());
            }
        } else if !stream.take_wake_up() {
            return Ok(());
        }
        self.schedule_poll(number);
        Ok(())
    }
}
