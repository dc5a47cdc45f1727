//! Requests that store no object of their own, such as reviews, tokens, bindings and evictions.

use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use serde_json::Value;

use crate::{Action, Attempt, Batch, Caller, Operation, Registry, plan};

/// Where the body of an [`Action`] was posted.
#[derive(Clone, Copy)]
pub struct ActionTarget<'a> {
    /// The resource in the request's path.
    pub resource: &'a Kind,
    /// The kind of the body, which differs from `resource` for a subresource.
    pub kind: &'a Kind,
    /// Empty for a cluster-scoped resource.
    pub namespace: &'a str,
    /// Empty if the path names no object. The body's own name is then used.
    pub name: &'a str,
    /// Empty for a POST to the resource itself.
    pub subresource: &'a str,
}

impl Registry {
    /// Admits `body` as a create would, and hands it to `action`.
    pub async fn act(
        &self,
        action: &dyn Action,
        target: ActionTarget<'_>,
        mut body: Value,
        caller: &Caller,
    ) -> Result<Value> {
        let name_in_body = body["metadata"]["name"].text().to_owned();
        let attempt = Attempt {
            registry: self,
            caller,
            operation: Operation::Create,
            resource: target.resource,
            kind: target.kind,
            namespace: target.namespace,
            name: if target.name.is_empty() { &name_in_body } else { target.name },
            subresource: target.subresource,
            old: None,
            batch: &Batch::default(),
        };
        plan::set_type_and_namespace(&attempt, &mut body)?;
        self.hooks.namespaces.admit_action(&attempt).await?;
        attempt.run_mutating_admission(&mut body).await?;
        attempt.run_validating_admission(&body).await?;
        action.act(&attempt, body).await
    }
}
