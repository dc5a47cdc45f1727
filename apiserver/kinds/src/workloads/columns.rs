//! The columns that several workloads have.

use keelson_model::ValueExt;
use keelson_model::selector::selector_text;
use serde_json::Value;

use crate::columns::Column;
use crate::common::value_at;

pub fn count(name: &'static str, description: &'static str, path: &'static str) -> Column {
    Column::new(name, description, move |object| value_at(object, path).number()).of_type("integer")
}

/// Such as `2/3`.
pub fn ready() -> Column {
    Column::new("Ready", "The pods that are ready, of those wanted.", |object| {
        format!("{}/{}", object["status"]["readyReplicas"].number(), object["spec"]["replicas"].number())
    })
}

/// The names and the images of the containers in the template at a dotted path.
pub fn containers(template: &'static str) -> [Column; 2] {
    [("Containers", "The name of each container.", "name"), ("Images", "The image of each container.", "image")].map(
        |(name, description, key)| {
            Column::new(name, description, move |object| {
                let containers = value_at(object, template)["spec"]["containers"].items().iter();
                containers.map(|container| container[key].text()).collect::<Vec<_>>().join(",")
            })
        },
    )
}

/// Name, the kind's `own` columns, age, and then for `-o wide` the containers and the selector of the spec at a path.
pub fn around(own: impl IntoIterator<Item = Column>, template: &'static str, selector: Option<Column>) -> Vec<Column> {
    let wide = containers(template).into_iter().chain(selector).map(Column::wide);
    [Column::name()].into_iter().chain(own).chain([Column::age()]).chain(wide).collect()
}

/// The `LabelSelector` at a dotted path.
pub fn selector(path: &'static str) -> Option<Column> {
    Some(Column::new("Selector", "Which pods are its own.", move |object| {
        or_none(selector_text(value_at(object, path)))
    }))
}

/// The map of labels at a dotted path.
pub fn labels(name: &'static str, description: &'static str, path: &'static str) -> Column {
    Column::new(name, description, move |object| or_none(labels_text(value_at(object, path))))
}

pub fn labels_text(labels: &Value) -> String {
    labels
        .entries()
        .map(|(key, value)| format!("{key}={}", value.text()))
        .collect::<Vec<_>>()
        .join(",")
}

fn or_none(text: String) -> String {
    if text.is_empty() { "<none>".to_owned() } else { text }
}
