//! The fields of features that are off. They are dropped, unless the stored spec uses the feature already.

use std::collections::HashSet;

use keelson_model::ValueExt;
use serde_json::Value;

use super::{CONTAINER_LISTS, all_containers, is_sidecar};
use crate::rules::{any_at, drop_unless_used, retain, visit_mut};

pub fn drop_disabled(spec: &mut Value, old: Option<&Value>) {
    drop_unless_used(spec, old, "", "hostnameOverride");
    for projection in ["clusterTrustBundle", "podCertificate"] {
        drop_unless_used(spec, old, "volumes.projected.sources", projection);
    }
    let unused = |path, key: &str| {
        let uses = |container| any_at(container, path, &|parent| !parent[key].is_null());
        !old.is_some_and(|old| all_containers(old).any(uses))
    };
    let signals = unused("lifecycle", "stopSignal");
    let files = unused("env.valueFrom", "fileKeyRef");
    let rules = unused("", "restartPolicyRules") && !old.is_some_and(has_own_restart_policies);
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut |container| {
            if signals && !container["lifecycle"]["stopSignal"].is_null() {
                container["lifecycle"].take_field("stopSignal");
                if container["lifecycle"].entries().next().is_none() {
                    container.take_field("lifecycle");
                }
            }
            if files {
                drop_unless_used(container, None, "env.valueFrom", "fileKeyRef");
            }
            if rules {
                container.take_field("restartPolicyRules");
                if list != "initContainers" || !is_sidecar(container) {
                    container.take_field("restartPolicy");
                }
            }
        });
    }
    let has_images = |spec| any_at(spec, "volumes.image", &|_| true);
    if has_images(spec) && !old.is_some_and(has_images) {
        drop_image_volumes(spec);
    }
}

/// As `drop_disabled`, for the template at a dotted path in a workload.
pub fn drop_disabled_in_template(object: &mut Value, old: Option<&Value>, path: &str) {
    let old = old.map(|old| &crate::common::value_at(old, path)["spec"]);
    visit_mut(object, path, &mut |template| visit_mut(template, "spec", &mut |spec| drop_disabled(spec, old)));
}

/// Whether any container but a sidecar has a restart policy.
fn has_own_restart_policies(spec: &Value) -> bool {
    any_at(spec, "containers.restartPolicy", &|_| true)
        || any_at(spec, "initContainers.restartPolicy", &|policy| policy != "Always")
}

fn drop_image_volumes(spec: &mut Value) {
    let images = spec["volumes"].items().iter().filter(|volume| !volume["image"].is_null());
    let names: HashSet<_> = images.map(|volume| volume["name"].text().to_owned()).collect();
    retain(spec, "volumes", |volume| volume["image"].is_null());
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut |container| {
            retain(container, "volumeMounts", |mount| !names.contains(mount["name"].text()));
        });
    }
}
