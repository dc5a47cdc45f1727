//! A quota's scopes, which narrow it to some pods or some claims.

use keelson_model::ValueExt;
use serde_json::Value;

use super::pods::is_best_effort;
use crate::fields::strings;

/// One entry of a quota's `scopeSelector`. An entry of the older list `scopes` means the operator `Exists`.
struct Requirement<'a> {
    scope: &'a str,
    operator: &'a str,
    values: &'a [Value],
}

/// Whether an object is in every scope of the quota with this `spec`.
pub fn matches_scopes(spec: &Value, group: &str, plural: &str, object: &Value) -> bool {
    let listed = strings(&spec["scopes"]).map(|scope| Requirement { scope, operator: "Exists", values: &[] });
    let selected = spec["scopeSelector"]["matchExpressions"].items().iter().map(|expression| Requirement {
        scope: expression["scopeName"].text(),
        operator: expression["operator"].text(),
        values: expression["values"].items(),
    });
    listed.chain(selected).all(|requirement| requirement.matches(group, plural, object))
}

/// The volume attributes classes that a claim or a volume asks for, has, or is changing to.
pub fn attributes_classes(object: &Value) -> Vec<&str> {
    let names = [
        &object["spec"]["volumeAttributesClassName"],
        &object["status"]["currentVolumeAttributesClassName"],
        &object["status"]["modifyVolumeStatus"]["targetVolumeAttributesClassName"],
    ];
    names.into_iter().map(ValueExt::text).filter(|name| !name.is_empty()).collect()
}

impl Requirement<'_> {
    fn matches(&self, group: &str, plural: &str, object: &Value) -> bool {
        match (group, plural, self.scope) {
            ("", "pods", "Terminating") => has_deadline(object),
            ("", "pods", "NotTerminating") => !has_deadline(object),
            ("", "pods", "BestEffort") => is_best_effort(object),
            ("", "pods", "NotBestEffort") => !is_best_effort(object),
            ("", "pods", "PriorityClass") => self.matches_class(object["spec"]["priorityClassName"].text()),
            ("", "pods", "CrossNamespacePodAffinity") => has_cross_namespace_affinity(&object["spec"]["affinity"]),
            ("", "persistentvolumeclaims", "VolumeAttributesClass") => match attributes_classes(object).as_slice() {
                [] => self.matches_class(""),
                classes => classes.iter().any(|class| self.matches_class(class)),
            },
            _ => false,
        }
    }

    /// An empty `class` means that the object has none.
    fn matches_class(&self, class: &str) -> bool {
        let is_listed = !class.is_empty() && self.values.iter().any(|value| value == class);
        match self.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => !class.is_empty(),
            "DoesNotExist" => class.is_empty(),
            _ => false,
        }
    }
}

fn has_deadline(pod: &Value) -> bool {
    pod["spec"]["activeDeadlineSeconds"].as_i64().is_some_and(|seconds| seconds >= 0)
}

fn has_cross_namespace_affinity(affinity: &Value) -> bool {
    [&affinity["podAffinity"], &affinity["podAntiAffinity"]].into_iter().any(|rules| {
        let required = rules["requiredDuringSchedulingIgnoredDuringExecution"].items().iter();
        let preferred = rules["preferredDuringSchedulingIgnoredDuringExecution"].items().iter();
        required
            .chain(preferred.map(|weighted| &weighted["podAffinityTerm"]))
            .any(|term| !term["namespaces"].items().is_empty() || !term["namespaceSelector"].is_null())
    })
}
