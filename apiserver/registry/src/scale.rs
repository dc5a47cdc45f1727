//! The `scale` subresource: a small view of an object, through which its number of replicas is read and written.
//!
//! It works alike for every kind that has it. The kind's `Strategy` says where the numbers are.

use std::sync::{Arc, LazyLock};

use keelson_kinds::common::value_at;
use keelson_kinds::{Kind, body_kind, metadata};
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_model::{ValueExt, apply, table};
use serde_json::{Value, json};

pub(crate) const SUBRESOURCE: &str = "scale";

/// The kind of the view, `Scale` of `autoscaling/v1`.
pub static KIND: LazyLock<Arc<Kind>> = LazyLock::new(|| {
    let row = table::resources().iter().find(|row| row.kind == "Scale");
    row.and_then(body_kind).expect("the generator includes Scale")
});

/// The Scale that shows `object`, which is of `kind`.
pub fn view(kind: &Kind, object: &Value) -> Result<Value> {
    let found = kind.strategy.scale(object)?;
    let mut scale = json!({
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "metadata": {},
        "spec": {},
        "status": {"replicas": found.status_replicas},
    });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale["metadata"].set(field, object["metadata"][field].clone());
    }
    if found.spec_replicas != 0 {
        scale["spec"].set("replicas", found.spec_replicas);
    }
    if !found.selector.is_empty() {
        scale["status"].set("selector", found.selector);
    }
    Ok(scale)
}

/// The Scale that a write starts from, with the owners of the object's replicas as its managed fields.
pub(crate) fn before_write(kind: &Kind, object: &Value) -> Result<Value> {
    let path = kind.strategy.replicas_path();
    // A custom object may have no such field yet. That fails a read of its Scale, but must not fail a write.
    let mut scale = if value_at(object, path).is_null() {
        view(kind, &with_replicas(object, path, 0)?)?
    } else {
        view(kind, object)?
    };
    scale["metadata"].set("managedFields", apply::to_scale(object, path));
    Ok(scale)
}

/// Validates a Scale that was written, and gives what `old` becomes by it.
pub(crate) fn after_write(kind: &Kind, old: &Value, scale: &Value) -> Result<Value> {
    let replicas = scale["spec"]["replicas"].number();
    let mut errors = FieldErrors::default();
    // A custom kind checks the number later, at the path where its definition keeps it.
    if kind.built_in_schema().is_some() {
        metadata::validate(&scale["metadata"], |name, field| kind.strategy.name_rule().check(name, field), &mut errors);
        if replicas < 0 {
            errors.invalid("spec.replicas", replicas, "must be greater than or equal to 0");
        }
    }
    errors.finish(KIND.by_kind(scale["metadata"]["name"].text()))?;

    let path = kind.strategy.replicas_path();
    let mut object = with_replicas(old, path, replicas)?;
    apply::from_scale(&mut object, scale, path);
    Ok(object)
}

/// A copy of `object` with `replicas` at the dotted `path`. Missing objects on the way are added.
fn with_replicas(object: &Value, path: &str, replicas: i64) -> Result<Value> {
    let mut object = object.clone();
    let mut value = &mut object;
    for field in path.split('.') {
        if !value.is_object() && !value.is_null() {
            return Err(Status::internal(format!("{path} cannot be set: it is not inside objects")));
        }
        value = &mut value[field];
    }
    *value = replicas.into();
    Ok(object)
}
