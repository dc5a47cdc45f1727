//! Admission that is configured through the API: webhooks, and policies written in CEL.
//!
//! Invariants:
//! - No webhook is asked about a webhook configuration, a policy or a binding, and no policy about a policy or a
//!   binding. So whatever is broken can be mended or deleted.
//! - Each phase of a write sees one state of the configuration: the newest that the caches have.
//! - A write that no rule matches is neither copied nor encoded here.
//! - Nothing is kept from one attempt of a write to the next.

mod configuration;
mod expressions;
mod matching;
mod policies;
mod reinvocation;
mod request;
mod webhooks;

use std::sync::Arc;

use keelson_model::status::{Result, Status};
use keelson_registry::{Admission, Attempt, HookFuture};
use keelson_resources::services::WebhookClient;
use keelson_storage::Catalog;
use serde_json::{Value, json};

use configuration::{Configuration, Sources};
use reinvocation::Turns;
use request::Request;

const GROUP: &str = "admissionregistration.k8s.io";
const MUTATING_WEBHOOKS: &str = "MutatingAdmissionWebhook";
const VALIDATING_WEBHOOKS: &str = "ValidatingAdmissionWebhook";

pub struct Settings<'a> {
    /// They go first in each phase, and mutate once more after a webhook or a policy has.
    pub built_ins: Arc<dyn Admission>,
    /// Whether a plugin is on, by its name in `--enable-admission-plugins`.
    pub is_enabled: &'a (dyn Fn(&str) -> bool + Sync),
    /// A plugin's part of `--admission-control-config-file`.
    pub configuration: &'a (dyn Fn(&str) -> Option<Value> + Sync),
    /// Whether a webhook's Service is reached at an endpoint, and not at its cluster IP.
    pub route_to_endpoints: bool,
}

pub struct Dynamic {
    built_ins: Arc<dyn Admission>,
    sources: Sources,
    mutating_client: WebhookClient,
    validating_client: WebhookClient,
}

impl Dynamic {
    /// `Err` says what is wrong with a plugin's configuration.
    pub fn new(catalog: &Catalog, settings: Settings) -> std::result::Result<Self, String> {
        let client = |plugin| {
            let configuration = (settings.configuration)(plugin).unwrap_or_default();
            webhooks::client(&configuration, settings.route_to_endpoints).map_err(|why| format!("{plugin}: {why}"))
        };
        Ok(Self {
            sources: Sources::new(catalog, settings.is_enabled),
            mutating_client: client(MUTATING_WEBHOOKS)?,
            validating_client: client(VALIDATING_WEBHOOKS)?,
            built_ins: settings.built_ins,
        })
    }

    async fn run_mutating(&self, attempt: &Attempt<'_>, object: &mut Value, all: Arc<Configuration>) -> Result<()> {
        let mut policy_turns = Turns::default();
        let mut hook_turns = Turns::default();
        for _round in 0..2 {
            self.built_ins.mutate(attempt, object).await?;
            let request = Request::new(attempt);
            policies::mutate(&request, &all.mutating_policies, object, &mut policy_turns).await?;
            webhooks::mutate(&request, &self.mutating_client, &all.mutating_hooks, object, &mut hook_turns).await?;
            if !policy_turns.saw_change() && !hook_turns.saw_change() {
                break;
            }
        }
        Ok(())
    }

    async fn run_validating(&self, attempt: &Attempt<'_>, object: &Value, all: Arc<Configuration>) -> Result<()> {
        policies::check_access(attempt, object).await?;
        self.built_ins.validate(attempt, object).await?;
        let request = Request::new(attempt);
        policies::validate(&request, &all.validating_policies, object).await?;
        webhooks::validate(&request, &self.validating_client, &all.validating_hooks, object).await
    }
}

impl Admission for Dynamic {
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async move {
            let all = self.sources.current(attempt).await?;
            if all.mutating_policies.is_empty() && all.mutating_hooks.is_empty() {
                return self.built_ins.mutate(attempt, object).await;
            }
            Box::pin(self.run_mutating(attempt, object, all)).await
        })
    }

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a> {
        Box::pin(async move {
            let all = self.sources.current(attempt).await?;
            let is_idle = all.validating_policies.is_empty() && all.validating_hooks.is_empty();
            if is_idle && attempt.resource.group() != GROUP {
                return self.built_ins.validate(attempt, object).await;
            }
            Box::pin(self.run_validating(attempt, object, all)).await
        })
    }
}

/// A 500 in the form that clients know from admission.
fn internal(cause: impl std::fmt::Display) -> Status {
    let details = json!({"causes": [{"message": cause.to_string()}]});
    Status { details, ..Status::internal(format!("Internal error occurred: {cause}")) }
}
