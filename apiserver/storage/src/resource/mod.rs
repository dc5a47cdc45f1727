//! One kind's objects: where they are stored, their cache, and reads of them.
//!
//! A read that must be current asks the store for a revision, and takes the data from the cache if the cache has it.
//! A value that cannot be decoded is an error for every read that might want it, and is never taken for absent.

mod get;
mod list;
mod watch;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_kinds::{Kind, Schema};
use keelson_model::apply::MergeSchema;
use keelson_model::status::{Result, Status};
use tokio::sync::{Mutex, OnceCell};

pub use self::list::{ContinueToken, ListOptions, Page};
pub use self::watch::WatchSource;
use crate::cache::{Cause, WatchCache};
use crate::codec::CustomVersions;
use crate::encryption::Transformer;
use crate::keys::{KeyRange, end_of_children};
use crate::{LeaseId, Revision, Storage, reflector};

/// A kind whose objects are stored, in one version.
pub struct Resource {
    /// Its names, schema and rules.
    pub kind: Arc<Kind>,
    /// Empty until [`Self::ready`], which [`crate::Catalog::fill`] calls for most built-in kinds.
    pub cache: Arc<WatchCache>,
    /// The store that holds its objects.
    pub storage: Storage,
    /// What its keys begin with in the store, such as `/registry/secrets/`.
    prefix: String,
    /// How long an object is kept after its last write.
    ttl: Option<Duration>,
    pub(crate) transformer: Option<Arc<Transformer>>,
    /// Set for a custom resource, and shared by all of its versions.
    pub(crate) versions: Option<Arc<CustomVersions>>,
    /// See [`crate::Settings::shows_snapshot`].
    shows_snapshot: bool,
    merge_schema: OnceLock<MergeSchema>,
    /// Set once a custom kind's schema has been compiled.
    pub(crate) compiled: OnceCell<()>,
    /// Set once the cache is filled and its reflector runs.
    reflecting: OnceCell<()>,
    /// The newest revision that the cache's history could not be extended back to. Locked during an extension.
    pub(crate) failed_extension: Mutex<Revision>,
    /// The revision of this server's last write to the resource, or zero.
    last_write: AtomicI64,
}

/// Where and how a resource's objects are stored.
pub(crate) struct Placement {
    pub storage: Storage,
    pub ttl: Option<Duration>,
    pub transformer: Option<Arc<Transformer>>,
    pub shows_snapshot: bool,
}

/// Which state a read asks for, as its `resourceVersion` and `resourceVersionMatch` say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionMatch {
    /// A state with every write that has been acknowledged so far.
    Latest,
    /// Whatever the cache has, once it has reached this revision. Zero takes any state.
    NotOlderThan(Revision),
    /// The state at just this revision. Only a list can ask for it.
    Exact(Revision),
}

impl Resource {
    pub(crate) fn new(kind: Arc<Kind>, versions: Option<Arc<CustomVersions>>, placement: Placement) -> Self {
        let Placement { storage, ttl, transformer, shows_snapshot } = placement;
        let root = storage.prefix();
        let prefix = match kind.strategy.key_prefix() {
            Some(own_prefix) => format!("{root}/{own_prefix}/"),
            None if versions.is_some() => format!("{root}/{}/{}/", kind.group(), kind.names.plural),
            None => format!("{root}/{}/", kind.names.plural),
        };
        Self {
            kind,
            cache: Arc::default(),
            storage,
            prefix,
            ttl,
            transformer,
            versions,
            shows_snapshot,
            merge_schema: OnceLock::new(),
            compiled: OnceCell::new(),
            reflecting: OnceCell::new(),
            failed_extension: Mutex::default(),
            last_write: AtomicI64::new(0),
        }
    }

    /// Fills the cache and starts its reflector, unless that has been done.
    pub async fn ready(self: &Arc<Self>) -> Result<()> {
        let start = || async {
            Box::pin(reflector::fill(self)).await?;
            tokio::spawn(reflector::run(Arc::clone(self)));
            Ok(())
        };
        self.reflecting.get_or_try_init(start).await.copied()
    }

