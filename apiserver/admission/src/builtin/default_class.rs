//! DefaultStorageClass and DefaultIngressClass give a new claim or Ingress that names no class the default one.

use std::cmp::Reverse;

use keelson_model::ValueExt;
use keelson_registry::Attempt;
use serde_json::Value;

use super::{Result, lookup};

/// A kind of class, and how objects refer to it.
pub struct ClassKind {
    pub api_version: &'static str,
    pub plural: &'static str,
    /// The field of an object's spec that names its class.
    pub spec_field: &'static str,
    /// The annotation that named an object's class before there was a field.
    pub legacy_annotation: &'static str,
    /// A class is a default if it has one of these annotations with the value `true`.
    default_annotations: &'static [&'static str],
}

pub const STORAGE_CLASS: ClassKind = ClassKind {
    api_version: "storage.k8s.io/v1",
    plural: "storageclasses",
    spec_field: "storageClassName",
    legacy_annotation: "volume.beta.kubernetes.io/storage-class",
    default_annotations: &[
        "storageclass.kubernetes.io/is-default-class",
        "storageclass.beta.kubernetes.io/is-default-class",
    ],
};

pub const INGRESS_CLASS: ClassKind = ClassKind {
    api_version: "networking.k8s.io/v1",
    plural: "ingressclasses",
    spec_field: "ingressClassName",
    legacy_annotation: "kubernetes.io/ingress.class",
    default_annotations: &["ingressclass.kubernetes.io/is-default-class"],
};

impl ClassKind {
    /// If several classes are defaults, the newest is used, and among equally new ones the first by name.
    pub async fn fill_default(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result {
        let names_a_class = !object["spec"][self.spec_field].is_null()
            || !object["metadata"]["annotations"][self.legacy_annotation].is_null();
        if names_a_class {
            return Ok(());
        }
        let resource = lookup::resource(attempt.catalog(), self.api_version, self.plural)?;
        let classes = lookup::list_fresh(&resource, "").await?;
        let default = classes
            .iter()
            .map(|class| &class.shared()["metadata"])
            .filter(|metadata| self.default_annotations.iter().any(|key| metadata["annotations"][key] == "true"))
            .min_by_key(|metadata| Reverse(metadata["creationTimestamp"].text()));
        if let Some(metadata) = default {
            object["spec"].set(self.spec_field, metadata["name"].clone());
        }
        Ok(())
    }
}
