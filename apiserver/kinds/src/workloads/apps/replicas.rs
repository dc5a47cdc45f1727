//! ReplicaSets, and the ReplicationControllers that came before them.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{lasting_template, selector_and_template, selector_unchanged, within_replicas};
use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::{Rules, drop_unless_used, section};
use crate::workloads::columns::{self, count};
use crate::workloads::workload::{Workload, is_new_generation, labels_do_not_match};
use crate::{Change, SelectableField};

pub struct ReplicaSet;

impl Workload for ReplicaSet {
    const SPEC: &str = "apps.v1.ReplicaSetSpec";

    fn fill(object: &mut Value) {
        object["spec"].set_default("replicas", 1);
        section(&mut object["spec"], "template");
    }

    fn prepare(object: &mut Value, change: Change) {
        drop_unless_used(object, change.old, "status", "terminatingReplicas");
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        errors.none_negative(spec, &["replicas", "minReadySeconds"]);
        selector_and_template(spec, old, errors);
        selector_unchanged(spec, old, errors);
    }

    fn check_status(object: FieldRef, _old: &Value, errors: &mut FieldErrors) {
        let status = object.field("status");
        let parts = ["fullyLabeledReplicas", "readyReplicas", "availableReplicas"];
        errors.none_negative(status, &["replicas"]);
        errors.none_negative(status, &parts);
        errors.none_negative(status, &["observedGeneration", "terminatingReplicas"]);
        within_replicas(status, &parts, "readyReplicas", errors);
    }

    fn columns() -> Vec<Column> {
        columns::around(counts(), Self::TEMPLATE, columns::selector("spec.selector"))
    }
}

pub struct ReplicationController;

impl Workload for ReplicationController {
    const SPEC: &str = "core.v1.ReplicationControllerSpec";
    const ORPHANS: bool = true;
    const CHECKS_NAMES_ON_UPDATE: bool = true;
    const KEY_PREFIX: Option<&str> = Some("controllers");

    fn fill(object: &mut Value) {
        let labels = object["spec"]["template"]["metadata"]["labels"].clone();
        section(object, "metadata").set_default("labels", labels.clone());
        object["spec"].set_default("selector", labels);
        object["spec"].set_default("replicas", 1);
    }

    fn check_spec(object: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
        let spec = object.field("spec");
        errors.none_negative(spec, &["minReadySeconds"]);
        let selector = spec.field("selector");
        let template = spec.field("template");
        if selector.is_null() {
            errors.required(selector, "");
        }
        errors.none_negative(spec, &["replicas"]);
        if template.is_null() {
            return errors.required(template, "");
        }
        if selector.entries().any(|(key, value)| template["metadata"]["labels"][key] != *value) {
            labels_do_not_match(spec, errors);
        }
        lasting_template(spec, "ReplicationController", old, errors);
    }

    fn check_status(object: FieldRef, old: &Value, errors: &mut FieldErrors) {
        ReplicaSet::check_status(object, old, errors);
    }

    /// Kubernetes warns about the template that is being replaced.
    fn reviewed<'a>(object: &'a Value, old: &'a Value) -> Option<&'a Value> {
        is_new_generation(object, old).then_some(old)
    }

    fn selector_text(selector: &Value) -> String {
        columns::labels_text(selector)
    }

    fn selectable_fields() -> Vec<SelectableField> {
        vec![SelectableField { absent: "0", ..SelectableField::new("status.replicas") }]
    }

    fn columns() -> Vec<Column> {
        let selector = columns::labels("Selector", "Which pods are its own.", "spec.selector");
        columns::around(counts(), Self::TEMPLATE, Some(selector))
    }
}

fn counts() -> [Column; 3] {
    [
        count("Desired", "How many pods are wanted.", "spec.replicas"),
        count("Current", "How many pods there are.", "status.replicas"),
        count("Ready", "How many pods are ready.", "status.readyReplicas"),
    ]
}