    /// How server-side apply divides this kind's objects into fields.
    pub fn shape(&self) -> &MergeSchema {
        self.merge_schema.get_or_init(|| match &self.kind.schema {
            Schema::BuiltIn(schema) => MergeSchema::built_in(schema),
            Schema::Custom(schema) => MergeSchema::custom(schema),
        })
    }

    /// Whether this is a custom resource whose versions are converted by a webhook.
    pub fn has_conversion_webhook(&self) -> bool {
        self.versions.as_ref().is_some_and(|versions| versions.converter.is_some())
    }

    /// The lease to attach to an object that is about to be written, if this resource's objects expire.
    pub async fn lease(&self) -> Result<Option<LeaseId>> {
        match self.ttl {
            Some(ttl) => Ok(Some(self.storage.shared_lease(ttl).await?)),
            None => Ok(None),
        }
    }

    /// Notes that this server has written to the resource at `revision`, for [`Self::catch_up`].
    pub fn record_write(&self, revision: Revision) {
        self.last_write.fetch_max(revision.get(), Ordering::Relaxed);
    }

    /// Waits, briefly, for the cache to have what this server has written. So a client's new role or policy applies
    /// to its very next request.
    pub async fn catch_up(&self) {
        let last_write = Revision::new(self.last_write.load(Ordering::Relaxed));
        if last_write > Revision::ZERO && self.cache.is_filled_but_behind(last_write) {
            Box::pin(self.cache.wait_for_revision(last_write)).await;
        }
    }

    /// The newest revision that the cache can be waited for to reach. That is the store's, unless the store's progress
    /// reports are unreliable: then the cache might never learn of it, and this gives the cache's own.
    pub async fn latest_revision(&self) -> Result<Revision> {
        if !self.storage.trusts_progress() {
            return Ok(self.cache.revision());
        }
        Ok(self.storage.revision().await?)
    }

    /// Waits for the cache to have every change up to `revision`, and fails if that takes too long.
    pub async fn wait_for_revision(&self, revision: Revision) -> Result<()> {
        if self.cache.wait_for_revision(revision).await {
            return Ok(());
        }
        Err(self.not_reached(revision))
    }

    /// Waits for the cache to have every write acknowledged so far, as far as [`Self::latest_revision`] can tell.
    pub async fn wait_until_fresh(&self) -> Result<()> {
        self.wait_for_revision(self.latest_revision().await?).await
    }

    /// Whether waiting for the cache to reach `revision` can succeed even if none of this resource's objects changes.
    fn cache_can_reach(&self, revision: Revision) -> bool {
        self.storage.trusts_progress() || revision <= self.cache.revision()
    }

    /// The error for a read of a revision that the cache has not reached.
    fn not_reached(&self, revision: Revision) -> Status {
        Status::resource_version_too_large(revision.get(), self.cache.revision().get())
    }

    /// Whether a cached value is damaged or lacks its encryption key. A failed conversion does not count.
    pub(crate) fn has_undecodable_value(&self) -> bool {
        let snapshot = self.cache.snapshot();
        snapshot.unreadable("").any(|unreadable| matches!(unreadable.cause, Cause::Decoding(_)))
    }

    /// The key in the store of the object whose key within the resource is `key`.
    pub fn store_key(&self, key: &str) -> Bytes {
        [&self.prefix, key].concat().into()
    }

    /// The first key in the store after those of `range`.
    pub(crate) fn store_end(&self, range: &KeyRange) -> Bytes {
        match &range.end {
            Some(end) => self.store_key(end),
            None => end_of_children(self.prefix.trim_end_matches('/')).into(),
        }
    }

    /// The reverse of [`Self::store_key`].
    pub(crate) fn key_of(&self, stored: &KeyValue) -> Arc<str> {
        String::from_utf8_lossy(stored.key.get(self.prefix.len()..).unwrap_or_default()).into()
    }
}
