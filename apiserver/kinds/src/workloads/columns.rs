//! The columns that several workloads have.

use keelson_model::ValueExt;
use keelson_model::selector::selector_text;
use serde_json::Value;

use crate::columns::{Column, labels_text, or_placeholder};
use crate::common::value_at;

/// A column that shows the integer at a dotted path.
pub fn count(name: &'static str, description: &'static str, path: &'static str) -> Column {
    Column::new(name, description, move |object| value_at(object, path).number()).of_type("integer")
}

/// The `Ready` column, such as `2/3`.
pub fn ready() -> Column {
    Column::new("Ready", "The pods that are ready, of those wanted.", |object| {
        format!("{}/{}", object["status"]["readyReplicas"].number(), object["spec"]["replicas"].number())
    })
}

/// The `Containers` and `Images` columns, for the pod template at a dotted path.
pub fn containers(template: &'static str) -> [Column; 2] {
    let field_of_each = |key: &'static str| {
        move |object: &Value| {
            let containers = value_at(object, template)["spec"]["containers"].items();
            containers.iter().map(|container| container[key].text()).collect::<Vec<_>>().join(",")
        }
    };
    [
        Column::new("Containers", "The name of each container.", field_of_each("name")),
        Column::new("Images", "The image of each container.", field_of_each("image")),
    ]
}

/// A workload's whole table: its name, its `own_columns` columns and its age, then for `-o wide` the containers of the
/// template at a dotted path, and the selector.
pub fn table(
    own_columns: impl IntoIterator<Item = Column>,
    template: &'static str,
    selector: Option<Column>,
) -> Vec<Column> {
    let mut columns = vec![Column::name()];
    columns.extend(own_columns);
    columns.push(Column::age());
    columns.extend(containers(template).map(Column::wide));
    columns.extend(selector.map(Column::wide));
    columns
}

/// A column that shows the `LabelSelector` at a dotted path.
pub fn selector(path: &'static str) -> Column {
    Column::new("Selector", "Which pods are its own.", move |object| {
        or_placeholder(selector_text(value_at(object, path)), "<none>")
    })
}

/// A column that shows the map of labels at a dotted path.
pub fn labels(name: &'static str, description: &'static str, path: &'static str) -> Column {
    Column::new(name, description, move |object| or_placeholder(labels_text(value_at(object, path)), "<none>"))
}
