//! A version's `additionalPrinterColumns`.

use keelson_kinds::columns::{Column, time_since};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use super::json_path::JsonPath;

pub fn columns(given: &[Value]) -> Vec<Column> {
    if given.is_empty() {
        return vec![Column::name(), Column::age().of_type("date")];
    }
    // As upstream, the columns end before the first whose path cannot be read.
    [Column::name()].into_iter().chain(given.iter().map_while(column)).collect()
}

fn column(given: &Value) -> Option<Column> {
    let owned = |key: &str| given[key].text().to_owned();
    let path = JsonPath::parse(given["jsonPath"].text())?;
    let value_type = owned("type");
    let description = given["description"]
        .as_str()
        .map_or_else(|| format!("The value at {}.", owned("jsonPath")), str::to_owned);
    let cell = move |object: &Value| path.first(object).map_or(Value::Null, |value| cell(&value_type, value));
    Some(Column {
        value_type: owned("type").into(),
        format: owned("format").into(),
        priority: given["priority"].number(),
        ..Column::new(owned("name"), description, cell)
    })
}

fn cell(value_type: &str, value: &Value) -> Value {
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
