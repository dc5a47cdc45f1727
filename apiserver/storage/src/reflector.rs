//! Keeps a resource's cache in step with the store: one full read, then one watch, however many clients there are.
//!
//! Each resource has a watch stream of its own, because progress is asked for and reported by stream. The reflector
//! outlasts any failure of the store, and it goes on past a value that it cannot read, which it tries again later.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use keelson_api::mvcc::event::EventType;
use keelson_api::mvcc::{self, KeyValue};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, pb};
use keelson_offload::supervise;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::cache::{Cause, Content, Update};
use crate::codec::Age;
use crate::keys::{KeyRange, successor};
use crate::{Resource, Revision, StoreError};

/// Progress is asked for at least this often, so that bookmarks and the revision to resume from outrun compaction.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after a failed watch doubles from the first of these up to the second.
const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// How many pages of a full read may be being decoded at once.
const MAX_DECODING_PAGES: usize = 8;

/// Unreadable values are tried again after this many times as long as the last try took, within the two bounds.
const RETRY_PAUSE_FACTOR: u32 = 10;
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(10);
const RETRY_BATCH_SIZE: usize = 500;
/// Enough splits to single out one value of a batch in one try, and few enough to spare a webhook that is down.
const MAX_BATCH_SPLITS: usize = 10;

/// Replaces the cache's content by the store's. Pages are decoded on every core while the next ones are read.
pub(crate) async fn fill(resource: &Arc<Resource>) -> Result<(), StoreError> {
    let mut next_key = Some(resource.store_key(""));
    // The first page is read at the present, and the others at that page's revision.
    let mut revision = Revision::ZERO;
    let mut decoding = JoinSet::new();
    let mut updates = Vec::new();
    loop {
        if decoding.len() < MAX_DECODING_PAGES
            && let Some(first_key) = next_key.take()
        {
            let page = resource.storage.page(first_key, resource.store_end(&KeyRange::ALL), revision).await?;
            if revision == Revision::ZERO {
                revision = Revision::of_header(&page.header);
            }
            if page.more {
                next_key = page.kvs.last().map(|last| successor(&last.key));
            }
            let resource = Arc::clone(resource);
            decoding.spawn(async move { supervise(pin!(decode_puts(&resource, &page.kvs, Age::Unknown))).await });
        } else if let Some(decoded) = decoding.join_next().await {
            updates.append(&mut decoded.map_err(StoreError::internal)?);
        } else {
            resource.cache.replace(updates, revision);
            return Ok(());
        }
    }
}

/// Follows the store from where [`fill`] left the cache, until the cache is stopped.
pub(crate) async fn run(resource: Arc<Resource>) {
    tokio::select! {
        // The stop is looked at first, so that a store which stops after the cache is not reported as an outage.
        biased;
        () = resource.cache.stopped() => {}
        () = keep_watching(&resource) => {}
        () = keep_retrying_unreadable(&resource) => {}
    }
}

async fn keep_watching(resource: &Arc<Resource>) {
    let mut backoff = MIN_BACKOFF;
    loop {
        let revision_before = resource.cache.revision();
        let outcome = match watch(resource).await {
            // No events can bring the cache up to date.
            Err(StoreError(Error::Compacted | Error::FutureRevision)) => supervise(pin!(fill(resource))).await,
            outcome => outcome,
        };
        if resource.cache.revision() != revision_before {
            backoff = MIN_BACKOFF;
        }
        if let Err(StoreError(error)) = outcome {
            // Logged once for each outage, not for each attempt.
            if backoff == MIN_BACKOFF {
                tracing::warn!(resource = resource.kind.names.plural, %error, "lost the watch on the store; retrying");
            }
            sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }
}

/// Applies the store's events to the cache. It returns only with an error.
async fn watch(resource: &Resource) -> Result<(), StoreError> {
    // A store that was restored from a backup is behind the cache.
    if resource.storage.revision().await? < resource.cache.revision() {
        return Err(StoreError(Error::FutureRevision));
    }
    let mut responses = resource.storage.watch(watch_requests(resource)).await?;
    loop {
        let response = responses.next().await.transpose().map_err(StoreError)?;
        let response = require_open_watch(response)?;
        supervise(pin!(apply(resource, response))).await;
    }
}

/// The request that creates the watch, and after it the progress requests.
fn watch_requests(resource: &Resource) -> BoxStream<'static, pb::WatchRequest> {
    // The cache has each object's previous state, so `prev_kv` is not asked for.
    let create = RequestUnion::CreateRequest(pb::WatchCreateRequest {
        key: resource.store_key(""),
        range_end: resource.store_end(&KeyRange::ALL),
        start_revision: resource.cache.revision().next().get(),
        ..Default::default()
    });

    let trusts_progress = resource.storage.trusts_progress();
    let progress = stream::unfold(Arc::clone(&resource.cache.wants_progress), move |wants_progress| async move {
        if !trusts_progress {
            // The stream of requests must stay open, though it has nothing more to say.
            std::future::pending::<()>().await;
        }
        tokio::select! {
            () = wants_progress.notified() => {}
            () = sleep(PROGRESS_INTERVAL) => {}
        }
        Some((RequestUnion::ProgressRequest(pb::WatchProgressRequest {}), wants_progress))
    });

    let requests = stream::iter([create]).chain(progress);
    requests.map(|request| pb::WatchRequest { request_union: Some(request) }).boxed()
}

