//! etcd's configuration file, as flags.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Error, flags};

/// Gives the flags that the file sets, and the keys that mean nothing here. etcd ignores those too.
pub(crate) fn read(path: &str) -> Result<(BTreeMap<&'static str, String>, Vec<String>), Error> {
    let bad = |cause: &dyn std::fmt::Display| Error(format!("--config-file {path}: {cause}"));
    let text = std::fs::read_to_string(path).map_err(|error| bad(&error))?;
    // Otherwise a member named `no` or `y` would be a boolean. Switches take those words as text.
    let options = serde_saphyr::options! { strict_booleans: true };
    let top: Option<BTreeMap<String, Value>> =
        serde_saphyr::from_str_with_options(&text, options).map_err(|error| bad(&error))?;
    let mut given = BTreeMap::new();
    let mut unknown = Vec::new();
    for (key, value) in top.into_iter().flatten().flat_map(flatten) {
        let wanted = key.strip_prefix(flags::EXPERIMENTAL).unwrap_or(&key);
        match (flags::all().find(|flag| flag.0 == wanted), text_of(&value)) {
            (_, Some(text)) if text.is_empty() => {}
            (None, _) => unknown.push(key),
            (Some(_), None) => return Err(bad(&format_args!("{key} must be a plain value or a list of them"))),
            // The file gives durations in nanoseconds, where flags need a unit.
            (Some((name, ..)), Some(text)) if value.is_number() && DURATIONS.contains(&name) => {
                given.insert(name, format!("{text}ns"));
            }
            (Some((name, ..)), Some(text)) => drop(given.insert(name, text)),
        }
    }
    Ok((given, unknown))
}

const DURATIONS: [&str; 3] = ["watch-progress-notify-interval", "corrupt-check-time", "compact-hash-check-time"];

/// Spreads the two sections about TLS into the flags that their keys stand for.
fn flatten((key, value): (String, Value)) -> Vec<(String, Value)> {
    let prefix = match key.as_str() {
        "client-transport-security" => "",
        "peer-transport-security" => "peer-",
        _ => return vec![(key, value)],
    };
    let Value::Object(section) = value else { return vec![(key, value)] };
    let flag = |inner: &str| match (prefix, inner) {
        ("", "allowed-hostname") => "client-cert-allowed-hostname".into(),
        (_, "allowed-cn" | "allowed-hostname") => format!("{prefix}cert-{inner}"),
        _ => format!("{prefix}{inner}"),
    };
    section.into_iter().map(|(inner, value)| (flag(&inner), value)).collect()
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(items) => Some(items.iter().map(text_of).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Object(_) => None,
    }
}
