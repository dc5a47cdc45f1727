//! Where the rest of the server takes part in a write.
//!
//! Each attempt to commit runs: defaults, `Admission::mutate`, the kind's `prepare`, `CommitHook::plan`, the kind's
//! `validate`, and `Admission::validate`. An attempt that loses a race is made again from the start.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_kinds::Kind;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_model::text::Document;
use keelson_model::user::User;
use keelson_model::{DecodeError, StrictErrors, ValueExt};
use keelson_storage::Catalog;
use serde_json::{Value, json};

use crate::{Batch, Caller, FieldValidation, Registry, conform_document};

pub type HookFuture<'a, T = ()> = BoxFuture<'a, Result<T>>;

pub struct Hooks {
    pub authorizer: Arc<dyn Authorizer>,
    /// In order, for both phases.
    pub admission: Vec<Arc<dyn Admission>>,
    pub commit_hooks: Vec<Arc<dyn CommitHook>>,
    /// What namespaces require of writes.
    pub namespaces: Arc<dyn NamespaceRules>,
}

/// Decides whether a user may do something.
pub trait Authorizer: Send + Sync {
    /// `catalog` is for the caches of the objects that the decision rests on.
    fn authorize<'a>(
        &'a self,
        catalog: &'a Catalog,
        user: &'a User,
        attributes: &'a Attributes<'a>,
    ) -> BoxFuture<'a, Decision>;
}

/// What namespaces require of writes. Unlike admission, this binds the server's own writes too.
pub trait NamespaceRules: Send + Sync {
    /// Called before anything else looks at a new object of a namespaced kind.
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

/// The object is null for a delete and a connect.
pub trait Admission: Send + Sync {
    /// Must leave the object conforming to its schema. [`Attempt::replace`] does that for one that came from outside.
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a>;

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a>;
}

/// Keeps other keys in step with a kind's objects, through [`Attempt::batch`]. It runs for the server's own writes too.
pub trait CommitHook: Send + Sync {
    fn handles(&self, kind: &Kind) -> bool;

    /// The object has been prepared, but not validated. When it is leaving the store, this is called (again) with null.
    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a>;
}

/// A POST whose body is not stored. It has been decoded and admitted, and the answer is of its kind, or a `Status`.
pub trait Action: Send + Sync {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, body: Value) -> HookFuture<'a, Value>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub registry: &'a Registry,
    pub caller: &'a Caller,
    pub operation: Operation,
    /// The resource in the request's path.
    pub resource: &'a Kind,
    /// The object's kind, which differs for subresources such as `scale` and `eviction`.
    pub kind: &'a Kind,
    /// Empty for a cluster-scoped resource, namespaces included.
    pub namespace: &'a str,
    /// Empty during mutation, if it is yet to be generated.
    pub name: &'a str,
    pub subresource: &'a str,
    pub old: Option<&'a Value>,
    /// What is committed together with the object, or not at all.
    pub batch: &'a Batch,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

impl<'a> Attempt<'a> {
    /// The resources that are served, and their caches.
    pub fn catalog(&self) -> &'a Catalog {
        &self.registry.catalog
    }

    /// Lets the watchers of the caller's last new object hear of it. Await this before calling a webhook.
    pub async fn wait_for_watchers(&self) {
        Box::pin(self.registry.last_create.wait_for_watchers(&self.caller.user, self.resource)).await;
    }

    pub(crate) async fn admit_to_namespace(&self, read_from: ReadFrom) -> Result<()> {
        if !self.resource.names.namespaced {
            return Ok(());
        }
        self.registry.hooks.namespaces.admit_create(self, read_from).await
    }

    /// `CreateOptions`, `UpdateOptions` or `DeleteOptions`, as an admission request carries them.
    pub fn options(&self) -> Value {
        let kind = match self.operation {
            Operation::Create => "CreateOptions",
            Operation::Update => "UpdateOptions",
            Operation::Delete => "DeleteOptions",
            Operation::Connect => return Value::Null,
        };
        let mut options = json!({"kind": kind, "apiVersion": "meta.k8s.io/v1"});
        self.caller.options.entries().for_each(|(key, value)| options.set(key, value.clone()));
        options
    }

    pub fn forbidden(&self, why: &str) -> Status {
        Status::forbidden(self.resource.by_resource(self.name), why)
    }

    /// Puts the result of a patch from outside in the object's place, conformed and with its defaults.
    pub fn replace(&self, object: &mut Value, patched: Value) -> std::result::Result<(), DecodeError> {
        let document = Document { value: patched, strict_errors: StrictErrors::default() };
        let mut patched = conform_document(self.kind, document, FieldValidation::Ignore, &self.caller.recorder)?;
        self.kind.strategy.set_defaults(&mut patched);
        let managed = &patched["metadata"]["managedFields"];
        if *managed != object["metadata"]["managedFields"] && !keelson_model::apply::is_well_formed(managed) {
            self.caller
                .recorder
                .warn(".metadata.managedFields was in an invalid state after admission, and was put back");
            patched["metadata"].set("managedFields", object["metadata"].take_field("managedFields"));
        }
        *object = patched;
        Ok(())
    }

    fn admission(&self) -> &[Arc<dyn Admission>] {
        if self.caller.admitted {
            &self.registry.hooks.admission
        } else {
            &[]
        }
    }

    pub(crate) async fn mutate(&self, object: &mut Value) -> Result<()> {
        for stage in self.admission() {
            keelson_offload::move_if_slow();
            stage.mutate(self, object).await?;
        }
        Ok(())
    }

    pub(crate) async fn validate(&self, object: &Value) -> Result<()> {
        for stage in self.admission() {
            keelson_offload::move_if_slow();
            stage.validate(self, object).await?;
        }
        Ok(())
    }

    pub(crate) async fn plan(&self, object: &mut Value) -> Result<()> {
        for commit_hook in &self.registry.hooks.commit_hooks {
            if commit_hook.handles(self.resource) {
                commit_hook.plan(self, object).await?;
            }
        }
        Ok(())
    }
}
