//! The names and quantities of compute resources, as containers, nodes, limit ranges and quotas list them.

use std::fmt::Display;

use keelson_model::Quantity;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::FieldRef;
use crate::rules::{FieldChecks, require};

/// The names without a domain under which a quota counts objects. Their quantities must be whole numbers.
const OBJECT_COUNTS: [&str; 9] = [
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

/// Whether a resource is huge pages of some size, such as `hugepages-2Mi`.
pub fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

/// Whether Kubernetes itself defines a resource.
pub fn is_native_resource(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// Whether a resource is one that a device plugin or an operator defines, such as `example.com/gpu`.
pub fn is_extended_resource(name: &str) -> bool {
    !is_native_resource(name)
        && !name.starts_with("requests.")
        && names::qualified_name(&format!("requests.{name}")).is_ok()
}

/// Whether a container's request for a resource may be below its limit.
pub fn may_overcommit(name: &str) -> bool {
    is_native_resource(name) && !is_huge_pages(name)
}

/// Whether a quota may limit this name although it has no domain.
pub fn is_standard_quota_resource(name: &str) -> bool {
    let compute = name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(name);
    matches!(compute, "cpu" | "memory" | "ephemeral-storage")
        || name == "requests.storage"
        || is_huge_pages(name.strip_prefix("requests.").unwrap_or(name))
        || OBJECT_COUNTS.contains(&name)
}

/// A resource's name must be a standard one, or have a domain.
pub fn validate_resource_name(field: impl Display, name: &str, errors: &mut FieldErrors) {
    errors.check(field, name, |name| {
        names::qualified_name(name)?;
        let known = name.contains('/') || name == "storage" || is_standard_quota_resource(name);
        names::require(known, "must be a standard resource type or fully qualified")
    });
}

/// Validates the name of a resource that a container may request.
pub fn validate_container_resource_name(field: impl Display, name: &str, errors: &mut FieldErrors) {
    validate_resource_name(&field, name, errors);
    errors.check(field, name, check_container_resource_name);
}

fn check_container_resource_name(name: &str) -> Check {
    if name.contains('/') {
        require(
            is_native_resource(name) || is_extended_resource(name),
            "doesn't follow extended resource name standard",
        )
    } else {
        let is_standard = matches!(name, "cpu" | "memory" | "ephemeral-storage") || is_huge_pages(name);
        require(is_standard, "must be a standard resource for containers")
    }
}

/// A quantity of the resource `name` may not be negative, and must be whole if the resource comes in units.
pub fn validate_resource_quantity(name: &str, amount: FieldRef, errors: &mut FieldErrors) {
    let quantity = Quantity::of(&amount);
    validate_non_negative_quantity(amount, errors);
    if !quantity.is_whole() && (OBJECT_COUNTS.contains(&name) || is_extended_resource(name)) {
        errors.invalid_string(amount, "must be an integer");
    }
}

pub(super) fn validate_non_negative_quantity(amount: FieldRef, errors: &mut FieldErrors) {
    if Quantity::of(&amount).is_negative() {
        errors.invalid_string(amount, "must be greater than or equal to 0");
    }
}

/// Rounds each quantity of the `ResourceList` at a dotted path up to thousandths, as every such list's default does.
pub fn round_resources(parent: &mut Value, path: &str) {
    let list = path.split('.').try_fold(parent, |value, key| value.get_mut(key));
    let Some(Value::Object(list)) = list else { return };
    for amount in list.values_mut() {
        let quantity = Quantity::of(amount);
        if quantity.rounded_to_thousandths() != quantity {
            *amount = quantity.rounded_to_thousandths().into();
        }
    }
}
