//! Reads a definition as kube-apiserver stores it, which is in `apiextensions.k8s.io/v1beta1`.

use keelson_model::ValueExt;
use serde_json::{Value, json};

/// The fields that `v1beta1` may give once for all versions, each with its name within a version.
const SHARED_FIELDS: [(&str, &str); 4] = [
    ("validation", "schema"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];

/// Applies the defaults of `v1beta1`, and moves each field to its place in `v1`.
pub fn to_v1(mut definition: Value) -> Value {
    let Some(spec) = definition.get_mut("spec").filter(|spec| spec.is_object()) else {
        return definition;
    };
    let only_version = spec.take_field("version");
    spec.set_default("versions", json!([{"name": only_version, "served": true, "storage": true}]));
    spec.set_default("scope", "Namespaced");
    spec.set_default("preserveUnknownFields", true);
    convert_versions(spec);
    if let Some(conversion) = spec.get_mut("conversion").filter(|conversion| conversion["strategy"] == "Webhook") {
        conversion.set_default("conversionReviewVersions", ["v1beta1"]);
        let client_config = conversion.take_field("webhookClientConfig");
        let review_versions = conversion.take_field("conversionReviewVersions");
        conversion.set("webhook", json!({"clientConfig": client_config, "conversionReviewVersions": review_versions}));
    }
    definition
}

fn convert_versions(spec: &mut Value) {
    let shared = SHARED_FIELDS.map(|(name_in_spec, name_in_version)| (name_in_version, spec.take_field(name_in_spec)));
    for version in spec["versions"].items_mut().iter_mut().filter(|version| version.is_object()) {
        for (name, value) in &shared {
            version.set_default(name, value.clone());
        }
        let Some(columns) = version.get_mut("additionalPrinterColumns") else { continue };
        for column in columns.items_mut() {
            let path = column.take_field("JSONPath");
            column.set("jsonPath", path);
        }
    }
}
