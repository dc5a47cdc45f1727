//! Watchers that resume as etcd's client does: after the last event or progress report.
//!
//! There are two kinds:
//! - Each member has a watcher of every key. It leaves its stream only if the stream breaks, so a stream that falls
//!   silent is detected. Together these watchers record every revision for the checker.
//! - Each resource has a watcher that moves between members, and sometimes stays away long enough to fall behind.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, methods, pb};
use keelson_check::Exchange;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::counts::Count;
use crate::faults::one_in;
use crate::journal::Journal;
use crate::requests::{self, EVENTS, RESOURCES};

const RECONNECT_DELAY: Duration = Duration::from_millis(50);
const PROGRESS_REQUEST_INTERVAL: Duration = Duration::from_millis(200);
/// The revision of an empty store.
const INITIAL_REVISION: i64 = 1;

/// Spawns all watchers into `tasks`.
pub(crate) fn start(journal: &Arc<Journal>, rng: &mut Rng, tasks: &mut JoinSet<()>) {
    let whole_store = std::iter::repeat_n(None, journal.clients.len());
    for (position, resource) in whole_store.chain(RESOURCES.map(Some)).enumerate() {
        journal.state().watched_revisions.push(INITIAL_REVISION);
        let watcher = Watcher {
            journal: journal.clone(),
            position,
            resource,
            revision: INITIAL_REVISION,
            is_compacted: false,
        };
        tasks.spawn(watcher.run(rng.fork()));
    }
}

struct Watcher {
    journal: Arc<Journal>,
    /// Its position in `State::watched_revisions`. For a watcher of every key, this is also its member.
    position: usize,
    /// The prefix that it watches, or `None` for every key.
    resource: Option<&'static str>,
    /// It has received everything through this revision.
    revision: i64,
    /// Whether its last stream ended because the next revision had been compacted.
    is_compacted: bool,
}

impl Watcher {
    async fn run(mut self, mut rng: Rng) {
        loop {
            if self.resource.is_none() {
                _ = self.watch(self.position).await;
                sleep(RECONNECT_DELAY).await;
            } else {
                let member = rng.usize(..self.journal.clients.len());
                let stay = Duration::from_millis(rng.u64(500..4000));
                _ = timeout(stay, self.watch(member)).await;
                let absence = if one_in(4, &mut rng) {
                    RECONNECT_DELAY * rng.u32(..30)
                } else {
                    RECONNECT_DELAY
                };
                sleep(absence).await;
            }
        }
    }

    /// Watches on one stream to `member`, until the stream or the watch ends.
    async fn watch(&mut self, member: usize) -> Result<(), Error> {
        if self.is_compacted {
            self.skip_compacted_revisions(member).await?;
        }
        let stream = {
            let streams = &mut self.journal.state().history.streams;
            streams.push(Vec::new());
            streams.len() - 1
        };

        let mut responses = self.journal.clients[member].stream(&methods::WATCH, self.requests(stream)).await?;
        while let Some(response) = responses.try_next().await? {
            record(&self.journal, stream, Exchange::Received(response.clone()));
            if response.compact_revision != 0 {
                self.is_compacted = true;
                self.journal.count(Count::WatchesCompacted);
                break;
            }
            if response.canceled {
                break;
            }
            self.handle_response(&response);
        }
        Ok(())
    }

    async fn skip_compacted_revisions(&mut self, member: usize) -> Result<(), Error> {
        let revision = match self.resource {
            // A watcher of every key must leave no gap in the record, so it goes on from where the record ends.
            None => self.journal.state().recorded_revision,
            // The others list again, as informers do.
            Some(_) => {
                let response = self.journal.range(member, requests::list(self.resource)).await?;
                requests::header_revision(&response.header)
            }
        };
        self.advance_to(revision);
        self.is_compacted = false;
        Ok(())
    }

    /// The request that creates the watch, and then regular progress requests if this watches a resource. Each is
    /// recorded as it is sent. The requests never end, since that would close the stream.
    fn requests(&self, stream: usize) -> impl Stream<Item = pb::WatchRequest> + use<> {
        let range = requests::list(self.resource);
        let create = RequestUnion::CreateRequest(pb::WatchCreateRequest {
            key: range.key,
            range_end: range.range_end,
            start_revision: self.revision + 1,
            prev_kv: true,
            progress_notify: true,
            ..Default::default()
        });
        let progress_request_count = if self.resource.is_some() { usize::MAX } else { 0 };
        let progress_requests = stream::iter(0..progress_request_count).then(|_| async {
            sleep(PROGRESS_REQUEST_INTERVAL).await;
            RequestUnion::ProgressRequest(pb::WatchProgressRequest {})
        });

        let journal = self.journal.clone();
        stream::iter([create]).chain(progress_requests).chain(stream::pending()).map(move |request| {
            let request = pb::WatchRequest { request_union: Some(request) };
            record(&journal, stream, Exchange::Sent(request.clone()));
            request
        })
    }

    fn handle_response(&mut self, response: &pb::WatchResponse) {
        if response.created {
            if self.revision > INITIAL_REVISION {
                self.journal.count(Count::WatchesResumed);
            }
            return;
        }

        let mut state = self.journal.state();
        state.counts.add(Count::Events, response.events.len() as u64);
        if response.events.is_empty() {
            state.counts.add(Count::ProgressReports, 1);
        }

        // The watcher has reached its last event, or the header's revision if this is a progress report.
        let mut reached = requests::header_revision(&response.header);
        for kv in response.events.iter().filter_map(|event| event.kv.as_ref()) {
            reached = kv.mod_revision;
            if self.resource.is_none() && reached > state.recorded_revision {
                state.recorded_revision = reached;
                let is_expiry = kv.version == 0 && kv.key.starts_with(EVENTS.as_bytes());
                if is_expiry {
                    state.counts.add(Count::Expiries, 1);
                }
            }
        }
        state.seen_revision = state.seen_revision.max(reached);
        drop(state);
        self.advance_to(reached);
    }

    fn advance_to(&mut self, revision: i64) {
        self.revision = self.revision.max(revision);
        self.journal.state().watched_revisions[self.position] = self.revision;
    }
}

/// Adds a message to a stream of the history, unless the history has been taken.
fn record(journal: &Journal, stream: usize, exchange: Exchange) {
    if let Some(exchanges) = journal.state().history.streams.get_mut(stream) {
        exchanges.push((journal.now(), exchange));
    }
}
