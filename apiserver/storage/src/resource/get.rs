//! Reads of single objects, and of what the cache has for a namespace.
//!
//! From the cheapest to the most certain: `cached` asks only the cache, `find` asks the store when the cache has
//! nothing, and `live` always asks the store.

use std::sync::Arc;

use keelson_api::mvcc::KeyValue;
use keelson_model::status::{Result, Status};

use crate::codec::Age;
use crate::keys::{KeyRange, object_key};
use crate::{Entry, Resource, Revision, VersionMatch};

impl Resource {
    /// A client's get. Fails if the object is absent.
    pub async fn get(&self, namespace: &str, name: &str, version: VersionMatch) -> Result<Arc<Entry>> {
        let key = object_key(namespace, name);
        if let VersionMatch::NotOlderThan(revision) = version {
            if self.cache.revision() > Revision::ZERO && self.cache_can_reach(revision) {
                self.wait_for_revision(revision).await?;
                // An unreadable value is tried again below, since its key or its webhook may be back.
                if let Ok(cached) = self.cache.lookup(&key) {
                    return cached.ok_or_else(|| self.not_found(name));
                }
            } else if revision > Revision::ZERO {
                let present = self.storage.revision().await?;
                if present < revision {
                    return Err(Status::resource_version_too_large(revision.get(), present.get()));
                }
            }
        }
        self.load(&key).await?.ok_or_else(|| self.not_found(name))
    }

    /// The object as the cache has it, which may lag. Fails if its value is unreadable.
    pub fn cached(&self, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        self.cache.lookup(&object_key(namespace, name))
    }

    /// The cached object, or else the store's. So an object that was created a moment ago is not missed.
    pub async fn find(&self, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        let key = object_key(namespace, name);
        match self.cache.get(&key) {
            Some(cached) => Ok(Some(cached)),
            None => self.load(&key).await,
        }
    }

    /// The object as the store has it, by a linearizable read.
    pub async fn live(&self, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        self.load(&object_key(namespace, name)).await
    }

    /// [`Self::live`] by the object's key. When the cache turns out to be current, no value is fetched or decoded.
    pub async fn load(&self, key: &str) -> Result<Option<Arc<Entry>>> {
        if let Some(cached) = self.cache.get(key) {
            let mod_revision = self.storage.mod_revision(self.store_key(key)).await?;
            if mod_revision == Revision::ZERO {
                return Ok(None);
            }
            if mod_revision == cached.revision {
                return Ok(Some(cached));
            }
        }
        // Boxed, so that the usual read does not pay for the size of the decoder's state.
        Box::pin(async {
            let stored = self.storage.get(self.store_key(key)).await?;
            self.decode(stored).await
        })
        .await
    }

    /// The object in what the store gave for one key, if it gave anything.
    pub async fn decode(&self, stored: Option<KeyValue>) -> Result<Option<Arc<Entry>>> {
        let decoded = self.decode_all(stored.as_slice(), Age::Unknown).await.pop();
        decoded.transpose().map_err(|unreadable| unreadable.status())
    }

    /// The cached objects of one namespace, or of all for `""`, in the order of their keys. Fails if one of them is
    /// unreadable.
    pub fn all_cached(&self, namespace: &str) -> Result<Vec<Arc<Entry>>> {
        let snapshot = self.cache.snapshot();
        let range = KeyRange::namespace(namespace);
        snapshot.check_readable(&range.start)?;
        Ok(snapshot.objects_in(&range).cloned().collect())
    }

    /// Like [`Self::all_cached`], but leaves out what is unreadable. It is for callers to whom a missing object is the
    /// safe side, as a missing role is.
    pub fn all_readable(&self, namespace: &str) -> Vec<Arc<Entry>> {
        self.cache.snapshot().objects_in(&KeyRange::namespace(namespace)).cloned().collect()
    }

    fn not_found(&self, name: &str) -> Status {
        Status::not_found(self.kind.by_resource(name))
    }
}
