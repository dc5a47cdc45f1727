//! Deployments, which roll out a new template by moving pods from one ReplicaSet to the next.

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{
    ReplicaSet, validate_collision_count, validate_replica_counters, validate_selector_and_template,
    validate_selector_unchanged,
};
use crate::Change;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{default_if_empty, ensure_struct};
use crate::rules::FieldChecks;
use crate::workloads::columns::{self, count};
use crate::workloads::workload::{Workload, validate_count_or_percent, validate_max_100_percent};

pub struct Deployment;

impl Workload for Deployment {
    const SPEC: &str = "apps.v1.DeploymentSpec";
    const STATUS_RESET_FIELDS: &[&str] = &["spec", "metadata.labels"];

    fn set_defaults(object: &mut Value) {
        ReplicaSet::set_defaults(object);
        let spec = &mut object["spec"];
        spec.set_default("revisionHistoryLimit", 10);
        spec.set_default("progressDeadlineSeconds", 600);
        let strategy = ensure_struct(spec, "strategy");
        default_if_empty(strategy, "type", "RollingUpdate");
        if strategy["type"] == "RollingUpdate" {
            let rolling = ensure_struct(strategy, "rollingUpdate");
            rolling.set_default("maxUnavailable", "25%");
            rolling.set_default("maxSurge", "25%");
        }
    }

    fn prepare(object: &mut Value, change: Change) {
        ReplicaSet::prepare(object, change);
        if change.subresource == "status"
            && let Some(old) = change.old
        {
            object["metadata"].set("labels", old["metadata"]["labels"].clone());
        }
    }

    /// A change of annotations counts too, because the controller copies them to the ReplicaSets.
    fn starts_generation(object: &Value, old: &Value) -> bool {
        object["metadata"]["annotations"] != old["metadata"]["annotations"]
            || !common::semantic_equal(Self::SPEC, &object["spec"], &old["spec"])
    }

    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        errors.check_non_negative(spec.field("replicas"));
        validate_selector_and_template(spec, old, errors);
        validate_strategy(spec.field("strategy"), errors);
        errors.check_non_negative_fields(spec, &["minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"]);
        if spec["progressDeadlineSeconds"].number() <= spec["minReadySeconds"].number() {
            errors.invalid_field(spec.field("progressDeadlineSeconds"), "must be greater than minReadySeconds");
        }
        validate_selector_unchanged(spec, old, errors);
    }

    fn validate_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        let status = object.field("status");
        let counters = ["updatedReplicas", "readyReplicas", "availableReplicas"];
        errors.check_non_negative_fields(status, &["observedGeneration", "replicas"]);
        errors.check_non_negative_fields(status, &counters);
        errors.check_non_negative_fields(status, &["unavailableReplicas", "terminatingReplicas", "collisionCount"]);
        validate_replica_counters(status, &counters, "readyReplicas", errors);
        validate_collision_count(status, old, errors);
    }

    fn columns() -> Vec<Column> {
        let own_columns = [
            columns::ready(),
            count("Up-to-date", "How many pods have the newest template.", "status.updatedReplicas").of_type("string"),
            count("Available", "How many pods are available.", "status.availableReplicas").of_type("string"),
        ];
        columns::table(own_columns, Self::TEMPLATE, Some(columns::selector("spec.selector")))
    }
}

fn validate_strategy(strategy: FieldRef, errors: &mut FieldErrors) {
    let rolling = strategy.field("rollingUpdate");
    match strategy["type"].text() {
        "Recreate" => errors.forbid_if_set(rolling, "may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let unavailable = rolling.field("maxUnavailable");
            let max_unavailable = validate_count_or_percent(unavailable, errors);
            let max_surge = validate_count_or_percent(rolling.field("maxSurge"), errors);
            if max_unavailable == 0 && max_surge == 0 {
                errors.invalid_field(unavailable, "may not be 0 when `maxSurge` is 0");
            }
            validate_max_100_percent(unavailable, max_unavailable, errors);
        }
        _ => errors.unsupported(
            strategy,
            BadValue::typed(&strategy, "apps.v1.DeploymentStrategy"),
            &["Recreate", "RollingUpdate"],
        ),
    }
}
