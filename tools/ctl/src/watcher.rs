//! Two ways to watch: a [`Watcher`] outlives broken connections, and a [`Replay`] reads the past and then ends.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::client::Responses;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, methods, mvcc, pb};
use tokio::sync::mpsc;

use crate::failure::{FAILED, Result, fail};
use crate::keys::KeyRange;
use crate::store::{self, Store};

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// After this long without a response, a replay asks whether it has had every event.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// One watch on a stream of its own.
struct WatchStream {
    requests: mpsc::Sender<pb::WatchRequest>,
    responses: Responses<pb::WatchResponse>,
}

impl WatchStream {
    async fn open(store: &Store, create: pb::WatchCreateRequest) -> Result<Self, Error> {
        let (requests, later_requests) = store::request_channel();
        let first = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
        let responses = store.client.stream(&methods::WATCH, stream::iter([first]).chain(later_requests)).await?;
        Ok(Self { requests, responses })
    }

    async fn next(&mut self) -> Result<pb::WatchResponse, Error> {
        self.responses.try_next().await?.ok_or(Error::Stopped)
    }

    fn request_progress(&self) {
        let request = RequestUnion::ProgressRequest(pb::WatchProgressRequest {});
        // If the channel is full, it already holds a request for progress.
        _ = self.requests.try_send(pb::WatchRequest { request_union: Some(request) });
    }
}

/// A watch that yields each event once and in order. When its member fails, it resumes on another.
pub struct Watcher {
    store: Store,
    /// The request that would resume the watch: its start revision is the first that has not been yielded.
    create: pb::WatchCreateRequest,
    /// `None` from when a stream breaks until the next is open.
    stream: Option<WatchStream>,
}

impl Watcher {
    /// Fails if no member can be reached now. Once started, the watcher waits for a member for ever.
    pub async fn start(store: &Store, create: pb::WatchCreateRequest) -> Result<Self> {
        let store = store.for_streams()?;
        let stream = store
            .with_request_timeout(async { Ok(WatchStream::open(&store, create.clone()).await?) })
            .await?;
        Ok(Self { store, create, stream: Some(stream) })
    }

    /// The next response with events, progress or the watch's cancellation. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<pb::WatchResponse> {
        loop {
            match self.receive().await {
                Ok(response) => {
                    self.create.start_revision = resume_revision(self.create.start_revision, &response);
                    if !response.created || response.canceled {
                        return Ok(response);
                    }
                }
                Err(error) if store::is_transient(&error) => {
                    self.stream = None;
                    tokio::time::sleep(RECONNECT_PAUSE).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn receive(&mut self) -> Result<pb::WatchResponse, Error> {
        match &mut self.stream {
            Some(stream) => stream.next().await,
            None => self.stream.insert(WatchStream::open(&self.store, self.create.clone()).await?).next().await,
        }
    }

    pub fn request_progress(&self) {
        if let Some(stream) = &self.stream {
            stream.request_progress();
        }
    }
}

/// The revision from which to resume after `response`, for a watch that was to resume from `start` before it.
fn resume_revision(start: i64, response: &pb::WatchResponse) -> i64 {
    match response.events.last().and_then(|event| event.kv.as_ref()) {
        Some(kv) => kv.mod_revision.saturating_add(1),
        // A watch of the past is created at the present revision, with its events still to come.
        None if response.created && start != 0 => start,
        None => start.max(store::revision_of(&response.header).saturating_add(1)),
    }
}

/// Reads the retained events of a range of keys, from the compacted revision up to a fixed revision.
pub struct Replay {
    /// The compacted revision, or 0 if nothing was compacted. The first event comes after it.
    pub compacted: i64,
    /// The last revision to replay.
    until: i64,
    /// `None` once the replay is over.
    stream: Option<WatchStream>,
    /// The events that `start` received while it was finding the compacted revision.
    first_events: Option<Vec<mvcc::Event>>,
}

impl Replay {
    /// Finds the compacted revision by watching from the beginning, since a store names it when it refuses a watch.
    /// `prev_kv` asks for what each event replaced.
    pub async fn start(store: &Store, range: KeyRange, until: i64, prev_kv: bool) -> Result<Self> {
        let mut compacted = 0;
        while compacted < until {
            // Fragments bound the size of a response.
            let create = pb::WatchCreateRequest {
                key: range.key.clone(),
                range_end: range.range_end.clone(),
                start_revision: compacted + 1,
                prev_kv,
                fragment: true,
                ..Default::default()
            };
            let stream = Some(WatchStream::open(store, create).await?);
            let mut replay = Self { compacted, until, stream, first_events: None };
            let response = replay.receive().await?;
            if response.compact_revision <= compacted {
                replay.first_events = Some(replay.take_events(response)?);
                return Ok(replay);
            }
            compacted = response.compact_revision;
        }
        if compacted > until {
            return Err(Error::Compacted.into());
        }
        Ok(Self { compacted, until, stream: None, first_events: None })
    }

    /// The next batch of events, which may be empty, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<mvcc::Event>>> {
        if self.first_events.is_some() || self.stream.is_none() {
            return Ok(self.first_events.take());
        }
        let response = self.receive().await?;
        self.take_events(response).map(Some)
    }

    async fn receive(&mut self) -> Result<pb::WatchResponse> {
        let stream = self.stream.as_mut().ok_or(Error::WatchCanceled)?;
        loop {
            // A store reports progress only once it has sent every event, and drops a request that comes earlier.
            match tokio::time::timeout(PROGRESS_INTERVAL, stream.next()).await {
                Ok(Ok(response)) if response.created && !response.canceled => {}
                Ok(response) => return Ok(response?),
                Err(_) => stream.request_progress(),
            }
        }
    }

    /// The response's events up to `until`. Ends the replay if the response reaches that revision.
    fn take_events(&mut self, mut response: pb::WatchResponse) -> Result<Vec<mvcc::Event>> {
        if response.canceled {
            return fail(FAILED, cancel_reason(&response));
        }
        if !response.fragment && resume_revision(1, &response) > self.until {
            self.stream = None;
        }
        response
            .events
            .retain(|event| event.kv.as_ref().is_some_and(|kv| kv.mod_revision <= self.until));
        Ok(response.events)
    }
}

/// Why the store cancelled a watch.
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
        assert_eq!([0, 3, 20].map(|start| resume_revision(start, &created)), [10, 3, 20]);
        assert_eq!([3, 20].map(|start| resume_revision(start, &progress)), [10, 20]);
        assert_eq!(resume_revision(3, &events), 6);
    }
}
