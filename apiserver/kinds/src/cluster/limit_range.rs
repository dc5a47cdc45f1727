//! LimitRanges: bounds and defaults for the resources that a namespace's pods, containers and claims ask for.

use std::collections::{BTreeSet, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use super::resources::{may_overcommit, round_resources, validate_container_resource_name, validate_resource_name};
use crate::common::FieldRef;
use crate::fields::visit_mut;
use crate::{Change, Strategy, metadata};

const RATIO: &str = "maxLimitRequestRatio";
/// The resource lists of one limit.
const LISTS: [&str; 5] = ["max", "min", "default", "defaultRequest", RATIO];

/// A rule that a resource's amount in one list may not exceed its amount in another.
struct Order {
    lower: &'static str,
    upper: &'static str,
    /// The list whose field path the error has.
    reported: &'static str,
    /// The list whose amount the error shows. For a default that is out of bounds, upstream shows the bound.
    shown: &'static str,
    /// What the message calls `lower` and `upper`.
    labels: [&'static str; 2],
}

const ORDERS: [Order; 6] = [
    Order { lower: "min", upper: "max", reported: "min", shown: "min", labels: ["min", "max"] },
    Order {
        lower: "min",
        upper: "defaultRequest",
        reported: "defaultRequest",
        shown: "defaultRequest",
        labels: ["min", "default request"],
    },
    Order {
        lower: "defaultRequest",
        upper: "max",
        reported: "defaultRequest",
        shown: "defaultRequest",
        labels: ["default request", "max"],
    },
    Order {
        lower: "defaultRequest",
        upper: "default",
        reported: "defaultRequest",
        shown: "defaultRequest",
        labels: ["default request", "default limit"],
    },
    Order {
        lower: "min",
        upper: "default",
        reported: "default",
        shown: "min",
        labels: ["min", "default"],
    },
    Order {
        lower: "default",
        upper: "max",
        reported: "default",
        shown: "max",
        labels: ["default", "max"],
    },
];

pub struct LimitRange;

impl Strategy for LimitRange {
    fn set_defaults(&self, object: &mut Value) {
        visit_mut(object, "spec.limits", &mut |limit| {
            if limit["type"] == "Container" {
                // The default limit falls back to the maximum. The default request falls back to that, or else the
                // minimum.
                for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
                    for (name, amount) in limit[from].clone().entries() {
                        limit[to].set_default(name, amount.clone());
                    }
                }
            }
            for list in &LISTS {
                round_resources(limit, list);
            }
        });
    }

    fn prepare(&self, object: &mut Value, _: Change) {
        // Unlike any other kind, a LimitRange with no name is given a random one.
        let uid = object["metadata"]["uid"].clone();
        object["metadata"].set_default("name", uid);
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let limits = FieldRef::new(&object["spec"]["limits"], "spec.limits");
        let mut types = HashSet::new();
        for limit in limits.elements() {
            let limit_type = limit.value["type"].text();
            errors.check(limit.field("type"), limit_type, |limit_type| {
                names::qualified_name(limit_type)?;
                let is_known =
                    limit_type.contains('/') || matches!(limit_type, "Pod" | "Container" | "PersistentVolumeClaim");
                names::require(is_known, "must be a standard limit type or fully qualified")
            });
            if !types.insert(limit_type) {
                errors.duplicate(limit.field("type"), limit_type);
            }
            validate_limit(limit, limit_type, errors);
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }
}

/// A limit on whole pods may have no defaults.
fn is_forbidden_list(limit_type: &str, list: &str) -> bool {
    limit_type == "Pod" && matches!(list, "default" | "defaultRequest")
}

fn validate_limit(limit: FieldRef, limit_type: &str, errors: &mut FieldErrors) {
    let mut resources = BTreeSet::new();
    for name in LISTS {
        let list = limit.field(name);
        if is_forbidden_list(limit_type, name) && !list.is_null() {
            errors.forbidden(list, "may not be specified when `type` is 'Pod'");
            continue;
        }
        for (resource, _) in list.value.entries() {
            match limit_type {
                "Pod" | "Container" => validate_container_resource_name(list.key(resource), resource, errors),
                _ => validate_resource_name(list.key(resource), resource, errors),
            }
            resources.insert(resource.as_str());
        }
    }
    if limit_type == "PersistentVolumeClaim" && limit["min"]["storage"].is_null() && limit["max"]["storage"].is_null() {
        let detail = "either minimum or maximum storage value is required, but neither was provided";
        errors.required(limit.field("limits"), detail);
    }
    for resource in resources {
        validate_amounts(limit, limit_type, resource, errors);
    }
}

/// Validates the amounts that the lists of one limit give to one resource, against each other.
fn validate_amounts(limit: FieldRef, limit_type: &str, resource: &str, errors: &mut FieldErrors) {
    let amount = |list: &str| {
        if is_forbidden_list(limit_type, list) {
            return None;
        }
        limit[list].get(resource).map(Quantity::of)
    };
    let mut report = |list: &str, shown_list: &str, detail: String| {
        errors.invalid(limit.field(list).key(resource), limit[shown_list][resource].clone(), detail);
    };
    for order in ORDERS {
        if let Some(low) = amount(order.lower)
            && let Some(high) = amount(order.upper)
            && low > high
        {
            let [lower_label, upper_label] = order.labels;
            report(
                order.reported,
                order.shown,
                format!("{lower_label} value {low} is greater than {upper_label} value {high}"),
            );
        }
    }
    if let Some(ratio) = amount(RATIO) {
        if ratio < Quantity::from(1) {
            report(RATIO, RATIO, format!("ratio {ratio} is less than 1"));
        }
        if let Some(max) = amount("max")
            && let Some(min) = amount("min")
        {
            let max_ratio = max.approximate() / min.approximate();
            if ratio.approximate() > max_ratio {
                report(RATIO, RATIO, format!("ratio {ratio} is greater than max/min = {max_ratio:.6}"));
            }
        }
    }
    if let Some(default) = amount("default")
        && let Some(request) = amount("defaultRequest")
        && default != request
        && !may_overcommit(resource)
    {
        let detail = format!("default value {default} must equal to defaultRequest value {request} in {resource}");
        report("defaultRequest", "defaultRequest", detail);
    }
}
