//! Keeps what an API server serves in step with the stored definitions. Every server runs this, and none leads.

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

/// As a [`CommitHook`], it keeps new objects out of a definition that is being deleted.
pub struct Definitions {
    webhooks: Arc<WebhookClient>,
    /// For each definition, a revision at which it was not being deleted. This spares a create from parsing it.
    open: RwLock<HashMap<String, Revision>>,
}

impl Definitions {
    pub fn new(webhooks: Arc<WebhookClient>) -> Self {
        Self { webhooks, open: RwLock::default() }
    }

    /// Serves what the filled cache holds before it returns. The future goes on from there until the registry stops.
    pub fn start(self: &Arc<Self>, registry: &Arc<Registry>) -> impl Future<Output = ()> + Send + use<> {
        let follower = Follower::new(Arc::clone(self), Arc::clone(registry));
        async move {
            if let Some(follower) = follower {
                follower.run().await;
            }
        }
    }

    fn is_open(&self, definition: &Entry) -> bool {
        self.open.read().get(definition.name()) == Some(&definition.revision)
            || serde_json::from_slice::<Value>(definition.metadata_json())
                .is_ok_and(|metadata| metadata["deletionTimestamp"].is_null())
    }
}

impl CommitHook for Definitions {
    fn handles(&self, kind: &Kind) -> bool {
        kind.built_in_schema().is_none()
    }

    /// The create is stored only if the definition has not changed since, so no object outlives its definition.
    fn plan<'a>(&'a self, attempt: &'a Attempt<'a>, _object: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async move {
            if attempt.operation != Operation::Create {
                return Ok(());
            }
            let name = format!("{}.{}", attempt.resource.names.plural, attempt.resource.group());
            let definitions = attempt.catalog().resource(API_VERSION, PLURAL).ok_or_else(Status::no_route)?;
            let definition = definitions.cached("", &name)?.ok_or_else(Status::no_route)?;
            if !self.is_open(&definition) {
                return Err(attempt.forbidden("create not allowed while custom resource definition is terminating"));
            }
            attempt.batch.guard(&definitions, "", &name, definition.revision);
            Ok(())
        })
    }
}
