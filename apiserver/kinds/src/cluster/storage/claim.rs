//! PersistentVolumeClaims. Once it exists, a claim can only be bound, given a class if it has none, and resized.

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt, names};
use serde_json::Value;

use super::claim_spec::{set_claim_spec_defaults, validate_claim_spec};
use super::{
    CLASS_ANNOTATION, abbreviate_access_modes, class_annotation, class_columns, mode_column, phase_column,
    validate_size,
};
use crate::cluster::resources::{is_native_resource, round_resources};
use crate::cluster::shared::validate_ratcheting;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::ensure_struct;
use crate::{Change, Strategy, metadata};

const SPEC: &str = "core.v1.PersistentVolumeClaimSpec";
const RESIZE_STATES: [&str; 5] = [
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
];

pub struct PersistentVolumeClaim;

impl Strategy for PersistentVolumeClaim {
    fn set_defaults(&self, object: &mut Value) {
        set_claim_spec_defaults(ensure_struct(object, "spec"));
        object["status"].set_default("phase", "Pending");
        round_resources(object, "status.capacity");
        round_resources(object, "status.allocatedResources");
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        object["status"].set_default("phase", "Pending");
        if change.subresource.is_empty() {
            normalize_data_sources(&mut object["spec"], change.old.map_or(&Value::Null, |old| &old["spec"]));
        }
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if subresource == "status" {
            validate_status(FieldRef::new(&object["status"], "status"), errors);
            return;
        }
        validate_ratcheting(object, old, errors, |claim, errors| {
            validate_claim_spec(FieldRef::new(&claim["spec"], "spec"), errors)
        });
        if let Some(old) = old {
            validate_update(object, old, errors);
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
            once_bound("Access Modes", "How that volume can be mounted.", |status| {
                abbreviate_access_modes(&status["accessModes"])
            }),
            class,
            attributes,
            Column::age(),
            mode_column(),
        ]
    }
}

/// Makes `dataSource` and the newer `dataSourceRef` mirror each other. `old` is the stored spec, or null.
fn normalize_data_sources(spec: &mut Value, old: &Value) {
    // The gate for data sources in other namespaces is off.
    if old["dataSourceRef"].is_null() && !spec["dataSourceRef"]["namespace"].text().is_empty() {
        spec.take_field("dataSourceRef");
    }
    let source = spec["dataSource"].clone();
    let reference = spec["dataSourceRef"].clone();
    // These are the only two kinds that `dataSource` has always supported.
    let is_claim_or_snapshot = matches!(
        (source["apiGroup"].text(), source["kind"].text()),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    if !reference.is_null() {
        if source.is_null() && reference["namespace"].text().is_empty() {
            spec.set("dataSource", reference);
            spec["dataSource"].take_field("namespace");
        }
    } else if is_claim_or_snapshot || !old["dataSource"].is_null() || !old["dataSourceRef"].is_null() {
        spec.set("dataSourceRef", source);
    } else {
        // The older field has always ignored the kinds that it does not know.
        spec.take_field("dataSource");
    }
}

fn validate_update(claim: &Value, old: &Value, errors: &mut FieldErrors) {
    let spec = &claim["spec"];
    let old_spec = &old["spec"];
    validate_class_annotation_update(claim, old, errors);
    validate_spec_unchanged(claim, old, errors);

    // A request that could not be met may be lowered again, as long as the volume would still grow.
    let size = Quantity::of(&spec["resources"]["requests"]["storage"]);
    let old_size = Quantity::of(&old_spec["resources"]["requests"]["storage"]);
    if size < old_size && size <= Quantity::of(&old["status"]["capacity"]["storage"]) {
        errors.forbidden("spec.resources.requests.storage", "field can not be less than status.capacity");
    }
    errors.immutable("volumeMode", &spec["volumeMode"], &old_spec["volumeMode"]);

    let attributes_class = &spec["volumeAttributesClassName"];
    let is_cleared = attributes_class.text().is_empty() && *attributes_class != old_spec["volumeAttributesClassName"];
    if is_cleared && !old["status"]["currentVolumeAttributesClassName"].is_null() {
        let to = if attributes_class.is_null() { "nil" } else { "empty string" };
        let detail = format!("update to {to} is forbidden when status.currentVolumeAttributesClassName is not nil");
        errors.forbidden("spec.volumeAttributesClassName", detail);
    }
}

/// Whether an update sets `storageClassName` for the first time.
fn gains_class(claim: &Value, old: &Value) -> bool {
    old["spec"]["storageClassName"].is_null() && !claim["spec"]["storageClassName"].is_null()
}

/// The class annotation is immutable, except that it may be removed when its value moves to the field.
fn validate_class_annotation_update(claim: &Value, old: &Value, errors: &mut FieldErrors) {
    let class = &claim["spec"]["storageClassName"];
    let annotation = class_annotation(claim);
    let old_annotation = class_annotation(old);
    let moves_to_field =
        gains_class(claim, old) && class == old_annotation && (annotation.is_null() || annotation == class);
    if !moves_to_field && annotation.text() != old_annotation.text() {
        errors.invalid(
            format_args!("metadata.annotations.{CLASS_ANNOTATION}"),
            annotation.text(),
            "field is immutable",
        );
    }
}

/// Compares the new spec with the stored one, after removing from both the differences that are allowed.
fn validate_spec_unchanged(claim: &Value, old: &Value, errors: &mut FieldErrors) {
    let old_spec = &old["spec"];
    let mut stored = old_spec.clone();
    normalize_data_sources(&mut stored, old_spec);
    stored.set_default("volumeName", claim["spec"]["volumeName"].clone());

    let mut updated = claim["spec"].clone();
    let old_annotation = class_annotation(old);
    if gains_class(claim, old) && (old_annotation.is_null() || updated["storageClassName"] == *old_annotation) {
        updated.take_field("storageClassName");
    }
    if claim["status"]["phase"] == "Bound" {
        if let Some(requests) = updated.pointer_mut("/resources/requests") {
            requests.set("storage", old_spec["resources"]["requests"]["storage"].clone());
        }
        updated.set("volumeAttributesClassName", old_spec["volumeAttributesClassName"].clone());
    }

    if !common::semantic_equal(SPEC, &updated, &stored) {
        let detail =
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims";
        errors.forbidden("spec", format_args!("{detail}\n{}", BadValue::diff(&stored, &updated, SPEC)));
    }
}

fn validate_status(status: FieldRef, errors: &mut FieldErrors) {
    let capacity = status.field("capacity");
    let allocated = status.field("allocatedResources");
    for (name, _) in capacity.entries() {
        validate_size(capacity.key(name), errors);
    }

    let states = status.field("allocatedResourceStatuses");
    for (name, state) in states.entries() {
        validate_resource_key(states, name, errors);
        if !RESIZE_STATES.contains(&state.text()) {
            errors.unsupported(states, name.as_str(), &RESIZE_STATES);
        }
    }
    for (name, _) in allocated.entries() {
        let errors_before = errors.len();
        validate_resource_key(allocated, name, errors);
        if errors.len() == errors_before {
            validate_size(allocated.key(name), errors);
        }
    }
}

/// A key in the status is `storage`, or has a domain that is not Kubernetes' own. Errors name the `map`.
fn validate_resource_key(map: FieldRef, name: &str, errors: &mut FieldErrors) {
    errors.check(map, name, names::qualified_name);
    if names::qualified_name(name).is_ok() && is_native_resource(name) {
        errors.one_of(map, name, &["storage"]);
    }
}
