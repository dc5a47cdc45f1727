//! The annotations that mean something on a pod, most of them forerunners of fields.

use std::collections::HashSet;

use keelson_model::names::Check;
use keelson_model::status::Causes;
use keelson_model::{Fields, Notes, conform, table};
use serde_json::{Value, json};

use super::{all_containers, each_container, is_windows, scheduling};
use crate::common::Place;
use crate::rules::{Rules, descending_path, require};

pub const MIRROR: &str = "kubernetes.io/config.mirror";
pub const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
/// These two are followed by a container's name.
pub const SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
pub const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Whether this is the metadata of a pod that a kubelet runs from a file.
pub fn is_mirror(metadata: &Value) -> bool {
    !metadata["annotations"][MIRROR].is_null()
}

/// `old` is the stored pod or template.
pub fn validate(annotations: Place, spec: &Value, old: Option<&Value>, causes: &mut Causes) {
    let mut containers: Option<HashSet<_>> = None;
    for (key, value) in annotations.entries() {
        match key.as_str() {
            MIRROR if spec["nodeName"].is_null() => {
                causes.refuse(annotations.key(key), "must set spec.nodeName if mirror pod annotation is set");
            }
            TOLERATIONS if value != "" => tolerations(annotations, causes),
            DELETION_COST => {
                let stored = old.and_then(|old| old["metadata"]["annotations"][key].as_str());
                if stored.is_none_or(|cost| deletion_cost(cost).is_ok()) {
                    causes.spelled(annotations.key(key), deletion_cost);
                }
            }
            _ if key == POD_SECCOMP || key.starts_with(SECCOMP) => causes.spelled(annotations.field(key), seccomp),
            _ => {
                let Some(name) = key.strip_prefix(APP_ARMOR) else { continue };
                let names = || all_containers(spec).map(|container| container["name"].text()).collect();
                if !containers.get_or_insert_with(names).contains(name) {
                    causes.invalid(annotations.key(key), name, "container not found");
                }
                if value != "" && profile_of(value.text()).is_none() {
                    causes.refuse(annotations.key(key), "invalid AppArmor profile name");
                }
            }
        }
    }
}

/// What the kubelet has acted on already may not change.
pub fn validate_change(annotations: Place, old: &Value, causes: &mut Causes) {
    let keys = old.entries().chain(annotations.entries().filter(|(key, _)| old[key].is_null()));
    for (key, _) in keys.filter(|(key, _)| annotations[key] != old[key]) {
        let what = match key.as_str() {
            MIRROR => "mirror pod annotation",
            _ if key.starts_with(APP_ARMOR) => "AppArmor annotations",
            _ => continue,
        };
        let verb = if old[key].is_null() { "add" } else { "remove or update" };
        causes.forbidden(annotations.key(key), &format!("may not {verb} {what}"));
    }
}

/// Where a profile is named both by an annotation and by a field, the two must be the same.
pub fn agree_with_fields(annotations: &Value, spec: Place, causes: &mut Causes) {
    if annotations.is_null() {
        return;
    }
    let mut compare = |holder: Place, key: &str, profile: &Value, annotation: &Value| {
        let Some(annotation) = annotation.as_str() else { return };
        let (legacy, called) = (key == "seccompProfile", if key == "seccompProfile" { "seccomp" } else { "apparmor" });
        let named = profile_of(if legacy && annotation == "docker/default" { "runtime/default" } else { annotation });
        let named = named.unwrap_or_default();
        let (field, what) = match profile["type"].text() {
            kind @ ("Localhost" | "RuntimeDefault" | "Unconfined") if named["type"] != kind => ("type", "type"),
            "Localhost" if named["localhostProfile"] != profile["localhostProfile"] => ("localhostProfile", "profile"),
            _ => return,
        };
        let why = format!("{called} {what} in annotation and field must match");
        causes.forbidden(format_args!("{holder}.securityContext.{key}.{field}"), &why);
    };
    let of_pod = &spec["securityContext"];
    compare(spec, "seccompProfile", &of_pod["seccompProfile"], &annotations[POD_SECCOMP]);
    each_container(spec, |container| {
        let (name, own) = (container["name"].text(), &container["securityContext"]);
        compare(container, "seccompProfile", &own["seccompProfile"], &annotations[format!("{SECCOMP}{name}")]);
        if !is_windows(&spec) {
            let profile = own.get("appArmorProfile").unwrap_or(&of_pod["appArmorProfile"]);
            compare(container, "appArmorProfile", profile, &annotations[format!("{APP_ARMOR}{name}")]);
        }
    });
}

/// The field that says what an annotation's value says.
pub fn profile_of(annotation: &str) -> Option<Value> {
    match annotation {
        "unconfined" => Some(json!({"type": "Unconfined"})),
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        _ => annotation.strip_prefix("localhost/").map(|name| json!({"type": "Localhost", "localhostProfile": name})),
    }
}

fn seccomp(profile: &str) -> Check {
    let known = matches!(profile, "runtime/default" | "docker/default" | "unconfined");
    profile.strip_prefix("localhost/").map_or(require(known, "must be a valid seccomp profile"), descending_path)
}

fn deletion_cost(cost: &str) -> Check {
    let plain = cost == "0" || !cost.starts_with(['+', '0']);
    require(plain && cost.parse::<i32>().is_ok(), "must be a 32bit integer")
}

fn tolerations(annotations: Place, causes: &mut Causes) {
    let schema = table::named("core.v1.PodSpec").expect("the table has pods");
    let spec = serde_json::from_str::<Value>(annotations[TOLERATIONS].text()).ok().and_then(|list| {
        let mut spec = json!({"tolerations": list});
        conform(&mut spec, schema, &mut Notes::default()).ok().map(|()| spec)
    });
    match spec {
        Some(spec) => {
            let path = annotations.field(TOLERATIONS).to_string();
            scheduling::tolerations(Place::new(&spec["tolerations"], &path), causes);
        }
        None => causes.invalid(annotations, TOLERATIONS, "must be a list of tolerations in JSON"),
    }
}
