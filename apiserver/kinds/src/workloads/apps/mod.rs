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

use super::workload::SELECTOR;
use super::{spec, workload};
use crate::common::{self, Place};
use crate::rules::Rules;

/// Checks the selector of a spec that keeps a number of replicas, and then its template if the selector can be read.
fn selector_and_template(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    if replica_selector(spec, "deployment", "invalid label selector", causes) {
        lasting_template(spec, "ReplicaSet", old, causes);
    }
}

/// Says whether the selector is well formed. `kind` and `malformed` are the kind's own words.
fn replica_selector(spec: Place, kind: &str, malformed: &str, causes: &mut Causes) -> bool {
    let selector = spec.field("selector");
    if selector.is_null() {
        causes.required(selector, "");
    }
    common::label_selector(selector, causes);
    selector_not_empty(selector, kind, causes);
    let is_well_formed = causes.is_empty() || workload::is_well_formed(selector);
    if !is_well_formed {
        causes.refuse_typed(selector, SELECTOR, malformed);
    }
    workload::selects_own_pods(spec, causes);
    is_well_formed
}

fn selector_not_empty(selector: Place, kind: &str, causes: &mut Causes) {
    if selector.is_object() && selector.entries().next().is_none() {
        causes.refuse_typed(selector, SELECTOR, format_args!("empty selector is invalid for {kind}"));
    }
}

fn selector_unchanged(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    if let Some(old) = old {
        causes.immutable_typed(spec.field("selector"), &old["spec"]["selector"], SELECTOR);
    }
}

/// The template of a `kind` whose pods never finish. `old` is the stored object.
fn lasting_template(spec: Place, kind: &str, old: Option<&Value>, causes: &mut Causes) {
    spec::validate_template(spec.field("template"), old.map(|old| &old["spec"]["template"]), causes);
    never_finishes(spec.field("template").field("spec"), kind, causes);
}

fn never_finishes(pod: Place, kind: &str, causes: &mut Causes) {
    causes.one_of(pod.field("restartPolicy"), pod["restartPolicy"].text(), &["Always"]);
    causes.ban(pod.field("activeDeadlineSeconds"), format_args!("activeDeadlineSeconds in {kind} is not Supported"));
}

/// The `parts` of a status that count some of its replicas. `ready` is what the kind's cause calls the ready ones.
fn within_replicas(status: Place, parts: &[&str], ready: &str, causes: &mut Causes) {
    for part in parts.iter().filter(|part| status[part].number() > status["replicas"].number()) {
        causes.invalid(status.field(part), status[part].number(), "cannot be greater than status.replicas");
    }
    let available = status.field("availableReplicas");
    if available.number() > status["readyReplicas"].number() {
        causes.invalid(available, available.number(), format_args!("cannot be greater than {ready}"));
    }
}

fn collision_count(status: Place, old: &Value, causes: &mut Causes) {
    let count = status.field("collisionCount");
    if count.as_i64() < old["status"]["collisionCount"].as_i64() {
        causes.invalid(count, count.number(), "cannot be decremented");
    }
}
