//! Which plugins see which requests, in upstream's order.

use std::sync::Arc;

use keelson_auth::authz::node_name;
use keelson_model::status::Result;
use keelson_registry::Operation::{Connect, Create, Update};
use keelson_registry::{Admission, Attempt, HookFuture, Operation};
use keelson_storage::{Catalog, Entry, Resource};
use serde_json::Value;

use crate::builtin::common::{Ruling, all_recent, refuse, stored};
use crate::builtin::flags::{Configurations, Enabled, Flags, Plugin, settings};
use crate::builtin::optional::NodeSelectors;
use crate::builtin::quota::Quotas;
use crate::builtin::scheduling::Priorities;
use crate::builtin::security::PodSecurity;
use crate::builtin::{accounts, certificates, classes, limits, nodes, optional, owners, scheduling};

pub struct BuiltIns {
    on: Enabled,
    accounts: Arc<Resource>,
    ranges: Arc<Resource>,
    priorities: Priorities,
    security: PodSecurity,
    node_selectors: NodeSelectors,
    toleration_seconds: [i64; 2],
}

/// What runs after webhooks, so that nothing which they refuse is charged.
pub struct Last {
    on: Enabled,
    quotas: Quotas,
}

fn request<'a>(attempt: &Attempt<'a>) -> (&'a str, &'a str, &'a str, Operation) {
    (attempt.resource.group(), &attempt.resource.names.plural, attempt.subresource, attempt.operation)
}

impl BuiltIns {
    pub fn new(flags: &Flags, on: Enabled, configurations: &Configurations, catalog: &Catalog) -> Ruling<Self> {
        let resource = |api_version, plural| stored(catalog, api_version, plural).map_err(|error| error.message);
        let seconds = [flags.default_not_ready_toleration_seconds, flags.default_unreachable_toleration_seconds];
        Ok(Self {
            on,
            accounts: resource("v1", "serviceaccounts")?,
            ranges: resource("v1", "limitranges")?,
            priorities: Priorities::new(resource("scheduling.k8s.io/v1", "priorityclasses")?),
            security: PodSecurity::new(settings(configurations, Plugin::PodSecurity)?)?,
            node_selectors: settings::<NodeSelectors>(configurations, Plugin::PodNodeSelector)?.checked()?,
            toleration_seconds: seconds.map(|seconds| seconds.unwrap_or(300)),
        })
    }

    /// The limit ranges that bind a pod or a claim. One that is being deleted must be able to lose its finalizers.
    async fn ranges(&self, attempt: &Attempt<'_>) -> Result<Vec<Arc<Entry>>> {
        let leaving = attempt.old.is_some_and(|old| !old["metadata"]["deletionTimestamp"].is_null());
        if leaving || !self.on.has(Plugin::LimitRanger) {
            Ok(Vec::new())
        } else {
            all_recent(&self.ranges, attempt.namespace).await
        }
    }

    async fn restrict_node(&self, attempt: &Attempt<'_>, object: &Value) -> Result<()> {
        match node_name(&attempt.caller.user) {
            Some(node) if self.on.has(Plugin::NodeRestriction) && attempt.operation != Connect => {
                Box::pin(nodes::restrict(node, attempt, object)).await
            }
            _ => Ok(()),
        }
    }

