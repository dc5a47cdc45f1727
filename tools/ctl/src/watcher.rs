//! Watches: one that outlives broken connections, and one that replays the past and then ends.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::client::Responses;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, methods, mvcc, pb};
use tokio::sync::mpsc;

use crate::failure::{FAILED, Result, fail};
use crate::store::{self, Store};

const PAUSE: Duration = Duration::from_millis(100);

/// One watch on a stream of its own.
struct Stream {
    requests: mpsc::Sender<pb::WatchRequest>,
    responses: Responses<pb::WatchResponse>,
}

impl Stream {
    async fn open(store: &Store, create: pb::WatchCreateRequest) -> std::result::Result<Self, Error> {
        let (requests, later) = store::requests();
        let first = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
        let responses = store.client.stream(&methods::WATCH, stream::iter([first]).chain(later)).await?;
        Ok(Self { requests, responses })
    }

    async fn next(&mut self) -> std::result::Result<pb::WatchResponse, Error> {
        self.responses.try_next().await?.ok_or(Error::Stopped)
    }

    fn ask_for_progress(&self) {
        let request = RequestUnion::ProgressRequest(pb::WatchProgressRequest {});
        // If the queue is full, it holds this very request.
        _ = self.requests.try_send(pb::WatchRequest { request_union: Some(request) });
    }
}

/// Yields each event once and in order, going on from another member when one fails.
pub struct Watcher {
    store: Store,
    /// Its start revision is the first that has not been yielded.
    create: pb::WatchCreateRequest,
    stream: Option<Stream>,
}

impl Watcher {
    /// Fails if no member can be reached now. Once started, it waits for one for ever.
    pub async fn start(store: &Store, create: pb::WatchCreateRequest) -> Result<Self> {
        let store = store.for_streams()?;
        let stream = store.promptly(async { Ok(Stream::open(&store, create.clone()).await?) }).await?;
        Ok(Self { store, create, stream: Some(stream) })
    }

    /// Events, progress, or the watch's cancellation. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<pb::WatchResponse> {
        loop {
            match self.receive().await {
                Ok(response) => {
                    self.create.start_revision = resume_from(self.create.start_revision, &response);
                    if !response.created || response.canceled {
                        return Ok(response);
                    }
                }
                Err(error) if store::is_passing(&error) => {
                    self.stream = None;
                    tokio::time::sleep(PAUSE).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn receive(&mut self) -> std::result::Result<pb::WatchResponse, Error> {
        match &mut self.stream {
            Some(stream) => stream.next().await,
            None => self.stream.insert(Stream::open(&self.store, self.create.clone()).await?).next().await,
        }
    }

    pub fn ask_for_progress(&self) {
        self.stream.iter().for_each(Stream::ask_for_progress);
    }
}

/// Where a watch that was to resume from `start` resumes after `response`.
fn resume_from(start: i64, response: &pb::WatchResponse) -> i64 {
    match response.events.last().and_then(|event| event.kv.as_ref()) {
        Some(kv) => kv.mod_revision.saturating_add(1),
        // A watch of the past is created at the present revision, with its events still to come.
        None if response.created && start != 0 => start,
        None => start.max(store::revision(&response.header).saturating_add(1)),
    }
}

/// The retained events of a range, up to a revision.
pub struct Replay {
    /// The store's state is known from this revision on; events come after it. 0 if nothing was compacted.
    pub compacted: i64,
    until: i64,
    /// Empty once the replay is over.
    stream: Option<Stream>,
    /// Read while finding out whether the start was compacted.
    first: Option<Vec<mvcc::Event>>,
}

impl Replay {
    pub async fn start(store: &Store, (key, range_end): (Bytes, Bytes), until: i64, prev_kv: bool) -> Result<Self> {
        let mut compacted = 0;
        while compacted < until {
            // Fragments bound the size of a response.
            let create = pb::WatchCreateRequest {
                key: key.clone(),
                range_end: range_end.clone(),
                start_revision: compacted + 1,
                prev_kv,
                fragment: true,
                ..Default::default()
            };
            let stream = Some(Stream::open(store, create).await?);
            let mut replay = Self { compacted, until, stream, first: None };
            let response = replay.receive().await?;
            if response.compact_revision <= compacted {
                replay.first = Some(replay.events_of(response)?);
                return Ok(replay);
            }
            compacted = response.compact_revision;
        }
        if compacted > until {
            return Err(Error::Compacted.into());
        }
        Ok(Self { compacted, until, stream: None, first: None })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<mvcc::Event>>> {
        if self.first.is_some() || self.stream.is_none() {
            return Ok(self.first.take());
        }
        let response = self.receive().await?;
        self.events_of(response).map(Some)
    }

    async fn receive(&mut self) -> Result<pb::WatchResponse> {
        let stream = self.stream.as_mut().ok_or(Error::WatchCanceled)?;
        loop {
            // A store tells its progress only once it has sent every event, and forgets a request made earlier.
            match tokio::time::timeout(PAUSE, stream.next()).await {
                Ok(Ok(response)) if response.created && !response.canceled => {}
                Ok(response) => return Ok(response?),
                Err(_) => stream.ask_for_progress(),
            }
        }
    }

    fn events_of(&mut self, mut response: pb::WatchResponse) -> Result<Vec<mvcc::Event>> {
        if response.canceled {
            return fail(FAILED, cancel_reason(&response));
        }
        if !response.fragment && resume_from(1, &response) > self.until {
            self.stream = None;
        }
        response
            .events
            .retain(|event| event.kv.as_ref().is_some_and(|kv| kv.mod_revision <= self.until));
        Ok(response.events)
    }
}

pub fn cancel_reason(response: &pb::WatchResponse) -> &str {
    if response.compact_revision != 0 {
        Error::Compacted.message()
    } else {
        &response.cancel_reason
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_resumes_after_what_it_has_seen() {
        let header = Some(pb::ResponseHeader { revision: 9, ..Default::default() });
        let progress = pb::WatchResponse { header, ..Default::default() };
        let created = pb::WatchResponse { created: true, ..progress.clone() };
        let kv = Some(mvcc::KeyValue { mod_revision: 5, ..Default::default() });
        let events = pb::WatchResponse { events: vec![mvcc::Event { kv, ..Default::default() }], ..progress.clone() };
        assert_eq!([0, 3, 20].map(|start| resume_from(start, &created)), [10, 3, 20]);
        assert_eq!([3, 20].map(|start| resume_from(start, &progress)), [10, 20]);
        assert_eq!(resume_from(3, &events), 6);
    }
}
