//! A kind, where its objects are, and reads of one of them.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_kinds::{Kind, Schema};
use keelson_model::apply::MergeSchema;
use keelson_model::status::{Result, Status};
use tokio::sync::{Mutex, OnceCell};

use crate::Revision;
use crate::cache::{Cause, Entry, Filter, Snapshot, Start, Watch, WatchCache};
use crate::codec::{Age, Versions};
use crate::replay::{self, Replay};
use crate::{Storage, Transformer, reflector};

pub struct Resource {
    pub kind: Arc<Kind>,
    /// Empty until `ready`. `Catalog::fill` sees to that for built-in kinds, but for events and secondary versions.
    pub cache: Arc<WatchCache>,
    pub storage: Storage,
    /// What its keys begin with in the store, such as `/registry/secrets/`.
    prefix: String,
    pub ttl: Option<Duration>,
    pub(crate) transform: Option<Arc<dyn Transformer>>,
    /// Set for a custom resource.
    pub(crate) versions: Option<Arc<Versions>>,
    pub(crate) shape: OnceLock<MergeSchema>,
    pub(crate) compiled: OnceCell<()>,
    followed: OnceCell<()>,
    /// The newest revision that the cache's history could not be extended to. Locked while it is being extended.
    pub(crate) out_of_reach: Mutex<Revision>,
    /// See [`crate::Settings::shows_snapshot`].
    pub(crate) shows_snapshot: bool,
    /// The revision of this server's last write to it.
    pub(crate) written: AtomicI64,
}

/// Which state a read wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionMatch {
    /// One that has every write acknowledged so far.
    Latest,
    /// Whatever the cache has, if it has reached this revision. 0 takes any.
    NotOlderThan(Revision),
    Exact(Revision),
}

/// Where a watch gets its events.
pub enum WatchSource {
    Cache(Watch),
    /// Until it has caught up with the cache's history.
    Store(Box<Replay>),
}

impl Resource {
    pub(crate) fn new(
        kind: Arc<Kind>,
        storage: Storage,
        ttl: Option<Duration>,
        transform: Option<Arc<dyn Transformer>>,
        versions: Option<Arc<Versions>>,
        shows_snapshot: bool,
    ) -> Self {
        let prefix = match (kind.strategy.key_prefix(), &versions) {
            (Some(own), _) => format!("{}/{own}/", storage.prefix()),
            (None, Some(_)) => format!("{}/{}/{}/", storage.prefix(), kind.group(), kind.names.plural),
            (None, None) => format!("{}/{}/", storage.prefix(), kind.names.plural),
        };
        Self {
            kind,
            cache: Arc::default(),
            storage,
            prefix,
            ttl,
            transform,
            versions,
            shape: OnceLock::new(),
            compiled: OnceCell::new(),
            followed: OnceCell::new(),
            out_of_reach: Mutex::default(),
            shows_snapshot,
            written: AtomicI64::new(0),
        }
    }

    /// How server-side apply divides this kind's objects into fields.
    pub fn shape(&self) -> &MergeSchema {
        self.shape.get_or_init(|| match &self.kind.schema {
            Schema::BuiltIn(schema) => MergeSchema::built_in(schema),
            Schema::Custom(schema) => MergeSchema::custom(schema),
        })
    }

    /// Whether this is a custom resource whose versions are converted by a webhook.
    pub fn has_conversion_webhook(&self) -> bool {
        self.versions.as_ref().is_some_and(|versions| versions.converter.is_some())
    }

    /// Notes that this server has written to the resource at `revision`.
    pub fn record_write(&self, revision: Revision) {
        self.written.fetch_max(revision.get(), Ordering::Relaxed);
    }

    /// Fills the cache, unless that has been done. It then follows the store.
    pub async fn ready(self: &Arc<Self>) -> Result<()> {
        let start = || async {
            Box::pin(reflector::fill(self)).await?;
            tokio::spawn(reflector::follow(Arc::clone(self)));
            Ok(())
        };
        self.followed.get_or_try_init(start).await.copied()
    }

    /// Waits, briefly, for the cache to have what this server has written. So a client's new role or policy binds
    /// its very next request.
    pub async fn catch_up(&self) {
        let written = Revision::new(self.written.load(Ordering::Relaxed));
        if written > Revision::ZERO && (Revision::new(1)..written).contains(&self.cache.revision()) {
            Box::pin(self.cache.wait_for_revision(written)).await;
        }
    }

    /// Fails if a cached value of a namespace, or of any for `""`, is unreadable.
    pub fn check_whole(&self, namespace: &str) -> Result<()> {
        self.cache.snapshot().check_whole(&key(namespace, ""))
    }

    /// Whether a cached value is damaged or lacks its key. One that only a webhook fails to convert does not count.
    pub(crate) fn has_undecodable(&self) -> bool {
        self.cache
            .snapshot()
            .unreadable("")
            .any(|(_, unreadable)| matches!(unreadable.cause, Cause::Decoding(_)))
    }

    /// From the cache, which may lag. Fails if the value is unreadable.
    pub fn cached(&self, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        self.cache.lookup(&key(namespace, name))
    }

    /// The cached objects of one namespace, or all of them for `""`, in the order of their keys. Fails if one of them
    /// is unreadable.
    pub fn all_cached(&self, namespace: &str) -> Result<Vec<Arc<Entry>>> {
        let snapshot = self.cache.snapshot();
        snapshot.check_whole(&key(namespace, ""))?;
        Ok(in_namespace(&snapshot, namespace))
    }

    /// The same, but without those that are unreadable. It is for callers to whom a missing object is the safe side,
    /// as a missing role is.
    pub fn all_readable(&self, namespace: &str) -> Vec<Arc<Entry>> {
        in_namespace(&self.cache.snapshot(), namespace)
    }

