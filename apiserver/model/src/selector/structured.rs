//! Label selectors in the form that objects hold them: `matchLabels` and `matchExpressions`.

use serde_json::Value;

use crate::ValueExt;

/// Whether `selector` takes an object with these labels. An empty selector takes all, and an absent one none.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let label = &labels[expression["key"].text()];
        match expression["operator"].text() {
            "In" => expression["values"].items().contains(label),
            "NotIn" => !expression["values"].items().contains(label),
            "Exists" => !label.is_null(),
            "DoesNotExist" => label.is_null(),
            _ => false,
        }
    };
    selector.is_object()
        && selector["matchLabels"].entries().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(holds)
}

/// The selector as a query has it, such as `app=web,tier in (a,b)`.
pub fn selector_text(selector: &Value) -> String {
    let labels = selector["matchLabels"]
        .entries()
        .map(|(key, value)| (key.as_str(), format!("{key}={}", value.text())));
    let expressions = selector["matchExpressions"].items().iter().map(|expression| {
        let key = expression["key"].text();
        let mut values: Vec<_> = expression["values"].items().iter().map(ValueExt::text).collect();
        values.sort_unstable();
        let text = match expression["operator"].text() {
            "In" => format!("{key} in ({})", values.join(",")),
            "NotIn" => format!("{key} notin ({})", values.join(",")),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        };
        (key, text)
    });
    let mut terms: Vec<_> = labels.chain(expressions).collect();
    terms.sort_by_key(|term| term.0);
    terms.into_iter().map(|term| term.1).collect::<Vec<_>>().join(",")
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
