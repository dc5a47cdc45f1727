//! DaemonSets, which run a pod on every eligible node.

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{
    validate_collision_count, validate_long_running_template, validate_selector_not_empty, validate_selector_unchanged,
};
use crate::Change;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{default_if_empty, ensure_struct, visit_mut};
use crate::rules::FieldChecks;
use crate::workloads::columns::{self, count};
use crate::workloads::spec::gates;
use crate::workloads::workload::{
    Workload, validate_count_or_percent, validate_max_100_percent, validate_selector_matches_template,
};

/// An annotation that counts the changes to the template. The controller labels pods with its value.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const STATUS_COUNTERS: [&str; 9] = [
    "currentNumberScheduled",
    "numberMisscheduled",
    "desiredNumberScheduled",
    "numberReady",
    "observedGeneration",
    "updatedNumberScheduled",
    "numberAvailable",
    "numberUnavailable",
    "collisionCount",
];

pub struct DaemonSet;

impl Workload for DaemonSet {
    const SPEC: &str = "apps.v1.DaemonSetSpec";
    const WARNS_OF_NAME: bool = false;

    fn set_defaults(object: &mut Value) {
        let spec = &mut object["spec"];
        ensure_struct(spec, "template");
        spec.set_default("revisionHistoryLimit", 10);
        let strategy = ensure_struct(spec, "updateStrategy");
        default_if_empty(strategy, "type", "RollingUpdate");
        if strategy["type"] == "RollingUpdate" {
            ensure_struct(strategy, "rollingUpdate").set_default("maxUnavailable", 1);
        }
        visit_mut(strategy, "rollingUpdate", &mut |rolling| {
            rolling.set_default("maxUnavailable", 0);
            rolling.set_default("maxSurge", 0);
        });
    }

    fn prepare(object: &mut Value, Change { old, .. }: Change) {
        // A field that will be dropped must not count as a change to the template.
        gates::drop_disabled_in_template(object, old, Self::TEMPLATE);
        // Validation refuses an annotation that is not a number.
        let Some(sent) = template_generation(object) else { return };
        let generation = match old {
            None => sent.max(1),
            Some(old) => {
                let stored = template_generation(old).unwrap_or(0);
                let template = &object["spec"]["template"];
                let is_unchanged =
                    common::semantic_equal("core.v1.PodTemplateSpec", template, &old["spec"]["template"]);
                if is_unchanged { stored } else { stored.saturating_add(1) }
            }
        };
        object["metadata"]["annotations"].set(TEMPLATE_GENERATION, generation.to_string());
    }

    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        validate_template_generation(object, errors);
        validate_selector_unchanged(spec, old, errors);
        common::validate_label_selector(spec.field("selector"), errors);
        validate_selector_matches_template(spec, errors);
        validate_selector_not_empty(spec.field("selector"), "daemonset", errors);
        validate_long_running_template(spec, "DaemonSet", old, errors);
        errors.check_non_negative(spec.field("minReadySeconds"));
        validate_update_strategy(spec.field("updateStrategy"), errors);
        errors.check_non_negative(spec.field("revisionHistoryLimit"));
    }

    fn validate_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        validate_template_generation(object, errors);
        errors.check_non_negative_fields(object.field("status"), &STATUS_COUNTERS);
        validate_collision_count(object.field("status"), old, errors);
    }

    fn object_to_warn_of<'a>(object: &'a Value, old: &'a Value) -> Option<&'a Value> {
        (template_generation(object) != template_generation(old)).then_some(object)
    }

    fn columns() -> Vec<Column> {
        let own_columns = [
            count("Desired", "How many nodes should run the pod.", "status.desiredNumberScheduled"),
            count("Current", "How many of those do.", "status.currentNumberScheduled"),
            count("Ready", "On how many the pod is ready.", "status.numberReady"),
            count("Up-to-date", "On how many it has the newest template.", "status.updatedNumberScheduled"),
            count("Available", "On how many it is available.", "status.numberAvailable"),
            columns::labels("Node Selector", "The labels that a node needs.", "spec.template.spec.nodeSelector"),
        ];
        columns::table(own_columns, Self::TEMPLATE, Some(columns::selector("spec.selector")))
    }
}

/// The value of the [`TEMPLATE_GENERATION`] annotation: 0 if it is absent, and `None` if it is not a number.
fn template_generation(object: &Value) -> Option<i64> {
    match object["metadata"]["annotations"][TEMPLATE_GENERATION].as_str() {
        Some(text) => text.parse().ok(),
        None => Some(0),
    }
}

fn validate_template_generation(object: FieldRef, errors: &mut FieldErrors) {
    if template_generation(&object).is_none() {
        errors.invalid_field(
            object.field("metadata").field("annotations").key(TEMPLATE_GENERATION),
            "must be an integer",
        );
    }
}

fn validate_update_strategy(strategy: FieldRef, errors: &mut FieldErrors) {
    match strategy["type"].text() {
        "OnDelete" => return,
        "RollingUpdate" => {}
        _ => {
            let bad_value = BadValue::typed(&strategy, "apps.v1.DaemonSetUpdateStrategy");
            errors.unsupported(strategy, bad_value, &["RollingUpdate", "OnDelete"]);
            return;
        }
    }
    let rolling = strategy.field("rollingUpdate");
    let unavailable = rolling.field("maxUnavailable");
    let surge = rolling.field("maxSurge");
    let max_unavailable = validate_count_or_percent(unavailable, errors);
    let max_surge = validate_count_or_percent(surge, errors);
    validate_max_100_percent(unavailable, max_unavailable, errors);
    validate_max_100_percent(surge, max_surge, errors);
    // Exactly one of the two must be above zero.
    match (max_unavailable, max_surge) {
        (0, 0) => errors.required(unavailable, "cannot be 0 when maxSurge is 0"),
        (0, _) | (_, 0) => {}
        _ => errors.invalid_field(surge, "may not be set when maxUnavailable is non-zero"),
    }
}
