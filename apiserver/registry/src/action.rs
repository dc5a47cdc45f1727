//! Requests that store no object of their own: reviews, tokens, bindings, evictions, and connections.

use std::sync::Arc;

use keelson_kinds::columns::Column;
use keelson_kinds::{Change, Kind, Strategy};
use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, Result, Status};
use keelson_model::table::ApiResource;
use serde_json::Value;

use crate::{Attempt, Batch, Caller, Operation, Registry, decide, lifecycle, pods};

/// The rules of a body are its action's. It holds the name of the kind.
struct Unstored(String);

impl Strategy for Unstored {
    fn validate(&self, _: &Value, _: Change, _: &mut FieldErrors) {}

    fn deprecation_warning(&self) -> Option<&str> {
        (self.0 == "ComponentStatus").then_some("v1 ComponentStatus is deprecated in v1.19+")
    }

    fn columns(&self) -> Vec<Column> {
        let count = |name, description, part: &'static str| {
            Column::new(name, description, move |scale| scale[part]["replicas"].number()).of_type("integer")
        };
        let said = |name, description, key: &'static str| {
            Column::new(name, description, move |component| component["conditions"][0][key].text().to_owned())
        };
        let health = |component: &Value| {
            if component["conditions"][0]["status"] == "True" {
                "Healthy"
            } else {
                "Unhealthy"
            }
        };
        match self.0.as_str() {
            "Scale" => vec![
                Column::name(),
                count("Desired", "How many replicas are wanted.", "spec"),
                count("Available", "How many replicas there are.", "status"),
                Column::age(),
            ],
            "ComponentStatus" => vec![
                Column::name(),
                Column::new("Status", "Whether the component answers.", health),
                said("Message", "What it answered.", "message"),
                said("Error", "Why it is unhealthy.", "error"),
            ],
            _ => vec![Column::name(), Column::created_at()],
        }
    }
}

/// The kind of what is sent to a resource or subresource that is not stored. `None` if it takes no body.
pub fn body_kind(names: &ApiResource) -> Option<Arc<Kind>> {
    let mut names = names.clone();
    if let (Some(group), Some(version)) = (names.facts.get("group"), names.facts.get("version")) {
        names.api_version = format!("{group}/{version}");
    }
    Kind::built_in(&names, Arc::new(Unstored(names.kind.clone()))).map(Arc::new)
}

impl Registry {
    /// A POST of `body`, which is of `kind`, to `resource` or one of its subresources.
    pub async fn act(
        &self,
        [resource, kind]: [&Kind; 2],
        [namespace, name, subresource]: [&str; 3],
        mut body: Value,
        caller: &Caller,
    ) -> Result<Value> {
        let batch = &Batch::default();
        let operation = Operation::Create;
        let own_name = body["metadata"]["name"].text().to_owned();
        let name = if name.is_empty() { &own_name } else { name };
        let attempt = Attempt {
            registry: self,
            caller,
            operation,
            resource,
            kind,
            namespace,
            name,
            subresource,
            old: None,
            batch,
        };
        decide::place(&attempt, &mut body)?;
        // An access review must not tell whether a namespace exists.
        if resource.group().is_empty() {
            lifecycle::check(&attempt, false).await?;
        }
        attempt.mutate(&mut body).await?;
        attempt.validate(&body).await?;
        match kind.names.plural.as_str() {
            "bindings" | "pods/binding" => pods::bind(&attempt, body).await,
            "pods/eviction" => pods::evict(&attempt, body).await,
            other => {
                let actions = self.hooks.get().map_or(&[][..], |hooks| &hooks.actions);
                let (_, action) = actions.iter().find(|action| action.0 == other).ok_or_else(Status::no_route)?;
                action.act(&attempt, body).await
            }
        }
    }
}
