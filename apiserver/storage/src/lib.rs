//! How the API server reaches its objects: the store's client, encodings, encryption, and the watch caches.
//!
//! Start at [`Catalog`], which holds a [`Resource`] for each kind that is stored. Deciding what to write is left to
//! `keelson-registry`. An API server keeps no state of its own, so several, Keelson's or Kubernetes', may share a
//! store.
//!
//! | Module | Job |
//! | --- | --- |
//! | `catalog` | Which resources are served |
//! | `resource` | Gets, lists and watches of one resource |
//! | [`cache`] | One resource's objects, recent changes and watchers, in memory |
//! | `reflector` | Keeps a cache in step with the store |
//! | `replay`, `store_history` | Changes that are older than a cache's history |
//! | `codec`, [`encryption`] | Between objects and stored values |
//! | `client`, [`compactor`] | Calls to the store |

pub mod cache;
mod cache_view;
mod catalog;
mod client;
mod codec;
pub mod compactor;
pub mod encryption;
mod keys;
mod last_create;
mod reflector;
mod replay;
mod resource;
mod revision;
mod store_history;

pub use cache::Entry;
pub use cache_view::CacheView;
pub use catalog::{Catalog, CustomResource, CustomVersion, Route, Served, Settings, StorageOverride};
pub use client::{ConditionalEdit, Edit, LeaseId, Reply, Storage, Store, StoreError, TxnOutcome};
pub use codec::Converter;
pub use keys::object_key;
pub use last_create::LastCreate;
pub use replay::{Replay, ReplayStep};
pub use resource::{ContinueToken, ListOptions, Page, Resource, VersionMatch, WatchSource};
pub use revision::Revision;

#[cfg(test)]
mod tests;