    async fn mutate_pod(&self, attempt: &Attempt<'_>, pod: &mut Value) -> Result<()> {
        let on = |plugin| self.on.has(plugin);
        let whole = attempt.subresource.is_empty();
        let new = attempt.old.is_none();
        if new || attempt.subresource == "resize" {
            limits::fill_defaults(&self.ranges(attempt).await?, pod);
        }
        if new && on(Plugin::ServiceAccount) {
            accounts::assign(&self.accounts, attempt, pod).await?;
        }
        self.restrict_node(attempt, pod).await?;
        if whole && on(Plugin::AlwaysPullImages) {
            optional::always_pull(pod, attempt.old);
        }
        if new && on(Plugin::PodNodeSelector) {
            self.node_selectors.apply(attempt, pod).await?;
        }
        if whole && on(Plugin::Priority) {
            self.priorities.assign(attempt, pod).await?;
        }
        if whole && on(Plugin::DefaultTolerationSeconds) {
            scheduling::tolerate_outages(self.toleration_seconds, pod);
        }
        if whole && on(Plugin::ExtendedResourceToleration) {
            optional::tolerate_devices(pod);
        }
        if new && on(Plugin::RuntimeClass) && !pod["spec"]["runtimeClassName"].is_null() {
            scheduling::apply_runtime_class(attempt, pod).await?;
        }
        Ok(())
    }

    async fn mutate_other(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        self.restrict_node(attempt, object).await?;
        let (on, (group, plural, "", Create)) = (|plugin| self.on.has(plugin), request(attempt)) else {
            return Ok(());
        };
        match (group, plural) {
            ("", "nodes") if on(Plugin::TaintNodesByCondition) => scheduling::taint_new_node(object),
            ("", "persistentvolumeclaims") if on(Plugin::DefaultStorageClass) => {
                classes::STORAGE.fill_default(attempt, object).await?;
            }
            ("networking.k8s.io", "ingresses") if on(Plugin::DefaultIngressClass) => {
                classes::INGRESS.fill_default(attempt, object).await?;
            }
            _ => {}
        }
        let finalizer = match (group, plural) {
            ("", "persistentvolumeclaims") => "kubernetes.io/pvc-protection",
            ("", "persistentvolumes") => "kubernetes.io/pv-protection",
            ("storage.k8s.io", "volumeattributesclasses") => "kubernetes.io/vac-protection",
            _ => return Ok(()),
        };
        if on(Plugin::StorageObjectInUseProtection) {
            classes::protect(finalizer, object);
        }
        Ok(())
    }

    async fn validate_pod(&self, attempt: &Attempt<'_>, pod: &Value) -> Result<()> {
        let on = |plugin| self.on.has(plugin);
        let whole = attempt.subresource.is_empty();
        let new = attempt.old.is_none();
        let rule = |ruling: Ruling| ruling.map_err(|why| refuse(attempt, pod, why));
        if whole && on(Plugin::LimitPodHardAntiAffinityTopology) {
            rule(optional::check_anti_affinity(pod))?;
        }
        if new || attempt.subresource == "resize" {
            rule(limits::check(&self.ranges(attempt).await?, "Pod", pod))?;
        }
        if (new || attempt.subresource == "ephemeralcontainers") && on(Plugin::ServiceAccount) {
            accounts::check(&self.accounts, attempt, pod).await?;
        }
        if whole && on(Plugin::AlwaysPullImages) {
            rule(optional::check_pulls(pod, attempt.old))?;
        }
        if on(Plugin::PodSecurity) {
            self.security.check_pod(attempt, pod).await?;
        }
        if new && on(Plugin::PodNodeSelector) {
            self.node_selectors.check(attempt, pod).await?;
        }
        if new && on(Plugin::RuntimeClass) {
            scheduling::check_overhead(attempt, pod).await?;
        }
        Ok(())
    }

