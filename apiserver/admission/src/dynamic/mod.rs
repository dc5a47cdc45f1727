//! Admission that is configured through the API: webhooks, and policies written in CEL.
//!
//! `configuration` collects what is in force, `matching` decides which of it applies to a write, and `request` shows
//! the write in the version that each webhook or policy asks for.
//!
//! Invariants:
//! - No webhook is asked about a webhook configuration, a policy or a binding, and no policy about a policy or a
//!   binding. So a broken one can always be repaired or deleted.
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

use keelson_model::status::{Result, Status};
use keelson_registry::{Admission, Attempt, HookFuture};
use keelson_resources::services::WebhookClient;
use keelson_storage::Catalog;
use serde_json::{Value, json};

use self::configuration::{Configuration, ConfigurationSource};
use self::reinvocation::{MUTATION_PASSES, Reinvocation};
use self::request::Request;
use crate::ConfigError;
use crate::builtin::BuiltInPlugins;
use crate::config::PluginConfigs;
use crate::plugin::{Plugin, PluginSet};

pub use webhooks::CredentialsError;

/// The API group of webhook configurations, policies and bindings.
const REGISTRATION_GROUP: &str = "admissionregistration.k8s.io";

/// Runs the built-in plugins, the policies and the webhooks, in that order in both phases.
pub struct DynamicAdmission {
    built_in: BuiltInPlugins,
    source: ConfigurationSource,
    /// The two plugins have a client each, because each can be configured with its own credentials.
    mutating_client: WebhookClient,
    validating_client: WebhookClient,
}

impl Admission for DynamicAdmission {
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async move {
            let configuration = self.source.current(attempt).await?;
            if configuration.mutating_policies.is_empty() && configuration.mutating_webhooks.is_empty() {
                return self.built_in.mutate(attempt, object).await;
            }
            // This large future is boxed apart, so that the usual case above does not allocate room for it.
            Box::pin(self.mutate_with(&configuration, attempt, object)).await
        })
    }

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a> {
        Box::pin(async move {
            let configuration = self.source.current(attempt).await?;
            let has_validators =
                !configuration.validating_policies.is_empty() || !configuration.validating_webhooks.is_empty();
            // A write of a policy or a binding needs its access to parameters checked, even if nothing is in force yet.
            if !has_validators && attempt.resource.group() != REGISTRATION_GROUP {
                return self.built_in.validate(attempt, object).await;
            }
            Box::pin(self.validate_with(&configuration, attempt, object)).await
        })
    }
}

impl DynamicAdmission {
    pub fn new(
        built_in: BuiltInPlugins,
        enabled: PluginSet,
        configs: &PluginConfigs,
        catalog: &Catalog,
        route_to_endpoints: bool,
    ) -> std::result::Result<Self, ConfigError> {
        let client_for = |plugin| {
            webhooks::with_credentials(WebhookClient::new(route_to_endpoints), configs.raw(plugin))
                .map_err(|cause| ConfigError::WebhookCredentials { plugin, cause: Box::new(cause) })
        };
        Ok(Self {
            built_in,
            source: ConfigurationSource::new(catalog, enabled),
            mutating_client: client_for(Plugin::MutatingAdmissionWebhook)?,
            validating_client: client_for(Plugin::ValidatingAdmissionWebhook)?,
        })
    }

    /// If a policy or a webhook changes the object, there is a second pass. The built-in plugins run in both.
    async fn mutate_with(
        &self,
        configuration: &Configuration,
        attempt: &Attempt<'_>,
        object: &mut Value,
    ) -> Result<()> {
        let Configuration { mutating_policies, mutating_webhooks, .. } = configuration;
        let mut policy_state = Reinvocation::default();
        let mut webhook_state = Reinvocation::default();
        for _ in 0..MUTATION_PASSES {
            self.built_in.mutate(attempt, object).await?;
            let request = Request::new(attempt);
            policies::mutate(&request, mutating_policies, object, &mut policy_state).await?;
            webhooks::mutate(&request, &self.mutating_client, mutating_webhooks, object, &mut webhook_state).await?;
            if !policy_state.saw_change() && !webhook_state.saw_change() {
                break;
            }
        }
        Ok(())
    }

    async fn validate_with(&self, configuration: &Configuration, attempt: &Attempt<'_>, object: &Value) -> Result<()> {
        policies::validate_parameter_access(attempt, object).await?;
        self.built_in.validate(attempt, object).await?;
        let request = Request::new(attempt);
        policies::validate(&request, &configuration.validating_policies, object).await?;
        webhooks::validate(&request, &self.validating_client, &configuration.validating_webhooks, object).await
    }
}

/// A 500 in the form in which kube-apiserver reports a failure of admission.
fn internal_error(cause: impl std::fmt::Display) -> Status {
    let details = json!({"causes": [{"message": cause.to_string()}]});
    Status { details, ..Status::internal(format!("Internal error occurred: {cause}")) }
}
