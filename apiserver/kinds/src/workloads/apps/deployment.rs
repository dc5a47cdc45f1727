//! Deployments, which roll from one ReplicaSet to the next.

use keelson_model::Fields;
use keelson_model::status::Causes;
use serde_json::Value;

use super::{ReplicaSet, collision_count, replica_counts};
use crate::Change;
use crate::columns::Column;
use crate::common::{self, Place};
use crate::rules::{Rules, or_text, section};
use crate::workloads::columns::{self, count};
use crate::workloads::workload::{Workload, count_or_percent, share};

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
        ReplicaSet::check_spec(object, old, causes);
        let spec = object.field("spec");
        strategy(spec.field("strategy"), causes);
        causes.none_negative(spec, &["revisionHistoryLimit", "progressDeadlineSeconds"]);
        if spec["progressDeadlineSeconds"].number() <= spec["minReadySeconds"].number() {
            causes.refuse(spec.field("progressDeadlineSeconds"), "must be greater than minReadySeconds");
        }
    }

    fn check_status(object: Place, old: &Value, causes: &mut Causes) {
        let status = object.field("status");
        replica_counts(status, &["updatedReplicas"], causes);
        causes.none_negative(status, &["unavailableReplicas"]);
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
            if [share(unavailable, causes), count_or_percent(rolling.field("maxSurge"), causes)] == [0, 0] {
                causes.refuse(unavailable, "may not be 0 when `maxSurge` is 0");
            }
        }
        other => causes.one_of(strategy, other, &["Recreate", "RollingUpdate"]),
    }
}
