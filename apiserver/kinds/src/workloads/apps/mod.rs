//! The workloads whose pods run until they are replaced.

mod daemon_set;
mod deployment;
mod replicas;
mod revision;
mod stateful_set;

pub use daemon_set::DaemonSet;
pub use deployment::Deployment;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
pub use replicas::{ReplicaSet, ReplicationController};
pub use revision::ControllerRevision;
use serde_json::Value;
pub use stateful_set::StatefulSet;

use super::workload::SELECTOR;
use super::{spec, workload};
use crate::common::{self, FieldRef};
use crate::rules::Rules;

/// Checks the selector of a spec that keeps a number of replicas, and then its template if the selector can be read.
fn selector_and_template(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    if replica_selector(spec, "deployment", "invalid label selector", errors) {
        lasting_template(spec, "ReplicaSet", old, errors);
    }
}

/// Says whether the selector is well formed. `kind` and `malformed` are the kind's own words.
fn replica_selector(spec: FieldRef, kind: &str, malformed: &str, errors: &mut FieldErrors) -> bool {
    let selector = spec.field("selector");
    if selector.is_null() {
        errors.required(selector, "");
    }
    common::label_selector(selector, errors);
    selector_not_empty(selector, kind, errors);
    let is_well_formed = errors.is_empty() || workload::is_well_formed(selector);
    if !is_well_formed {
        errors.refuse_typed(selector, SELECTOR, malformed);
    }
    workload::selects_own_pods(spec, errors);
    is_well_formed
}

fn selector_not_empty(selector: FieldRef, kind: &str, errors: &mut FieldErrors) {
    if selector.is_object() && selector.entries().next().is_none() {
        errors.refuse_typed(selector, SELECTOR, format_args!("empty selector is invalid for {kind}"));
    }
}

fn selector_unchanged(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    if let Some(old) = old {
        errors.immutable_typed(spec.field("selector"), &old["spec"]["selector"], SELECTOR);
    }
}

/// The template of a `kind` whose pods never finish. `old` is the stored object.
fn lasting_template(spec: FieldRef, kind: &str, old: Option<&Value>, errors: &mut FieldErrors) {
    spec::validate_template(spec.field("template"), old.map(|old| &old["spec"]["template"]), errors);
    never_finishes(spec.field("template").field("spec"), kind, errors);
}

fn never_finishes(pod: FieldRef, kind: &str, errors: &mut FieldErrors) {
    errors.one_of(pod.field("restartPolicy"), pod["restartPolicy"].text(), &["Always"]);
    errors.ban(pod.field("activeDeadlineSeconds"), format_args!("activeDeadlineSeconds in {kind} is not Supported"));
}

/// The `parts` of a status that count some of its replicas. `ready` is what the kind's cause calls the ready ones.
fn within_replicas(status: FieldRef, parts: &[&str], ready: &str, errors: &mut FieldErrors) {
    for part in parts.iter().filter(|part| status[part].number() > status["replicas"].number()) {
        errors.invalid(status.field(part), status[part].number(), "cannot be greater than status.replicas");
    }
    let available = status.field("availableReplicas");
    if available.number() > status["readyReplicas"].number() {
        errors.invalid(available, available.number(), format_args!("cannot be greater than {ready}"));
    }
}

fn collision_count(status: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let count = status.field("collisionCount");
    if count.as_i64() < old["status"]["collisionCount"].as_i64() {
        errors.invalid(count, count.number(), "cannot be decremented");
    }
}
