//! Validates the annotations that have a meaning on a pod. Most of them have since been replaced by fields.

use std::collections::HashSet;

use keelson_model::go_format::Quoted;
use keelson_model::names::Check;
use keelson_model::status::FieldErrors;
use keelson_model::{StrictErrors, ValueExt, coerce, table};
use serde_json::{Value, json};

use super::{all_containers, is_windows, scheduling, visit_containers};
use crate::common::FieldRef;
use crate::json_errors::{self, Expected};
use crate::rules::{FieldChecks, check_descending_path, require};

pub const MIRROR: &str = "kubernetes.io/config.mirror";
pub const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
/// The key of a container's seccomp profile is this prefix and the container's name.
pub const SECCOMP_PREFIX: &str = "container.seccomp.security.alpha.kubernetes.io/";
/// The key of a container's AppArmor profile is this prefix and the container's name.
pub const APP_ARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Whether this is the metadata of a mirror pod, which stands for a static pod that a kubelet runs from a file.
pub fn is_mirror(metadata: &Value) -> bool {
    !metadata["annotations"][MIRROR].is_null()
}

/// Validates the values of the known annotations. `old` is the stored pod or template on an update.
pub fn validate(annotations: FieldRef, spec: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    if annotations.is_null() {
        return;
    }
    if !annotations[MIRROR].is_null() && spec["nodeName"].is_null() {
        errors.invalid_field(annotations.key(MIRROR), "must set spec.nodeName if mirror pod annotation is set");
    }
    if !annotations[TOLERATIONS].text().is_empty() {
        validate_tolerations(annotations, errors);
    }
    // An invalid cost is tolerated if the stored one is invalid too.
    let stored_cost = old.and_then(|old| old["metadata"]["annotations"][DELETION_COST].as_str());
    if stored_cost.is_none_or(|cost| check_deletion_cost(cost).is_ok()) {
        errors.check_if_set(annotations.key(DELETION_COST), check_deletion_cost);
    }
    if let Some(profile) = annotations.field(POD_SECCOMP).present() {
        validate_seccomp_profile(profile, errors);
    }
    for (key, _) in annotations.entries().filter(|(key, _)| key.starts_with(SECCOMP_PREFIX)) {
        validate_seccomp_profile(annotations.field(key), errors);
    }
    validate_app_armor_profiles(annotations, spec, errors);
}

fn validate_app_armor_profiles(annotations: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    // The set is built only if some annotation needs it.
    let mut container_names: Option<HashSet<_>> = None;
    for (key, value) in annotations.entries() {
        let Some(name) = key.strip_prefix(APP_ARMOR_PREFIX) else { continue };
        let collect_names = || all_containers(spec).map(|container| container["name"].text()).collect();
        if !container_names.get_or_insert_with(collect_names).contains(name) {
            errors.invalid(annotations.key(key), name, "container not found");
        }
        if value != "" && parse_profile(value.text()).is_none() {
            let detail = format_args!("invalid AppArmor profile name: {}", Quoted(value.text()));
            errors.invalid_field(annotations.key(key), detail);
        }
    }
}

/// An update may not add, change or remove the annotations that the kubelet has acted on already.
pub fn validate_update(annotations: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let added = annotations.entries().filter(|(key, _)| old[key].is_null());
    for (key, _) in old.entries().chain(added) {
        if annotations[key] == old[key] {
            continue;
        }
        let what = match key.as_str() {
            MIRROR => "mirror pod annotation",
            _ if key.starts_with(APP_ARMOR_PREFIX) => "AppArmor annotations",
            _ => continue,
        };
        let verb = if old[key].is_null() { "add" } else { "remove or update" };
        errors.forbidden(annotations.key(key), format!("may not {verb} {what}"));
    }
}

