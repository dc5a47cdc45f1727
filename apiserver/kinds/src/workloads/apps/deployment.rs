//! Deployments, which roll from one ReplicaSet to the next.

use keelson_model::Fields;
use keelson_model::shown::Shown;
use keelson_model::status::Causes;
use serde_json::Value;

use super::{ReplicaSet, collision_count, selector_and_template, selector_unchanged, within_replicas};
use crate::Change;
use crate::columns::Column;
use crate::common::{self, Place};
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
        spec.or_set("revisionHistoryLimit", 10);
        spec.or_set("progressDeadlineSeconds", 600);
        let strategy = section(spec, "strategy");
        or_text(strategy, "type", "RollingUpdate");
        if strategy["type"] == "RollingUpdate" {
            let rolling = section(strategy, "rollingUpdate");
            rolling.or_set("maxUnavailable", "25%");
            rolling.or_set("maxSurge", "25%");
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
            || !common::same(Self::SPEC, &object["spec"], &old["spec"])
    }

    fn check_spec(object: Place, old: Option<&Value>, causes: &mut Causes) {
        let spec = object.field("spec");
        causes.none_negative(spec, &["replicas"]);
        selector_and_template(spec, old, causes);
        strategy(spec.field("strategy"), causes);
        causes.none_negative(spec, &["minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"]);
        if spec["progressDeadlineSeconds"].number() <= spec["minReadySeconds"].number() {
            causes.refuse(spec.field("progressDeadlineSeconds"), "must be greater than minReadySeconds");
        }
        selector_unchanged(spec, old, causes);
    }

    fn check_status(object: Place, old: &Value, causes: &mut Causes) {
        let status = object.field("status");
        let parts = ["updatedReplicas", "readyReplicas", "availableReplicas"];
        causes.none_negative(status, &["observedGeneration", "replicas"]);
        causes.none_negative(status, &parts);
        causes.none_negative(status, &["unavailableReplicas", "terminatingReplicas", "collisionCount"]);
        within_replicas(status, &parts, "readyReplicas", causes);
        collision_count(status, old, causes);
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

fn strategy(strategy: Place, causes: &mut Causes) {
    let rolling = strategy.field("rollingUpdate");
    match strategy["type"].text() {
        "Recreate" => causes.ban(rolling, "may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let unavailable = rolling.field("maxUnavailable");
            let most_unavailable = count_or_percent(unavailable, causes);
            let most_surge = count_or_percent(rolling.field("maxSurge"), causes);
            if most_unavailable == 0 && most_surge == 0 {
                causes.refuse(unavailable, "may not be 0 when `maxSurge` is 0");
            }
            at_most_all(unavailable, most_unavailable, causes);
        }
        _ => causes.unsupported(
            strategy,
            Shown::typed(&strategy, "apps.v1.DeploymentStrategy"),
            &["Recreate", "RollingUpdate"],
        ),
    }
}
