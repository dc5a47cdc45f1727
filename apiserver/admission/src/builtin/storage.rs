//! StorageObjectInUseProtection and PersistentVolumeClaimResize.

use keelson_model::{Quantity, ValueExt};
use keelson_registry::Attempt;
use serde_json::Value;

use super::default_class::STORAGE_CLASS;
use super::objects::append;
use super::{Result, forbid, lookup};

/// StorageObjectInUseProtection: gives a new claim, volume or attributes class a finalizer. A controller removes that
/// from a deleted object once nothing uses the object.
pub fn add_protection_finalizer(group: &str, plural: &str, object: &mut Value) {
    let finalizer = match (group, plural) {
        ("", "persistentvolumeclaims") => "kubernetes.io/pvc-protection",
        ("", "persistentvolumes") => "kubernetes.io/pv-protection",
        ("storage.k8s.io", "volumeattributesclasses") => "kubernetes.io/vac-protection",
        _ => return,
    };
    let finalizers = &mut object["metadata"]["finalizers"];
    if !finalizers.items().iter().any(|present| present == finalizer) {
        append(finalizers, finalizer);
    }
}

/// PersistentVolumeClaimResize: a claim may grow only if it is bound, and its class allows expansion.
pub async fn validate_resize(attempt: &Attempt<'_>, claim: &Value) -> Result {
    let old = attempt.old.unwrap_or(&Value::Null);
    if requested_size(claim) <= requested_size(old) {
        return Ok(());
    }
    if old["status"]["phase"] != "Bound" {
        return forbid("Only bound persistent volume claims can be expanded");
    }
    let classes = lookup::resource(attempt.catalog(), STORAGE_CLASS.api_version, STORAGE_CLASS.plural)?;
    let class = lookup::find_fresh(&classes, "", class_name(claim)).await?;
    if class_name(claim) != class_name(old) || lookup::object_or_null(&class)["allowVolumeExpansion"] != true {
        return forbid(
            "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support \
             resize",
        );
    }
    Ok(())
}

fn requested_size(claim: &Value) -> Quantity {
    Quantity::of(&claim["spec"]["resources"]["requests"]["storage"])
}

/// The legacy annotation wins over the field.
fn class_name(claim: &Value) -> &str {
    let annotation = claim["metadata"]["annotations"].get(STORAGE_CLASS.legacy_annotation);
    annotation.unwrap_or(&claim["spec"][STORAGE_CLASS.spec_field]).text()
}
