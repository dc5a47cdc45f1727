//! The `scale` subresource: a small view of an object, through which its number of replicas is read and written.

use std::sync::{Arc, LazyLock};

use keelson_kinds::{Kind, body_kind, metadata};
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_model::{ValueExt, table};
use serde_json::{Value, json};

pub static KIND: LazyLock<Arc<Kind>> = LazyLock::new(|| {
    let names = table::resources().iter().find(|names| names.kind == "Scale");
    names.and_then(body_kind).expect("the generator includes Scale")
});

pub fn view(kind: &Kind, object: &Value) -> Result<Value> {
    let found = kind.strategy.scale(object).map_err(Status::internal)?;
    let mut scale = json!({
        "kind": "Scale", "apiVersion": "autoscaling/v1", "metadata": {}, "spec": {}, "status": {"replicas": found.status_replicas},
    });
    for key in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale["metadata"].set(key, object["metadata"][key].clone());
    }
    scale["spec"].set("replicas", Some(found.spec_replicas).filter(|wanted| *wanted != 0));
    scale["status"].set("selector", Some(found.selector).filter(|selector| !selector.is_empty()));
    Ok(scale)
}

/// The view that a write starts from, with the owners of `replicas`. A custom object may have no such field yet.
pub(crate) fn before(kind: &Kind, object: &Value) -> Result<Value> {
    let path = kind.strategy.replicas_path();
    let mut scale = if keelson_kinds::common::value_at(object, path).is_null() {
        view(kind, &with_replicas(object, path, 0)?)?
    } else {
        view(kind, object)?
    };
    scale["metadata"].set("managedFields", keelson_model::apply::to_scale(object, path));
    Ok(scale)
}

/// The object after a write to its view.
pub(crate) fn after(kind: &Kind, old: &Value, scale: &Value) -> Result<Value> {
    let replicas = scale["spec"]["replicas"].number();
    let mut errors = FieldErrors::default();
    // A custom kind checks the number where its definition keeps it.
    if kind.built_in_schema().is_some() {
        metadata::validate(&scale["metadata"], |name, field| kind.strategy.name_rule().check(name, field), &mut errors);
        if replicas < 0 {
            errors.invalid("spec.replicas", replicas, "must be greater than or equal to 0");
        }
    }
    errors.finish(KIND.by_kind(scale["metadata"]["name"].text()))?;
    let path = kind.strategy.replicas_path();
    let mut object = with_replicas(old, path, replicas)?;
    keelson_model::apply::from_scale(&mut object, scale, path);
    Ok(object)
}

fn with_replicas(object: &Value, path: &str, replicas: i64) -> Result<Value> {
    let mut object = object.clone();
    let place = path
        .split('.')
        .try_fold(&mut object, |place, key| (place.is_object() || place.is_null()).then(|| &mut place[key]));
    *place.ok_or_else(|| Status::internal(format!("{path} cannot be set: it is not inside objects")))? =
        replicas.into();
    Ok(object)
}
