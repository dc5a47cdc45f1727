//! Which plugins see which requests, and in what order. The order is kube-apiserver's.

use std::sync::Arc;

use keelson_auth::authz::node_name;
use keelson_registry::{Admission, Attempt, HookFuture, Operation};
use keelson_storage::{Catalog, Entry, Resource};
use serde_json::Value;

use super::pod_node_selector::PodNodeSelector;
use super::pod_security::{PodSecurity, pod_template};
use super::priority::Priority;
use super::resource_quota::ResourceQuota;
use super::taints::TolerationSeconds;
use super::{
    Result, always_pull_images, anti_affinity, certificates, default_class, external_ips, forbid, limit_ranger, lookup,
    namespace_exists, node_restriction, owner_references, runtime_class, service_account, storage, taints,
};
use crate::config::PluginConfigs;
use crate::plugin::{Plugin, PluginSet};
use crate::{ConfigError, Flags};

/// The plugins that run before policies and webhooks.
pub struct BuiltInPlugins {
    enabled: PluginSet,
    service_accounts: Arc<Resource>,
    limit_ranges: Arc<Resource>,
    priority: Priority,
    pod_security: PodSecurity,
    pod_node_selector: PodNodeSelector,
    toleration_seconds: TolerationSeconds,
}

/// The ways in which a request can change a pod's spec.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PodWrite {
    Create,
    Update,
    Resize,
    EphemeralContainers,
}

impl PodWrite {
    /// Returns `None` for a request that is not about a pod, or cannot change its spec.
    fn of(attempt: &Attempt) -> Option<Self> {
        if group_and_plural(attempt) != ("", "pods") {
            return None;
        }
        match (attempt.operation, attempt.subresource) {
            (Operation::Create, "") => Some(Self::Create),
            (Operation::Update, "") => Some(Self::Update),
            (Operation::Update, "resize") => Some(Self::Resize),
            (Operation::Update, "ephemeralcontainers") => Some(Self::EphemeralContainers),
            _ => None,
        }
    }
}

fn group_and_plural<'a>(attempt: &Attempt<'a>) -> (&'a str, &'a str) {
    (attempt.resource.group(), &attempt.resource.names.plural)
}

fn built_in_resource(catalog: &Catalog, api_version: &str, plural: &str) -> Arc<Resource> {
    catalog
        .resource(api_version, plural)
        .expect("built-in resources are stored even if they are not served")
}

impl Admission for BuiltInPlugins {
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        // Each branch has a box of its own, so that other writes do not allocate room for a pod's larger future.
        match PodWrite::of(attempt) {
            Some(write) => Box::pin(async move {
                let outcome = self.mutate_pod(attempt, write, object).await;
                outcome.map_err(|rejection| rejection.into_status(attempt, object))
            }),
            None => Box::pin(async move {
                let outcome = self.mutate_other(attempt, object).await;
                outcome.map_err(|rejection| rejection.into_status(attempt, object))
            }),
        }
    }

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a> {
        Box::pin(async move {
            self.validate_any(attempt, object)
                .await
                .map_err(|rejection| rejection.into_status(attempt, object))
        })
    }
}

impl BuiltInPlugins {
    /// The settings of every plugin are checked, whether or not it is enabled.
    pub fn new(
        flags: &Flags,
        enabled: PluginSet,
        configs: &PluginConfigs,
        catalog: &Catalog,
    ) -> std::result::Result<Self, ConfigError> {
        Ok(Self {
            enabled,
            service_accounts: built_in_resource(catalog, "v1", "serviceaccounts"),
            limit_ranges: built_in_resource(catalog, "v1", "limitranges"),
            priority: Priority::new(built_in_resource(catalog, "scheduling.k8s.io/v1", "priorityclasses")),
            pod_security: PodSecurity::new(configs.parse(Plugin::PodSecurity)?)?,
            pod_node_selector: PodNodeSelector::new(configs.parse(Plugin::PodNodeSelector)?)?,
            toleration_seconds: TolerationSeconds::from_flags(flags),
        })
    }

    fn is_on(&self, plugin: Plugin) -> bool {
        self.enabled.contains(plugin)
    }

