//! How the API server reaches its objects: the store's client, encodings, encryption, and the watch caches.
//!
//! Start at [`Catalog`], which holds a [`Resource`] for each kind that is stored. Reads come from the resource's
//! watch cache, which a reflector keeps in step with the store. Deciding what to write is left to `keelson-registry`.
//!
//! An API server keeps no state of its own, so several of them, Keelson's or Kubernetes', may share one store.

pub mod cache;
mod cache_view;
mod catalog;
mod codec;
pub mod compactor;
pub mod encryption;
mod last_create;
mod list;
mod mod_revisions;
mod reflector;
mod replay;
mod resource;
mod revision;
mod storage;
mod store;
mod store_history;

pub use cache::Entry;
pub use cache_view::CacheView;
pub use catalog::{Catalog, CustomResource, CustomVersion, Route, Served, Settings, StorageOverride};
pub use codec::{Converter, Opened, Transformer};
pub use last_create::LastCreate;
pub use list::{ContinueToken, ListOptions, Page};
pub use replay::{Replay, ReplayStep};
pub use resource::{Resource, VersionMatch, WatchSource, key};
pub use revision::Revision;
pub use storage::{Edit, Step, Storage, StoreError};
pub use store::{Reply, Store};

#[cfg(test)]
mod tests;
