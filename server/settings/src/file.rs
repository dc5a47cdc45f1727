//! Reads etcd's configuration file into the flags that its keys stand for.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Error;
use crate::error::Cause;
use crate::flags::{self, EXPERIMENTAL_PREFIX};
use crate::values::Values;

/// What a configuration file holds.
#[derive(Default)]
pub(crate) struct ConfigFile {
    pub values: Values,
    /// The keys that stand for no flag. etcd ignores those too.
    pub unknown_keys: Vec<String>,
}

impl ConfigFile {
    pub fn read(path: &str) -> Result<Self, Error> {
        let document = read_yaml(path).map_err(|cause| Error::ConfigFile { path: path.into(), cause })?;
        let mut file = Self::default();
        for (key, value) in document.into_iter().flat_map(|(key, value)| flatten_tls_section(key, value)) {
            let text = flag_text(&value);
            if text.as_ref().is_some_and(String::is_empty) {
                continue;
            }
            let Some(flag) = flags::find(key.strip_prefix(EXPERIMENTAL_PREFIX).unwrap_or(&key)) else {
                file.unknown_keys.push(key);
                continue;
            };
            let Some(mut text) = text else {
                return Err(Error::NestedValue { path: path.into(), key });
            };
            // The file gives a duration as a number of nanoseconds, where a flag needs a unit.
            if flag.syntax == flags::DURATION && value.is_number() {
                text += "ns";
            }
            file.values.set(flag, text);
        }
        Ok(file)
    }
}

/// The file's top-level mapping. An empty file has no keys.
fn read_yaml(path: &str) -> Result<BTreeMap<String, Value>, Cause> {
    let text = std::fs::read_to_string(path)?;
    // Without strict booleans, a member named `no` or `y` would be a boolean. Switches read such words from text.
    let options = serde_saphyr::options! { strict_booleans: true };
    let document: Option<_> = serde_saphyr::from_str_with_options(&text, options)?;
    Ok(document.unwrap_or_default())
}

/// Replaces each of the two sections about TLS by its entries, under their flags' names. Other entries stay.
fn flatten_tls_section(key: String, value: Value) -> Vec<(String, Value)> {
    let prefix = match key.as_str() {
        "client-transport-security" => "",
        "peer-transport-security" => "peer-",
        _ => return vec![(key, value)],
    };
    let Value::Object(section) = value else { return vec![(key, value)] };
    let flag_name = |key: &str| match (prefix, key) {
        ("", "allowed-hostname") => "client-cert-allowed-hostname".into(),
        (_, "allowed-cn" | "allowed-hostname") => format!("{prefix}cert-{key}"),
        _ => format!("{prefix}{key}"),
    };
    section.into_iter().map(|(key, value)| (flag_name(&key), value)).collect()
}

/// A value as it would be written after a flag, or `None` if it holds a mapping.
fn flag_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(items) => Some(items.iter().map(flag_text).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Object(_) => None,
    }
}
