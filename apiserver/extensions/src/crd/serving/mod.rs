//! Keeps what an API server serves in step with the stored definitions.
//!
//! Every server does this work for itself: there is no leader election.

mod cleanup;
mod follower;
mod status;
mod webhook;

use std::collections::HashMap;
use std::sync::Arc;

use keelson_kinds::Kind;
use keelson_model::status::Status;
use keelson_registry::{Attempt, CommitHook, HookFuture, Operation, Registry};
use keelson_resources::services::WebhookClient;
use keelson_storage::{Entry, Revision};
use parking_lot::RwLock;
use serde_json::Value;

use crate::crd::definition::{API_VERSION, PLURAL};
use follower::Follower;

/// Serves the custom resources. As a [`CommitHook`], it also refuses new objects of a definition that is being deleted.
pub struct Definitions {
    webhooks: Arc<WebhookClient>,
    /// For each definition, a revision at which it was not being deleted. This saves a create from parsing the
    /// definition's metadata.
    not_terminating: RwLock<HashMap<String, Revision>>,
}

impl Definitions {
    /// `webhooks` is the client for conversion webhooks.
    pub fn new(webhooks: Arc<WebhookClient>) -> Self {
        Self { webhooks, not_terminating: RwLock::default() }
    }

    /// Serves the definitions that are in the cache before it returns. The returned future follows their changes until
    /// the registry stops.
    pub fn start(self: &Arc<Self>, registry: &Arc<Registry>) -> impl Future<Output = ()> + Send + use<> {
        let follower = Follower::new(Arc::clone(self), Arc::clone(registry));
        async move {
            if let Some(follower) = follower {
                follower.run().await;
            }
        }
    }

    fn accepts_creates(&self, definition: &Entry) -> bool {
        self.not_terminating.read().get(definition.name()) == Some(&definition.revision)
            || serde_json::from_slice::<Value>(definition.metadata_json())
                .is_ok_and(|metadata| metadata["deletionTimestamp"].is_null())
    }
}

impl CommitHook for Definitions {
    fn handles(&self, kind: &Kind) -> bool {
        kind.built_in_schema().is_none()
    }

    /// Guards a create with the definition's revision, so that no object can outlive its definition.
    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, _object: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async move {
            if attempt.operation != Operation::Create {
                return Ok(());
            }
            let name = format!("{}.{}", attempt.resource.names.plural, attempt.resource.group());
            let definitions = attempt.catalog().resource(API_VERSION, PLURAL).ok_or_else(Status::no_route)?;
            let definition = definitions.cached("", &name)?.ok_or_else(Status::no_route)?;
            if !self.accepts_creates(&definition) {
                return Err(attempt.forbidden("create not allowed while custom resource definition is terminating"));
            }
            attempt.batch.guard(&definitions, "", &name, definition.revision);
            Ok(())
        })
    }
}
