//! A watch as a response: where it starts, how events are framed, bookmarks, and when it ends.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use keelson_model::ValueExt;
use keelson_model::protobuf::wire::{field_size, put_bytes, put_header};
use keelson_model::status::{Result, Status};
use keelson_offload::supervise;
use keelson_storage::cache::{Entry, EventQueue, EventType, Filter, Start, WatchEvent};
use keelson_storage::{ReplayStep, Resource, Revision, WatchSource};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::accept::View;
use super::chunk::Chunk;
use super::media::{Format, JSON};
use super::options::WatchOptions;
use super::render::{Columns, Renderer, append, status_protobuf};
use super::reply::{self, Reply};
use crate::flow::Seats;

const PROTOBUF_STREAM: &str = "application/vnd.kubernetes.protobuf;stream=watch";
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// The last bookmark comes this long before the timeout, while the client is surely still reading.
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);
/// Without a timeout of its own, a watch lasts a random time in this range, so that clients do not return together.
const DEFAULT_TIMEOUT_SECONDS: std::ops::Range<u64> = 1800..3600;
/// A chunk's capacity is estimated from at most this many of the events that are ready.
const EVENTS_IN_ESTIMATE: usize = 64;
/// About how many bytes an event adds to its object.
const EVENT_OVERHEAD_BYTES: usize = 32;

/// The protobuf fields of a `WatchEvent`, and the one field of the `RawExtension` that holds its object.
const EVENT_TYPE_FIELD: u32 = 1;
const EVENT_OBJECT_FIELD: u32 = 2;
const RAW_FIELD: u32 = 1;

/// An extension of the reply to a watch that has a *backlog*: it begins with the existing objects, or with changes read
/// from the store's history. The channel carries nothing, and closes when the backlog has been sent.
#[derive(Clone)]
pub struct Backlog(watch::Sender<()>);

/// The state of a watch's response.
struct EventStream {
    renderer: Renderer,
    /// `None` once nothing more will arrive.
    source: Option<WatchSource>,
    /// The events that have arrived and are yet to be sent.
    events: EventQueue,
    /// Why the source ended. It is sent as the last event.
    failure: Option<Status>,
    /// The other end of the [`Backlog`]. It is dropped when the backlog has been sent.
    backlog: Option<watch::Receiver<()>>,
    deadline: Instant,
    next_bookmark: Option<Instant>,
    /// Whether the bookmark that ends the initial events is still to be sent.
    owes_initial_events_bookmark: bool,
    has_sent_event: bool,
    /// When many watchers share the events, each waits until this moment before it writes again, so that more events
    /// fit in one write.
    paused_until: Option<Instant>,
}

/// Opens a watch, and gives the response that streams its events.
pub async fn start(resource: &Arc<Resource>, renderer: Renderer, options: WatchOptions) -> Result<Reply> {
    resource.ready().await?;
    let revision = match options.revision {
        None => resource.latest_revision().await?,
        Some(Revision::ZERO) => resource.cache.revision(),
        Some(revision) => revision,
    };
    let opened = if options.initial_events {
        watch_from_state(resource, options.filter, revision).await
    } else {
        resource.watch(options.filter, Start::After(revision)).await
    };
    let media_type = if renderer.format == Format::Protobuf {
        PROTOBUF_STREAM
    } else {
        JSON
    };
    let mut source = match opened {
        Ok(source) => source,
        // Clients expect a failure such as an expired revision as an event, and not as the response's code.
        Err(status) => return Ok(reply::streamed(media_type, stream::iter([error_event(renderer.format, &status)]))),
    };

    let events = match &mut source {
        WatchSource::Cache(watch) => std::mem::take(watch.ready()),
        WatchSource::Store(_) => EventQueue::new(),
    };
    let has_backlog = matches!(source, WatchSource::Store(_)) || (options.initial_events && !events.is_empty());
    let backlog = if has_backlog { Some(Backlog(watch::Sender::new(()))) } else { None };
    let duration = options.timeout.unwrap_or_else(|| Duration::from_secs(fastrand::u64(DEFAULT_TIMEOUT_SECONDS)));
    let deadline = Instant::now() + duration;
    let state = EventStream {
        renderer,
        source: Some(source),
        events,
        failure: None,
        backlog: backlog.as_ref().map(|Backlog(sender)| sender.subscribe()),
        deadline,
        next_bookmark: if options.bookmarks { next_bookmark(deadline) } else { None },
        owes_initial_events_bookmark: options.initial_events_bookmark,
        has_sent_event: false,
        paused_until: None,
    };

    let chunks = stream::try_unfold(state, |mut state| async move {
        let chunk = state.next_chunk().await?;
        Ok(chunk.map(|chunk| (chunk, state)))
    });
    let mut reply = reply::streamed(media_type, chunks);
    if let Some(backlog) = backlog {
        reply.extensions_mut().insert(backlog);
    }
    Ok(reply)
}

