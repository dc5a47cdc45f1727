//! The annotations that mean something on a pod, most of them forerunners of fields.

use std::collections::HashSet;

use keelson_model::go_format::Quoted;
use keelson_model::names::Check;
use keelson_model::status::FieldErrors;
use keelson_model::{StrictErrors, ValueExt, coerce, table};
use serde_json::{Value, json};

use super::{all_containers, each_container, is_windows, scheduling};
use crate::common::FieldRef;
use crate::json_errors::{self, Wanted};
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
pub fn validate(annotations: FieldRef, spec: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    if annotations.is_null() {
        return;
    }
    if !annotations[MIRROR].is_null() && spec["nodeName"].is_null() {
        errors.refuse(annotations.key(MIRROR), "must set spec.nodeName if mirror pod annotation is set");
    }
    if !annotations[TOLERATIONS].text().is_empty() {
        tolerations(annotations, errors);
    }
    let stored_cost = old.and_then(|old| old["metadata"]["annotations"][DELETION_COST].as_str());
    if stored_cost.is_none_or(|cost| deletion_cost(cost).is_ok()) {
        errors.spelled_if_set(annotations.key(DELETION_COST), deletion_cost);
    }
    if let Some(profile) = annotations.field(POD_SECCOMP).present() {
        seccomp(profile, errors);
    }
    for (key, _) in annotations.entries().filter(|(key, _)| key.starts_with(SECCOMP)) {
        seccomp(annotations.field(key), errors);
    }
    app_armor(annotations, spec, errors);
}

fn app_armor(annotations: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    let mut containers: Option<HashSet<_>> = None;
    for (key, value) in annotations.entries() {
        let Some(name) = key.strip_prefix(APP_ARMOR) else { continue };
        let names = || all_containers(spec).map(|container| container["name"].text()).collect();
        if !containers.get_or_insert_with(names).contains(name) {
            errors.invalid(annotations.key(key), name, "container not found");
        }
        if value != "" && profile_of(value.text()).is_none() {
            let why = format_args!("invalid AppArmor profile name: {}", Quoted(value.text()));
            errors.refuse(annotations.key(key), why);
        }
    }
}

/// What the kubelet has acted on already may not change.
pub fn validate_change(annotations: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let keys = old.entries().chain(annotations.entries().filter(|(key, _)| old[key].is_null()));
    for (key, _) in keys.filter(|(key, _)| annotations[key] != old[key]) {
        let what = match key.as_str() {
            MIRROR => "mirror pod annotation",
            _ if key.starts_with(APP_ARMOR) => "AppArmor annotations",
            _ => continue,
        };
        let verb = if old[key].is_null() { "add" } else { "remove or update" };
        errors.forbidden(annotations.key(key), format!("may not {verb} {what}"));
    }
}

/// Where a profile is named both by an annotation and by a field, the two must be the same.
pub fn agree_with_fields(annotations: &Value, spec: FieldRef, errors: &mut FieldErrors) {
    if annotations.is_null() {
        return;
    }
    let mut compare = |holder: FieldRef, key: &str, profile: &Value, annotation: &Value| {
        let Some(annotation) = annotation.as_str() else { return };
        let legacy = key == "seccompProfile";
        let called = if key == "seccompProfile" { "seccomp" } else { "apparmor" };
        let named = profile_of(if legacy && annotation == "docker/default" {
            "runtime/default"
        } else {
            annotation
        });
        let named = named.unwrap_or_default();
        let (field, what) = match profile["type"].text() {
            kind @ ("Localhost" | "RuntimeDefault" | "Unconfined") if named["type"] != kind => ("type", "type"),
            "Localhost" if named["localhostProfile"] != profile["localhostProfile"] => ("localhostProfile", "profile"),
            _ => return,
        };
        let why = format!("{called} {what} in annotation and field must match");
        errors.forbidden(format_args!("{holder}.securityContext.{key}.{field}"), &why);
    };
    let of_pod = &spec["securityContext"];
    compare(spec, "seccompProfile", &of_pod["seccompProfile"], &annotations[POD_SECCOMP]);
    each_container(spec, |container| {
        let name = container["name"].text();
        let own = &container["securityContext"];
        compare(container, "seccompProfile", &own["seccompProfile"], &annotations[format!("{SECCOMP}{name}")]);
    });
    if is_windows(&spec) {
        return;
    }
    each_container(spec, |container| {
        let profile = container["securityContext"].get("appArmorProfile").unwrap_or(&of_pod["appArmorProfile"]);
        let annotation = &annotations[format!("{APP_ARMOR}{}", container["name"].text())];
        compare(container, "appArmorProfile", profile, annotation);
    });
}

/// The field that says what an annotation's value says.
pub fn profile_of(annotation: &str) -> Option<Value> {
    match annotation {
        "unconfined" => Some(json!({"type": "Unconfined"})),
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        _ => annotation
            .strip_prefix("localhost/")
            .map(|name| json!({"type": "Localhost", "localhostProfile": name})),
    }
}

fn seccomp(profile: FieldRef, errors: &mut FieldErrors) {
    match profile.text().strip_prefix("localhost/") {
        Some(path) => errors.check(profile, path, descending_path),
        None if matches!(profile.text(), "runtime/default" | "docker/default" | "unconfined") => {}
        None => errors.refuse(profile, "must be a valid seccomp profile"),
    }
}

fn deletion_cost(cost: &str) -> Check {
    let plain = cost == "0" || !cost.starts_with(['+', '0']);
    require(plain && cost.parse::<i32>().is_ok(), "must be a 32bit integer")
}

fn tolerations(annotations: FieldRef, errors: &mut FieldErrors) {
    let list = match json_errors::read(annotations[TOLERATIONS].text().as_bytes(), Wanted::Array, "[]core.Toleration") {
        Ok(list) => list,
        Err(why) => return errors.invalid(annotations, TOLERATIONS, why),
    };
    let schema = table::named("core.v1.PodSpec").expect("the table has pods");
    let mut spec = json!({"tolerations": list});
    match coerce(&mut spec, schema, &mut StrictErrors::default()) {
        Ok(()) => scheduling::tolerations(annotations.field(TOLERATIONS).with_value(&spec["tolerations"]), errors),
        Err(why) => errors.invalid(annotations, TOLERATIONS, why),
    }
}
