//! The webhooks and policies that are in force. They are collected from the watch caches whenever one of those changes.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::Attempt;
use keelson_storage::{CacheView, Catalog, Entry, Resource};

use super::REGISTRATION_GROUP;
use super::policies::{Binding, BoundPolicy, Policy};
use super::webhooks::Webhook;
use crate::plugin::{Plugin, PluginSet};

/// One state of the configuration. Each list is in the order of its objects' names.
#[derive(Default)]
pub struct Configuration {
    pub mutating_webhooks: Vec<Arc<Webhook>>,
    pub validating_webhooks: Vec<Arc<Webhook>>,
    pub mutating_policies: Vec<BoundPolicy>,
    pub validating_policies: Vec<BoundPolicy>,
    /// The error for a stored object that cannot be decoded, and so is missing from the lists above.
    undecodable: Option<Status>,
}

/// The resources that hold the configuration. Each is `None` if its plugin is off, or it is not served.
pub struct ConfigurationSource {
    mutating_webhooks: Option<Arc<Resource>>,
    validating_webhooks: Option<Arc<Resource>>,
    mutating_policies: Option<Arc<Resource>>,
    mutating_bindings: Option<Arc<Resource>>,
    validating_policies: Option<Arc<Resource>>,
    validating_bindings: Option<Arc<Resource>>,
    latest: CacheView<Configuration>,
}

impl ConfigurationSource {
    pub fn new(catalog: &Catalog, enabled: PluginSet) -> Self {
        let served = catalog.served();
        // Objects of a resource that is not served could not be repaired, so they are not in force either.
        let resource = |plugin, version, plural| {
            if !enabled.contains(plugin) {
                return None;
            }
            served.route(REGISTRATION_GROUP, version, plural)?.resource.clone()
        };
        Self {
            mutating_webhooks: resource(Plugin::MutatingAdmissionWebhook, "v1", "mutatingwebhookconfigurations"),
            validating_webhooks: resource(Plugin::ValidatingAdmissionWebhook, "v1", "validatingwebhookconfigurations"),
            mutating_policies: resource(Plugin::MutatingAdmissionPolicy, "v1beta1", "mutatingadmissionpolicies"),
            mutating_bindings: resource(Plugin::MutatingAdmissionPolicy, "v1beta1", "mutatingadmissionpolicybindings"),
            validating_policies: resource(Plugin::ValidatingAdmissionPolicy, "v1", "validatingadmissionpolicies"),
            validating_bindings: resource(Plugin::ValidatingAdmissionPolicy, "v1", "validatingadmissionpolicybindings"),
            latest: CacheView::default(),
        }
    }

    /// The configuration, with everything that this server has written to it.
    ///
    /// While a part of it cannot be decoded, a write might escape a rule. All writes then fail, except those that can
    /// repair the configuration.
    pub async fn current(&self, attempt: &Attempt<'_>) -> Result<Arc<Configuration>> {
        let Some(resources) = self.resources() else {
            return Ok(Arc::default());
        };
        for resource in resources {
            resource.catch_up().await;
        }
        let configuration = self
            .latest
            .get(&resources, |previous| self.build(previous.unwrap_or(&Configuration::default())));

        // Reviews are exempt too. They are not stored, and they tell clients what they may do.
        if let Some(error) = &configuration.undecodable
            && !matches!(
                attempt.resource.group(),
                REGISTRATION_GROUP | "authentication.k8s.io" | "authorization.k8s.io"
            )
        {
            return Err(error.clone());
        }
        Ok(configuration)
    }

    /// The resources that are on, or `None` if all are off. Every write calls this, so it avoids an allocation by
    /// putting a repeat of another resource in the place of each that is off.
    fn resources(&self) -> Option<[&Resource; 6]> {
        let all = [
            self.mutating_webhooks.as_deref(),
            self.validating_webhooks.as_deref(),
            self.mutating_policies.as_deref(),
            self.mutating_bindings.as_deref(),
            self.validating_policies.as_deref(),
            self.validating_bindings.as_deref(),
        ];
        let filler = all.into_iter().flatten().next()?;
        Some(all.map(|resource| resource.unwrap_or(filler)))
    }

    /// Objects that have not changed since `previous` keep their compiled expressions.
    fn build(&self, previous: &Configuration) -> Configuration {
        let mut undecodable = None;
        let mut list = |resource: &Option<Arc<Resource>>| {
            let Some(resource) = resource else { return Vec::new() };
            resource.all_cached("").unwrap_or_else(|error| {
                undecodable = Some(error);
                resource.all_readable("")
            })
        };
        let mutating_webhooks = collect_webhooks(&list(&self.mutating_webhooks), &previous.mutating_webhooks);
        let validating_webhooks = collect_webhooks(&list(&self.validating_webhooks), &previous.validating_webhooks);
        let mutating_policies =
            bind_policies(list(&self.mutating_policies), list(&self.mutating_bindings), &previous.mutating_policies);
        let validating_policies = bind_policies(
            list(&self.validating_policies),
            list(&self.validating_bindings),
            &previous.validating_policies,
        );
        Configuration {
            mutating_webhooks,
            validating_webhooks,
            mutating_policies,
            validating_policies,
            undecodable,
        }
    }
}

/// Every webhook of every configuration object. The cache makes a new entry for each change, so an entry's address
/// tells whether it is the same as in `previous`.
fn collect_webhooks(configurations: &[Arc<Entry>], previous: &[Arc<Webhook>]) -> Vec<Arc<Webhook>> {
    let unchanged: HashMap<_, _> = previous
        .iter()
        .map(|webhook| ((Arc::as_ptr(&webhook.configuration), webhook.position), webhook))
        .collect();
    let mut webhooks = Vec::new();
    for configuration in configurations {
        for position in 0..configuration.shared()["webhooks"].items().len() {
            webhooks.push(match unchanged.get(&(Arc::as_ptr(configuration), position)) {
                Some(webhook) => Arc::clone(webhook),
                None => Arc::new(Webhook::new(Arc::clone(configuration), position)),
            });
        }
    }
    webhooks
}

/// Joins policies with their bindings. A policy that has no binding does nothing, and is left out.
fn bind_policies(policies: Vec<Arc<Entry>>, bindings: Vec<Arc<Entry>>, previous: &[BoundPolicy]) -> Vec<BoundPolicy> {
    let unchanged: HashMap<_, _> =
        previous.iter().map(|bound| (Arc::as_ptr(&bound.policy.entry), &bound.policy)).collect();
    let mut bindings_by_policy = HashMap::<String, Vec<Binding>>::new();
    for binding in bindings.into_iter().map(Binding::new) {
        bindings_by_policy
            .entry(binding.spec()["policyName"].text().to_owned())
            .or_default()
            .push(binding);
    }

    let mut bound = Vec::new();
    for entry in policies {
        let Some(bindings) = bindings_by_policy.remove(entry.name()) else { continue };
        let policy = match unchanged.get(&Arc::as_ptr(&entry)) {
            Some(policy) => Arc::clone(policy),
            None => Arc::new(Policy::new(entry)),
        };
        bound.push(BoundPolicy { policy, bindings });
    }
    bound
}
