//! Deployments, which roll from one ReplicaSet to the next.

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{ReplicaSet, collision_count, selector_and_template, selector_unchanged, within_replicas};
use crate::Change;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, or_text, section};
use crate::workloads::columns::{self, count};
use crate::workloads::workload::{Workload, at_most_all, count_or_percent};

pub struct Deployment;

impl Workload for Deployment {
    const SPEC: &str = "apps.v1.DeploymentSpec";
    const KEPT_FROM_STATUS: &[&str] = &["spec", "metadata.labels"];

    fn fill(object: &mut Value) {
        ReplicaSet::fill(object);
        let spec = &mut object["spec"];
        spec.set_default("revisionHistoryLimit", 10);
        spec.set_default("progressDeadlineSeconds", 600);
        let strategy = section(spec, "strategy");
        or_text(strategy, "type", "RollingUpdate");
        if strategy["type"] == "RollingUpdate" {
            let rolling = section(strategy, "rollingUpdate");
            rolling.set_default("maxUnavailable", "25%");
            rolling.set_default("maxSurge", "25%");
        }
    }

    fn prepare(object: &mut Value, change: Change) {
        ReplicaSet::prepare(object, change);
        if let Some(old) = change.old.filter(|_| change.subresource == "status") {
            object["metadata"].set("labels", old["metadata"]["labels"].clone());
        }
    }

    /// Its annotations count too, since its ReplicaSets get them.
    fn changed(object: &Value, old: &Value) -> bool {
        object["metadata"]["annotations"] != old["metadata"]["annotations"]
            || !common::semantic_equal(Self::SPEC, &object["spec"], &old["spec"])
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        errors.none_negative(spec, &["replicas"]);
        selector_and_template(spec, old, errors);
        strategy(spec.field("strategy"), errors);
        errors.none_negative(spec, &["minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"]);
        if spec["progressDeadlineSeconds"].number() <= spec["minReadySeconds"].number() {
            errors.refuse(spec.field("progressDeadlineSeconds"), "must be greater than minReadySeconds");
        }
        selector_unchanged(spec, old, errors);
    }

    fn check_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        let status = object.field("status");
        let parts = ["updatedReplicas", "readyReplicas", "availableReplicas"];
        errors.none_negative(status, &["observedGeneration", "replicas"]);
        errors.none_negative(status, &parts);
        errors.none_negative(status, &["unavailableReplicas", "terminatingReplicas", "collisionCount"]);
        within_replicas(status, &parts, "readyReplicas", errors);
        collision_count(status, old, errors);
    }

    fn columns() -> Vec<Column> {
        let own = [
            columns::ready(),
            count("Up-to-date", "How many pods have the newest template.", "status.updatedReplicas").of_type("string"),
            count("Available", "How many pods are available.", "status.availableReplicas").of_type("string"),
        ];
        columns::around(own, Self::TEMPLATE, columns::selector("spec.selector"))
    }
}

fn strategy(strategy: FieldRef, errors: &mut FieldErrors) {
    let rolling = strategy.field("rollingUpdate");
    match strategy["type"].text() {
        "Recreate" => errors.ban(rolling, "may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let unavailable = rolling.field("maxUnavailable");
            let most_unavailable = count_or_percent(unavailable, errors);
            let most_surge = count_or_percent(rolling.field("maxSurge"), errors);
            if most_unavailable == 0 && most_surge == 0 {
                errors.refuse(unavailable, "may not be 0 when `maxSurge` is 0");
            }
            at_most_all(unavailable, most_unavailable, errors);
        }
        _ => errors.unsupported(
            strategy,
            BadValue::typed(&strategy, "apps.v1.DeploymentStrategy"),
            &["Recreate", "RollingUpdate"],
        ),
    }
}