/// Takes the next item of a watch stream, and fails if the store has ended the watch or the stream.
pub(crate) fn require_open_watch(response: Option<pb::WatchResponse>) -> Result<pb::WatchResponse, StoreError> {
    match response {
        None => Err(StoreError::internal("the stream ended")),
        Some(response) if response.compact_revision > 0 => Err(StoreError(Error::Compacted)),
        Some(response) if response.canceled => {
            Err(StoreError::internal(format!("the store ended it: {}", response.cancel_reason)))
        }
        Some(response) => Ok(response),
    }
}

async fn apply(resource: &Resource, response: pb::WatchResponse) {
    let updates = decode_events(resource, response.events).await;
    let revision = match updates.last() {
        Some(last) => last.revision,
        // This header has the store's revision, though the events up to it are yet to come.
        None if response.created => return,
        // A progress report.
        None => Revision::of_header(&response.header),
    };
    resource.cache.advance(updates, revision);
}

/// The updates that `events` amount to, in the order of their revisions.
async fn decode_events(resource: &Resource, events: Vec<mvcc::Event>) -> Vec<Update> {
    // The puts are decoded together, so that a conversion webhook is called once for all of them.
    let mut puts = Vec::new();
    let mut updates = Vec::new();
    for event in events {
        let event_type = event.r#type();
        let Some(stored) = event.kv else { continue };
        match event_type {
            EventType::Put => puts.push(stored),
            EventType::Delete => updates.push(update_of(resource, &stored, Content::Deleted)),
        }
    }
    updates.append(&mut decode_puts(resource, &puts, Age::JustWritten).await);

    // One revision changes a key at most once, so sorting restores the order of each key's changes. An unreadable value
    // comes first in its revision: a watcher that it ends has then seen nothing of that revision, and resumes before
    // it.
    updates.sort_by_key(|update| (update.revision, !matches!(update.content, Content::Unreadable(_))));
    updates
}

async fn decode_puts(resource: &Resource, stored: &[KeyValue], age: Age) -> Vec<Update> {
    let mut updates = Vec::with_capacity(stored.len());
    for decoded in resource.decode_all(stored, age).await {
        let update = match decoded {
            Ok(entry) => {
                Update { key: Arc::clone(&entry.key), revision: entry.revision, content: Content::Object(entry) }
            }
            Err(unreadable) => {
                tracing::error!("{}", unreadable.status());
                update_of(resource, &unreadable.stored, Content::Unreadable(Arc::clone(&unreadable)))
            }
        };
        updates.push(update);
    }
    updates
}

fn update_of(resource: &Resource, stored: &KeyValue, content: Content) -> Update {
    Update { key: resource.key_of(stored), revision: Revision::of_key(stored), content }
}

/// A value may become readable with no change in the store, when its encryption key is configured or its conversion
/// webhook is back.
async fn keep_retrying_unreadable(resource: &Resource) {
    loop {
        resource.cache.wants_retry.notified().await;
        let mut pause = MIN_RETRY_PAUSE;
        while resource.cache.unreadable_count() > 0 {
            sleep(pause).await;
            let started = Instant::now();
            supervise(Box::pin(retry_unreadable(resource)).as_mut()).await;
            pause = (started.elapsed() * RETRY_PAUSE_FACTOR).clamp(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
        }
    }
}

/// Tries each unreadable value again. A webhook that refuses one object fails that object's whole batch, so such a
/// batch is split to free the others.
async fn retry_unreadable(resource: &Resource) {
    let mut values: Vec<_> = resource.cache.snapshot().unreadable("").map(|value| value.stored.clone()).collect();
    // Without this, the same refused objects would use up the splits of every try.
    fastrand::shuffle(&mut values);
    let mut batches: Vec<_> = values.chunks(RETRY_BATCH_SIZE).map(<[_]>::to_vec).collect();

    let mut splits = 0;
    while let Some(batch) = batches.pop() {
        let mut readable = Vec::new();
        let mut unconverted = Vec::new();
        for decoded in resource.decode_all(&batch, Age::Unknown).await {
            match decoded {
                Ok(entry) => readable.push(entry),
                Err(value) if matches!(value.cause, Cause::Conversion(_)) => unconverted.push(value.stored.clone()),
                Err(_) => {}
            }
        }
        if !readable.is_empty() {
            tracing::info!(resource = resource.kind.names.plural, count = readable.len(), "values are readable again");
            resource.cache.recover(readable);
        }
        if unconverted.len() > 1 && splits < MAX_BATCH_SPLITS {
            splits += 1;
            let second_half = unconverted.split_off(unconverted.len() / 2);
            batches.extend([unconverted, second_half]);
        }
    }
}
