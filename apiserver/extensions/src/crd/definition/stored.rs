//! Reads a definition as kube-apiserver stores it, which is in `apiextensions.k8s.io/v1beta1`.

use keelson_model::Fields;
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
    spec.or_set("versions", json!([{"name": only, "served": true, "storage": true}]));
    spec.or_set("scope", "Namespaced");
    spec.or_set("preserveUnknownFields", true);
    let shared = SHARED.map(|(shared, own)| (own, spec.take_field(shared)));
    for version in spec["versions"].items_mut().iter_mut().filter(|version| version.is_object()) {
        shared.iter().for_each(|(own, value)| version.or_set(own, value.clone()));
        let columns = version.get_mut("additionalPrinterColumns").into_iter().flat_map(Value::items_mut);
        for column in columns {
            let path = column.take_field("JSONPath");
            column.set("jsonPath", path);
        }
    }
    if let Some(conversion) = spec.get_mut("conversion").filter(|conversion| conversion["strategy"] == "Webhook") {
        conversion.or_set("conversionReviewVersions", ["v1beta1"]);
        let [client, versions] =
            ["webhookClientConfig", "conversionReviewVersions"].map(|key| conversion.take_field(key));
        conversion.set("webhook", json!({"clientConfig": client, "conversionReviewVersions": versions}));
    }
    definition
}
