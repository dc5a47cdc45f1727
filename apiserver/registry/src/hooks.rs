//! Where the rest of the server takes part in a write.
//!
//! Each attempt to commit runs: defaults, `Admission::mutate`, the kind's `prepare`, `CommitHook::plan`, the kind's
//! `validate`, and `Admission::validate`. An attempt that loses a race is made again from the start.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_model::text::Document;
use keelson_model::{DecodeError, StrictErrors, ValueExt};
use serde_json::{Value, json};

use crate::{Authorizer, Batch, Caller, Registry, Strictness, admit_document};

pub type Outcome<'a, T = ()> = BoxFuture<'a, Result<T>>;

pub struct Hooks {
    pub authorizer: Arc<dyn Authorizer>,
    /// In order, for both phases.
    pub admission: Vec<Arc<dyn Admission>>,
    pub commit_hooks: Vec<Arc<dyn CommitHook>>,
    /// By the name in discovery, such as `tokenreviews` or `serviceaccounts/token`.
    pub actions: Vec<(&'static str, Arc<dyn Action>)>,
}

/// The object is null for a delete and a connect.
pub trait Admission: Send + Sync {
    /// Must leave the object conforming to its schema. [`Attempt::replace`] does that for one that came from outside.
    fn mutate<'a>(&'a self, _attempt: &'a Attempt<'a>, _object: &'a mut Value) -> Outcome<'a> {
        Box::pin(async { Ok(()) })
    }

    fn validate<'a>(&'a self, _attempt: &'a Attempt<'a>, _object: &'a Value) -> Outcome<'a> {
        Box::pin(async { Ok(()) })
    }
}

/// Keeps other keys in step with a kind's objects, through [`Attempt::batch`]. It runs for the server's own writes too.
pub trait CommitHook: Send + Sync {
    fn handles(&self, kind: &Kind) -> bool;

    /// The object has been prepared, but not validated. When it is leaving the store, this is called (again) with null.
    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> Outcome<'a>;
}

/// A POST whose body is not stored. It has been decoded and admitted, and the answer is of its kind, or a `Status`.
pub trait Action: Send + Sync {
    fn act<'a>(&'a self, attempt: &'a Attempt<'a>, body: Value) -> Outcome<'a, Value>;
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

impl Attempt<'_> {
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
        let mut patched = admit_document(self.kind, document, Strictness::Ignore, &self.caller.remarks)?;
        self.kind.strategy.set_defaults(&mut patched);
        let managed = &patched["metadata"]["managedFields"];
        if *managed != object["metadata"]["managedFields"] && !keelson_model::apply::is_well_formed(managed) {
            self.caller
                .remarks
                .warn(".metadata.managedFields was in an invalid state after admission, and was put back");
            patched["metadata"].set("managedFields", object["metadata"].take_field("managedFields"));
        }
        *object = patched;
        Ok(())
    }

    fn admission(&self) -> &[Arc<dyn Admission>] {
        self.registry.hooks.get().filter(|_| self.caller.admitted).map_or(&[], |hooks| &hooks.admission)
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
        let commit_hooks = self.registry.hooks.get().map_or(&[][..], |hooks| &hooks.commit_hooks);
        for commit_hook in commit_hooks {
            if commit_hook.handles(self.resource) {
                commit_hook.plan(self, object).await?;
            }
        }
        Ok(())
    }
}
