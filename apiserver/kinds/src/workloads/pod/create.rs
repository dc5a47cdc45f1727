//! What happens to a pod only when it is created.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use serde_json::{Value, json};

use crate::common::FieldRef;
use crate::rules::{Rules, passes, section, visit_mut};
use crate::workloads::spec::annotations::{self, APP_ARMOR};
use crate::workloads::spec::scheduling::{PREFERRED, REQUIRED};
use crate::workloads::spec::{CONTAINER_LISTS, amounts, gates, is_windows, security};

pub fn prepare(pod: &mut Value) {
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
    select_by_own_labels(&mut spec, &pod["metadata"]["labels"]);
    app_armor_from_annotations(&mut spec, &pod["metadata"]["annotations"]);
    pod.set("spec", spec);
    pod.set("status", status);
}

pub fn validate(spec: FieldRef, annotations: &Value, errors: &mut FieldErrors) {
    errors.ban(spec.field("ephemeralContainers"), "cannot be set on create");
    if !spec["schedulingGates"].is_null() {
        errors.ban(spec.field("nodeName"), "cannot be set until all schedulingGates have been cleared");
    }
    annotations::agree_with_fields(annotations, spec, errors);
}

/// Writes `matchLabelKeys` and `mismatchLabelKeys` into their selectors, with the values that the pod has now.
fn select_by_own_labels(spec: &mut Value, labels: &Value) {
    let mut extend = |term: &mut Value| {
        let mut added = Vec::new();
        for (list, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            let keys = term[list].items().iter().filter(|key| !labels[key.text()].is_null());
            added.extend(keys.map(|key| json!({"key": key, "operator": operator, "values": [labels[key.text()]]})));
        }
        if let Some(selector) = term.get_mut("labelSelector").filter(|_| !added.is_empty()) {
            selector.set("matchExpressions", [selector["matchExpressions"].items(), &added].concat());
        }
    };
    visit_mut(spec, "topologySpreadConstraints", &mut extend);
    for kind in ["affinity.podAffinity", "affinity.podAntiAffinity"] {
        visit_mut(spec, kind, &mut |terms| {
            visit_mut(terms, REQUIRED, &mut extend);
            visit_mut(terms, PREFERRED, &mut |weighted| visit_mut(weighted, "podAffinityTerm", &mut extend));
        });
    }
}

fn app_armor_from_annotations(spec: &mut Value, annotations: &Value) {
    if !annotations.entries().any(|(key, _)| key.starts_with(APP_ARMOR)) || is_windows(spec) {
        return;
    }
    let of_pod = spec["securityContext"]["appArmorProfile"].clone();
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut |container| {
            let annotation = annotations[format!("{APP_ARMOR}{}", container["name"].text())].text();
            let is_valid =
                |profile: &Value| passes(|errors| security::app_armor_profile(FieldRef::new(profile, ""), errors));
            if let Some(profile) = annotations::profile_of(annotation).filter(is_valid).filter(|own| *own != of_pod) {
                section(container, "securityContext").set_default("appArmorProfile", profile);
            }
        });
    }
}
