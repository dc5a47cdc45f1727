//! Keeps a resource's cache in step with the store: one full read, then one watch, however many clients there are.
//!
//! Each resource has a stream of its own, because progress is asked for and reported by stream.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use keelson_api::mvcc::event::EventType;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, mvcc, pb};
use keelson_offload::supervise;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Resource;
use crate::Revision;
use crate::cache::{Cause, Content, Update};
use crate::codec::Age;
use crate::resource::successor;
use crate::storage::StoreError;

/// Progress is asked for this often unprompted, so that bookmarks and the point of resumption outrun compaction.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after a failure doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PAGES_AT_ONCE: usize = 8;
/// Unreadable values are tried again after ten times as long as the last attempt took, within these bounds.
const RETRY_PAUSES: std::ops::Range<Duration> = Duration::from_millis(500)..Duration::from_secs(10);
const RETRIES_AT_ONCE: usize = 500;
/// Enough to single out one value of a batch in one attempt, and few enough to spare a webhook that is down.
const MAX_SPLITS: usize = 10;

/// Pages are decoded on every core while the next ones are read.
pub async fn fill(resource: &Arc<Resource>) -> Result<(), StoreError> {
    let mut next = Some(resource.store_key(""));
    let mut revision = Revision::ZERO;
    let mut updates = Vec::new();
    let mut decoding = JoinSet::new();
    loop {
        if let Some(first) = next.take_if(|_| decoding.len() < PAGES_AT_ONCE) {
            let page = resource.storage.page(first, resource.store_end(), revision).await?;
            if revision == Revision::ZERO {
                revision = Revision::of_header(&page.header);
            }
            next = page.kvs.last().filter(|_| page.more).map(|last| successor(&last.key));
            let resource = Arc::clone(resource);
            decoding.spawn(async move { supervise(pin!(decode(&resource, &page.kvs, Age::Any))).await });
        } else if let Some(decoded) = decoding.join_next().await {
            updates.append(&mut decoded.map_err(StoreError::internal)?);
        } else {
            resource.cache.replace(updates, revision);
            return Ok(());
        }
    }
}

/// Follows the store from where `fill` left the cache, through any failure, until the cache is stopped.
pub async fn follow(resource: Arc<Resource>) {
    tokio::select! {
        // A store that stops after the cache is no outage to report.
        biased;
        () = resource.cache.stopped() => {}
        () = keep_watching(&resource) => {}
        () = keep_retrying(&resource) => {}
    }
}

/// A value may become readable with no change in the store: its key is configured, or its webhook is back.
async fn keep_retrying(resource: &Resource) {
    loop {
        resource.cache.wants_retry.notified().await;
        let mut pause = RETRY_PAUSES.start;
        while resource.cache.unreadable_count() > 0 {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            supervise(Box::pin(retry(resource)).as_mut()).await;
            pause = (began.elapsed() * 10).clamp(RETRY_PAUSES.start, RETRY_PAUSES.end);
        }
    }
}

/// A webhook that refuses one object fails its whole batch. So such a batch is split, to free the others.
async fn retry(resource: &Resource) {
    let mut values: Vec<_> = resource.cache.snapshot().unreadable("").map(|(_, value)| value.stored.clone()).collect();
    // Or the same refused objects would use up the splits of every attempt.
    fastrand::shuffle(&mut values);
    let mut batches: Vec<_> = values.chunks(RETRIES_AT_ONCE).map(<[_]>::to_vec).collect();
    let mut splits = 0;
    while let Some(batch) = batches.pop() {
        let mut entries = Vec::new();
        let mut unconverted = Vec::new();
        for outcome in resource.entries(&batch, Age::Any).await {
            match outcome {
                Ok(entry) => entries.push(entry),
                Err(value) if matches!(value.cause, Cause::Conversion(_)) => unconverted.push(value.stored.clone()),
                Err(_) => {}
            }
        }
        if !entries.is_empty() {
            tracing::info!(resource = resource.kind.names.plural, count = entries.len(), "values are readable again");
            resource.cache.recover(entries);
        }
        if unconverted.len() > 1 && splits < MAX_SPLITS {
            splits += 1;
            let second_half = unconverted.split_off(unconverted.len() / 2);
            batches.extend([unconverted, second_half]);
        }
    }
}

