//! Warnings about node labels that no kubelet or installer sets any more.

use std::fmt::Display;

use keelson_model::ValueExt;

use crate::common::FieldRef;

/// Each with the version that deprecated it, and its successor.
const DEPRECATED: [(&str, &str, &str); 5] = [
    ("beta.kubernetes.io/arch", "1.14", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "1.14", "kubernetes.io/os"),
    ("failure-domain.beta.kubernetes.io/region", "1.17", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "1.17", "topology.kubernetes.io/zone"),
    ("beta.kubernetes.io/instance-type", "1.17", "node.kubernetes.io/instance-type"),
];

pub fn successor(key: &str) -> Option<&'static str> {
    DEPRECATED.iter().find(|label| label.0 == key).map(|label| label.2)
}

/// What to tell whoever selects on this label, such as `deprecated since v1.14; use "kubernetes.io/os" instead`.
pub fn advice(key: &str) -> Option<String> {
    if key == "node-role.kubernetes.io/master" {
        return Some("use \"node-role.kubernetes.io/control-plane\" instead".to_owned());
    }
    let (_, version, successor) = DEPRECATED.iter().find(|label| label.0 == key)?;
    Some(format!("deprecated since v{version}; use {successor:?} instead"))
}

pub fn warn(field: impl Display, key: &str, warnings: &mut Vec<String>) {
    warnings.extend(advice(key).map(|advice| format!("{field}: {key} is {advice}")));
}

/// For a list of requirements, each with a `key`.
pub fn warn_each(requirements: FieldRef, warnings: &mut Vec<String>) {
    requirements
        .elements()
        .for_each(|requirement| warn(requirement.field("key"), requirement["key"].text(), warnings));
}
