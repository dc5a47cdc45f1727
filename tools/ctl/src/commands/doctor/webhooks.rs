//! Admission webhooks whose own failure keeps them, or the cluster, from recovering.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use serde_json::{Value, json};

use super::api::Api;
use super::certificates::Certificates;
use super::report::{Problem, Report, kubectl_name};

pub const CHECK: &str = "webhooks";
/// The groups that starting a workload writes to. A webhook for its own custom resources blocks no recovery.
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
/// Their resources that are in no namespace.
const GLOBAL: [&str; 7] = [
    "nodes",
    "persistentvolumes",
    "clusterroles",
    "clusterrolebindings",
    "ingressclasses",
    "ipaddresses",
    "servicecidrs",
];

pub async fn check(api: &Api, certificates: &mut Certificates, report: &mut Report) -> Result<(), String> {
    let namespaces = api.find("/api/v1/namespaces", |_| true).await?;
    for resource in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        for configuration in api.list(&format!("/apis/admissionregistration.k8s.io/v1/{resource}s")).await? {
            let owner = kubectl_name(resource, "", configuration["metadata"]["name"].text());
            for webhook in configuration["webhooks"].items() {
                let subject = format!("webhook {} in {owner}", webhook["name"].text());
                if let Ok(pem) = BASE64_STANDARD.decode(webhook["clientConfig"]["caBundle"].text()) {
                    certificates.add_authorities(format!("the caBundle of {subject}"), &pem);
                }
                let blocked = blocked_namespaces(webhook, &namespaces);
                if !blocked.is_empty() {
                    report.add(problem(subject, &owner, webhook, &blocked));
                }
            }
        }
    }
    Ok(())
}

/// Of its own namespace and kube-system, those where nothing can be written while it is down.
fn blocked_namespaces<'a>(webhook: &'a Value, namespaces: &[Value]) -> Vec<&'a str> {
    let takes = |selector: &str, labels: &Value| webhook[selector].is_null() || selects(&webhook[selector], labels);
    let texts = |rule: &'a Value, field: &str| rule[field].items().iter().map(Value::text);
    let is_vital = |rule: &'a Value| {
        rule["scope"] != "Cluster"
            && texts(rule, "apiGroups").any(|group| VITAL_GROUPS.contains(&group))
            && texts(rule, "operations").any(|operation| operation != "CONNECT")
            && texts(rule, "resources")
                .any(|resource| !GLOBAL.contains(&resource.split('/').next().unwrap_or_default()))
    };
    // One that objects must opt in to, by a label, leaves the rest alone.
    if webhook["failurePolicy"] == "Ignore"
        || !takes("objectSelector", &json!({}))
        || !webhook["rules"].items().iter().any(is_vital)
    {
        return Vec::new();
    }
    let mut names = vec![webhook["clientConfig"]["service"]["namespace"].text(), "kube-system"];
    names.dedup();
    names.retain(|name| {
        let existing = namespaces.iter().find(|namespace| namespace["metadata"]["name"] == *name);
        let labels = existing.map(|namespace| namespace["metadata"]["labels"].clone());
        !name.is_empty() && takes("namespaceSelector", &labels.unwrap_or(json!({"kubernetes.io/metadata.name": name})))
    });
    names
}

fn problem(subject: String, owner: &str, webhook: &Value, blocked: &[&str]) -> Problem {
    let own = webhook["clientConfig"]["service"]["namespace"].text();
    let places = blocked.iter().map(|name| {
        if *name == own {
            format!("its own namespace {own}")
        } else {
            (*name).into()
        }
    });
    let victim = if blocked.contains(&own) {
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
            "It fails closed over {}. While it is down, writes there are refused{unless}, and {victim}.",
            Vec::from_iter(places).join(" and ")
        ),
        fix: format!(
            "With `kubectl edit {owner}`, add {exception} to its namespaceSelector.matchExpressions, or set \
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
        let rule = |group: &str, resource: &str| json!([{"apiGroups": [group], "resources": [resource], "operations": ["CREATE"]}]);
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
