//! The steps that a pod goes through only when it is created.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use serde_json::{Value, json};

use crate::common::FieldRef;
use crate::fields::{ensure_struct, visit_mut};
use crate::rules::{FieldChecks, passes};
use crate::workloads::spec::annotations::{self, APP_ARMOR_PREFIX};
use crate::workloads::spec::scheduling::{PREFERRED, REQUIRED};
use crate::workloads::spec::{CONTAINER_LISTS, amounts, gates, is_windows, security};

/// Upstream's `PrepareForCreate`. Any status that the client sent is replaced.
pub fn prepare_for_create(pod: &mut Value) {
    let mut spec = pod.take_field("spec");
    gates::drop_disabled(&mut spec, None);
    let mut status = json!({"phase": "Pending", "qosClass": amounts::qos_class(&spec)});
    if !spec["schedulingGates"].is_null() {
        status["conditions"] = json!([{
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastTransitionTime": Time::now().text(),
        }]);
    }
    merge_label_keys(&mut spec, &pod["metadata"]["labels"]);
    copy_app_armor_annotations(&mut spec, &pod["metadata"]["annotations"]);
    pod.set("spec", spec);
    pod.set("status", status);
}

pub fn validate_create(spec: FieldRef, annotations: &Value, errors: &mut FieldErrors) {
    errors.forbid_if_set(spec.field("ephemeralContainers"), "cannot be set on create");
    if !spec["schedulingGates"].is_null() {
        errors.forbid_if_set(spec.field("nodeName"), "cannot be set until all schedulingGates have been cleared");
    }
    annotations::validate_profiles_match_fields(annotations, spec, errors);
}

/// Merges `matchLabelKeys` and `mismatchLabelKeys` into their label selectors, with the pod's own values for the keys.
fn merge_label_keys(spec: &mut Value, labels: &Value) {
    let mut merge = |term: &mut Value| merge_label_keys_of_term(term, labels);
    visit_mut(spec, "topologySpreadConstraints", &mut merge);
    for path in ["affinity.podAffinity", "affinity.podAntiAffinity"] {
        visit_mut(spec, path, &mut |affinity| {
            visit_mut(affinity, REQUIRED, &mut merge);
            visit_mut(affinity, PREFERRED, &mut |weighted| visit_mut(weighted, "podAffinityTerm", &mut merge));
        });
    }
}

/// A key that the pod has no label for is skipped.
fn merge_label_keys_of_term(term: &mut Value, labels: &Value) {
    let mut expressions = Vec::new();
    for (list, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        for key in term[list].items() {
            let value = &labels[key.text()];
            if !value.is_null() {
                expressions.push(json!({"key": key, "operator": operator, "values": [value]}));
            }
        }
    }
    if !expressions.is_empty()
        && let Some(selector) = term.get_mut("labelSelector")
    {
        selector.set("matchExpressions", [selector["matchExpressions"].items(), &expressions].concat());
    }
}

/// Copies each valid AppArmor annotation to its container's field, unless it only repeats the pod's profile.
fn copy_app_armor_annotations(spec: &mut Value, annotations: &Value) {
    if !annotations.entries().any(|(key, _)| key.starts_with(APP_ARMOR_PREFIX)) || is_windows(spec) {
        return;
    }
    let pod_profile = spec["securityContext"]["appArmorProfile"].clone();
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut |container| {
            let annotation = annotations[format!("{APP_ARMOR_PREFIX}{}", container["name"].text())].text();
            let is_valid = |profile: &Value| {
                passes(|errors| security::validate_app_armor_profile(FieldRef::new(profile, ""), errors))
            };
            if let Some(profile) = annotations::parse_profile(annotation)
                && is_valid(&profile)
                && profile != pod_profile
            {
                ensure_struct(container, "securityContext").set_default("appArmorProfile", profile);
            }
        });
    }
}
