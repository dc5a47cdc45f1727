//! NamespaceExists refuses any write in a namespace that does not exist. Creates are refused there even without it.

use keelson_model::status::Status;
use keelson_registry::Attempt;

use super::Result;

pub async fn validate(attempt: &Attempt<'_>) -> Result {
    let namespaces = attempt.catalog().namespaces();
    let name = attempt.namespace;
    if !name.is_empty() && namespaces.find("", name).await?.is_none() {
        return Err(Status::not_found(namespaces.kind.by_resource(name)).into());
    }
    Ok(())
}
