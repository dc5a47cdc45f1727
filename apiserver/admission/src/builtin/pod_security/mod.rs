//! PodSecurity holds pods to the Pod Security Standard that their namespace's labels name.
//!
//! A namespace has a standard for each of three modes (`policy`). A pod that violates the `enforce` standard is
//! refused, one that violates `audit` is noted in the audit log, and one that violates `warn` gets a warning. `checks`
//! says what each standard forbids, and `namespace` looks at changes of the labels.

mod checks;
mod config;
mod namespace;
mod policy;

use keelson_kinds::workloads::CONTAINER_LISTS;
use keelson_model::ValueExt;
use keelson_registry::{Attempt, ReadFrom};
use serde_json::Value;

use self::checks::violations;
use self::config::{Exemptions, Settings};
use self::policy::{Policy, Standard};
use super::{Result, forbid, lookup};

pub use config::PodSecurityConfigError;

pub struct PodSecurity {
    /// The policy of a namespace that has no labels.
    defaults: Policy,
    exemptions: Exemptions,
}

impl PodSecurity {
    pub fn new(settings: Settings) -> std::result::Result<Self, PodSecurityConfigError> {
        let defaults = settings.validate()?;
        Ok(Self { defaults, exemptions: settings.exemptions.unwrap_or_default() })
    }

    pub async fn validate_pod(&self, attempt: &Attempt<'_>, pod: &Value) -> Result {
        if self.evaluate_pod(attempt, pod, ReadFrom::Cache).await.is_ok() {
            return Ok(());
        }
        // Another server may just have relaxed the namespace's labels.
        self.evaluate_pod(attempt, pod, ReadFrom::Store).await
    }

    /// Audits and warns about a workload's pod template. The workload is never refused: its pods will be.
    pub async fn check_template(&self, attempt: &Attempt<'_>, template: &Value) -> Result {
        let Some(Policy { audit, warn, .. }) = self.policy_for(attempt, ReadFrom::Cache).await? else {
            return Ok(());
        };
        if (audit.is_privileged() && warn.is_privileged()) || self.exempt_by_runtime_class(attempt, template) {
            return Ok(());
        }
        audit_violations(attempt, audit, template);
        warn_of_violations(attempt, warn, template);
        Ok(())
    }

    async fn evaluate_pod(&self, attempt: &Attempt<'_>, pod: &Value, read_from: ReadFrom) -> Result {
        let Some(Policy { enforce, audit, warn }) = self.policy_for(attempt, read_from).await? else {
            return Ok(());
        };
        if !(enforce.is_privileged() && audit.is_privileged() && warn.is_privileged()) {
            // An update that changes no image passes, so that a pod from before the policy can still be managed.
            let keeps_images = attempt.old.is_some_and(|old| has_same_images(pod, old));
            if keeps_images || self.exempt_by_runtime_class(attempt, pod) {
                return Ok(());
            }
        }

        annotate(attempt, "enforce-policy", enforce.to_string());
        let refusal = describe_violations(enforce, pod);
        audit_violations(attempt, audit, pod);
        if let Some(violations) = refusal {
            return forbid(format!("violates {violations}"));
        }
        if warn != enforce {
            warn_of_violations(attempt, warn, pod);
        }
        Ok(())
    }

    /// The policy of the request's namespace, or `None` if the namespace or the user is exempt.
    async fn policy_for(&self, attempt: &Attempt<'_>, read_from: ReadFrom) -> Result<Option<Policy>> {
        if self.exemptions.has_namespace(attempt.namespace) {
            annotate(attempt, "exempt", "namespace".to_owned());
            return Ok(None);
        }
        if self.exemptions.has_user(&attempt.caller.user.name) {
            annotate(attempt, "exempt", "user".to_owned());
            return Ok(None);
        }

        let namespaces = attempt.catalog().namespaces();
        let namespace = match read_from {
            ReadFrom::Cache => lookup::find_fresh(namespaces, "", attempt.namespace).await?,
            ReadFrom::Store => namespaces.live("", attempt.namespace).await?,
        };
        let (policy, errors) = self.defaults.for_namespace(lookup::object_or_null(&namespace));
        if let Some(error) = errors.items().first() {
            let message = format!("Failed to parse policy: {}: {}", error["field"].text(), error["message"].text());
            annotate(attempt, "error", message);
        }
        Ok(Some(policy))
    }

    /// Whether the pod's runtime class is exempt. If so, that is noted in the audit log.
    fn exempt_by_runtime_class(&self, attempt: &Attempt, pod: &Value) -> bool {
        let is_exempt = self.exemptions.has_runtime_class_of(pod);
        if is_exempt {
            annotate(attempt, "exempt", "runtimeClass".to_owned());
        }
        is_exempt
    }
}

/// The pod template of an object of a built-in workload resource.
pub fn pod_template<'a>(group: &str, plural: &str, object: &'a Value) -> Option<&'a Value> {
    let template = match (group, plural) {
        ("", "podtemplates") => &object["template"],
        ("", "replicationcontrollers")
        | ("apps", "deployments" | "replicasets" | "statefulsets" | "daemonsets")
        | ("batch", "jobs") => &object["spec"]["template"],
        ("batch", "cronjobs") => &object["spec"]["jobTemplate"]["spec"]["template"],
        _ => return None,
    };
    if template.is_null() { None } else { Some(template) }
}

fn has_same_images(pod: &Value, old: &Value) -> bool {
    CONTAINER_LISTS
        .into_iter()
        .all(|list| names_and_images(pod, list).eq(names_and_images(old, list)))
}

fn names_and_images<'a>(pod: &'a Value, list: &str) -> impl Iterator<Item = (&'a Value, &'a Value)> + use<'a> {
    pod["spec"][list].items().iter().map(|container| (&container["name"], &container["image"]))
}

/// Names the standard and lists how the pod violates it. Returns `None` if the pod meets it.
fn describe_violations(standard: Standard, pod: &Value) -> Option<String> {
    let violations = violations(standard, pod);
    if violations.is_empty() {
        return None;
    }
    let items: Vec<_> = violations
        .iter()
        .map(|violation| format!("{} ({})", violation.reason, violation.detail))
        .collect();
    Some(format!("PodSecurity \"{standard}\": {}", items.join(", ")))
}

fn audit_violations(attempt: &Attempt, standard: Standard, pod: &Value) {
    if let Some(violations) = describe_violations(standard, pod) {
        annotate(attempt, "audit-violations", format!("would violate {violations}"));
    }
}

fn warn_of_violations(attempt: &Attempt, standard: Standard, pod: &Value) {
    if let Some(violations) = describe_violations(standard, pod) {
        attempt.caller.recorder.warn(format!("would violate {violations}"));
    }
}

/// Adds an annotation to the request's audit event.
fn annotate(attempt: &Attempt, key: &str, value: String) {
    attempt.caller.recorder.annotate(["pod-security.kubernetes.io/", key].concat(), value);
}
