//! Finds admission webhooks that, once they are down, refuse the very writes that would bring them or the cluster back.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use serde_json::{Value, json};

use super::api::{Api, ApiError};
use super::certificates::Certificates;
use super::report::{Problem, Report, kubectl_name};

pub const CHECK: &str = "webhooks";
/// The API groups that starting a workload writes to. A webhook that covers only custom resources blocks no recovery.
const VITAL_GROUPS: [&str; 9] = [
    "*",
    "",
    "apps",
    "batch",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "networking.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
];
/// The resources of those groups that are in no namespace.
const CLUSTER_SCOPED_RESOURCES: [&str; 7] = [
    "nodes",
    "persistentvolumes",
    "clusterroles",
    "clusterrolebindings",
    "ingressclasses",
    "ipaddresses",
    "servicecidrs",
];

/// Also adds each webhook's `caBundle` to `certificates`.
pub async fn check(api: &Api, certificates: &mut Certificates, report: &mut Report) -> Result<(), ApiError> {
    let namespaces = api.find("/api/v1/namespaces", |_| true).await?;
    for resource in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        for configuration in api.list(&format!("/apis/admissionregistration.k8s.io/v1/{resource}s")).await? {
            let configuration_name = kubectl_name(resource, "", configuration["metadata"]["name"].text());
            for webhook in configuration["webhooks"].items() {
                let subject = format!("webhook {} in {configuration_name}", webhook["name"].text());
                if let Ok(pem) = BASE64_STANDARD.decode(webhook["clientConfig"]["caBundle"].text()) {
                    certificates.add_authorities(format!("the caBundle of {subject}"), &pem);
                }
                let blocked = blocked_namespaces(webhook, &namespaces);
                if !blocked.is_empty() {
                    report.add(blocking_problem(subject, &configuration_name, webhook, &blocked));
                }
            }
        }
    }
    Ok(())
}

/// Of the webhook's own namespace and kube-system, those in which it refuses vital writes while it is down.
fn blocked_namespaces<'a>(webhook: &'a Value, namespaces: &[Value]) -> Vec<&'a str> {
    let fails_open = webhook["failurePolicy"] == "Ignore";
    // A webhook that objects must opt in to, by a label, leaves the other objects alone.
    let is_opt_in = !matches_selector(&webhook["objectSelector"], &json!({}));
    if fails_open || is_opt_in || !webhook["rules"].items().iter().any(covers_vital_writes) {
        return Vec::new();
    }

    let mut names = vec![service_namespace(webhook), "kube-system"];
    names.dedup();
    names.retain(|name| {
        !name.is_empty() && matches_selector(&webhook["namespaceSelector"], &labels_of(name, namespaces))
    });
    names
}

/// The namespace of the webhook's Service. Empty if the webhook is called by URL.
fn service_namespace(webhook: &Value) -> &str {
    webhook["clientConfig"]["service"]["namespace"].text()
}

/// A webhook's selector that is absent matches everything.
fn matches_selector(selector: &Value, labels: &Value) -> bool {
    selector.is_null() || selects(selector, labels)
}

/// The labels of a namespace. If it does not exist, the one label that it would be given.
fn labels_of(name: &str, namespaces: &[Value]) -> Value {
    match namespaces.iter().find(|namespace| namespace["metadata"]["name"] == name) {
        Some(namespace) => namespace["metadata"]["labels"].clone(),
        None => json!({"kubernetes.io/metadata.name": name}),
    }
}

/// Whether a rule covers writes to namespaced objects that starting a workload may need.
fn covers_vital_writes(rule: &Value) -> bool {
    let values_of = |field: &str| rule[field].items().iter().map(Value::text);
    let is_namespaced = |resource: &str| {
        let without_subresource = resource.split('/').next().unwrap_or_default();
        !CLUSTER_SCOPED_RESOURCES.contains(&without_subresource)
    };
    rule["scope"] != "Cluster"
        && values_of("apiGroups").any(|group| VITAL_GROUPS.contains(&group))
        && values_of("operations").any(|operation| operation != "CONNECT")
        && values_of("resources").any(is_namespaced)
}

/// `configuration` is kubectl's name for the object that holds the webhook.
fn blocking_problem(subject: String, configuration: &str, webhook: &Value, blocked: &[&str]) -> Problem {
    let own = service_namespace(webhook);
    let places = blocked.iter().map(|&name| {
        if name == own {
            format!("its own namespace {own}")
        } else {
            name.into()
        }
    });
    let consequence = if blocked.contains(&own) {
        "it cannot be started again"
    } else {
        "the cluster cannot repair itself"
    };
    let unless = if webhook["matchConditions"].items().is_empty() {
        ""
    } else {
        ", unless its matchConditions spare them"
    };
    let exception = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": blocked});
    Problem {
        check: CHECK,
        subject,
        problem: format!(
            "It fails closed over {}. While it is down, writes there are refused{unless}, and {consequence}.",
            Vec::from_iter(places).join(" and ")
        ),
        fix: format!(
            "With `kubectl edit {configuration}`, add {exception} to its namespaceSelector.matchExpressions, or set \
             failurePolicy: Ignore."
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_block_a_recovery_counts() {
        let namespaces = [json!({"metadata": {"name": "hooks", "labels": {"exempt": "yes"}}})];
        let rule = |group: &str, resource: &str| {
            let rule = json!({"apiGroups": [group], "resources": [resource], "operations": ["CREATE"]});
            json!([rule])
        };
        let without = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
        let both = &["hooks", "kube-system"][..];
        for (field, value, expected) in [
            ("namespaceSelector", json!({}), both),
            ("namespaceSelector", without("exempt"), &["kube-system"]),
            ("namespaceSelector", json!({"matchLabels": {"inject": "true"}}), &[]),
            ("objectSelector", without("skip"), both),
            ("objectSelector", json!({"matchLabels": {"inject": "true"}}), &[]),
            ("failurePolicy", json!("Ignore"), &[]),
            ("clientConfig", json!({"url": "https://hook.test"}), &["kube-system"]),
            ("clientConfig", json!({"service": {"namespace": "kube-system"}}), &["kube-system"]),
            ("rules", rule("*", "*/*"), both),
            ("rules", rule("example.com", "*"), &[]),
            ("rules", rule("", "nodes/status"), &[]),
        ] {
            let mut webhook = json!({"clientConfig": {"service": {"namespace": "hooks"}}, "rules": rule("", "pods")});
            webhook[field] = value;
            assert_eq!(blocked_namespaces(&webhook, &namespaces), expected, "{webhook}");
        }
    }
}