/// Opens a watch that begins with every object, in a state no older than `revision`.
async fn watch_from_state(resource: &Arc<Resource>, filter: Filter, revision: Revision) -> Result<WatchSource> {
    resource.wait_for_revision(revision).await?;
    resource.watch(filter, Start::State).await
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

impl EventStream {
    /// Waits for something to send. Everything that is ready goes into one chunk, so a busy watch costs few writes.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        if self.has_sent_event && !self.events.is_empty() {
            // The last chunk was full. A watch with much to send must not keep its thread.
            tokio::task::yield_now().await;
        }
        loop {
            if let Some(chunk) = supervise(pin!(self.encode_ready_events())).await? {
                return Ok(Some(chunk));
            }
            if self.source.is_none() || Instant::now() >= self.deadline {
                return match self.failure.take() {
                    Some(failure) => error_event(self.renderer.format, &failure).map(Some),
                    None => Ok(None),
                };
            }
            self.refill().await;
        }
    }

    /// Waits for events, for a bookmark to be due, or for the end.
    async fn refill(&mut self) {
        match &mut self.source {
            Some(WatchSource::Cache(watch)) => {
                self.backlog = None;
                if let Some(end) = self.paused_until.take() {
                    sleep_until(end).await;
                }
                let is_open = tokio::select! {
                    biased;
                    is_open = watch.refill() => is_open,
                    () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => watch.catch_up(),
                };
                std::mem::swap(&mut self.events, watch.ready());
                if !is_open {
                    self.failure = watch.take_failure();
                    self.source = None;
                }
            }
            Some(WatchSource::Store(replay)) => {
                // Boxed, so that the many watches that never read the store do not pay for its size.
                let reading = Box::pin(timeout_at(self.deadline, async { supervise(pin!(replay.next())).await }));
                let Ok(step) = reading.await else {
                    self.source = None;
                    return;
                };
                match step {
                    Ok(ReplayStep::Events(events)) => self.events = events,
                    Ok(ReplayStep::CaughtUp(mut watch)) => {
                        self.events = std::mem::take(watch.ready());
                        self.source = Some(WatchSource::Cache(watch));
                    }
                    Err(failure) => {
                        self.failure = Some(failure);
                        self.source = None;
                    }
                }
            }
            None => {}
        }
    }

    /// Encodes the queued events, up to a full chunk, and then a bookmark if one is due. `None` if there is neither.
    async fn encode_ready_events(&mut self) -> Result<Option<Bytes>> {
        let estimated_bytes = self
            .events
            .iter()
            .take(EVENTS_IN_ESTIMATE)
            .map(|event| event.entry.json().len() + EVENT_OVERHEAD_BYTES)
            .sum();
        let mut chunk = Chunk::new(estimated_bytes);
        while let Some(WatchEvent { event_type, entry }) = self.events.pop_front() {
            let event_type = match event_type {
                EventType::Added => "ADDED",
                EventType::Modified => "MODIFIED",
                EventType::Deleted => "DELETED",
            };
            keelson_offload::expect_bytes(self.renderer.bytes_to_parse(&entry)).await;
            let columns = self.begin_event();
            let renderer = &self.renderer;
            write_event(&mut chunk.buffer, renderer.format, event_type, |out| {
                renderer.write_object(out, &entry, columns)
            })?;
            if chunk.is_full() {
                return Ok(Some(chunk.finish()));
            }
        }

        // The queue is empty here, so a bookmark cannot overtake an event.
        let now = Instant::now();
        if self.owes_initial_events_bookmark || self.next_bookmark.is_some_and(|due| due <= now) {
            self.write_bookmark(&mut chunk.buffer)?;
            self.owes_initial_events_bookmark = false;
            self.next_bookmark = next_bookmark(self.deadline);
        }
        if chunk.is_empty() {
            return Ok(None);
        }
        if let Some(WatchSource::Cache(watch)) = &self.source {
            self.paused_until = watch.pause().map(|pause| now + pause);
        }
        Ok(Some(chunk.finish()))
    }

    /// Notes that an event is being sent. Only the first event of a table names the columns.
    fn begin_event(&mut self) -> Columns {
        let columns = if self.has_sent_event { Columns::Omit } else { Columns::Include };
        self.has_sent_event = true;
        columns
    }

    fn write_bookmark(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let revision = match &self.source {
            Some(WatchSource::Cache(watch)) => watch.revision(),
            Some(WatchSource::Store(replay)) => replay.revision(),
            None => return Ok(()),
        };
        let mut object = json!({"metadata": {}});
        let mut view = self.renderer.view;
        if self.owes_initial_events_bookmark {
            object["metadata"].set("annotations", json!({"k8s.io/initial-events-end": "true"}));
            // A row without metadata would lose the annotation.
            if let View::Table(table) = view {
                view = View::Table(table.with_metadata());
            }
        }
        let kind = Arc::clone(&self.renderer.kind);
        let entry = Entry::from_object(&kind, "".into(), revision, &object)?;
        let renderer = Renderer { kind, view, audit_context: None, ..self.renderer };
        let columns = self.begin_event();
        write_event(out, renderer.format, "BOOKMARK", |out| renderer.write_object(out, &entry, columns))
    }
}

