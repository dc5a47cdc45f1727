//! Pods.
//!
//! An ordinary update may change very little of a pod's spec. The subresources `status`, `ephemeralcontainers` and
//! `resize` may each change one further part, and `prepare` resets the rest to what is stored.

mod columns;
mod create;
mod resize;
mod status;
mod update;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::spec::{self, annotations, defaults, gates, warnings};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{FieldChecks, ROOT_PATH};
use crate::{Change, SelectableField, Strategy, metadata};

pub struct Pod;

impl Strategy for Pod {
    /// `validate` checks the names itself, once it knows that the subresource applies to the pod.
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, pod: &mut Value) {
        defaults::set_pod_defaults(pod);
        if let Some(status) = pod.get_mut("status") {
            status::set_defaults(status);
        }
    }

    fn prepare(&self, pod: &mut Value, change: Change) {
        let Some(old) = change.old else {
            create::prepare_for_create(pod);
            pod["metadata"].set("generation", 1);
            return;
        };
        match change.subresource {
            "status" => {
                status::prepare(pod, old);
                return;
            }
            "ephemeralcontainers" => update::keep_only_ephemeral(pod, old),
            "resize" => resize::keep_only_resources(pod, old),
            _ => {}
        }
        pod.set("status", old["status"].clone());
        gates::drop_disabled(&mut pod["spec"], Some(&old["spec"]));
        common::update_generation(pod, change, |pod, old| !same_spec(&pod["spec"], &old["spec"]));
    }

    fn validate(&self, pod: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        let spec = FieldRef::new(&pod["spec"], "spec");
        let pod_annotations = FieldRef::new(&pod["metadata"]["annotations"], "metadata.annotations");
        if let Some(detail) = old.and_then(|old| update::unsupported_subresource(subresource, pod, old)) {
            errors.forbidden(ROOT_PATH, detail);
            return;
        }
        if old.is_some() && subresource != "status" {
            metadata::validate_names(&pod["metadata"], |name, field| self.name_rule().check(name, field), errors);
        }
        metadata::validate_core_finalizers(pod, errors);
        if subresource != "status" {
            annotations::validate(pod_annotations, &spec, old, errors);
            spec::validate_pod_spec(spec, Some(&pod["metadata"]), old.map(|old| &old["spec"]), errors);
            validate_pod_only_rules(spec, errors);
        }

        let Some(old) = old else {
            create::validate_create(spec, &pod_annotations, errors);
            return;
        };
        annotations::validate_update(pod_annotations, &old["metadata"]["annotations"], errors);
        match subresource {
            "status" => status::validate(FieldRef::new(&pod["status"], "status"), old, errors),
            "ephemeralcontainers" => update::validate_ephemeral(spec, &old["spec"], errors),
            "resize" => resize::validate(spec, old, errors),
            _ => update::validate_update(spec, &old["spec"], errors),
        }
    }

    fn warnings(&self, pod: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.old.is_none() {
            warnings::warn_of_name(pod, "the Pod's hostname", warnings);
            warnings::warn_of_pod(FieldRef::new(pod, ""), warnings);
        } else if change.subresource == "status" {
            status::warn(FieldRef::new(&pod["status"], "status"), warnings);
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        match subresource {
            "status" => &["spec", "metadata.deletionTimestamp", "metadata.ownerReferences"],
            _ => &["status"],
        }
    }

    /// A pod that has no node, or that has ended, has nothing to shut down.
    fn grace_period(&self, pod: &Value, requested: Option<i64>) -> Option<i64> {
        if pod["spec"]["nodeName"].text().is_empty() || has_ended(pod) {
            return Some(0);
        }
        let seconds = requested.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].number());
        Some(if seconds < 0 { 1 } else { seconds })
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        let named_by_path = [
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
        ];
        let special = [
            SelectableField { absent: "false", ..SelectableField::new("spec.hostNetwork") },
            SelectableField { name: "spec.host".into(), ..SelectableField::new("spec.nodeName") },
            // Selectors may name this field, but as in upstream its value is always empty.
            SelectableField { paths: Vec::new(), ..SelectableField::new("status.podIPs") },
        ];
        named_by_path.into_iter().map(SelectableField::new).chain(special).collect()
    }

    fn columns(&self) -> Vec<Column> {
        columns::all()
    }

    fn row_conditions(&self, pod: &Value) -> Value {
        columns::row_conditions(pod)
    }
}

fn same_spec(left: &Value, right: &Value) -> bool {
    common::semantic_equal("core.v1.PodSpec", left, right)
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

/// The rules that a pod must meet and a template need not, because admission may still mend the template's pods.
fn validate_pod_only_rules(spec: FieldRef, errors: &mut FieldErrors) {
    if spec["serviceAccountName"].is_null() {
        for volume in spec.field("volumes").elements() {
            for source in volume.field("projected").field("sources").elements() {
                let detail = "must not be specified when serviceAccountName is not set";
                errors.forbid_if_set(source.field("serviceAccountToken"), detail);
            }
        }
    }
    for list in ["containers", "initContainers"] {
        for container in spec.field(list).elements() {
            errors.check_string(container.field("image"), spec::check_image_whitespace);
        }
    }
}
