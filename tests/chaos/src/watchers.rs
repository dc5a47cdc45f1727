//! Watchers that resume as etcd's client does: after the last event or progress report.
//!
//! Each member has one of every key, which leaves its stream only if that breaks, so a stream that falls silent is
//! found out. Each resource has one that moves between members, and stays away long enough to fall behind.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, methods, pb};
use keelson_check::Exchange;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::counts::Count;
use crate::journal::Journal;
use crate::shapes::{self, EVENTS, RESOURCES};

const RETRY: Duration = Duration::from_millis(50);
/// Between progress requests.
const PAUSE: Duration = Duration::from_millis(200);

struct Watcher {
    journal: Arc<Journal>,
    /// Its place in `State::watched`.
    number: usize,
    /// None for every key.
    resource: Option<&'static str>,
    /// It has had everything through this revision.
    through: i64,
    is_compacted: bool,
}

pub(crate) fn start(journal: &Arc<Journal>, rng: &mut Rng, tasks: &mut JoinSet<()>) {
    let resources = std::iter::repeat_n(None, journal.clients.len()).chain(RESOURCES.map(Some));
    for (number, resource) in resources.enumerate() {
        journal.state().watched.push(1);
        let watcher = Watcher { journal: journal.clone(), number, resource, through: 1, is_compacted: false };
        tasks.spawn(watcher.run(rng.fork()));
    }
}

fn record(journal: &Journal, stream: usize, exchange: Exchange) {
    if let Some(exchanges) = journal.state().history.streams.get_mut(stream) {
        exchanges.push((journal.now(), exchange));
    }
}

impl Watcher {
    async fn run(mut self, mut rng: Rng) {
        loop {
            if self.resource.is_none() {
                _ = self.watch(self.number).await;
                sleep(RETRY).await;
            } else {
                let member = rng.usize(..self.journal.clients.len());
                let stay = rng.u64(500..4000);
                _ = timeout(Duration::from_millis(stay), self.watch(member)).await;
                sleep(if rng.u8(..4) == 0 { RETRY * rng.u32(..30) } else { RETRY }).await;
            }
        }
    }

    fn advance(&mut self, revision: i64) {
        self.through = self.through.max(revision);
        self.journal.state().watched[self.number] = self.through;
    }

    async fn watch(&mut self, member: usize) -> Result<(), Error> {
        let list = shapes::list(self.resource);
        if self.is_compacted {
            // A watcher of every key may leave no gap in the record. The others list again, as informers do.
            let revision = match self.resource {
                None => self.journal.state().recorded,
                Some(_) => shapes::revision(&self.journal.range(member, list.clone()).await?.header),
            };
            self.advance(revision);
            self.is_compacted = false;
        }
        let create = RequestUnion::CreateRequest(pb::WatchCreateRequest {
            key: list.key,
            range_end: list.range_end,
            start_revision: self.through + 1,
            prev_kv: true,
            progress_notify: true,
            ..Default::default()
        });
        let stream = {
            let streams = &mut self.journal.state().history.streams;
            streams.push(Vec::new());
            streams.len() - 1
        };
        let asks = stream::repeat(()).take(if self.resource.is_some() { usize::MAX } else { 0 });
        let asks = asks
            .then(|()| sleep(PAUSE))
            .map(|()| RequestUnion::ProgressRequest(pb::WatchProgressRequest {}));
        let journal = self.journal.clone();
        let requests = stream::iter([create]).chain(asks).chain(stream::pending()).map(move |request| {
            let request = pb::WatchRequest { request_union: Some(request) };
            record(&journal, stream, Exchange::Sent(request.clone()));
            request
        });
        let mut responses = self.journal.clients[member].stream(&methods::WATCH, requests).await?;
        while let Some(response) = responses.try_next().await? {
            record(&self.journal, stream, Exchange::Received(response.clone()));
            self.is_compacted = response.compact_revision != 0;
            if self.is_compacted || response.canceled {
                self.journal.count(Count::WatchesCompacted, self.is_compacted.into());
                break;
            }
            self.take(&response);
        }
        Ok(())
    }

    fn take(&mut self, response: &pb::WatchResponse) {
        if response.created {
            return self.journal.count(Count::WatchesResumed, (self.through > 1).into());
        }
        let mut state = self.journal.state();
        let mut revision = shapes::revision(&response.header);
        state.counts.add(Count::Events, response.events.len() as u64);
        state.counts.add(Count::ProgressReports, response.events.is_empty().into());
        for kv in response.events.iter().filter_map(|event| event.kv.as_ref()) {
            revision = kv.mod_revision;
            if self.resource.is_none() && revision > state.recorded {
                state.recorded = revision;
                state
                    .counts
                    .add(Count::Expiries, (kv.version == 0 && kv.key.starts_with(EVENTS.as_bytes())).into());
            }
        }
        state.seen = state.seen.max(revision);
        drop(state);
        self.advance(revision);
    }
}