/// When the next bookmark is due. `None` if the time for the last one has passed.
fn next_bookmark(deadline: Instant) -> Option<Instant> {
    let now = Instant::now();
    let last = deadline.checked_sub(LAST_BOOKMARK_LEAD)?;
    if last > now {
        Some(last.min(now + BOOKMARK_INTERVAL))
    } else {
        None
    }
}

fn error_event(format: Format, status: &Status) -> Result<Bytes> {
    let status = status.object();
    let object = match format {
        Format::Protobuf => status_protobuf(&status),
        Format::Json | Format::Yaml => status.to_string().into_bytes(),
    };
    let mut out = Vec::new();
    write_event(&mut out, format, "ERROR", |out| {
        out.extend_from_slice(&object);
        Ok(())
    })?;
    Ok(out.into())
}

/// Appends one event: a line of JSON, or a protobuf `WatchEvent` after its length in four bytes.
fn write_event(
    out: &mut Vec<u8>,
    format: Format,
    event_type: &str,
    write_object: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    if format != Format::Protobuf {
        append(out, &[br#"{"type":""#, event_type.as_bytes(), br#"","object":"#]);
        write_object(out)?;
        out.extend_from_slice(b"}\n");
        return Ok(());
    }

    let mut envelope = Vec::new();
    write_object(&mut envelope)?;
    let raw_extension_bytes = field_size(RAW_FIELD, envelope.len());
    let event_bytes =
        field_size(EVENT_TYPE_FIELD, event_type.len()) + field_size(EVENT_OBJECT_FIELD, raw_extension_bytes);
    out.extend_from_slice(&u32::try_from(event_bytes).map_err(Status::internal)?.to_be_bytes());
    put_bytes(out, EVENT_TYPE_FIELD, event_type.as_bytes());
    put_header(out, EVENT_OBJECT_FIELD, raw_extension_bytes);
    put_bytes(out, RAW_FIELD, &envelope);
    Ok(())
}
