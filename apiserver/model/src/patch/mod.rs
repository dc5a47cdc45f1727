//! JSON patch, merge patch and strategic merge patch.

mod operations;
mod strategic;

use serde_json::Value;

use crate::schema::Struct;
use crate::{Fields, Malformed};

pub const MAX_OPERATIONS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Json,
    Merge,
    Strategic,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It could not be applied to any object.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a JSON patch may have {MAX_OPERATIONS} operations, and this has {0}")]
    TooLong(usize),
    /// An operation does not fit this object.
    #[error("{0}")]
    Failed(String),
}

/// Changes `object`, which is of no use after an error. The result has yet to be conformed.
pub fn apply(kind: Kind, object: &mut Value, patch: &Value, schema: Option<&Struct>) -> Result<(), Error> {
    match (kind, patch) {
        (Kind::Json, Value::Array(steps)) if steps.len() > MAX_OPERATIONS => return Err(Error::TooLong(steps.len())),
        (Kind::Json, Value::Array(steps)) if steps.iter().all(Value::is_object) => {
            operations::apply(object, patch.items())?
        }
        (Kind::Json, _) => return Err(Malformed("a JSON patch must be a list of operations".to_owned()).into()),
        (Kind::Merge, Value::Object(_)) => json_patch::merge(object, patch),
        (Kind::Strategic, Value::Object(patch)) => strategic::merge(object, patch, schema)?,
        _ => return Err(Malformed("a merge patch must be an object".to_owned()).into()),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
