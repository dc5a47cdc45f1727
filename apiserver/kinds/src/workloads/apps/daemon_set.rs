//! DaemonSets, which run a pod on every node that suits.

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{collision_count, lasting_template, selector_not_empty, selector_unchanged};
use crate::Change;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, or_text, section, visit_mut};
use crate::workloads::columns::{self, count};
use crate::workloads::spec::gates;
use crate::workloads::workload::{Workload, at_most_all, count_or_percent, selects_own_pods};

/// Counts the changes of the template. The controller labels pods with it.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const COUNTS: [&str; 9] = [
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
    const NAMES_HOSTS: bool = false;

    fn fill(object: &mut Value) {
        let spec = &mut object["spec"];
        section(spec, "template");
        spec.set_default("revisionHistoryLimit", 10);
        let strategy = section(spec, "updateStrategy");
        or_text(strategy, "type", "RollingUpdate");
        if strategy["type"] == "RollingUpdate" {
            section(strategy, "rollingUpdate").set_default("maxUnavailable", 1);
        }
        visit_mut(strategy, "rollingUpdate", &mut |rolling| {
            rolling.set_default("maxUnavailable", 0);
            rolling.set_default("maxSurge", 0);
        });
    }

    fn prepare(object: &mut Value, Change { old, .. }: Change) {
        // What will be dropped is no change of the template.
        gates::drop_disabled_in_template(object, old, Self::TEMPLATE);
        let Some(stated) = template_generation(object) else { return };
        let generation = old.map_or(stated.max(1), |old| {
            let same = common::semantic_equal(
                "core.v1.PodTemplateSpec",
                &object["spec"]["template"],
                &old["spec"]["template"],
            );
            template_generation(old).unwrap_or(0).saturating_add((!same).into())
        });
        object["metadata"]["annotations"].set(TEMPLATE_GENERATION, generation.to_string());
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        readable_generation(object, errors);
        selector_unchanged(spec, old, errors);
        common::label_selector(spec.field("selector"), errors);
        selects_own_pods(spec, errors);
        selector_not_empty(spec.field("selector"), "daemonset", errors);
        lasting_template(spec, "DaemonSet", old, errors);
        errors.none_negative(spec, &["minReadySeconds"]);
        update_strategy(spec.field("updateStrategy"), errors);
        errors.none_negative(spec, &["revisionHistoryLimit"]);
    }

    fn check_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        readable_generation(object, errors);
        errors.none_negative(object.field("status"), &COUNTS);
        collision_count(object.field("status"), old, errors);
    }

    fn reviewed<'a>(object: &'a Value, old: &'a Value) -> Option<&'a Value> {
        (template_generation(object) != template_generation(old)).then_some(object)
    }

    fn columns() -> Vec<Column> {
        let own = [
            count("Desired", "How many nodes should run the pod.", "status.desiredNumberScheduled"),
            count("Current", "How many of those do.", "status.currentNumberScheduled"),
            count("Ready", "On how many the pod is ready.", "status.numberReady"),
            count("Up-to-date", "On how many it has the newest template.", "status.updatedNumberScheduled"),
            count("Available", "On how many it is available.", "status.numberAvailable"),
            columns::labels("Node Selector", "The labels that a node needs.", "spec.template.spec.nodeSelector"),
        ];
        columns::around(own, Self::TEMPLATE, columns::selector("spec.selector"))
    }
}

/// `None` if the annotation is there and is no number.
fn template_generation(object: &Value) -> Option<i64> {
    object["metadata"]["annotations"][TEMPLATE_GENERATION]
        .as_str()
        .map_or(Some(0), |text| text.parse().ok())
}

fn readable_generation(object: FieldRef, errors: &mut FieldErrors) {
    if template_generation(&object).is_none() {
        errors.refuse(object.field("metadata").field("annotations").key(TEMPLATE_GENERATION), "must be an integer");
    }
}

fn update_strategy(strategy: FieldRef, errors: &mut FieldErrors) {
    match strategy["type"].text() {
        "OnDelete" => return,
        "RollingUpdate" => {}
        _ => {
            let shown = BadValue::typed(&strategy, "apps.v1.DaemonSetUpdateStrategy");
            return errors.unsupported(strategy, shown, &["RollingUpdate", "OnDelete"]);
        }
    }
    let rolling = strategy.field("rollingUpdate");
    let unavailable = rolling.field("maxUnavailable");
    let surge = rolling.field("maxSurge");
    let most_unavailable = count_or_percent(unavailable, errors);
    let most_surge = count_or_percent(surge, errors);
    at_most_all(unavailable, most_unavailable, errors);
    at_most_all(surge, most_surge, errors);
    match (most_unavailable, most_surge) {
        (0, 0) => errors.required(unavailable, "cannot be 0 when maxSurge is 0"),
        (0, _) | (_, 0) => {}
        _ => errors.refuse(surge, "may not be set when maxUnavailable is non-zero"),
    }
}
