//! Where the rest of the server takes part in a write.
//!
//! An attempt to create or update runs these steps in order:
//! 1. [`NamespaceRules::admit_create`], for a new object.
//! 2. The kind's defaults, and the tracking of field ownership.
//! 3. [`Admission::mutate`].
//! 4. The kind's `prepare`.
//! 5. [`CommitHook::plan`].
//! 6. [`NamespaceRules::validate`], and the kind's validation.
//! 7. [`Admission::validate`].
//!
//! An attempt that loses a race is made again from the start, so a hook may run several times for one request. It
//! must change nothing in the store except through [`Attempt::batch`]. No method here has a default, so that a hook
//! cannot skip a step by oversight.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_kinds::Kind;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{FieldErrors, Result};
use keelson_model::user::User;
use keelson_storage::Catalog;
use serde_json::Value;

use crate::Attempt;

/// What a hook's asynchronous methods return. An error ends the write, and is the client's answer.
pub type HookFuture<'a, T = ()> = BoxFuture<'a, Result<T>>;

/// Everything that a [`crate::Registry`] calls during a write.
pub struct Hooks {
    /// Asked when an update turns out to create its object, and by the other hooks.
    pub authorizer: Arc<dyn Authorizer>,
    /// The stages of admission, in the order in which they run in both phases.
    pub admission: Vec<Arc<dyn Admission>>,
    /// In the order in which they run.
    pub commit_hooks: Vec<Arc<dyn CommitHook>>,
    /// What namespaces require of writes.
    pub namespaces: Arc<dyn NamespaceRules>,
}

/// Decides whether a user may do something.
pub trait Authorizer: Send + Sync {
    /// `catalog` has the caches of the objects that the decision rests on.
    fn authorize<'a>(
        &'a self,
        catalog: &'a Catalog,
        user: &'a User,
        attributes: &'a Attributes<'a>,
    ) -> BoxFuture<'a, Decision>;
}

/// One stage of admission control. The server's own writes skip it. The object is null for a delete and a connect.
pub trait Admission: Send + Sync {
    /// May change the object, but must leave it conforming to its schema. [`Attempt::replace`] sees to that for an
    /// object that came from outside the server.
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a>;

    /// May refuse the object, which is by then final and valid.
    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a>;
}

/// Keeps other keys in step with a kind's objects, through [`Attempt::batch`]. It runs for the server's own writes too.
pub trait CommitHook: Send + Sync {
    /// Whether `plan` is to be called for writes to this kind.
    fn handles(&self, kind: &Kind) -> bool;

    /// The object has been prepared, but not validated. When an object is leaving the store, this is called with null.
    /// So an update that removes the last finalizer calls it twice.
    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a>;
}

/// What namespaces require of writes. Unlike admission, this binds the server's own writes too.
pub trait NamespaceRules: Send + Sync {
    /// Called before any other hook sees a new object of a namespaced kind.
    fn admit_create<'a>(&'a self, attempt: &'a Attempt<'a>, read_from: ReadFrom) -> HookFuture<'a>;

    /// Called before an [`Action`]'s body is admitted.
    fn admit_action<'a>(&'a self, attempt: &'a Attempt<'a>) -> HookFuture<'a>;

    /// Called first of all when an existing object is to be deleted.
    fn admit_delete(&self, attempt: &Attempt) -> Result<()>;

    /// Called when an object is about to leave the store, before the commit hooks.
    fn admit_removal(&self, attempt: &Attempt) -> Result<()>;

    /// Whether the validity of this kind's objects depends on their namespace, so that `validate` must be called.
    fn validates(&self, kind: &Kind) -> bool;

    /// Adds to `errors` before the kind's own validation does.
    fn validate<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        object: &'a Value,
        errors: &'a mut FieldErrors,
    ) -> HookFuture<'a>;
}

/// Where a hook may read an object that the write depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFrom {
    /// The cache will do, as long as the transaction checks the object's revision.
    Cache,
    /// An earlier attempt has failed, or no transaction will check the revision.
    Store,
}

/// What answers a POST whose body is not stored. See [`crate::Registry::act`].
pub trait Action: Send + Sync {
    /// `body` has been decoded and admitted. The answer is of the same kind, or a `Status`.
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, body: Value) -> HookFuture<'a, Value>;
}