async fn keep_watching(resource: &Arc<Resource>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let before = resource.cache.revision();
        let outcome = match watch(resource).await {
            Err(StoreError(Error::Compacted | Error::FutureRevision)) => supervise(pin!(fill(resource))).await,
            outcome => outcome,
        };
        if resource.cache.revision() != before {
            pause = FIRST_PAUSE;
        }
        if let Err(StoreError(error)) = outcome {
            // Once for each outage, not for each attempt.
            if pause == FIRST_PAUSE {
                tracing::warn!(resource = resource.kind.names.plural, %error, "lost the watch on the store; retrying");
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// Never ends well. `Compacted` and `FutureRevision` mean that the cache cannot be brought up to date by events.
async fn watch(resource: &Resource) -> Result<(), StoreError> {
    // A store restored from a backup is behind the cache.
    if resource.storage.revision().await? < resource.cache.revision() {
        return Err(StoreError(Error::FutureRevision));
    }
    let mut responses = resource.storage.watch(requests(resource)).await?;
    loop {
        let response = unless_ended(responses.next().await.transpose().map_err(StoreError)?)?;
        supervise(pin!(apply(resource, response))).await;
    }
}

/// Fails if the store has ended the watch or its stream.
pub(crate) fn unless_ended(response: Option<pb::WatchResponse>) -> Result<pb::WatchResponse, StoreError> {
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
    let updates = updates(resource, response.events).await;
    match updates.last().map(|update| update.revision) {
        Some(revision) => resource.cache.advance(updates, revision),
        None if response.created => {}
        None => resource.cache.advance(updates, Revision::of_header(&response.header)),
    }
}

async fn updates(resource: &Resource, events: Vec<mvcc::Event>) -> Vec<Update> {
    let mut puts = Vec::new();
    let mut updates = Vec::new();
    for event in events {
        match (event.r#type(), event.kv) {
            (EventType::Put, Some(stored)) => puts.push(stored),
            (EventType::Delete, Some(stored)) => {
                updates.push(Update {
                    key: resource.key_of(&stored),
                    revision: Revision::of_key(&stored),
                    content: Content::Gone,
                });
            }
            (_, None) => {}
        }
    }
    updates.append(&mut decode(resource, &puts, Age::Fresh).await);
    // One revision changes a key at most once, so this restores the order of each key's changes. What is unreadable
    // comes first in its revision: a watcher that it ends has then seen nothing of that revision, and resumes before it.
    updates.sort_by_key(|update| (update.revision, !matches!(update.content, Content::Unreadable(_))));
    updates
}

/// The cache goes on past a value that it cannot read, and keeps it.
async fn decode(resource: &Resource, stored: &[mvcc::KeyValue], age: Age) -> Vec<Update> {
    let mut updates = Vec::with_capacity(stored.len());
    for entry in resource.entries(stored, age).await {
        updates.push(match entry {
            Ok(entry) => {
                Update { key: Arc::clone(&entry.key), revision: entry.revision, content: Content::Object(entry) }
            }
            Err(unreadable) => {
                tracing::error!("{}", unreadable.status());
                Update {
                    key: resource.key_of(&unreadable.stored),
                    revision: Revision::of_key(&unreadable.stored),
                    content: Content::Unreadable(unreadable),
                }
            }
        });
    }
    updates
}

/// The cache has each object's previous state, so the store is not asked for it.
fn requests(resource: &Resource) -> BoxStream<'static, pb::WatchRequest> {
    let create = stream::iter([RequestUnion::CreateRequest(pb::WatchCreateRequest {
        key: resource.store_key(""),
        range_end: resource.store_end(),
        start_revision: resource.cache.revision().next().get(),
        ..Default::default()
    })]);
    let trusted = resource.storage.trusts_progress();
    let progress = stream::unfold(Arc::clone(&resource.cache.wants_progress), move |wanted| async move {
        if !trusted {
            std::future::pending::<()>().await;
        }
        tokio::select! {
            () = wanted.notified() => {}
            () = tokio::time::sleep(PROGRESS_INTERVAL) => {}
        }
        Some((RequestUnion::ProgressRequest(pb::WatchProgressRequest {}), wanted))
    });
    create.chain(progress).map(|request| pb::WatchRequest { request_union: Some(request) }).boxed()
}