/// Where both an annotation and a field name a seccomp or AppArmor profile, they must name the same one.
pub fn validate_profiles_match_fields(annotations: &Value, spec: FieldRef, errors: &mut FieldErrors) {
    if annotations.is_null() {
        return;
    }
    let pod_context = &spec["securityContext"];
    validate_profile_matches(
        spec,
        ProfileKind::Seccomp,
        &pod_context["seccompProfile"],
        &annotations[POD_SECCOMP],
        errors,
    );
    visit_containers(spec, |container| {
        let profile = &container["securityContext"]["seccompProfile"];
        let annotation = &annotations[format!("{SECCOMP_PREFIX}{}", container["name"].text())];
        validate_profile_matches(container, ProfileKind::Seccomp, profile, annotation, errors);
    });
    if is_windows(&spec) {
        return;
    }
    visit_containers(spec, |container| {
        let profile = container["securityContext"].get("appArmorProfile").unwrap_or(&pod_context["appArmorProfile"]);
        let annotation = &annotations[format!("{APP_ARMOR_PREFIX}{}", container["name"].text())];
        validate_profile_matches(container, ProfileKind::AppArmor, profile, annotation, errors);
    });
}

#[derive(Clone, Copy, PartialEq)]
enum ProfileKind {
    Seccomp,
    AppArmor,
}

/// Compares one profile field with its annotation. `owner` is the pod spec or the container that they apply to.
fn validate_profile_matches(
    owner: FieldRef,
    kind: ProfileKind,
    profile: &Value,
    annotation: &Value,
    errors: &mut FieldErrors,
) {
    let annotation = match annotation.as_str() {
        None => return,
        Some("docker/default") if kind == ProfileKind::Seccomp => "runtime/default",
        Some(annotation) => annotation,
    };
    let annotated = parse_profile(annotation).unwrap_or_default();
    let (key, label) = match kind {
        ProfileKind::Seccomp => ("seccompProfile", "seccomp"),
        ProfileKind::AppArmor => ("appArmorProfile", "apparmor"),
    };
    let profile_type = profile["type"].text();
    if matches!(profile_type, "Localhost" | "RuntimeDefault" | "Unconfined") && annotated["type"] != profile_type {
        let detail = format!("{label} type in annotation and field must match");
        errors.forbidden(format_args!("{owner}.securityContext.{key}.type"), detail);
    } else if profile_type == "Localhost" && annotated["localhostProfile"] != profile["localhostProfile"] {
        let detail = format!("{label} profile in annotation and field must match");
        errors.forbidden(format_args!("{owner}.securityContext.{key}.localhostProfile"), detail);
    }
}

/// The `SeccompProfile` or `AppArmorProfile` that an annotation's value stands for. `None` if it is malformed.
pub fn parse_profile(annotation: &str) -> Option<Value> {
    match annotation {
        "unconfined" => Some(json!({"type": "Unconfined"})),
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        _ => annotation
            .strip_prefix("localhost/")
            .map(|name| json!({"type": "Localhost", "localhostProfile": name})),
    }
}

fn validate_seccomp_profile(profile: FieldRef, errors: &mut FieldErrors) {
    match profile.text().strip_prefix("localhost/") {
        Some(path) => errors.check(profile, path, check_descending_path),
        None if matches!(profile.text(), "runtime/default" | "docker/default" | "unconfined") => {}
        None => errors.invalid_field(profile, "must be a valid seccomp profile"),
    }
}

/// The cost is a 32-bit integer with no plus sign and no leading zero.
fn check_deletion_cost(cost: &str) -> Check {
    let is_canonical = cost == "0" || !cost.starts_with(['+', '0']);
    require(is_canonical && cost.parse::<i32>().is_ok(), "must be a 32bit integer")
}

/// The annotation holds a list of tolerations as JSON.
fn validate_tolerations(annotations: FieldRef, errors: &mut FieldErrors) {
    let json = annotations[TOLERATIONS].text();
    let list = match json_errors::read(json.as_bytes(), Expected::Array, "[]core.Toleration") {
        Ok(list) => list,
        Err(detail) => return errors.invalid(annotations, TOLERATIONS, detail),
    };
    // The list is coerced inside an otherwise empty pod spec, which checks its types.
    let schema = table::named("core.v1.PodSpec").expect("the table has pods");
    let mut spec = json!({"tolerations": list});
    match coerce(&mut spec, schema, &mut StrictErrors::default()) {
        Ok(()) => {
            scheduling::validate_tolerations(annotations.field(TOLERATIONS).with_value(&spec["tolerations"]), errors)
        }
        Err(detail) => errors.invalid(annotations, TOLERATIONS, detail),
    }
}
