//! Test helpers that take an object through a strategy's steps, as a write does.

use keelson_model::status::{FieldErrors, Result};
use keelson_model::user::User;
use keelson_model::{StrictErrors, ValueExt, coerce};
use serde_json::Value;

use crate::{Change, Kind, metadata};

/// What [`invalid_fields`] returns for a valid object.
pub const NO_FIELDS: [&str; 0] = [];

/// A copy of `object` with the field at a JSON pointer set. The field's parent must exist.
pub fn with(object: &Value, pointer: &str, value: impl Into<Value>) -> Value {
    let mut object = object.clone();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    object.pointer_mut(parent).unwrap().set(key, value);
    object
}

/// Finds a built-in kind by a name such as `apps/v1/deployments`.
pub fn kind(resource: &str) -> Kind {
    let (api_version, plural) = resource.rsplit_once('/').unwrap();
    crate::stored()
        .find(|kind| kind.names.api_version == api_version && kind.names.plural == plural)
        .unwrap()
}

/// Returns the object as it would be stored. An object with no name is named `a`.
pub fn write(resource: &str, subresource: &str, mut object: Value, old: Option<&Value>) -> Result<Value> {
    let kind = kind(resource);
    let mut errors = FieldErrors::default();
    let mut strict_errors = StrictErrors::default();
    let change = Change { old, subresource, user: &User::default() };
    object["metadata"].set_default("name", "a");
    coerce(&mut object, kind.built_in_schema().unwrap(), &mut strict_errors).unwrap();
    assert_eq!(strict_errors.messages, [""; 0]);
    kind.strategy.set_defaults(&mut object);
    kind.strategy.prepare(&mut object, change);
    metadata::validate_object(&object, change, &*kind.strategy, &mut errors);
    errors.finish(kind.by_kind("a")).map(|()| object)
}

/// The field path of each error that validation finds, in order.
pub fn invalid_fields(resource: &str, object: Value, old: Option<&Value>) -> Vec<String> {
    let details = write(resource, "", object, old).err().map(|status| status.details).unwrap_or_default();
    details["causes"].items().iter().map(|error| error["field"].text().to_owned()).collect()
}
