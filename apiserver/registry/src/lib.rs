//! The verbs of the Kubernetes API that write, on decoded objects and for every kind alike.
//!
//! A write is made in attempts. Each attempt plans what is to be stored, calling the [`Hooks`] on the way, and then
//! commits the plan by compare-and-swap. An attempt that loses a race is made again from the start.
//!
//! The registry names no kind: what differs between kinds is in their `Strategy` or behind a hook. HTTP's formats are
//! left to the caller, and reads to `keelson-storage`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `create`, `commit` | The loops of attempts: one for a POST, and one for writes to a named object |
//! | `plan`, `delete` | What one attempt makes of the stored object |
//! | `transaction`, `batch` | Committing a plan, with the other keys that hooks have added |
//! | `action` | POSTs whose body is not stored |
//! | `hooks`, `attempt` | Where the rest of the server takes part, and what it is shown |
//! | `document`, `ownership`, [`scale`] | Decoding, managed fields, and the `scale` subresource |

mod action;
mod attempt;
mod batch;
mod caller;
mod commit;
mod create;
mod delete;
mod document;
mod hooks;
mod ownership;
mod plan;
pub mod scale;
mod transaction;
mod write;

use std::sync::Arc;

use keelson_model::authorization::{Attributes, Decision};
use keelson_model::user::User;
use keelson_storage::{Catalog, LastCreate};

pub use action::ActionTarget;
pub use attempt::{Attempt, Operation};
pub use batch::Batch;
pub use caller::Caller;
pub use document::{FieldValidation, conform_document};
pub use hooks::{Action, Admission, Authorizer, CommitHook, HookFuture, Hooks, NamespaceRules, ReadFrom};
pub use write::{Committed, DeleteOptions, Effect, Propagation, Target, Write, ignore_lost_race};

/// Carries out writes to the resources of a catalog.
pub struct Registry {
    catalog: Arc<Catalog>,
    hooks: Hooks,
    last_create: LastCreate,
}

impl Registry {
    /// The catalog is built first, since most hooks read its caches.
    pub fn new(catalog: Arc<Catalog>, hooks: Hooks) -> Self {
        Self { catalog, hooks, last_create: LastCreate::default() }
    }

    /// The resources that are served, and their caches.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// Asks the server's authorizer whether `user` may do something.
    pub async fn authorize(&self, user: &User, attributes: &Attributes<'_>) -> Decision {
        self.hooks.authorizer.authorize(&self.catalog, user, attributes).await
    }
}
