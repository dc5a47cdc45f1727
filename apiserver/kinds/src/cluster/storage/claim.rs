//! PersistentVolumeClaims. Once made, a claim can only be bound, given a class if it has none, and resized.

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use super::claim_spec::{claim_spec, fill_claim_spec};
use super::{CLASS_ANNOTATION, class_annotation, class_columns, mode_column, phase_column, short_modes, valid_size};
use crate::cluster::resources::{is_native_resource, round_resources};
use crate::cluster::steps::excusing_stored;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::section;
use crate::{Change, Strategy, metadata};

const SPEC: &str = "core.v1.PersistentVolumeClaimSpec";
const RESIZE_STATES: [&str; 5] = [
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
];

pub struct Claim;

impl Strategy for Claim {
    fn set_defaults(&self, object: &mut Value) {
        fill_claim_spec(section(object, "spec"));
        object["status"].set_default("phase", "Pending");
        round_resources(object, "status.capacity");
        round_resources(object, "status.allocatedResources");
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        object["status"].set_default("phase", "Pending");
        if change.subresource.is_empty() {
            settle_data_source(&mut object["spec"], change.old.map_or(&Value::Null, |old| &old["spec"]));
        }
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if subresource == "status" {
            return validate_status(FieldRef::new(&object["status"], "status"), errors);
        }
        excusing_stored(object, old, errors, |claim, errors| claim_spec(FieldRef::new(&claim["spec"], "spec"), errors));
        if let Some(old) = old {
            validate_change(object, old, errors);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if !change.subresource.is_empty() {
            return;
        }
        super::warn_of_class_annotation(object, warnings);
        for list in ["requests", "limits"] {
            let size = &object["spec"]["resources"][list]["storage"];
            if !Quantity::of(size).is_whole() {
                warnings.push(format!(
                    "spec.resources.{list}[storage]: fractional byte value {size} is invalid, must be an integer"
                ));
            }
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let once_bound = |name, description, cell: fn(&Value) -> String| {
            Column::new(name, description, move |claim: &Value| match claim["spec"]["volumeName"] {
                Value::Null => String::new(),
                _ => cell(&claim["status"]),
            })
        };
        let [class, attributes] = class_columns();
        vec![
            Column::name(),
            phase_column(),
            Column::text("Volume", "The volume that it is bound to.", "spec.volumeName", ""),
            once_bound("Capacity", "That volume's size.", |status| {
                status["capacity"]["storage"].as_str().unwrap_or("0").to_owned()
            }),
            once_bound("Access Modes", "How that volume can be mounted.", |status| short_modes(&status["accessModes"])),
            class,
            attributes,
            Column::age(),
            mode_column(),
        ]
    }
}

/// `dataSource` and `dataSourceRef` mirror each other.
fn settle_data_source(spec: &mut Value, old: &Value) {
    // Sources in other namespaces are off.
    if old["dataSourceRef"].is_null() && !spec["dataSourceRef"]["namespace"].text().is_empty() {
        spec.take_field("dataSourceRef");
    }
    let source = spec["dataSource"].clone();
    let reference = spec["dataSourceRef"].clone();
    let is_classic = matches!(
        (source["apiGroup"].text(), source["kind"].text()),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    if !reference.is_null() {
        if source.is_null() && reference["namespace"].text().is_empty() {
            spec.set("dataSource", reference);
            spec["dataSource"].take_field("namespace");
        }
    } else if is_classic || !old["dataSource"].is_null() || !old["dataSourceRef"].is_null() {
        spec.set("dataSourceRef", source);
    } else {
        // The older field has always ignored the kinds that it does not know.
        spec.take_field("dataSource");
    }
}

fn validate_change(object: &Value, old: &Value, errors: &mut FieldErrors) {
    let (spec, before) = (&object["spec"], &old["spec"]);
    let class = &spec["storageClassName"];
    let annotation = class_annotation(object);
    let old_annotation = class_annotation(old);
    let gains_class = before["storageClassName"].is_null() && !class.is_null();
    let moves_annotation = gains_class && class == old_annotation && (annotation.is_null() || annotation == class);
    if !moves_annotation && annotation.text() != old_annotation.text() {
        errors.invalid(
            format_args!("metadata.annotations.{CLASS_ANNOTATION}"),
            annotation.text(),
            "field is immutable",
        );
    }
    let mut stored = before.clone();
    settle_data_source(&mut stored, before);
    stored.set_default("volumeName", spec["volumeName"].clone());
    // The new spec, with each change that is allowed taken back.
    let mut rest = spec.clone();
    if gains_class && (old_annotation.is_null() || class == old_annotation) {
        rest.take_field("storageClassName");
    }
    let size = |spec: &Value| Quantity::of(&spec["resources"]["requests"]["storage"]);
    if object["status"]["phase"] == "Bound" {
        if let Some(requests) = rest.pointer_mut("/resources/requests") {
            requests.set("storage", before["resources"]["requests"]["storage"].clone());
        }
        rest.set("volumeAttributesClassName", before["volumeAttributesClassName"].clone());
    }
    if !common::semantic_equal(SPEC, &rest, &stored) {
        let why =
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims";
        errors.forbidden("spec", format_args!("{why}\n{}", BadValue::diff(&stored, &rest, SPEC)));
    }
    // A request that could not be met may be lowered again, as long as the volume would still grow.
    if size(spec) < size(before) && size(spec) <= Quantity::of(&old["status"]["capacity"]["storage"]) {
        errors.forbidden("spec.resources.requests.storage", "field can not be less than status.capacity");
    }
    errors.immutable("volumeMode", &spec["volumeMode"], &before["volumeMode"]);
    let attributes = &spec["volumeAttributesClassName"];
    if *attributes != before["volumeAttributesClassName"]
        && attributes.text().is_empty()
        && !old["status"]["currentVolumeAttributesClassName"].is_null()
    {
        let to = if attributes.is_null() { "nil" } else { "empty string" };
        let why = format!("update to {to} is forbidden when status.currentVolumeAttributesClassName is not nil");
        errors.forbidden("spec.volumeAttributesClassName", why);
    }
}

fn validate_status(status: FieldRef, errors: &mut FieldErrors) {
    let capacity = status.field("capacity");
    let allocated = status.field("allocatedResources");
    capacity.entries().for_each(|(name, _)| valid_size(capacity.key(name), errors));
    let is_resource = |entry: FieldRef, name: &str, errors: &mut FieldErrors| {
        errors.check(entry, name, names::qualified_name);
        if names::qualified_name(name).is_ok() && is_native_resource(name) {
            errors.one_of(entry, name, &["storage"]);
        }
    };

    let states = status.field("allocatedResourceStatuses");
    for (name, state) in states.entries() {
        is_resource(states, name, errors);
        if !RESIZE_STATES.contains(&state.text()) {
            errors.unsupported(states, name.as_str(), &RESIZE_STATES);
        }
    }
    for (name, _) in allocated.entries() {
        let before = errors.len();
        is_resource(allocated, name, errors);
        if errors.len() == before {
            valid_size(allocated.key(name), errors);
        }
    }
}
