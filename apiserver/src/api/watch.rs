//! A watch as a response: where it starts, how events are framed, bookmarks, and when it ends.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use keelson_model::Fields;
use keelson_model::protobuf::wire::{field_size, put_bytes, put_header};
use keelson_registry::Resource;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::chunk::Chunk;
use super::media::{Format, JSON, View};
use super::options::WatchOptions;
use super::render::{Renderer, append, status_protobuf};
use super::reply::{self, Reply};
use keelson_model::status::{Result, Status};
use keelson_registry::cache::{Change, Entry, Start, Watch};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// The last bookmark comes this long before the timeout, while the client is surely still reading.
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);
/// Without a timeout of its own, a watch lasts a random time in this range, so that clients do not return together.
const DEFAULT_SECONDS: std::ops::Range<u64> = 1800..3600;
/// A chunk is sized for the first of the events that are ready, each with about this much around its object.
const SIZED_EVENTS: usize = 64;
const FRAME_BYTES: usize = 32;

struct Stream {
    renderer: Renderer,
    watch: Watch,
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
        Some(0) => resource.cache.revision(),
        Some(revision) => revision,
    };
    let opened = match options.initial_events {
        true => resource.reach(revision).await.and_then(|()| resource.cache.watch(options.filter, Start::State)),
        false => resource.cache.watch(options.filter, Start::After(revision)),
    };
    let media_type = if format == Format::Protobuf { "application/vnd.kubernetes.protobuf;stream=watch" } else { JSON };
    let watch = match opened {
        Ok(watch) => watch,
        // Clients expect these in the stream, not as the response's code.
        Err(status) => return Ok(reply::streamed(media_type, stream::iter([error_event(format, &status)]))),
    };

    let deadline =
        Instant::now() + options.timeout.unwrap_or_else(|| Duration::from_secs(fastrand::u64(DEFAULT_SECONDS)));
    let next_bookmark = next_bookmark(deadline).filter(|_| options.bookmarks);
    let state = Stream {
        renderer,
        watch,
        deadline,
        next_bookmark,
        initial_end: options.initial_end,
        first: true,
        paused: None,
    };
    let chunks =
        stream::try_unfold(state, |mut state| async move { Ok(state.next().await?.map(|chunk| (chunk, state))) });
    Ok(reply::streamed(media_type, chunks))
}

impl Stream {
    /// Everything that is ready goes into one chunk, so a busy watch costs few writes.
    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let (chunk, now) = (self.gather()?, Instant::now());
            if chunk.is_some() {
                return Ok(chunk);
            } else if now >= self.deadline {
                return Ok(None);
            } else if let Some(end) = self.paused.take() {
                sleep_until(end).await;
            }
            let open = tokio::select! {
                biased;
                open = self.watch.refill() => open,
                () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => self.watch.catch_up(),
            };
            if !open {
                return Ok(None);
            }
        }
    }

    fn gather(&mut self) -> Result<Option<Bytes>> {
        let sizes = self.watch.ready().take(SIZED_EVENTS).map(|entry| entry.json().len() + FRAME_BYTES);
        let mut chunk = Chunk::new(sizes.sum());
        while let Some((change, entry)) = self.watch.pop() {
            let kind = match change {
                Change::Added => "ADDED",
                Change::Modified => "MODIFIED",
                Change::Deleted => "DELETED",
            };
            frame(&mut chunk.0, self.renderer.format, kind, |out| self.renderer.write_object(out, &entry, self.first))?;
            self.first = false;
            if chunk.is_full() {
                return Ok(Some(chunk.finish()));
            }
        }
        let now = Instant::now();
        if self.initial_end || self.next_bookmark.is_some_and(|due| due <= now) {
            self.write_bookmark(&mut chunk.0)?;
            (self.initial_end, self.next_bookmark) = (false, next_bookmark(self.deadline));
        }
        if chunk.is_empty() {
            return Ok(None);
        }
        self.paused = self.watch.pause().map(|pause| now + pause);
        Ok(Some(chunk.finish()))
    }

    fn write_bookmark(&self, out: &mut Vec<u8>) -> Result<()> {
        // It would be printed as an empty row.
        if matches!(self.renderer.view, View::Table(_)) {
            return Ok(());
        }
        let kind = &self.renderer.kind;
        let mut object = json!({});
        object["metadata"].set("annotations", self.initial_end.then(|| json!({"k8s.io/initial-events-end": "true"})));
        let entry = Entry::from_object(kind, "".into(), self.watch.revision(), &object)?;
        frame(out, self.renderer.format, "BOOKMARK", |out| self.renderer.write_object(out, &entry, false))
    }
}

fn next_bookmark(deadline: Instant) -> Option<Instant> {
    let now = Instant::now();
    deadline.checked_sub(LAST_BOOKMARK_LEAD).filter(|last| *last > now).map(|last| last.min(now + BOOKMARK_INTERVAL))
}

fn error_event(format: Format, status: &Status) -> Result<Bytes> {
    let (mut out, status) = (Vec::new(), status.object());
    let mut object =
        if format == Format::Protobuf { status_protobuf(&status) } else { status.to_string().into_bytes() };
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
