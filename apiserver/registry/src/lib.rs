//! The verbs of the Kubernetes API that write, on decoded objects and for every kind alike.
//!
//! Every write passes through the commit loop of the [`Registry`], which calls the [`Hooks`]. The registry names no
//! kind: what differs between kinds is in their `Strategy` or behind a hook. HTTP's formats are left to the caller,
//! and reads to `keelson-storage`.

mod action;
mod batch;
mod caller;
mod commit;
mod decide;
mod delete;
mod hooks;
mod ownership;
pub mod scale;
mod write;

use std::sync::Arc;

use keelson_model::authorization::{Attributes, Decision};
use keelson_model::user::User;
use keelson_storage::{Catalog, LastCreate};

pub use action::ActionTarget;
pub use batch::Batch;
pub use caller::Caller;
pub use commit::{Committed, Effect, Target};
pub use hooks::{
    Action, Admission, Attempt, Authorizer, CommitHook, HookFuture, Hooks, NamespaceRules, Operation, ReadFrom,
};
pub use write::{DeleteOptions, FieldValidation, Propagation, Write, conform_document};

/// Carries out writes to the resources of a catalog.
pub struct Registry {
    catalog: Arc<Catalog>,
    hooks: Hooks,
    last_create: LastCreate,
}

impl Registry {
    /// The catalog comes first, since most hooks read its caches.
    pub fn new(catalog: Arc<Catalog>, hooks: Hooks) -> Self {
        Self { catalog, hooks, last_create: LastCreate::default() }
    }

    /// The resources that are served, and their caches.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// Asks the server's authorizer.
    pub async fn authorize(&self, user: &User, attributes: &Attributes<'_>) -> Decision {
        self.hooks.authorizer.authorize(&self.catalog, user, attributes).await
    }
}
