//! LimitRanges: the bounds and defaults for what a namespace's pods, containers and claims ask.

use std::collections::{BTreeSet, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use super::resources::{container_resource_name, may_overcommit, resource_name, round_resources};
use crate::common::FieldRef;
use crate::rules::visit_mut;
use crate::{Change, Strategy, metadata};

const RATIO: &str = "maxLimitRequestRatio";
const LISTS: [&str; 5] = ["max", "min", "default", "defaultRequest", RATIO];

/// Pairs of lists that must be in order, the list that is blamed if they are not, and upstream's words for the two.
const ORDERS: [(&str, &str, &str, &str, &str); 6] = [
    ("min", "max", "min", "min", "max"),
    ("min", "defaultRequest", "defaultRequest", "min", "default request"),
    ("defaultRequest", "max", "defaultRequest", "default request", "max"),
    ("defaultRequest", "default", "defaultRequest", "default request", "default limit"),
    ("min", "default", "default", "min", "default"),
    ("default", "max", "default", "default", "max"),
];

pub struct LimitRange;

impl Strategy for LimitRange {
    fn set_defaults(&self, object: &mut Value) {
        visit_mut(object, "spec.limits", &mut |limit| {
            if limit["type"] == "Container" {
                for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
                    for (name, amount) in limit[from].clone().entries() {
                        limit[to].set_default(name, amount.clone());
                    }
                }
            }
            LISTS.iter().for_each(|list| round_resources(limit, list));
        });
    }

    fn prepare(&self, object: &mut Value, _: Change) {
        // Alone of all kinds, one that has no name is given a random one.
        let uid = object["metadata"]["uid"].clone();
        object["metadata"].set_default("name", uid);
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let limits = FieldRef::new(&object["spec"]["limits"], "spec.limits");
        let mut types = HashSet::new();
        for limit in limits.elements() {
            let kind = limit.value["type"].text();
            errors.check(limit.field("type"), kind, |kind| {
                names::qualified_name(kind)?;
                let known = kind.contains('/') || matches!(kind, "Pod" | "Container" | "PersistentVolumeClaim");
                names::require(known, "must be a standard limit type or fully qualified")
            });
            if !types.insert(kind) {
                errors.duplicate(limit.field("type"), kind);
            }
            validate_limit(limit, kind, errors);
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }
}

fn validate_limit(limit: FieldRef, kind: &str, errors: &mut FieldErrors) {
    let is_barred = |list: &str| kind == "Pod" && list.starts_with("default");
    let mut resources = BTreeSet::new();
    for name in LISTS {
        let list = limit.field(name);
        if is_barred(name) && !list.is_null() {
            errors.forbidden(list, "may not be specified when `type` is 'Pod'");
            continue;
        }
        for (resource, _) in list.value.entries() {
            match kind {
                "Pod" | "Container" => container_resource_name(list.key(resource), resource, errors),
                _ => resource_name(list.key(resource), resource, errors),
            }
            resources.insert(resource.as_str());
        }
    }
    if kind == "PersistentVolumeClaim" && limit["min"]["storage"].is_null() && limit["max"]["storage"].is_null() {
        let why = "either minimum or maximum storage value is required, but neither was provided";
        errors.required(limit.field("limits"), why);
    }
    for resource in resources {
        let amount = |list: &str| limit[list].get(resource).filter(|_| !is_barred(list)).map(Quantity::of);
        let mut blame = |list: &str, shown: &str, why: String| {
            errors.invalid(limit.field(list).key(resource), limit[shown][resource].clone(), why);
        };
        for (lower, upper, blamed, lower_name, upper_name) in ORDERS {
            if let Some((low, high)) = amount(lower).zip(amount(upper)).filter(|(low, high)| low > high) {
                // A default that is out of bounds is shown as the bound.
                let shown = match blamed {
                    "default" if lower == blamed => upper,
                    "default" => lower,
                    other => other,
                };
                blame(blamed, shown, format!("{lower_name} value {low} is greater than {upper_name} value {high}"));
            }
        }
        if let Some(ratio) = amount(RATIO) {
            if ratio < Quantity::from(1) {
                blame(RATIO, RATIO, format!("ratio {ratio} is less than 1"));
            }
            let widest = amount("max").zip(amount("min")).map(|(max, min)| max.approximate() / min.approximate());
            if let Some(widest) = widest.filter(|widest| ratio.approximate() > *widest) {
                blame(RATIO, RATIO, format!("ratio {ratio} is greater than max/min = {widest:.6}"));
            }
        }
        if let Some((limit, request)) = amount("default").zip(amount("defaultRequest"))
            && limit != request
            && !may_overcommit(resource)
        {
            let why = format!("default value {limit} must equal to defaultRequest value {request} in {resource}");
            blame("defaultRequest", "defaultRequest", why);
        }
    }
}
