//! Reads a definition as kube-apiserver stores it, which is in `apiextensions.k8s.io/v1beta1`.

use keelson_model::ValueExt;
use serde_json::{Value, json};

/// What `v1beta1` says once for all versions, with its name in each version.
const SHARED: [(&str, &str); 4] = [
    ("validation", "schema"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];

pub fn from_v1beta1(mut definition: Value) -> Value {
    let Some(spec) = definition.get_mut("spec").filter(|spec| spec.is_object()) else {
        return definition;
    };
    let only = spec.take_field("version");
    spec.set_default("versions", json!([{"name": only, "served": true, "storage": true}]));
    spec.set_default("scope", "Namespaced");
    spec.set_default("preserveUnknownFields", true);
    let shared = SHARED.map(|(shared, own)| (own, spec.take_field(shared)));
    for version in spec["versions"].items_mut().iter_mut().filter(|version| version.is_object()) {
        shared.iter().for_each(|(own, value)| version.set_default(own, value.clone()));
        let columns = version.get_mut("additionalPrinterColumns").into_iter().flat_map(Value::items_mut);
        for column in columns {
            let path = column.take_field("JSONPath");
            column.set("jsonPath", path);
        }
    }
    if let Some(conversion) = spec.get_mut("conversion").filter(|conversion| conversion["strategy"] == "Webhook") {
        conversion.set_default("conversionReviewVersions", ["v1beta1"]);
        let [client, versions] =
            ["webhookClientConfig", "conversionReviewVersions"].map(|key| conversion.take_field(key));
        conversion.set("webhook", json!({"clientConfig": client, "conversionReviewVersions": versions}));
    }
    definition
}