    async fn validate_other(&self, attempt: &Attempt<'_>, object: &Value) -> Result<()> {
        let on = |plugin| self.on.has(plugin);
        let old = attempt.old.unwrap_or(&Value::Null);
        let rule = |ruling: Ruling| ruling.map_err(|why| refuse(attempt, object, why));
        let (group, plural, subresource, operation) = request(attempt);
        let template = match (group, plural, subresource) {
            ("", "podtemplates", "") => &object["template"],
            ("", "replicationcontrollers", "")
            | ("apps", "deployments" | "replicasets" | "statefulsets" | "daemonsets", "")
            | ("batch", "jobs", "") => &object["spec"]["template"],
            ("batch", "cronjobs", "") => &object["spec"]["jobTemplate"]["spec"]["template"],
            _ => &Value::Null,
        };
        match (group, plural, subresource) {
            _ if !template.is_null() && on(Plugin::PodSecurity) => {
                self.security.check_template(attempt, template).await
            }
            ("", "namespaces", "") if on(Plugin::PodSecurity) => self.security.check_namespace(attempt, object).await,
            ("", "persistentvolumeclaims", "") => {
                rule(limits::check(&self.ranges(attempt).await?, "PersistentVolumeClaim", object))?;
                if operation == Update && on(Plugin::PersistentVolumeClaimResize) {
                    classes::check_expansion(attempt, object, old).await?;
                }
                Ok(())
            }
            ("", "services", "") if on(Plugin::DenyServiceExternalIPs) => {
                rule(optional::check_external_ips(object, attempt.old))
            }
            ("scheduling.k8s.io", "priorityclasses", "") if on(Plugin::Priority) => {
                self.priorities.check_class(attempt, object).await
            }
            ("certificates.k8s.io", "certificatesigningrequests", _) => {
                let signs = ["certificate", "conditions"].iter().any(|key| object["status"][key] != old["status"][key]);
                rule(match subresource {
                    "approval" if on(Plugin::CertificateApproval) => {
                        certificates::check_signer(attempt, "approve", old).await
                    }
                    "status" if signs && on(Plugin::CertificateSigning) => {
                        certificates::check_signer(attempt, "sign", old).await
                    }
                    "" if operation == Create && on(Plugin::CertificateSubjectRestriction) => {
                        certificates::check_subject(object)
                    }
                    _ => Ok(()),
                })
            }
            _ => Ok(()),
        }
    }
}

/// Whether the object is a pod whose spec the request can change.
fn shapes_pod(attempt: &Attempt) -> bool {
    matches!(
        request(attempt),
        ("", "pods", "", Create) | ("", "pods", "" | "resize" | "ephemeralcontainers", Update)
    )
}

impl Admission for BuiltIns {
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> HookFuture<'a> {
        if shapes_pod(attempt) {
            Box::pin(self.mutate_pod(attempt, object))
        } else {
            Box::pin(self.mutate_other(attempt, object))
        }
    }

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a> {
        Box::pin(async move {
            if self.on.has(Plugin::NamespaceExists) {
                optional::check_namespace_exists(attempt).await?;
            }
            if !matches!(attempt.operation, Create | Update) {
                return Ok(());
            } else if shapes_pod(attempt) {
                self.validate_pod(attempt, object).await?;
            } else {
                self.validate_other(attempt, object).await?;
            }
            if self.on.has(Plugin::OwnerReferencesPermissionEnforcement) {
                owners::check(attempt, object).await.map_err(|why| refuse(attempt, object, why))?;
            }
            Ok(())
        })
    }
}

impl Last {
    pub fn new(on: Enabled, configurations: &Configurations, catalog: &Catalog) -> Ruling<Self> {
        let quotas = stored(catalog, "v1", "resourcequotas").map_err(|error| error.message)?;
        Ok(Self { on, quotas: Quotas::new(quotas, settings(configurations, Plugin::ResourceQuota)?)? })
    }
}

impl Admission for Last {
    /// The last stage only validates.
    fn mutate<'a>(&'a self, _: &'a Attempt<'a>, _: &'a mut Value) -> HookFuture<'a> {
        Box::pin(async { Ok(()) })
    }

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> HookFuture<'a> {
        Box::pin(async move {
            if self.on.has(Plugin::AlwaysDeny) {
                return Err(refuse(attempt, object, "admission control is denying all modifications"));
            }
            if self.on.has(Plugin::ResourceQuota) {
                self.quotas.charge(attempt, object).await
            } else {
                Ok(())
            }
        })
    }
}