    async fn mutate_pod(&self, attempt: &Attempt<'_>, write: PodWrite, pod: &mut Value) -> Result {
        let is_create = write == PodWrite::Create;
        let is_create_or_update = matches!(write, PodWrite::Create | PodWrite::Update);
        if is_create || write == PodWrite::Resize {
            limit_ranger::fill_defaults(&self.limit_ranges_for(attempt).await?, pod);
        }
        if is_create && self.is_on(Plugin::ServiceAccount) {
            service_account::mutate(&self.service_accounts, attempt, pod).await?;
        }
        self.restrict_node(attempt, pod).await?;
        if is_create_or_update && self.is_on(Plugin::AlwaysPullImages) {
            always_pull_images::mutate(pod, attempt.old);
        }
        if is_create && self.is_on(Plugin::PodNodeSelector) {
            self.pod_node_selector.mutate(attempt, pod).await?;
        }
        if is_create_or_update && self.is_on(Plugin::Priority) {
            self.priority.mutate_pod(attempt, pod).await?;
        }
        if is_create_or_update && self.is_on(Plugin::DefaultTolerationSeconds) {
            taints::add_default_tolerations(self.toleration_seconds, pod);
        }
        if is_create_or_update && self.is_on(Plugin::ExtendedResourceToleration) {
            taints::tolerate_extended_resources(pod);
        }
        if is_create && self.is_on(Plugin::RuntimeClass) {
            runtime_class::mutate(attempt, pod).await?;
        }
        Ok(())
    }

