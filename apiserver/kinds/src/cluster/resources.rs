//! The names and amounts of compute resources, as containers, nodes, limits and quotas list them.

use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

use crate::common::FieldRef;

/// The kinds that a quota counts under a bare name.
const COUNTED: [&str; 9] = [
    "pods",
    "resourcequotas",
    "services",
    "replicationcontrollers",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "services.nodeports",
    "services.loadbalancers",
];

pub fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

/// One that Kubernetes itself defines.
pub fn is_native_resource(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// One that a device plugin or an operator defines, such as `example.com/gpu`.
pub fn is_extended_resource(name: &str) -> bool {
    !is_native_resource(name)
        && !name.starts_with("requests.")
        && names::qualified_name(&format!("requests.{name}")).is_ok()
}

/// Whether a request may be below the limit.
pub fn may_overcommit(name: &str) -> bool {
    is_native_resource(name) && !is_huge_pages(name)
}

/// Whether a quota knows this name without a domain.
pub fn is_standard_quota_resource(name: &str) -> bool {
    let compute = name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(name);
    matches!(compute, "cpu" | "memory" | "ephemeral-storage")
        || name == "requests.storage"
        || is_huge_pages(name.strip_prefix("requests.").unwrap_or(name))
        || COUNTED.contains(&name)
}

/// Any resource's name: a standard one, or one with a domain.
pub fn resource_name(field: impl std::fmt::Display, name: &str, errors: &mut FieldErrors) {
    errors.check(field, name, |name| {
        names::qualified_name(name)?;
        let known = name.contains('/') || name == "storage" || is_standard_quota_resource(name);
        names::require(known, "must be a standard resource type or fully qualified")
    });
}

/// The name of what a container may ask for.
pub fn container_resource_name(field: impl std::fmt::Display, name: &str, errors: &mut FieldErrors) {
    resource_name(&field, name, errors);
    errors.check(field, name, suits_containers);
}

fn suits_containers(name: &str) -> Check {
    match name.contains('/') {
        false if matches!(name, "cpu" | "memory" | "ephemeral-storage") || is_huge_pages(name) => Ok(()),
        false => Err("must be a standard resource for containers".into()),
        true if is_native_resource(name) || is_extended_resource(name) => Ok(()),
        true => Err("doesn't follow extended resource name standard".into()),
    }
}

/// An amount of the resource `name`: not negative, and whole if the resource is counted.
pub fn resource_amount(name: &str, amount: FieldRef, errors: &mut FieldErrors) {
    let quantity = Quantity::of(&amount);
    not_negative_amount(amount, errors);
    if !quantity.is_whole() && (COUNTED.contains(&name) || is_extended_resource(name)) {
        errors.invalid(amount, amount.text(), "must be an integer");
    }
}

pub(super) fn not_negative_amount(amount: FieldRef, errors: &mut FieldErrors) {
    if Quantity::of(&amount).is_negative() {
        errors.invalid(amount, amount.text(), "must be greater than or equal to 0");
    }
}

/// The default of every list of resources: no amount is finer than a thousandth. `path` is dotted, and may be absent.
pub fn round_resources(parent: &mut Value, path: &str) {
    let list = path.split('.').try_fold(parent, |value, key| value.get_mut(key));
    for amount in list.and_then(Value::as_object_mut).into_iter().flat_map(|list| list.values_mut()) {
        let quantity = Quantity::of(amount);
        if quantity.rounded_to_thousandths() != quantity {
            *amount = quantity.rounded_to_thousandths().into();
        }
    }
}
