//! A quota's scopes, which narrow it to some pods or some claims.

use keelson_model::ValueExt;
use serde_json::Value;

/// Whether an object is in every scope of the quota with this `spec`.
pub fn matches_scopes(spec: &Value, group: &str, plural: &str, object: &Value) -> bool {
    let plain = spec["scopes"].items().iter().map(|scope| (scope.text(), "Exists", &[][..]));
    let selected = spec["scopeSelector"]["matchExpressions"].items().iter();
    let selected = selected.map(|each| (each["scopeName"].text(), each["operator"].text(), each["values"].items()));
    plain.chain(selected).all(|(scope, operator, values)| match (group, plural, scope) {
        ("", "pods", "Terminating") => has_deadline(object),
        ("", "pods", "NotTerminating") => !has_deadline(object),
        ("", "pods", "BestEffort") => crate::quota::pods::is_best_effort(object),
        ("", "pods", "NotBestEffort") => !crate::quota::pods::is_best_effort(object),
        ("", "pods", "PriorityClass") => holds(operator, values, object["spec"]["priorityClassName"].text()),
        ("", "pods", "CrossNamespacePodAffinity") => looks_at_other_namespaces(&object["spec"]["affinity"]),
        ("", "persistentvolumeclaims", "VolumeAttributesClass") => match attributes_classes(object).as_slice() {
            [] => holds(operator, values, ""),
            classes => classes.iter().any(|class| holds(operator, values, class)),
        },
        _ => false,
    })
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

/// An empty `class` is none.
fn holds(operator: &str, values: &[Value], class: &str) -> bool {
    let listed = !class.is_empty() && values.iter().any(|value| value == class);
    match operator {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => !class.is_empty(),
        "DoesNotExist" => class.is_empty(),
        _ => false,
    }
}

fn has_deadline(pod: &Value) -> bool {
    pod["spec"]["activeDeadlineSeconds"].as_i64().is_some_and(|seconds| seconds >= 0)
}

fn looks_at_other_namespaces(affinity: &Value) -> bool {
    [&affinity["podAffinity"], &affinity["podAntiAffinity"]].into_iter().any(|rules| {
        let required = rules["requiredDuringSchedulingIgnoredDuringExecution"].items().iter();
        let preferred = rules["preferredDuringSchedulingIgnoredDuringExecution"].items().iter();
        required
            .chain(preferred.map(|weighted| &weighted["podAffinityTerm"]))
            .any(|term| !term["namespaces"].items().is_empty() || !term["namespaceSelector"].is_null())
    })
}
