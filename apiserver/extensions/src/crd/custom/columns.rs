//! The columns that `kubectl get` shows for a custom kind, from its version's `additionalPrinterColumns`.

use keelson_kinds::columns::{Column, time_since};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use super::json_path::JsonPath;

/// The name always comes first. The age follows only if the version defines no column.
pub fn columns(definitions: &[Value]) -> Vec<Column> {
    if definitions.is_empty() {
        return vec![Column::name(), Column::age().of_type("date")];
    }
    // As in kube-apiserver, a column whose path does not parse is left out with all the columns after it.
    [Column::name()].into_iter().chain(definitions.iter().map_while(column)).collect()
}

fn column(definition: &Value) -> Option<Column> {
    let owned = |key: &str| definition[key].text().to_owned();
    let path = JsonPath::parse(definition["jsonPath"].text())?;
    let value_type = owned("type");
    let description = definition["description"]
        .as_str()
        .map_or_else(|| format!("The value at {}.", owned("jsonPath")), str::to_owned);
    let cell = move |object: &Value| path.first(object).map_or(Value::Null, |value| to_cell(&value_type, value));
    Some(Column {
        value_type: owned("type").into(),
        format: owned("format").into(),
        priority: definition["priority"].number(),
        ..Column::new(owned("name"), description, cell)
    })
}

/// Converts a value to the column's type. A value of another type gives an empty cell, except in a column of strings.
fn to_cell(value_type: &str, value: &Value) -> Value {
    match (value_type, value) {
        ("string", Value::Null) => "<no value>".into(),
        ("string", Value::String(_)) | ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => value.clone(),
        ("string", other) => other.to_string().into(),
        ("integer", Value::Number(number)) => number.as_i64().or(number.as_f64().map(|double| double as i64)).into(),
        ("date", Value::String(text)) if text.is_empty() || Time::parse(text).is_some() => time_since(value).into(),
        ("date", Value::String(_)) => "<invalid>".into(),
        _ => Value::Null,
    }
}
