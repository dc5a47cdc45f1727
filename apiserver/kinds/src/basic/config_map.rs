//! ConfigMaps, and the rules for data that Secrets share with them.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::columns::Column;
use crate::rules::ROOT_PATH;
use crate::{Change, Strategy, metadata};

/// The limit on the total size of a ConfigMap's or a Secret's values, before base64.
pub(super) const MAX_DATA_BYTES: usize = 1 << 20;

pub(super) fn data_column() -> Column {
    Column::new("Data", "How many keys it holds.", |object| {
        object["data"].entries().count() + object["binaryData"].entries().count()
    })
}

pub struct ConfigMap;

impl Strategy for ConfigMap {
    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        validate_immutable(object, old, errors);
        let bytes = validate_data(object, "data", str::len, errors)
            + validate_data(object, "binaryData", decoded_length, errors);
        if bytes > MAX_DATA_BYTES {
            errors.too_long(ROOT_PATH, MAX_DATA_BYTES);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::name(), data_column(), Column::age()]
    }
}

/// Validates the keys of the map `field`. Returns the total size of its values, each measured by `size`.
pub(super) fn validate_data(object: &Value, field: &str, size: fn(&str) -> usize, errors: &mut FieldErrors) -> usize {
    let mut total_bytes = 0;
    for (key, value) in object[field].entries() {
        errors.check(format_args!("{field}[{key}]"), key, names::data_key);
        if field == "data" && object["binaryData"].get(key).is_some() {
            errors.invalid(format_args!("data[{key}]"), key.as_str(), "duplicate of key present in binaryData");
        }
        total_bytes += size(value.text());
    }
    total_bytes
}

/// How many bytes a base64 text stands for.
pub(super) fn decoded_length(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

/// Once `immutable` is set, neither it nor the data may change.
pub(super) fn validate_immutable(object: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let Some(old) = old.filter(|old| old["immutable"] == true) else {
        return;
    };
    for field in ["immutable", "data", "binaryData"] {
        if object[field] != old[field] {
            errors.forbidden(field, "field is immutable when `immutable` is set");
        }
    }
}
