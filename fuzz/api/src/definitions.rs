//! `[DEFINITION, OBJECT, UPDATE]`: a CustomResourceDefinition, and then writes to each version that it defines.

use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::crd::{custom, definition};
use crate::write::Served;
use crate::{apply, samples};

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
    let mut seeds: Vec<_> = definitions.iter().map(|each| samples::input(&[each, &widget, &widget])).collect();

    let rule = |rule| json!([{"rule": rule, "messageExpression": "'wrong'", "reason": "FieldValueForbidden"}]);
    let formats = ["date-time", "duration", "byte", "ipv6", "cidr", "uuid4", "hostname", "isbn", "rgbcolor", "email"];
    let formatted = formats.map(|format| (json!({"type": "string", "format": format}), json!("1h")));
    let others = [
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
    for (schema, value) in formatted.into_iter().chain(others) {
        let mut definition = definitions[0].clone();
        let schema = json!({"type": "object", "properties": {"a": schema}});
        let version = &mut definition["spec"]["versions"][0];
        version["schema"]["openAPIV3Schema"] = schema;
        version["additionalPrinterColumns"] =
            json!([{"name": "A", "type": "string", "jsonPath": ".a[?(@.b>='c')]..d[0:1]"}]);
        let object = json!({"apiVersion": "sample.example/v1", "kind": "Thing", "metadata": {"name": "a"}, "a": value});
        seeds.push(samples::input(&[&definition, &object, &object]));
    }
    seeds
}

pub fn run(input: &[u8]) -> bool {
    let [given, object, update, ..] = &samples::read(input)[..] else {
        return false;
    };
    let served = Served::of(given).filter(|served| served.kind.names.plural == definition::PLURAL);
    let Some(mut definition) = served.and_then(|served| served.write(given.clone(), None, "")) else {
        return false;
    };
    definition["status"]["acceptedNames"] = definition["spec"]["names"].clone();
    for version in definition["spec"]["versions"].items() {
        exercise(&Served::new(custom::kind(&definition, version)), object, update);
    }
    true
}

fn exercise(served: &Served, object: &Value, update: &Value) {
    let Some(stored) = served.write(object.clone(), None, "") else {
        return;
    };
    served.write(update.clone(), Some(&stored), "");
    if served.kind.subresource("status").is_some() {
        served.write(update.clone(), Some(&stored), "status");
    }
    apply::exercise(served, object, update);
}
