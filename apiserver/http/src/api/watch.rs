//! A watch as a response: where it starts, how events are framed, bookmarks, and when it ends.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use crate::flow::Seats;
use bytes::Bytes;
use futures_util::stream;
use keelson_model::ValueExt;
use keelson_model::protobuf::wire::{field_size, put_bytes, put_header};
use keelson_offload::supervise;
use keelson_storage::{ReplayStep, Resource, Revision, WatchSource};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::chunk::Chunk;
use super::media::{Format, JSON, View};
use super::options::WatchOptions;
use super::render::{Renderer, append, status_protobuf};
use super::reply::{self, Reply};
use keelson_model::status::{Result, Status};
use keelson_storage::cache::{Entry, EventQueue, EventType, Start, WatchEvent};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// The last bookmark comes this long before the timeout, while the client is surely still reading.
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);
/// Without a timeout of its own, a watch lasts a random time in this range, so that clients do not return together.
const DEFAULT_SECONDS: std::ops::Range<u64> = 1800..3600;
/// A chunk is sized for the first of the events that are ready, each with about this much around its object.
const SIZED_EVENTS: usize = 64;
const FRAME_BYTES: usize = 32;

/// On the reply of a watch that begins with the present objects, or with changes read from the store's history.
#[derive(Clone)]
pub struct Backlog(watch::Sender<()>);

struct Stream {
    renderer: Renderer,
    /// `None` once nothing more will arrive.
    source: Option<WatchSource>,
    /// What has arrived and is yet to be sent.
    events: EventQueue,
    /// What is sent last.
    failure: Option<Status>,
    /// Dropped when the backlog has been sent.
    backlog: Option<watch::Receiver<()>>,
    deadline: Instant,
    next_bookmark: Option<Instant>,
    /// Whether the bookmark that ends the initial events is still to be sent.
    initial_end: bool,
    /// Only the first event of a table names the columns.
    first: bool,
    /// Until then, events gather.
    paused: Option<Instant>,
}

pub async fn start(resource: &Arc<Resource>, renderer: Renderer, options: WatchOptions) -> Result<Reply> {
    resource.ready().await?;
    let format = renderer.format;
    let revision = match options.revision {
        None => resource.latest_revision().await?,
        Some(Revision::ZERO) => resource.cache.revision(),
        Some(revision) => revision,
    };
    let open = async {
        if !options.initial_events {
            return resource.watch(options.filter, Start::After(revision)).await;
        }
        resource.wait_for_revision(revision).await?;
        resource.watch(options.filter, Start::State).await
    };
    let opened = open.await;
    let media_type = if format == Format::Protobuf {
        "application/vnd.kubernetes.protobuf;stream=watch"
    } else {
        JSON
    };
    let mut source = match opened {
        Ok(source) => source,
        // Clients expect these in the stream, not as the response's code.
        Err(status) => return Ok(reply::streamed(media_type, stream::iter([error_event(format, &status)]))),
    };

    let events = match &mut source {
        WatchSource::Cache(watch) => std::mem::take(watch.ready()),
        WatchSource::Store(_) => EventQueue::new(),
    };
    let has_backlog = matches!(source, WatchSource::Store(_)) || options.initial_events && !events.is_empty();
    let backlog = has_backlog.then(|| Backlog(watch::Sender::new(())));
    let deadline =
        Instant::now() + options.timeout.unwrap_or_else(|| Duration::from_secs(fastrand::u64(DEFAULT_SECONDS)));
    let state = Stream {
        renderer,
        source: Some(source),
        events,
        failure: None,
        backlog: backlog.as_ref().map(|backlog| backlog.0.subscribe()),
        deadline,
        next_bookmark: if options.bookmarks { next_bookmark(deadline) } else { None },
        initial_end: options.initial_end,
        first: true,
        paused: None,
    };
    let chunks =
        stream::try_unfold(state, |mut state| async move { Ok(state.next().await?.map(|chunk| (chunk, state))) });
    let mut reply = reply::streamed(media_type, chunks);
    if let Some(backlog) = backlog {
        reply.extensions_mut().insert(backlog);
    }
    Ok(reply)
}

impl Backlog {
    /// Keeps the seats until the backlog has been sent or the watch has ended, and for at most `limit`.
    pub fn hold(self, seats: Option<Seats>, limit: Duration) {
        tokio::spawn(async move {
            _ = timeout(limit, self.0.closed()).await;
            drop(seats);
        });
    }
}

impl Stream {
    /// Everything that is ready goes into one chunk, so a busy watch costs few writes.
    async fn next(&mut self) -> Result<Option<Bytes>> {
        if !self.first && !self.events.is_empty() {
            // The last chunk was full. A watch with much to send must not keep its thread.
            tokio::task::yield_now().await;
        }
        loop {
            if let Some(chunk) = supervise(pin!(self.gather())).await? {
                return Ok(Some(chunk));
            }
            if self.source.is_none() || Instant::now() >= self.deadline {
                return self.failure.take().map(|failure| error_event(self.renderer.format, &failure)).transpose();
            }
            self.refill().await;
        }
    }

