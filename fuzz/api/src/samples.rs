//! Valid objects of every kind for the seeds, and the format of an input that holds objects.

use keelson_model::{ValueExt, text};
use serde_json::Value;

use crate::write::Resource;

const FILES: [&str; 4] = [
    include_str!("../../../tests/processes/api/differential/seeds/workloads.yaml"),
    include_str!("../../../tests/processes/api/differential/seeds/network.yaml"),
    include_str!("../../../tests/processes/api/differential/seeds/cluster.yaml"),
    include_str!("../../../tests/processes/api/differential/seeds/extensions.yaml"),
];

/// The samples of the differential tests. A few are valid only after the server's admission or allocators have run, and
/// are left out.
pub fn all() -> Vec<Value> {
    let samples = FILES.into_iter().flat_map(|file| parse_input(file.replace("UNIQUE", "sample").as_bytes()));
    let is_valid =
        |sample: &Value| Resource::of(sample).and_then(|resource| resource.write(sample.clone(), None, "")).is_some();
    let (valid, invalid): (Vec<_>, Vec<_>) = samples.partition(is_valid);
    let invalid: Vec<_> = invalid.iter().map(|sample| sample["kind"].text()).collect();
    eprintln!("{} samples, and without {invalid:?}", valid.len());
    assert!(invalid.len() * 5 < valid.len(), "too many samples are refused");
    valid
}

/// The items of a list in JSON or YAML. Any other input has no items.
pub fn parse_input(input: &[u8]) -> Vec<Value> {
    match text::from_json(input).or_else(|_| text::from_yaml(input)) {
        Ok(document) => document.value.items().to_vec(),
        Err(_) => Vec::new(),
    }
}

pub fn encode_input(items: &[&Value]) -> Vec<u8> {
    serde_json::to_vec(items).unwrap()
}
