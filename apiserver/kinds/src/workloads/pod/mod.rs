//! Pods. Each subresource may change one part of a pod, and an ordinary update very little.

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
use crate::rules::Rules;
use crate::{Change, SelectableField, Strategy, metadata};

pub struct Pod;

impl Strategy for Pod {
    /// `validate` does, once it knows that the write is possible at all.
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, pod: &mut Value) {
        defaults::fill_pod(pod);
        if let Some(status) = pod.get_mut("status") {
            status::fill(status);
        }
    }

    fn prepare(&self, pod: &mut Value, change: Change) {
        match (change.old, change.subresource) {
            (None, _) => create::prepare(pod),
            (Some(old), "status") => return status::prepare(pod, old),
            (Some(old), subresource) => {
                match subresource {
                    "ephemeralcontainers" => update::keep_only_ephemeral(pod, old),
                    "resize" => resize::keep_only_resources(pod, old),
                    _ => {}
                }
                pod.set("status", old["status"].clone());
                gates::drop_disabled(&mut pod["spec"], Some(&old["spec"]));
            }
        }
        common::update_generation(pod, change, |pod, old| !same_spec(&pod["spec"], &old["spec"]));
    }

    fn validate(&self, pod: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        let spec = FieldRef::new(&pod["spec"], "spec");
        let notes = FieldRef::new(&pod["metadata"]["annotations"], "metadata.annotations");
        if let Some(why) = old.and_then(|old| update::ruled_out(subresource, pod, old)) {
            return errors.forbidden(crate::rules::WHOLE, why);
        }
        if old.is_some() && subresource != "status" {
            metadata::validate_names(&pod["metadata"], |name, field| self.name_rule().check(name, field), errors);
        }
        metadata::validate_core_finalizers(pod, errors);
        if subresource != "status" {
            annotations::validate(notes, &spec, old, errors);
            spec::validate(spec, Some(&pod["metadata"]), old.map(|old| &old["spec"]), errors);
            ready_to_run(spec, errors);
        }
        let Some(old) = old else {
            return create::validate(spec, &notes, errors);
        };
        annotations::validate_change(notes, &old["metadata"]["annotations"], errors);
        match subresource {
            "status" => status::validate(FieldRef::new(&pod["status"], "status"), old, errors),
            "ephemeralcontainers" => update::validate_ephemeral(spec, &old["spec"], errors),
            "resize" => resize::validate(spec, old, errors),
            _ => update::validate(spec, &old["spec"], errors),
        }
    }

    fn warnings(&self, pod: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.old.is_none() {
            warnings::of_name(pod, "the Pod's hostname", warnings);
            warnings::of_pod(FieldRef::new(pod, ""), warnings);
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

    /// A pod that runs nowhere has nothing to wait for.
    fn grace_period(&self, pod: &Value, asked: Option<i64>) -> Option<i64> {
        if pod["spec"]["nodeName"].text().is_empty() || has_ended(pod) {
            return Some(0);
        }
        let seconds = asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].number());
        Some(if seconds < 0 { 1 } else { seconds })
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        let plain = [
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
        ];
        let odd = [
            SelectableField { absent: "false", ..SelectableField::new("spec.hostNetwork") },
            SelectableField { name: "spec.host".into(), ..SelectableField::new("spec.nodeName") },
            // Selectors may name it, and it is always empty.
            SelectableField { paths: Vec::new(), ..SelectableField::new("status.podIPs") },
        ];
        plain.into_iter().map(SelectableField::new).chain(odd).collect()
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

/// What a template may leave for admission to put right.
fn ready_to_run(spec: FieldRef, errors: &mut FieldErrors) {
    if spec["serviceAccountName"].is_null() {
        for volume in spec.field("volumes").elements() {
            for source in volume.field("projected").field("sources").elements() {
                let why = "must not be specified when serviceAccountName is not set";
                errors.ban(source.field("serviceAccountToken"), why);
            }
        }
    }
    for list in ["containers", "initContainers"] {
        spec.field(list)
            .elements()
            .for_each(|container| errors.spelled(container.field("image"), spec::trimmed_image));
    }
}