    /// Waits for events, for a bookmark to be due, or for the end.
    async fn refill(&mut self) {
        match &mut self.source {
            Some(WatchSource::Cache(watch)) => {
                self.backlog = None;
                if let Some(end) = self.paused.take() {
                    sleep_until(end).await;
                }
                let open = tokio::select! {
                    biased;
                    open = watch.refill() => open,
                    () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => watch.catch_up(),
                };
                std::mem::swap(&mut self.events, watch.ready());
                if !open {
                    self.failure = watch.take_failure();
                    self.source = None;
                }
            }
            Some(WatchSource::Store(replay)) => {
                // Boxed, so that the many watches that never read the store do not pay for its size.
                let round = Box::pin(timeout_at(self.deadline, async { supervise(pin!(replay.next())).await })).await;
                match round {
                    Ok(Ok(ReplayStep::Events(events))) => self.events = events,
                    Ok(Ok(ReplayStep::CaughtUp(mut watch))) => {
                        self.events = std::mem::take(watch.ready());
                        self.source = Some(WatchSource::Cache(watch));
                    }
                    Ok(Err(failure)) => {
                        self.failure = Some(failure);
                        self.source = None;
                    }
                    Err(_) => self.source = None,
                }
            }
            None => {}
        }
    }

    async fn gather(&mut self) -> Result<Option<Bytes>> {
        let sizes = self.events.iter().take(SIZED_EVENTS).map(|event| event.entry.json().len() + FRAME_BYTES);
        let mut chunk = Chunk::new(sizes.sum());
        while let Some(WatchEvent { event_type, entry }) = self.events.pop_front() {
            let kind = match event_type {
                EventType::Added => "ADDED",
                EventType::Modified => "MODIFIED",
                EventType::Deleted => "DELETED",
            };
            keelson_offload::expect_bytes(self.renderer.work(&entry)).await;
            frame(&mut chunk.0, self.renderer.format, kind, |out| self.renderer.write_object(out, &entry, self.first))?;
            self.first = false;
            if chunk.is_full() {
                return Ok(Some(chunk.finish()));
            }
        }
        let now = Instant::now();
        if self.initial_end || self.next_bookmark.is_some_and(|due| due <= now) {
            self.write_bookmark(&mut chunk.0)?;
            self.initial_end = false;
            self.next_bookmark = next_bookmark(self.deadline);
        }
        if chunk.is_empty() {
            return Ok(None);
        }
        if let Some(WatchSource::Cache(watch)) = &self.source {
            self.paused = watch.pause().map(|pause| now + pause);
        }
        Ok(Some(chunk.finish()))
    }

    fn write_bookmark(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let revision = match &self.source {
            Some(WatchSource::Cache(watch)) => watch.revision(),
            Some(WatchSource::Store(replay)) => replay.revision(),
            None => return Ok(()),
        };
        let mut object = json!({});
        object["metadata"].set("annotations", self.initial_end.then(|| json!({"k8s.io/initial-events-end": "true"})));
        let kind = Arc::clone(&self.renderer.kind);
        let entry = Entry::from_object(&kind, "".into(), revision, &object)?;
        let view = match self.renderer.view {
            // The mark is in the metadata.
            View::Table(table) if self.initial_end => View::Table(table.with_metadata()),
            view => view,
        };
        let renderer = Renderer { kind, view, trail: None, ..self.renderer };
        let with_columns = std::mem::take(&mut self.first);
        frame(out, renderer.format, "BOOKMARK", |out| renderer.write_object(out, &entry, with_columns))
    }
}

fn next_bookmark(deadline: Instant) -> Option<Instant> {
    let now = Instant::now();
    deadline
        .checked_sub(LAST_BOOKMARK_LEAD)
        .filter(|last| *last > now)
        .map(|last| last.min(now + BOOKMARK_INTERVAL))
}

fn error_event(format: Format, status: &Status) -> Result<Bytes> {
    let mut out = Vec::new();
    let status = status.object();
    let mut object = if format == Format::Protobuf {
        status_protobuf(&status)
    } else {
        status.to_string().into_bytes()
    };
    frame(&mut out, format, "ERROR", |out| {
        out.append(&mut object);
        Ok(())
    })?;
    Ok(out.into())
}

/// One event: a line of JSON, or a WatchEvent message after its length in four bytes.
fn frame(out: &mut Vec<u8>, format: Format, kind: &str, object: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    if format != Format::Protobuf {
        append(out, &[br#"{"type":""#, kind.as_bytes(), br#"","object":"#]);
        object(out)?;
        out.extend_from_slice(b"}\n");
        return Ok(());
    }
    let mut envelope = Vec::new();
    object(&mut envelope)?;
    let wrapped = field_size(1, envelope.len());
    let length = u32::try_from(field_size(1, kind.len()) + field_size(2, wrapped)).map_err(Status::internal)?;
    out.extend_from_slice(&length.to_be_bytes());
    put_bytes(out, 1, kind.as_bytes());
    put_header(out, 2, wrapped);
    put_bytes(out, 1, &envelope);
    Ok(())
}
