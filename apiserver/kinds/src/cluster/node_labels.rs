//! Warnings about deprecated node labels, which no kubelet or installer sets any more.

use std::fmt::Display;

use keelson_model::ValueExt;

use crate::common::FieldRef;

struct DeprecatedLabel {
    key: &'static str,
    /// The version of Kubernetes that deprecated the label.
    since: &'static str,
    successor: &'static str,
}

const DEPRECATED: [DeprecatedLabel; 5] = [
    DeprecatedLabel { key: "beta.kubernetes.io/arch", since: "1.14", successor: "kubernetes.io/arch" },
    DeprecatedLabel { key: "beta.kubernetes.io/os", since: "1.14", successor: "kubernetes.io/os" },
    DeprecatedLabel {
        key: "failure-domain.beta.kubernetes.io/region",
        since: "1.17",
        successor: "topology.kubernetes.io/region",
    },
    DeprecatedLabel {
        key: "failure-domain.beta.kubernetes.io/zone",
        since: "1.17",
        successor: "topology.kubernetes.io/zone",
    },
    DeprecatedLabel {
        key: "beta.kubernetes.io/instance-type",
        since: "1.17",
        successor: "node.kubernetes.io/instance-type",
    },
];

/// The label that replaces a deprecated one.
pub fn successor(key: &str) -> Option<&'static str> {
    DEPRECATED.iter().find(|label| label.key == key).map(|label| label.successor)
}

/// What to tell whoever selects on this label, such as `deprecated since v1.14; use "kubernetes.io/os" instead`.
pub fn advice(key: &str) -> Option<String> {
    if key == "node-role.kubernetes.io/master" {
        return Some("use \"node-role.kubernetes.io/control-plane\" instead".to_owned());
    }
    let DeprecatedLabel { since, successor, .. } = DEPRECATED.iter().find(|label| label.key == key)?;
    Some(format!("deprecated since v{since}; use {successor:?} instead"))
}

pub fn warn_of_key(field: impl Display, key: &str, warnings: &mut Vec<String>) {
    if let Some(advice) = advice(key) {
        warnings.push(format!("{field}: {key} is {advice}"));
    }
}

/// Warns of each deprecated `key` in a list of selector requirements.
pub fn warn_of_requirements(requirements: FieldRef, warnings: &mut Vec<String>) {
    for requirement in requirements.elements() {
        warn_of_key(requirement.field("key"), requirement["key"].text(), warnings);
    }
}
