//! Moving between kubectl's two kinds of apply. The client-side one keeps its last document in an annotation.

use crate::ValueExt;
use serde_json::Value;

use crate::apply::configuration;
use crate::apply::difference::{Difference, Reading};
use crate::apply::set::{self, Set};
use crate::apply::shape::Node;

pub const MANAGER: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The limit on all the annotations of an object together, in bytes.
const MAX_ANNOTATIONS: usize = 256 * 1024;

/// The fields that still are as the last client-side apply left them, which kubectl takes over without a conflict.
pub fn unchanged_fields(root: &Node, live: &Value) -> Set {
    let last: Value = live["metadata"]["annotations"][ANNOTATION].text().parse().unwrap_or_default();
    if last["apiVersion"] != live["apiVersion"] || configuration::check(root, &last).is_err() {
        return Set::new();
    }
    let mut fields = configuration::claims(root, &last);
    let since = Difference::between(root, &last, live, Reading::Literally);
    set::subtract(&mut fields, &since.written);
    set::subtract(&mut fields, &since.removed);
    fields
}

/// Keeps the annotation current where there is one, so that a later client-side apply starts from the truth.
pub fn refresh(object: &mut Value, configuration: &Value) {
    let annotations = object.pointer_mut("/metadata/annotations");
    let Some(annotations) = annotations.filter(|annotations| !annotations[ANNOTATION].text().is_empty()) else {
        return;
    };
    let mut document = configuration.clone();
    if let Some(annotations) = document.pointer_mut("/metadata/annotations") {
        annotations.take_field(ANNOTATION);
    }
    annotations.set(ANNOTATION, set::go_json(&document) + "\n");
    if annotations.entries().map(|(key, value)| key.len() + value.text().len()).sum::<usize>() > MAX_ANNOTATIONS {
        annotations.take_field(ANNOTATION);
    }
}
