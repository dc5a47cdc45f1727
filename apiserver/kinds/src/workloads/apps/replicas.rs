//! ReplicaSets, and the ReplicationControllers that came before them.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{
    validate_long_running_template, validate_replica_counters, validate_selector_and_template,
    validate_selector_unchanged,
};
use crate::columns::{Column, labels_text};
use crate::common::FieldRef;
use crate::fields::{drop_disabled_field, ensure_struct};
use crate::rules::FieldChecks;
use crate::workloads::columns::{self, count};
use crate::workloads::workload::{Workload, is_new_generation, report_selector_mismatch};
use crate::{Change, SelectableField};

pub struct ReplicaSet;

impl Workload for ReplicaSet {
    const SPEC: &str = "apps.v1.ReplicaSetSpec";

    fn set_defaults(object: &mut Value) {
        object["spec"].set_default("replicas", 1);
        ensure_struct(&mut object["spec"], "template");
    }

    fn prepare(object: &mut Value, change: Change) {
        drop_disabled_field(object, change.old, "status", "terminatingReplicas");
    }

    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        errors.check_non_negative_fields(spec, &["replicas", "minReadySeconds"]);
        validate_selector_and_template(spec, old, errors);
        validate_selector_unchanged(spec, old, errors);
    }

    fn validate_status(object: FieldRef, _old: &Value, errors: &mut FieldErrors) {
        let status = object.field("status");
        let counters = ["fullyLabeledReplicas", "readyReplicas", "availableReplicas"];
        errors.check_non_negative(status.field("replicas"));
        errors.check_non_negative_fields(status, &counters);
        errors.check_non_negative_fields(status, &["observedGeneration", "terminatingReplicas"]);
        validate_replica_counters(status, &counters, "readyReplicas", errors);
    }

    fn columns() -> Vec<Column> {
        columns::table(replica_columns(), Self::TEMPLATE, Some(columns::selector("spec.selector")))
    }
}

pub struct ReplicationController;

impl Workload for ReplicationController {
    const SPEC: &str = "core.v1.ReplicationControllerSpec";
    const ORPHANS_BY_DEFAULT: bool = true;
    const CHECKS_NAMES_ON_UPDATE: bool = true;
    const KEY_PREFIX: Option<&str> = Some("controllers");

    /// The selector and the object's own labels default to the template's labels.
    fn set_defaults(object: &mut Value) {
        let labels = object["spec"]["template"]["metadata"]["labels"].clone();
        ensure_struct(object, "metadata").set_default("labels", labels.clone());
        object["spec"].set_default("selector", labels);
        object["spec"].set_default("replicas", 1);
    }

    fn validate(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        errors.check_non_negative(spec.field("minReadySeconds"));
        let selector = spec.field("selector");
        let template = spec.field("template");
        if selector.is_null() {
            errors.required(selector, "");
        }
        errors.check_non_negative(spec.field("replicas"));
        if template.is_null() {
            errors.required(template, "");
            return;
        }
        if selector.entries().any(|(key, value)| template["metadata"]["labels"][key] != *value) {
            report_selector_mismatch(spec, errors);
        }
        validate_long_running_template(spec, "ReplicationController", old, errors);
    }

    fn validate_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        ReplicaSet::validate_status(object, old, errors);
    }

    /// Upstream warns of the template that is being replaced, not of the new one.
    fn object_to_warn_of<'a>(object: &'a Value, old: &'a Value) -> Option<&'a Value> {
        is_new_generation(object, old).then_some(old)
    }

    fn selector_text(selector: &Value) -> String {
        labels_text(selector)
    }

    fn selectable_fields() -> Vec<SelectableField> {
        vec![SelectableField { absent: "0", ..SelectableField::new("status.replicas") }]
    }

    fn columns() -> Vec<Column> {
        let selector = columns::labels("Selector", "Which pods are its own.", "spec.selector");
        columns::table(replica_columns(), Self::TEMPLATE, Some(selector))
    }
}

fn replica_columns() -> [Column; 3] {
    [
        count("Desired", "How many pods are wanted.", "spec.replicas"),
        count("Current", "How many pods there are.", "status.replicas"),
        count("Ready", "How many pods are ready.", "status.readyReplicas"),
    ]
}
