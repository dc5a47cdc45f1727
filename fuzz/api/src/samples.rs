//! Valid objects of every kind, and the reading of an input.

use keelson_model::{ValueExt, text};
use serde_json::Value;

use crate::write::Served;

const FILES: [&str; 4] = [
    include_str!("../../../tests/processes/api/differential/seeds/workloads.yaml"),
    include_str!("../../../tests/processes/api/differential/seeds/network.yaml"),
    include_str!("../../../tests/processes/api/differential/seeds/cluster.yaml"),
    include_str!("../../../tests/processes/api/differential/seeds/extensions.yaml"),
];

/// A few samples are valid only after the server's admission or allocators, and are left out.
pub fn all() -> Vec<Value> {
    let samples = FILES.into_iter().flat_map(|file| read(file.replace("UNIQUE", "sample").as_bytes()));
    let is_valid = |sample: &Value| Served::of(sample).and_then(|kind| kind.write(sample.clone(), None, "")).is_some();
    let (valid, refused): (Vec<_>, Vec<_>) = samples.partition(is_valid);
    let refused: Vec<_> = refused.iter().map(|sample| sample["kind"].text()).collect();
    eprintln!("{} samples, and without {refused:?}", valid.len());
    assert!(refused.len() * 5 < valid.len());
    valid
}

/// The items of a list in JSON or YAML. Anything else has none.
pub fn read(input: &[u8]) -> Vec<Value> {
    match text::from_json(input).or_else(|_| text::from_yaml(input)) {
        Ok(document) => document.value.items().to_vec(),
        Err(_) => Vec::new(),
    }
}

pub fn input(items: &[&Value]) -> Vec<u8> {
    serde_json::to_vec(items).unwrap()
}
