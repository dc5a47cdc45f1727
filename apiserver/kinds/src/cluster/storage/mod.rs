//! PersistentVolumes, their claims, and the kinds of `storage.k8s.io`, with the columns that volumes and claims share.

pub mod attachment;
pub mod claim;
pub mod claim_spec;
pub mod class;
pub mod csi;
pub mod volume;
mod volume_spec;

use keelson_model::status::FieldErrors;
use keelson_model::{Quantity, ValueExt};
use serde_json::Value;

use super::shared::comma_list;
use crate::columns::Column;
use crate::common::FieldRef;

/// The annotation that named the storage class before there was a field for it. It still overrides the field.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

fn class_annotation(object: &Value) -> &Value {
    &object["metadata"]["annotations"][CLASS_ANNOTATION]
}

fn warn_of_class_annotation(object: &Value, warnings: &mut Vec<String>) {
    if !class_annotation(object).is_null() {
        warnings.push(format!(
            "metadata.annotations[{CLASS_ANNOTATION}]: deprecated since v1.8; use \"storageClassName\" attribute \
             instead"
        ));
    }
}

/// Abbreviates a list of access modes, as in `RWO,ROX`.
fn abbreviate_access_modes(modes: &Value) -> String {
    let abbreviations =
        [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
    let present = abbreviations.into_iter().filter(|(mode, _)| modes.items().iter().any(|listed| listed == mode));
    comma_list(present.map(|(_, short)| short), "")
}

fn phase_column() -> Column {
    Column::new("Status", "Its phase.", |object| match object["metadata"]["deletionTimestamp"] {
        Value::Null => object["status"]["phase"].text().to_owned(),
        _ => "Terminating".to_owned(),
    })
}

fn class_columns() -> [Column; 2] {
    [
        Column::new("StorageClass", "Its storage class.", |object| {
            class_annotation(object)
                .as_str()
                .unwrap_or(object["spec"]["storageClassName"].text())
                .to_owned()
        }),
        Column::new("VolumeAttributesClass", "The class of its changeable attributes.", |object| {
            object["spec"]["volumeAttributesClassName"].as_str().unwrap_or("<unset>").to_owned()
        }),
    ]
}

fn mode_column() -> Column {
    Column::text("VolumeMode", "Filesystem or Block.", "spec.volumeMode", "<unset>").wide()
}

/// An amount of storage may not be negative.
fn validate_size(size: FieldRef, errors: &mut FieldErrors) {
    let bytes = Quantity::of(&size);
    if bytes.is_negative() {
        errors.invalid(size, bytes.units(), "must be a valid resource quantity");
    }
}
