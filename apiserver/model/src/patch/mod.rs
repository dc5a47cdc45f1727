//! JSON patch, JSON merge patch and strategic merge patch. Server-side apply is in [`apply`](crate::apply).
//!
//! A patch changes an untyped value in place. Nothing here checks that the result fits its kind, so the caller coerces
//! and validates it like any object from a client.

mod chunked;
mod json_patch;
mod merge_list;
mod strategic;
#[cfg(test)]
mod tests;
mod tree;

use http::StatusCode;
use serde_json::{Map, Value};

use crate::DecodeError;
use crate::schema::Struct;
use crate::status::Status;

/// The most operations in one JSON patch.
const MAX_OPERATIONS: usize = 10_000;

/// The format of a patch, which the request's content type gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    /// `application/json-patch+json`: a list of operations (RFC 6902).
    Json,
    /// `application/merge-patch+json`: a partial object (RFC 7386).
    Merge,
    /// `application/strategic-merge-patch+json`: a partial object whose lists may merge.
    Strategic,
}

/// Why a patch cannot be applied.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The patch breaks the rules of its format.
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    /// A JSON patch has this many operations, which is too many.
    #[error("Request entity too large: The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {0}")]
    TooLong(usize),
    /// An operation of a JSON patch does not fit this object. The text says why.
    #[error("{0}")]
    Failed(String),
    /// A `test` operation found another value at this path.
    #[error("testing value {0} failed: test failed")]
    TestFailed(String),
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Malformed(_) => Self::bad_request(error),
            Error::TooLong(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            // Clients compare this message as a whole, so it cannot name the operation.
            Error::Failed(_) | Error::TestFailed(_) => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "the server rejected our request due to an error in our request",
            ),
        }
    }
}

/// Applies `patch` to `object`. After an error, `object` is in an unspecified state and must be discarded.
///
/// Only a strategic merge patch uses `schema`. Without a schema, it replaces every list.
pub fn apply(patch_type: PatchType, object: &mut Value, patch: &Value, schema: Option<&Struct>) -> Result<(), Error> {
    match (patch_type, patch) {
        (PatchType::Json, Value::Array(operations)) if operations.len() > MAX_OPERATIONS => {
            Err(Error::TooLong(operations.len()))
        }
        (PatchType::Json, Value::Array(operations)) if operations.iter().all(Value::is_object) => {
            json_patch::apply(object, operations)
        }
        (PatchType::Json, _) => Err(DecodeError("a JSON patch must be a list of operations".to_owned()).into()),
        (PatchType::Merge, Value::Object(_)) => {
            apply_merge_patch(object, patch);
            Ok(())
        }
        (PatchType::Strategic, Value::Object(patch)) => {
            strategic::apply(object, patch, schema).map_err(|error| DecodeError::from_display(error).into())
        }
        // Upstream has this message for both kinds of merge patch.
        (PatchType::Merge | PatchType::Strategic, _) => Err(DecodeError("Invalid JSON Patch".to_owned()).into()),
    }
}

/// Follows RFC 7386, except that the objects in a new list lose their null fields too, as they do in Kubernetes.
fn apply_merge_patch(target: &mut Value, patch: &Value) {
    match patch {
        Value::Object(changes) => {
            let mut fields = match target.take() {
                Value::Object(fields) => fields,
                _ => Map::new(),
            };
            for (key, change) in changes {
                if change.is_null() {
                    fields.remove(key);
                } else {
                    apply_merge_patch(fields.entry(key).or_insert(Value::Null), change);
                }
            }
            *target = fields.into();
        }
        Value::Array(patch_items) if !target.is_object() => {
            // Merging each item into a null copies it without its null fields.
            let mut items = vec![Value::Null; patch_items.len()];
            for (item, patch_item) in items.iter_mut().zip(patch_items) {
                apply_merge_patch(item, patch_item);
            }
            *target = items.into();
        }
        _ => *target = patch.clone(),
    }
}
