//! Label selectors in the form in which objects hold them: a `LabelSelector` with `matchLabels` and `matchExpressions`.

use serde_json::Value;

use crate::ValueExt;

/// Whether `selector` selects an object with these labels. An empty selector selects all, and an absent one none.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    selector.is_object()
        && selector["matchLabels"].entries().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"]
            .items()
            .iter()
            .all(|expression| expression_holds(expression, labels))
}

fn expression_holds(expression: &Value, labels: &Value) -> bool {
    let label = &labels[expression["key"].text()];
    match expression["operator"].text() {
        "In" => expression["values"].items().contains(label),
        "NotIn" => !expression["values"].items().contains(label),
        "Exists" => !label.is_null(),
        "DoesNotExist" => label.is_null(),
        _ => false,
    }
}

/// The selector as a query string has it, such as `app=web,tier in (a,b)`. Keys and values are sorted.
pub fn selector_text(selector: &Value) -> String {
    let mut terms_by_key = Vec::new();
    for (key, value) in selector["matchLabels"].entries() {
        terms_by_key.push((key.as_str(), format!("{key}={}", value.text())));
    }
    for expression in selector["matchExpressions"].items() {
        terms_by_key.push((expression["key"].text(), expression_text(expression)));
    }
    terms_by_key.sort_by_key(|(key, _)| *key);
    let terms: Vec<_> = terms_by_key.into_iter().map(|(_, term)| term).collect();
    terms.join(",")
}

fn expression_text(expression: &Value) -> String {
    let key = expression["key"].text();
    let mut values: Vec<_> = expression["values"].items().iter().map(ValueExt::text).collect();
    values.sort_unstable();
    match expression["operator"].text() {
        "In" => format!("{key} in ({})", values.join(",")),
        "NotIn" => format!("{key} notin ({})", values.join(",")),
        "DoesNotExist" => format!("!{key}"),
        _ => key.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_term_must_hold() {
        let selector = json!({
            "matchLabels": {"b": "1"},
            "matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["y", "x"]}],
        });
        assert_eq!(selector_text(&selector), "a notin (x,y),b=1");
        let labels = [json!({"b": "1"}), json!({"b": "1", "a": "x"}), Value::Null];
        assert_eq!(labels.map(|labels| selects(&selector, &labels)), [true, false, false]);
        assert!(selects(&json!({}), &Value::Null) && !selects(&Value::Null, &Value::Null));
    }
}
