//! One attempt at a write, as the hooks see it.

use std::sync::Arc;

use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_model::text::Document;
use keelson_model::{DecodeError, StrictErrors, ValueExt, apply};
use keelson_storage::Catalog;
use serde_json::{Value, json};

use crate::{Admission, Batch, Caller, FieldValidation, ReadFrom, Registry, Target, conform_document};

/// Everything about one attempt at a write, except the new object. Kubernetes calls this the admission attributes.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// For a hook that asks the authorizer, or makes writes of its own.
    pub registry: &'a Registry,
    /// Who is writing, and with which options.
    pub caller: &'a Caller,
    /// A PUT or an apply that finds no object counts as a create.
    pub operation: Operation,
    /// The resource in the request's path.
    pub resource: &'a Kind,
    /// The kind of the object, which differs from `resource` for subresources such as `scale` and `eviction`.
    pub kind: &'a Kind,
    /// Empty for a cluster-scoped resource, namespaces included.
    pub namespace: &'a str,
    /// Empty during mutation, if the name is yet to be generated.
    pub name: &'a str,
    /// Empty for a write to the object itself.
    pub subresource: &'a str,
    /// The stored object, or `None` for a create. It may come from a stale cache, and then the attempt is made again.
    pub old: Option<&'a Value>,
    /// What is committed together with the object, or not at all.
    pub batch: &'a Batch,
}

/// What a request does, in the terms of admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A new object, or an action such as an eviction.
    Create,
    /// A PUT, a patch or an apply to an object that exists.
    Update,
    /// A delete, whether it removes the object or only marks it.
    Delete,
    /// A connection to a pod or a node, such as `exec`.
    Connect,
}

impl Operation {
    /// As an AdmissionReview and the rules of a webhook write it.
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
    /// An attempt to create `target`.
    pub(crate) fn create(registry: &'a Registry, target: Target<'a>, caller: &'a Caller, batch: &'a Batch) -> Self {
        Self {
            registry,
            caller,
            operation: Operation::Create,
            resource: &target.resource.kind,
            kind: &target.resource.kind,
            namespace: target.namespace,
            name: target.name,
            subresource: target.subresource,
            old: None,
            batch,
        }
    }

    /// The resources that are served, and their caches.
    pub fn catalog(&self) -> &'a Catalog {
        &self.registry.catalog
    }

    /// The request's `CreateOptions`, `UpdateOptions` or `DeleteOptions`, as an AdmissionReview carries them.
    pub fn options(&self) -> Value {
        let kind = match self.operation {
            Operation::Create => "CreateOptions",
            Operation::Update => "UpdateOptions",
            Operation::Delete => "DeleteOptions",
            Operation::Connect => return Value::Null,
        };
        let mut options = json!({"kind": kind, "apiVersion": "meta.k8s.io/v1"});
        for (key, value) in self.caller.options.entries() {
            options.set(key, value.clone());
        }
        options
    }

    /// A refusal of this write, which names its resource and object.
    pub fn forbidden(&self, reason: &str) -> Status {
        Status::forbidden(self.resource.by_resource(self.name), reason)
    }

    /// Replaces `object` by what a webhook or a policy has made of it, conformed to its schema and with its defaults.
    pub fn replace(&self, object: &mut Value, patched: Value) -> std::result::Result<(), DecodeError> {
        let recorder = &self.caller.recorder;
        let document = Document { value: patched, strict_errors: StrictErrors::default() };
        let mut patched = conform_document(self.kind, document, FieldValidation::Ignore, recorder)?;
        self.kind.strategy.set_defaults(&mut patched);

        let managed_fields = &patched["metadata"]["managedFields"];
        if *managed_fields != object["metadata"]["managedFields"] && !apply::is_well_formed(managed_fields) {
            recorder.warn(".metadata.managedFields was in an invalid state after admission, and was put back");
            patched["metadata"].set("managedFields", object["metadata"].take_field("managedFields"));
        }
        *object = patched;
        Ok(())
    }

    /// Lets the watchers of the caller's last new object hear of it. Await this before calling a webhook.
    pub async fn wait_for_watchers(&self) {
        Box::pin(self.registry.last_create.wait_for_watchers(&self.caller.user, self.resource)).await;
    }

    /// Asks whether the namespace takes a new object, if the resource is namespaced.
    pub(crate) async fn admit_to_namespace(&self, read_from: ReadFrom) -> Result<()> {
        if !self.resource.names.namespaced {
            return Ok(());
        }
        self.registry.hooks.namespaces.admit_create(self, read_from).await
    }

    pub(crate) async fn run_mutating_admission(&self, object: &mut Value) -> Result<()> {
        for stage in self.admission_stages() {
            keelson_offload::move_if_slow();
            stage.mutate(self, object).await?;
        }
        Ok(())
    }

    pub(crate) async fn run_validating_admission(&self, object: &Value) -> Result<()> {
        for stage in self.admission_stages() {
            keelson_offload::move_if_slow();
            stage.validate(self, object).await?;
        }
        Ok(())
    }

    pub(crate) async fn run_commit_hooks(&self, object: &mut Value) -> Result<()> {
        for hook in &self.registry.hooks.commit_hooks {
            if hook.handles(self.resource) {
                hook.plan(self, object).await?;
            }
        }
        Ok(())
    }

    fn admission_stages(&self) -> &[Arc<dyn Admission>] {
        if self.caller.is_server {
            &[]
        } else {
            &self.registry.hooks.admission
        }
    }
}
