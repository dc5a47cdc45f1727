//! Takes an object through a strategy's steps, as a write does.

use keelson_model::status::{FieldErrors, Result};
use keelson_model::user::User;
use keelson_model::{StrictErrors, ValueExt, coerce};
use serde_json::Value;

use crate::{Change, Kind, metadata};

/// By a name such as `apps/v1/deployments`.
pub fn kind(resource: &str) -> Kind {
    let wanted = resource.rsplit_once('/').unwrap();
    crate::stored().find(|kind| (&*kind.names.api_version, &*kind.names.plural) == wanted).unwrap()
}

/// The object as it would be stored. One with no name is named `a`.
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

/// The fields that validation objects to.
pub fn objections(resource: &str, object: Value, old: Option<&Value>) -> Vec<String> {
    let details = write(resource, "", object, old).err().map(|status| status.details).unwrap_or_default();
    details["causes"].items().iter().map(|cause| cause["field"].text().to_owned()).collect()
}
