//! Drops the fields of a pod spec whose feature gates are off, unless the stored spec uses the feature already.

use std::collections::HashSet;

use keelson_model::ValueExt;
use serde_json::Value;

use super::{CONTAINER_LISTS, all_containers, is_sidecar};
use crate::common::value_at;
use crate::fields::{any_at, drop_disabled_field, remove_at, retain_items, visit_mut};

/// Upstream's `DropDisabledPodFields`, for the default gates. `old` is the stored spec on an update.
pub fn drop_disabled(spec: &mut Value, old: Option<&Value>) {
    drop_disabled_field(spec, old, "", "hostnameOverride");
    for projection in ["clusterTrustBundle", "podCertificate"] {
        drop_disabled_field(spec, old, "volumes.projected.sources", projection);
    }
    drop_disabled_in_containers(spec, old);
    let has_image_volumes = |spec| any_at(spec, "volumes.image", &|_| true);
    if has_image_volumes(spec) && !old.is_some_and(has_image_volumes) {
        drop_image_volumes(spec);
    }
}

/// A field counts as in use if any container of the stored spec has it.
fn drop_disabled_in_containers(spec: &mut Value, old: Option<&Value>) {
    let is_in_use = |path, key: &str| {
        let has_field = |container| any_at(container, path, &|parent| !parent[key].is_null());
        old.is_some_and(|old| all_containers(old).any(has_field))
    };
    let drops_stop_signals = !is_in_use("lifecycle", "stopSignal");
    let drops_file_keys = !is_in_use("env.valueFrom", "fileKeyRef");
    let drops_restart_rules = !is_in_use("", "restartPolicyRules") && !old.is_some_and(has_own_restart_policies);
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut |container| {
            if drops_stop_signals && !container["lifecycle"]["stopSignal"].is_null() {
                container["lifecycle"].take_field("stopSignal");
                if container["lifecycle"].entries().next().is_none() {
                    container.take_field("lifecycle");
                }
            }
            if drops_file_keys {
                remove_at(container, "env.valueFrom", "fileKeyRef");
            }
            if drops_restart_rules {
                container.take_field("restartPolicyRules");
                if list != "initContainers" || !is_sidecar(container) {
                    container.take_field("restartPolicy");
                }
            }
        });
    }
}

/// As `drop_disabled`, for the template at a dotted path in a workload.
pub fn drop_disabled_in_template(object: &mut Value, old: Option<&Value>, path: &str) {
    let old_spec = old.map(|old| &value_at(old, path)["spec"]);
    visit_mut(object, path, &mut |template| {
        visit_mut(template, "spec", &mut |spec| drop_disabled(spec, old_spec));
    });
}

/// Whether any container but a sidecar has a restart policy.
fn has_own_restart_policies(spec: &Value) -> bool {
    any_at(spec, "containers.restartPolicy", &|_| true)
        || any_at(spec, "initContainers.restartPolicy", &|policy| policy != "Always")
}

/// Removes the volumes whose source is an image, and every mount of them.
fn drop_image_volumes(spec: &mut Value) {
    let images = spec["volumes"].items().iter().filter(|volume| !volume["image"].is_null());
    let names: HashSet<_> = images.map(|volume| volume["name"].text().to_owned()).collect();
    retain_items(spec, "volumes", |volume| volume["image"].is_null());
    for list in CONTAINER_LISTS {
        visit_mut(spec, list, &mut |container| {
            retain_items(container, "volumeMounts", |mount| !names.contains(mount["name"].text()));
        });
    }
}
