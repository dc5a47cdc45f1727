//! The workloads whose pods run until they are replaced.

mod daemon_set;
mod deployment;
mod replicas;
mod revision;
mod stateful_set;

pub use daemon_set::DaemonSet;
pub use deployment::Deployment;
use keelson_model::Fields;
use keelson_model::status::Causes;
pub use replicas::{ReplicaSet, ReplicationController};
pub use revision::ControllerRevision;
use serde_json::Value;
pub use stateful_set::StatefulSet;

use super::{spec, workload};
use crate::common::Place;
use crate::rules::Rules;

/// Checks the selector of a spec that keeps a number of replicas. Says whether it is well formed.
fn replica_selector(spec: Place, causes: &mut Causes) -> bool {
    let selector = spec.field("selector");
    if selector.is_null() {
        causes.required(selector, "");
    }
    selector_not_empty(selector, causes);
    let well_formed = workload::selects_own_pods(spec, causes);
    if !well_formed {
        causes.refuse(selector, "invalid label selector");
    }
    well_formed
}

fn selector_not_empty(selector: Place, causes: &mut Causes) {
    if selector.is_object() && selector.entries().next().is_none() {
        causes.refuse(selector, "empty selector is invalid for this kind");
    }
}

fn selector_unchanged(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    if let Some(old) = old {
        workload::immutable("meta.v1.LabelSelector", spec.field("selector"), &old["spec"]["selector"], causes);
    }
}

/// The template of a `kind` whose pods never finish. `old` is the stored object.
fn lasting_template(spec: Place, kind: &str, old: Option<&Value>, causes: &mut Causes) {
    spec::validate_template(spec.field("template"), old.map(|old| &old["spec"]["template"]), causes);
    never_finishes(spec.field("template").field("spec"), kind, causes);
}

fn never_finishes(pod: Place, kind: &str, causes: &mut Causes) {
    causes.one_of(pod.field("restartPolicy"), pod["restartPolicy"].text(), &["Always"]);
    causes.ban(pod.field("activeDeadlineSeconds"), &format!("activeDeadlineSeconds in {kind} is not Supported"));
}

/// A status that counts replicas: those that are ready, those that are available, and the kind's own `parts`.
fn replica_counts(status: Place, parts: &[&str], causes: &mut Causes) {
    causes.none_negative(status, &["replicas", "observedGeneration", "terminatingReplicas"]);
    for part in parts.iter().chain(&["readyReplicas", "availableReplicas"]) {
        causes.none_negative(status, &[part]);
        if status[part].number() > status["replicas"].number() {
            causes.invalid(status.field(part), status[part].number(), "cannot be greater than status.replicas");
        }
    }
    let available = status.field("availableReplicas");
    if available.number() > status["readyReplicas"].number() {
        causes.invalid(available, available.number(), "cannot be greater than readyReplicas");
    }
}

fn collision_count(status: Place, old: &Value, causes: &mut Causes) {
    causes.none_negative(status, &["collisionCount"]);
    let count = status.field("collisionCount");
    if count.as_i64() < old["status"]["collisionCount"].as_i64() {
        causes.invalid(count, count.number(), "cannot be decremented");
    }
}