    async fn mutate_other(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result {
        self.restrict_node(attempt, object).await?;
        if attempt.operation != Operation::Create || !attempt.subresource.is_empty() {
            return Ok(());
        }
        let (group, plural) = group_and_plural(attempt);
        match (group, plural) {
            ("", "nodes") if self.is_on(Plugin::TaintNodesByCondition) => taints::taint_new_node(object),
            ("", "persistentvolumeclaims") if self.is_on(Plugin::DefaultStorageClass) => {
                default_class::STORAGE_CLASS.fill_default(attempt, object).await?;
            }
            ("networking.k8s.io", "ingresses") if self.is_on(Plugin::DefaultIngressClass) => {
                default_class::INGRESS_CLASS.fill_default(attempt, object).await?;
            }
            _ => {}
        }
        if self.is_on(Plugin::StorageObjectInUseProtection) {
            storage::add_protection_finalizer(group, plural, object);
        }
        Ok(())
    }

    /// NodeRestriction changes nothing. It runs among the mutations so that it sees what the node itself sent.
    async fn restrict_node(&self, attempt: &Attempt<'_>, object: &Value) -> Result {
        match node_name(&attempt.caller.user) {
            Some(node) if self.is_on(Plugin::NodeRestriction) && attempt.operation != Operation::Connect => {
                Box::pin(node_restriction::validate(node, attempt, object)).await
            }
            _ => Ok(()),
        }
    }

    async fn validate_any(&self, attempt: &Attempt<'_>, object: &Value) -> Result {
        if self.is_on(Plugin::NamespaceExists) {
            namespace_exists::validate(attempt).await?;
        }
        if !matches!(attempt.operation, Operation::Create | Operation::Update) {
            return Ok(());
        }
        match PodWrite::of(attempt) {
            Some(write) => self.validate_pod(attempt, write, object).await?,
            None => self.validate_other(attempt, object).await?,
        }
        if self.is_on(Plugin::OwnerReferencesPermissionEnforcement) {
            owner_references::validate(attempt, object).await?;
        }
        Ok(())
    }

    async fn validate_pod(&self, attempt: &Attempt<'_>, write: PodWrite, pod: &Value) -> Result {
        let is_create = write == PodWrite::Create;
        let is_create_or_update = matches!(write, PodWrite::Create | PodWrite::Update);
        if is_create_or_update && self.is_on(Plugin::LimitPodHardAntiAffinityTopology) {
            anti_affinity::validate(pod)?;
        }
        if is_create || write == PodWrite::Resize {
            limit_ranger::validate_pod(&self.limit_ranges_for(attempt).await?, pod)?;
        }
        if is_create && self.is_on(Plugin::ServiceAccount) {
            service_account::validate_new_pod(&self.service_accounts, attempt, pod).await?;
        }
        if write == PodWrite::EphemeralContainers && self.is_on(Plugin::ServiceAccount) {
            service_account::validate_ephemeral_containers(&self.service_accounts, attempt, pod).await?;
        }
        if is_create_or_update && self.is_on(Plugin::AlwaysPullImages) {
            always_pull_images::validate(pod, attempt.old)?;
        }
        if self.is_on(Plugin::PodSecurity) {
            self.pod_security.validate_pod(attempt, pod).await?;
        }
        if is_create && self.is_on(Plugin::PodNodeSelector) {
            self.pod_node_selector.validate(attempt, pod).await?;
        }
        if is_create && self.is_on(Plugin::RuntimeClass) {
            runtime_class::validate(attempt, pod).await?;
        }
        Ok(())
    }

    async fn validate_other(&self, attempt: &Attempt<'_>, object: &Value) -> Result {
        let (group, plural) = group_and_plural(attempt);
        if (group, plural) == ("certificates.k8s.io", "certificatesigningrequests") {
            return self.validate_signing_request(attempt, object).await;
        }
        if !attempt.subresource.is_empty() {
            return Ok(());
        }
        if self.is_on(Plugin::PodSecurity)
            && let Some(template) = pod_template(group, plural, object)
        {
            return self.pod_security.check_template(attempt, template).await;
        }
        match (group, plural) {
            ("", "namespaces") if self.is_on(Plugin::PodSecurity) => {
                self.pod_security.validate_namespace(attempt, object).await
            }
            ("", "persistentvolumeclaims") => self.validate_claim(attempt, object).await,
            ("", "services") if self.is_on(Plugin::DenyServiceExternalIPs) => {
                external_ips::validate(object, attempt.old)
            }
            ("scheduling.k8s.io", "priorityclasses") if self.is_on(Plugin::Priority) => {
                self.priority.validate_class(attempt, object).await
            }
            _ => Ok(()),
        }
    }

    async fn validate_claim(&self, attempt: &Attempt<'_>, claim: &Value) -> Result {
        limit_ranger::validate_claim(&self.limit_ranges_for(attempt).await?, claim)?;
        if attempt.operation == Operation::Update && self.is_on(Plugin::PersistentVolumeClaimResize) {
            storage::validate_resize(attempt, claim).await?;
        }
        Ok(())
    }

    async fn validate_signing_request(&self, attempt: &Attempt<'_>, request: &Value) -> Result {
        match attempt.subresource {
            "approval" if self.is_on(Plugin::CertificateApproval) => certificates::validate_approval(attempt).await,
            "status" if self.is_on(Plugin::CertificateSigning) => {
                certificates::validate_signing(attempt, request).await
            }
            "" if attempt.operation == Operation::Create && self.is_on(Plugin::CertificateSubjectRestriction) => {
                certificates::validate_subject(request)
            }
            _ => Ok(()),
        }
    }

    /// The LimitRanges that apply to a pod or a claim. None applies to an object that is being deleted, since it must
    /// be able to lose its finalizers.
    async fn limit_ranges_for(&self, attempt: &Attempt<'_>) -> Result<Vec<Arc<Entry>>> {
        let is_deleting = attempt.old.is_some_and(|old| !old["metadata"]["deletionTimestamp"].is_null());
        if is_deleting || !self.is_on(Plugin::LimitRanger) {
            return Ok(Vec::new());
        }
        Ok(lookup::list_fresh(&self.limit_ranges, attempt.namespace).await?)
    }
}

/// The plugins that run after policies and webhooks. They only validate.
pub struct FinalPlugins {
    enabled: PluginSet,
    resource_quota: ResourceQuota,
}

impl FinalPlugins {
    pub fn new(
        enabled: PluginSet,
        configs: &PluginConfigs,
        catalog: &Catalog,
    ) -> std::result::Result<Self, ConfigError> {
        let quotas = built_in_resource(catalog, "v1", "resourcequotas");
        Ok(Self {
            enabled,
            resource_quota: ResourceQuota::new(quotas, configs.parse(Plugin::ResourceQuota)?)?,
        })
    }

    async fn validate_any(&self, attempt: &Attempt<'_>, object: &Value) -> Result {
        if self.enabled.contains(Plugin::AlwaysDeny) {
            return forbid("admission control is denying all modifications");
        }
        if self.enabled.contains(Plugin::ResourceQuota) {
            self.resource_quota.charge(attempt, object).await?;
        }
        Ok(())
    }
}

impl Admission for FinalPlugins {
    fn mutate<'a>(&'a self, _: &'a Attempt<'a>, _: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async { Ok(()) })
    }

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a> {
        Box::pin(async move {
            self.validate_any(attempt, object)
                .await
                .map_err(|rejection| rejection.into_status(attempt, object))
        })
    }
}
