//! The verbs of the API on decoded objects, for every kind alike. Nothing here knows HTTP's formats.

mod commit;
mod decide;
pub mod feed;
mod list;

use std::sync::Arc;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;

use crate::cache::{Cache, Content, Entry, Update};
use crate::kinds::{self, Kind};
use crate::status::{Result, Status};
use crate::storage::Storage;

pub use commit::{Effect, Target};
pub use decide::{DeleteOptions, Propagation, Strictness, Write, admit_document};
pub use list::{Listing, Page, Token};

pub struct Registry {
    resources: Vec<Arc<Resource>>,
    namespaces: Arc<Resource>,
}

/// A kind, and where its objects are.
pub struct Resource {
    pub kind: Kind,
    pub cache: Arc<Cache>,
    storage: Storage,
    /// What its keys begin with in the store, such as `/registry/secrets/`.
    prefix: String,
}

/// Which state a read wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// One that has every write acknowledged so far.
    Latest,
    /// Whatever the cache has, if it has reached this revision. 0 takes any.
    AtLeast(i64),
    Exactly(i64),
}

impl Registry {
    /// Its caches are empty until they are fed.
    pub fn new(storage: &Storage, prefix: &str) -> Self {
        let resource = |kind: Kind| {
            let prefix = format!("{prefix}/{}/", kind.names.plural);
            Arc::new(Resource { kind, cache: Arc::default(), storage: storage.clone(), prefix })
        };
        let resources: Vec<_> = kinds::served().map(resource).collect();
        let namespaces = resources.iter().find(|resource| resource.kind.names.plural == "namespaces");
        Self { namespaces: Arc::clone(namespaces.expect("namespaces are always served")), resources }
    }

    pub fn resources(&self) -> &[Arc<Resource>] {
        &self.resources
    }

    pub fn namespaces(&self) -> &Resource {
        &self.namespaces
    }
}

impl Resource {
    pub async fn get(&self, namespace: &str, name: &str, version: Version) -> Result<Arc<Entry>> {
        let key = key(namespace, name);
        let found = match version {
            Version::AtLeast(revision) if self.can_reach(revision) && !self.cache.is_unreadable(&key) => {
                self.reach(revision).await?;
                self.cache.get(&key)
            }
            _ => self.load(&key).await?,
        };
        found.ok_or_else(|| Status::not_found(self.kind.by_resource(name)))
    }

    /// The store's newest revision. Without progress reports the cache might never reach that, so then its own.
    pub async fn latest_revision(&self) -> Result<i64> {
        Ok(if self.storage.trusts_progress { self.storage.revision().await? } else { self.cache.revision() })
    }

    /// Waits for the cache to have every change up to `revision`.
    pub async fn reach(&self, revision: i64) -> Result<()> {
        if self.cache.reach(revision).await { Ok(()) } else { Err(Status::too_new(revision, self.cache.revision())) }
    }

    fn can_reach(&self, revision: i64) -> bool {
        self.storage.trusts_progress || revision <= self.cache.revision()
    }

    /// A linearizable read. When the cache turns out to be current, no value is fetched or decoded.
    async fn load(&self, key: &str) -> Result<Option<Arc<Entry>>> {
        if let Some(cached) = self.cache.get(key) {
            match self.storage.get(self.store_key(key), true).await? {
                Some(stored) if stored.mod_revision != cached.revision => {}
                stored => return Ok(stored.map(|_| cached)),
            }
        }
        self.storage.get(self.store_key(key), false).await?.map(|stored| self.entry(&stored)).transpose()
    }

    fn store_key(&self, key: &str) -> Bytes {
        [&self.prefix, key].concat().into()
    }

    fn store_end(&self) -> Bytes {
        // '0' is the character after '/'.
        format!("{}0", self.prefix.trim_end_matches('/')).into()
    }

    fn key_of(&self, stored: &KeyValue) -> Arc<str> {
        String::from_utf8_lossy(stored.key.get(self.prefix.len()..).unwrap_or_default()).into()
    }

    fn entry(&self, stored: &KeyValue) -> Result<Arc<Entry>> {
        let key = self.key_of(stored);
        if let Some(cached) = self.cache.get(&key).filter(|cached| cached.revision == stored.mod_revision) {
            return Ok(cached);
        }
        self.decode(key, stored)
    }

    fn decode(&self, key: Arc<str>, stored: &KeyValue) -> Result<Arc<Entry>> {
        Entry::from_stored(&self.kind, key, stored.mod_revision, &stored.value).map(Arc::new).map_err(|error| {
            let key = String::from_utf8_lossy(&stored.key);
            Status::internal(format!("the value stored at {key:?} cannot be decoded: {error}"))
        })
    }

    /// For the cache, which must go on past a value that it cannot decode.
    fn update(&self, stored: &KeyValue) -> Update {
        let key = self.key_of(stored);
        let content = self.decode(Arc::clone(&key), stored).map_or_else(
            |error| {
                tracing::error!("{error}");
                Content::Unreadable
            },
            Content::Object,
        );
        Update { key, revision: stored.mod_revision, content }
    }
}

fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { [namespace, "/", name].concat() }
}

/// The first key after `key`.
fn successor(key: &[u8]) -> Bytes {
    [key, b"\0"].concat().into()
}

#[cfg(test)]
mod tests;
