//! StorageClasses, which say how volumes are provisioned, and VolumeAttributesClasses, which say how they are tuned.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::cluster::node_labels;
use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

const MAX_PARAMETERS: usize = 512;
const MAX_PARAMETER_BYTES: usize = 256 << 10;

pub struct StorageClass;

impl Strategy for StorageClass {
    fn set_defaults(&self, object: &mut Value) {
        object.set_default("reclaimPolicy", "Delete");
        object.set_default("volumeBindingMode", "Immediate");
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        let class = FieldRef::new(object, "");
        validate_driver_and_parameters(class, "provisioner", errors);
        if object["reclaimPolicy"] != "" {
            errors.one_of_if_set(class.field("reclaimPolicy"), &["Delete", "Retain"]);
        }
        let mode = class.field("volumeBindingMode");
        errors.one_of_if_set(mode, &["Immediate", "WaitForFirstConsumer"]);

        // The set starts with the empty term, because upstream refuses that in the same words as a duplicate.
        let topologies = class.field("allowedTopologies");
        let mut seen = HashSet::from([BTreeMap::new()]);
        for topology in topologies.elements() {
            let requirements = topology.field("matchLabelExpressions");
            if !seen.insert(validate_topology(requirements, errors)) {
                errors.duplicate(requirements, "");
            }
        }
        if let Some(old) = old {
            validate_unchanged(object, old, &["parameters", "provisioner", "reclaimPolicy"], errors);
            errors.immutable(mode, &mode, &old["volumeBindingMode"]);
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        for topology in FieldRef::new(&object["allowedTopologies"], "allowedTopologies").elements() {
            for requirement in topology.field("matchLabelExpressions").elements() {
                if let Some(advice) = node_labels::advice(requirement["key"].text()) {
                    warnings.push(format!("{}: {advice}", requirement.field("key")));
                }
            }
        }
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            name_column(&[
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ]),
            Column::text("Provisioner", "What makes its volumes.", "provisioner", ""),
            Column::text("ReclaimPolicy", "What becomes of a volume after its claim.", "reclaimPolicy", ""),
            Column::text("VolumeBindingMode", "When a claim gets its volume.", "volumeBindingMode", ""),
            Column::new("AllowVolumeExpansion", "Whether claims may grow.", |class| {
                class["allowVolumeExpansion"] == true
            }),
            Column::age(),
        ]
    }
}

pub struct VolumeAttributesClass;

impl Strategy for VolumeAttributesClass {
    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        validate_driver_and_parameters(FieldRef::new(object, ""), "driverName", errors);
        if object["parameters"].is_null() {
            errors.required("parameters", "must contain at least one key/value pair");
        }
        if let Some(old) = old {
            validate_unchanged(object, old, &["driverName", "parameters"], errors);
        }
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            name_column(&["volumeattributesclass.kubernetes.io/is-default-class"]),
            Column::text("DriverName", "The driver that it is for.", "driverName", ""),
            Column::age(),
        ]
    }
}

/// The `Name` column, which marks a class that any of these annotations makes the default.
fn name_column(annotations: &'static [&'static str]) -> Column {
    let cell = move |class: &Value| {
        let is_default = annotations.iter().any(|key| class["metadata"]["annotations"][key] == "true");
        let suffix = if is_default { " (default)" } else { "" };
        format!("{}{suffix}", class["metadata"]["name"].text()).into()
    };
    Column { cell: Box::new(cell), ..Column::name() }
}

/// The rules that both kinds share. `driver_field` is the field that names the driver.
fn validate_driver_and_parameters(class: FieldRef, driver_field: &str, errors: &mut FieldErrors) {
    metadata::validate_core_finalizers(&class, errors);
    let driver = class.field(driver_field);
    if errors.require(driver) {
        errors.check(driver, &driver.text().to_lowercase(), names::qualified_name);
    }
    let parameters = class.field("parameters");
    if parameters.entries().count() > MAX_PARAMETERS {
        errors.too_long(parameters, MAX_PARAMETERS);
        return;
    }
    if parameters.get("").is_some() {
        errors.invalid(parameters, "", "field can not be empty.");
    }
    let total_bytes: usize = parameters.entries().map(|(key, value)| key.len() + value.text().len()).sum();
    if total_bytes > MAX_PARAMETER_BYTES {
        errors.too_long(parameters, MAX_PARAMETER_BYTES);
    }
}

fn validate_unchanged(class: &Value, old: &Value, fields: &[&str], errors: &mut FieldErrors) {
    for field in fields.iter().filter(|field| old[field] != class[field]) {
        errors.forbidden(field, format!("updates to {field} are forbidden."));
    }
}

/// Returns the values that each key allows, in a form that does not depend on the order of the requirements.
fn validate_topology(requirements: FieldRef, errors: &mut FieldErrors) -> BTreeMap<String, BTreeSet<String>> {
    let mut values_by_key = BTreeMap::new();
    for requirement in requirements.elements() {
        let key = requirement.field("key");
        let values = requirement.field("values");
        let mut seen = BTreeSet::new();
        errors.require(values);
        for value in values.elements() {
            if !seen.insert(value.text().to_owned()) {
                errors.duplicate(value, value.text());
            }
        }
        errors.check_string(key, names::qualified_name);
        if values_by_key.insert(key.text().to_owned(), seen).is_some() {
            errors.duplicate(key, key.text());
        }
    }
    values_by_key
}
