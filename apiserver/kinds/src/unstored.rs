//! Kinds that clients send or read but that are never stored, such as reviews, Binding, Eviction and Scale.

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use keelson_model::table::ApiResource;
use serde_json::Value;

use crate::columns::Column;
use crate::{Change, Kind, Strategy};

/// The kind of what is sent to a resource or subresource that is not stored. `None` if it takes no body.
pub fn body_kind(names: &ApiResource) -> Option<Arc<Kind>> {
    let mut names = names.clone();
    if let (Some(group), Some(version)) = (names.facts.get("group"), names.facts.get("version")) {
        names.api_version = format!("{group}/{version}");
    }
    Kind::built_in(&names, Arc::new(Unstored { kind: names.kind.clone() })).map(Arc::new)
}

/// The strategy of every kind that is not stored.
struct Unstored {
    kind: String,
}

impl Strategy for Unstored {
    /// The action that takes such a body validates it.
    fn validate(&self, _: &Value, _: Change, _: &mut FieldErrors) {}

    fn deprecation_warning(&self) -> Option<&str> {
        (self.kind == "ComponentStatus").then_some("v1 ComponentStatus is deprecated in v1.19+")
    }

    fn columns(&self) -> Vec<Column> {
        match self.kind.as_str() {
            "Scale" => scale_columns(),
            "ComponentStatus" => component_status_columns(),
            _ => vec![Column::name(), Column::created_at()],
        }
    }
}

fn scale_columns() -> Vec<Column> {
    let replicas = |name, description, part: &'static str| {
        Column::new(name, description, move |scale| scale[part]["replicas"].number()).of_type("integer")
    };
    vec![
        Column::name(),
        replicas("Desired", "How many replicas are wanted.", "spec"),
        replicas("Available", "How many replicas there are.", "status"),
        Column::age(),
    ]
}

fn component_status_columns() -> Vec<Column> {
    let condition_field = |name, description, key: &'static str| {
        Column::new(name, description, move |component| component["conditions"][0][key].text().to_owned())
    };
    let health = |component: &Value| {
        let is_healthy = component["conditions"][0]["status"] == "True";
        if is_healthy { "Healthy" } else { "Unhealthy" }
    };
    vec![
        Column::name(),
        Column::new("Status", "Whether the component answers.", health),
        condition_field("Message", "What it answered.", "message"),
        condition_field("Error", "Why it is unhealthy.", "error"),
    ]
}
