//! The input is a protobuf envelope. Whatever can be decoded must be JSON, and once it has been coerced and stored, it
//! must stay the same through further round trips.

use keelson_model::protobuf::{Envelope, encode, to_json};
use keelson_model::{StrictErrors, ValueExt, coerce, table, text};

use crate::samples;
use crate::write::Resource;

/// The inputs that a campaign starts from.
pub fn seeds() -> Vec<Vec<u8>> {
    let to_envelope = |object: serde_json::Value| {
        let api_version = object["apiVersion"].text();
        let kind = object["kind"].text();
        let decoded = Resource::of(&object).unwrap().decode(object.clone()).unwrap();
        Envelope { api_version, kind, message: &encode(&decoded, table::kind(api_version, kind).unwrap()) }.encode()
    };
    samples::all().into_iter().map(to_envelope).collect()
}

/// Runs one input, and returns whether it was accepted.
pub fn run(input: &[u8]) -> bool {
    let Ok(Envelope { api_version, kind, message }) = Envelope::decode(input) else {
        return false;
    };
    let Some(schema) = table::kind(api_version, kind) else {
        return false;
    };
    let Ok(json) = to_json(message, schema, None) else { return false };
    let mut object = text::from_json(&json).expect("the decoder writes JSON").value;
    if coerce(&mut object, schema, &mut StrictErrors::default()).is_err() {
        return false;
    }
    let first = to_json(&encode(&object, schema), schema, None).expect("a coerced object can be read back");
    let mut object = text::from_json(&first).unwrap().value;
    coerce(&mut object, schema, &mut StrictErrors::default()).expect("a stored object can be coerced");
    let second = to_json(&encode(&object, schema), schema, None).unwrap();
    assert_eq!(String::from_utf8(first).unwrap(), String::from_utf8(second).unwrap());
    true
}
