//! JSON patch, merge patch and strategic merge patch.

mod chunked;
mod operations;
mod strategic;
mod tree;

use http::StatusCode;
use serde_json::Value;

use crate::DecodeError;
use crate::schema::Struct;
use crate::status::Status;

const MAX_OPERATIONS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    Json,
    Merge,
    Strategic,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It could not be applied to any object.
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error("Request entity too large: The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {0}")]
    TooLong(usize),
    /// An operation does not fit this object.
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
            // Clients compare this message whole, so it cannot name the operation.
            Error::Failed(_) | Error::TestFailed(_) => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "the server rejected our request due to an error in our request",
            ),
        }
    }
}

/// Changes `object`, which is of no use after an error. The result has yet to be conformed.
pub fn apply(kind: PatchType, object: &mut Value, patch: &Value, schema: Option<&Struct>) -> Result<(), Error> {
    match (kind, patch) {
        (PatchType::Json, Value::Array(steps)) if steps.len() > MAX_OPERATIONS => {
            return Err(Error::TooLong(steps.len()));
        }
        (PatchType::Json, Value::Array(steps)) if steps.iter().all(Value::is_object) => {
            operations::apply(object, steps)?
        }
        (PatchType::Json, _) => return Err(DecodeError("a JSON patch must be a list of operations".to_owned()).into()),
        (PatchType::Merge, Value::Object(_)) => merge(object, patch),
        (PatchType::Strategic, Value::Object(patch)) => strategic::apply(object, patch, schema)?,
        _ => return Err(DecodeError("Invalid JSON Patch".to_owned()).into()),
    }
    Ok(())
}

/// RFC 7386, except that, as in Kubernetes, the objects in a new list lose their null fields too.
fn merge(target: &mut Value, patch: &Value) {
    match patch {
        Value::Object(changes) => {
            let mut fields = if let Value::Object(fields) = target.take() {
                fields
            } else {
                serde_json::Map::new()
            };
            for (key, change) in changes {
                match change {
                    Value::Null => drop(fields.remove(key)),
                    _ => merge(fields.entry(key).or_insert(Value::Null), change),
                }
            }
            *target = fields.into();
        }
        Value::Array(items) if !target.is_object() => {
            let mut list = vec![Value::Null; items.len()];
            list.iter_mut().zip(items).for_each(|(place, item)| merge(place, item));
            *target = list.into();
        }
        _ => *target = patch.clone(),
    }
}

#[cfg(test)]
mod tests;
