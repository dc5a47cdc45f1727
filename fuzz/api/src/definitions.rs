//! The input is `[DEFINITION, OBJECT, UPDATE]`. The CustomResourceDefinition is created, and then the object and its
//! update are written to each version that it defines.

use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::crd::{custom, definition};
use crate::write::Resource;
use crate::{apply, samples};

/// The inputs that a campaign starts from.
pub fn seeds() -> Vec<Vec<u8>> {
    let widget = json!({
        "apiVersion": "sample.example/v1", "kind": "Widget", "metadata": {"name": "a"}, "status": {"size": 1},
        "spec": {
            "size": 2, "colour": "red", "port": "http", "tags": {"a": "b"}, "parts": [{"name": "a"}, {"name": "b"}],
            "inner": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": [1.5, null]}},
        },
    });
    let mut definitions = samples::all();
    definitions.retain(|sample| sample["kind"] == "CustomResourceDefinition");
    let mut seeds: Vec<_> = definitions
        .iter()
        .map(|definition| samples::encode_input(&[definition, &widget, &widget]))
        .collect();

    // Each of the other seeds has a definition with one property, and an object with a value for that property.
    let rule = |rule| json!([{"rule": rule, "messageExpression": "'wrong'", "reason": "FieldValueForbidden"}]);
    let formats = ["date-time", "duration", "byte", "ipv6", "cidr", "uuid4", "hostname", "isbn", "rgbcolor", "email"];
    let with_formats = formats.map(|format| (json!({"type": "string", "format": format}), json!("1h")));
    let with_other_keywords = [
        (
            json!({"type": "number", "multipleOf": 0.5, "maximum": 9, "exclusiveMaximum": true, "nullable": true}),
            json!(1.5),
        ),
        (
            json!({"type": "integer", "oneOf": [{"minimum": 1}, {"not": {"enum": [2]}}], "allOf": [{"maximum": 3}]}),
            json!(2),
        ),
        (
            json!({"type": "array", "x-kubernetes-list-type": "set", "minItems": 1, "items": {"type": "string"}}),
            json!(["a"]),
        ),
        (
            json!({"type": "string", "maxLength": 9, "x-kubernetes-validations": rule("self == oldSelf")}),
            json!("a"),
        ),
        (
            json!({"type": "object", "maxProperties": 2, "default": {}, "additionalProperties": true}),
            json!({"a": 1}),
        ),
    ];
    for (schema, value) in with_formats.into_iter().chain(with_other_keywords) {
        let mut definition = definitions[0].clone();
        let schema = json!({"type": "object", "properties": {"a": schema}});
        let version = &mut definition["spec"]["versions"][0];
        version["schema"]["openAPIV3Schema"] = schema;
        version["additionalPrinterColumns"] =
            json!([{"name": "A", "type": "string", "jsonPath": ".a[?(@.b>='c')]..d[0:1]"}]);
        let object = json!({"apiVersion": "sample.example/v1", "kind": "Thing", "metadata": {"name": "a"}, "a": value});
        seeds.push(samples::encode_input(&[&definition, &object, &object]));
    }
    seeds
}

/// Runs one input, and returns whether it was accepted.
pub fn run(input: &[u8]) -> bool {
    let [given, object, update, ..] = &samples::parse_input(input)[..] else {
        return false;
    };
    let resource = Resource::of(given).filter(|resource| resource.kind.names.plural == definition::PLURAL);
    let Some(mut definition) = resource.and_then(|resource| resource.write(given.clone(), None, "")) else {
        return false;
    };
    definition["status"]["acceptedNames"] = definition["spec"]["names"].clone();
    for version in definition["spec"]["versions"].items() {
        exercise(&Resource::new(custom::kind(&definition, version)), object, update);
    }
    true
}

fn exercise(resource: &Resource, object: &Value, update: &Value) {
    let Some(stored) = resource.write(object.clone(), None, "") else {
        return;
    };
    resource.write(update.clone(), Some(&stored), "");
    if resource.kind.subresource("status").is_some() {
        resource.write(update.clone(), Some(&stored), "status");
    }
    apply::exercise(resource, object, update);
}
