//! The verbs of the Kubernetes API on decoded objects, for every kind alike. Nothing here knows HTTP's formats.
//!
//! Reads come from each [`Resource`]'s cache. Every write passes through the commit loop of the [`Registry`], which
//! calls the [`Hooks`]. The process owns no truth: several servers, ours or upstream's, may share a store.

mod access;
mod action;
mod batch;
pub mod cache;
mod caller;
mod codec;
mod commit;
pub mod compactor;
mod decide;
mod delete;
mod derived;
pub mod encryption;
mod feed;
mod head_start;
mod hooks;
mod lifecycle;
mod list;
mod ownership;
mod past;
mod pods;
mod replay;
mod resource;
mod revisions;
pub mod scale;
mod served;
mod storage;
mod store;
mod write;

pub use access::{Access, Authorizer, Verdict, is_confidential};
pub use action::body_kind;
pub use batch::Batch;
pub use cache::Entry;
pub use caller::{Caller, Remarks};
pub use codec::{Converter, Opened, Transform};
pub use commit::{Effect, Target};
pub use derived::Derived;
pub use hooks::{Action, Admission, Attempt, CommitHook, Hooks, Operation, Outcome};
pub use list::{Listing, Page, Token};
pub use replay::{Replay, Round};
pub use resource::{Resource, Source, Version};
pub use served::{Custom, Registry, Route, Served, Settings};
pub use storage::{Failure, Storage};
pub use store::{Reply, Store};
pub use write::{DeleteOptions, Propagation, Strictness, Write, admit_document};

#[cfg(test)]
mod tests;
