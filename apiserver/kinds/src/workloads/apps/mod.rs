//! The workloads whose pods run until they are replaced, and the validation that they share.

mod daemon_set;
mod deployment;
mod replicas;
mod revision;
mod stateful_set;

pub use daemon_set::DaemonSet;
pub use deployment::Deployment;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::spec;
use super::workload::{self, SELECTOR};
use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;
pub use replicas::{ReplicaSet, ReplicationController};
pub use revision::ControllerRevision;
pub use stateful_set::StatefulSet;

/// Validates the selector of a ReplicaSet or a Deployment, and then its template if the selector is well formed.
fn validate_selector_and_template(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    // Upstream's messages say "deployment" and "ReplicaSet" for both kinds.
    if validate_replica_selector(spec, "deployment", "invalid label selector", errors) {
        validate_long_running_template(spec, "ReplicaSet", old, errors);
    }
}

/// Returns whether the selector is well formed. `kind` and `malformed_detail` are the words of the kind's errors.
fn validate_replica_selector(spec: FieldRef, kind: &str, malformed_detail: &str, errors: &mut FieldErrors) -> bool {
    let selector = spec.field("selector");
    if selector.is_null() {
        errors.required(selector, "");
    }
    common::validate_label_selector(selector, errors);
    validate_selector_not_empty(selector, kind, errors);
    // With no errors so far, the selector need not be checked a second time.
    let is_valid = errors.is_empty() || workload::is_valid_selector(selector);
    if !is_valid {
        errors.invalid_struct(selector, SELECTOR, malformed_detail);
    }
    workload::validate_selector_matches_template(spec, errors);
    is_valid
}

fn validate_selector_not_empty(selector: FieldRef, kind: &str, errors: &mut FieldErrors) {
    if selector.is_object() && selector.entries().next().is_none() {
        errors.invalid_struct(selector, SELECTOR, format_args!("empty selector is invalid for {kind}"));
    }
}

/// The selector is immutable. `old` is the stored object on an update.
fn validate_selector_unchanged(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    if let Some(old) = old {
        errors.immutable_struct(spec.field("selector"), &old["spec"]["selector"], SELECTOR);
    }
}

/// Validates the template of a `kind` whose pods never finish. `old` is the stored object.
fn validate_long_running_template(spec: FieldRef, kind: &str, old: Option<&Value>, errors: &mut FieldErrors) {
    spec::validate_template(spec.field("template"), old.map(|old| &old["spec"]["template"]), errors);
    validate_long_running(spec.field("template").field("spec"), kind, errors);
}

/// The pods of a `kind` must always restart, and may have no deadline.
fn validate_long_running(pod_spec: FieldRef, kind: &str, errors: &mut FieldErrors) {
    errors.check_one_of(pod_spec.field("restartPolicy"), &["Always"]);
    errors.forbid_if_set(
        pod_spec.field("activeDeadlineSeconds"),
        format_args!("activeDeadlineSeconds in {kind} is not Supported"),
    );
}

/// Each of `counters` counts some of the replicas, so none may exceed `status.replicas`. Nor may more replicas be
/// available than ready. `ready_name` is what the kind's error calls the field `readyReplicas`.
fn validate_replica_counters(status: FieldRef, counters: &[&str], ready_name: &str, errors: &mut FieldErrors) {
    for name in counters {
        let counter = status.field(name);
        if counter.number() > status["replicas"].number() {
            errors.invalid(counter, counter.number(), "cannot be greater than status.replicas");
        }
    }
    let available = status.field("availableReplicas");
    if available.number() > status["readyReplicas"].number() {
        errors.invalid(available, available.number(), format_args!("cannot be greater than {ready_name}"));
    }
}

/// The controller mixes `collisionCount` into its template's hash, so the count may only grow.
fn validate_collision_count(status: FieldRef, old: &Value, errors: &mut FieldErrors) {
    let count = status.field("collisionCount");
    if count.as_i64() < old["status"]["collisionCount"].as_i64() {
        errors.invalid(count, count.number(), "cannot be decremented");
    }
}