    /// Begins a client's watch. The cache must be `ready`.
    pub async fn watch(self: &Arc<Self>, filter: Filter, start: Start) -> Result<WatchSource> {
        let filter = Arc::new(filter);
        if self.shows_snapshot {
            return self.watch_snapshot(filter, start).map(WatchSource::Cache);
        }
        if let Some(watch) = self.cache.watch(Arc::clone(&filter), start)? {
            return Ok(WatchSource::Cache(watch));
        }
        let Start::After(revision) = start else { unreachable!("the history reaches back to the present") };
        let is_outdated = self.versions.as_ref().is_some_and(|versions| revision < versions.changed_at);
        // Only a progress report tells that the store has no more events to send.
        if is_outdated || !self.storage.trusts_progress() {
            return Err(replay::expired(self, revision));
        }
        Box::pin(self.extend_history(revision)).await;
        Ok(WatchSource::Store(Box::new(Replay::new(Arc::clone(self), filter, revision))))
    }

    /// A snapshot has no changes, before its revision or after.
    fn watch_snapshot(&self, filter: Arc<Filter>, start: Start) -> Result<Watch> {
        let watch = self.cache.watch(filter, Start::ReadableState)?;
        let mut watch = watch.expect("the history reaches back to the present");
        match start {
            Start::After(revision) if revision < self.cache.oldest() => return Err(replay::expired(self, revision)),
            Start::After(_) => watch.ready().clear(),
            Start::State | Start::ReadableState => {}
        }
        Ok(watch)
    }

    /// The cached object, or else the store's: one that was created a moment ago is not missed.
    pub async fn find(&self, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        let key = key(namespace, name);
        match self.cache.get(&key) {
            None => self.load(&key).await,
            cached => Ok(cached),
        }
    }

    /// By a linearizable read.
    pub async fn live(&self, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        self.load(&key(namespace, name)).await
    }

    pub async fn get(&self, namespace: &str, name: &str, version: VersionMatch) -> Result<Arc<Entry>> {
        let key = key(namespace, name);
        let cacheable = |revision| self.cache.revision() > Revision::ZERO && self.can_reach(revision);
        let found = match version {
            VersionMatch::NotOlderThan(revision) if cacheable(revision) => {
                self.wait_for_revision(revision).await?;
                match self.cache.lookup(&key) {
                    Ok(cached) => cached,
                    Err(_) => self.load(&key).await?,
                }
            }
            VersionMatch::NotOlderThan(revision) if revision > Revision::ZERO => match self.storage.revision().await? {
                present if present < revision => {
                    return Err(Status::resource_version_too_large(revision.get(), present.get()));
                }
                _ => self.load(&key).await?,
            },
            _ => self.load(&key).await?,
        };
        found.ok_or_else(|| Status::not_found(self.kind.by_resource(name)))
    }

    /// The store's newest revision. Without progress reports the cache might never reach that, so then its own.
    pub async fn latest_revision(&self) -> Result<Revision> {
        Ok(if self.storage.trusts_progress() {
            self.storage.revision().await?
        } else {
            self.cache.revision()
        })
    }

    /// Waits for the cache to have every change up to `revision`.
    pub async fn wait_for_revision(&self, revision: Revision) -> Result<()> {
        if self.cache.wait_for_revision(revision).await {
            Ok(())
        } else {
            Err(Status::resource_version_too_large(revision.get(), self.cache.revision().get()))
        }
    }

    /// Waits for the cache to have every write acknowledged so far, as far as `latest_revision` can tell.
    pub async fn wait_until_fresh(&self) -> Result<()> {
        self.wait_for_revision(self.latest_revision().await?).await
    }

    pub(crate) fn can_reach(&self, revision: Revision) -> bool {
        self.storage.trusts_progress() || revision <= self.cache.revision()
    }

    /// A linearizable read. When the cache turns out to be current, no value is fetched or decoded.
    pub async fn load(&self, key: &str) -> Result<Option<Arc<Entry>>> {
        if let Some(cached) = self.cache.get(key) {
            match self.storage.revision_of(self.store_key(key)).await? {
                Revision::ZERO => return Ok(None),
                revision if revision == cached.revision => return Ok(Some(cached)),
                _ => {}
            }
        }
        Box::pin(async { self.entry(self.storage.get(self.store_key(key)).await?).await }).await
    }

    pub async fn entry(&self, stored: Option<KeyValue>) -> Result<Option<Arc<Entry>>> {
        self.entries(stored.as_slice(), Age::Any)
            .await
            .pop()
            .transpose()
            .map_err(|unreadable| unreadable.status())
    }

    pub fn store_key(&self, key: &str) -> Bytes {
        [&self.prefix, key].concat().into()
    }

    pub(crate) fn store_end(&self) -> Bytes {
        format!("{}0", self.prefix.trim_end_matches('/')).into()
    }

    pub(crate) fn key_of(&self, stored: &KeyValue) -> Arc<str> {
        String::from_utf8_lossy(stored.key.get(self.prefix.len()..).unwrap_or_default()).into()
    }
}

fn in_namespace(snapshot: &Snapshot, namespace: &str) -> Vec<Arc<Entry>> {
    // '0' is the character after '/'.
    let end = (!namespace.is_empty()).then(|| format!("{namespace}0"));
    snapshot.range(&key(namespace, ""), end.as_deref()).cloned().collect()
}

pub fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        name.to_owned()
    } else {
        [namespace, "/", name].concat()
    }
}

/// The first key after `key`.
pub(crate) fn successor(key: &[u8]) -> Bytes {
    [key, b"\0"].concat().into()
}
