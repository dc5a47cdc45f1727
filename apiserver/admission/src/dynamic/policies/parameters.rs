//! The objects that a binding gives to its policy as `params`. They are read from the watch cache.

use std::sync::Arc;

use keelson_model::selector::{LabelSelector, selector_text};
use keelson_model::status::Status;
use keelson_model::{DecodeError, ValueExt};
use keelson_storage::{Catalog, Entry, Resource};
use serde_json::Value;

/// Why a policy's parameters cannot be found.
#[derive(Debug, thiserror::Error)]
pub enum ParameterError {
    #[error("failed to find resource referenced by paramKind: '{group_version}, Kind={kind}'")]
    UnknownKind { group_version: String, kind: String },
    #[error("paramRef.namespace must not be provided for a cluster-scoped `paramKind`")]
    NamespaceForClusterScoped,
    #[error("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources")]
    NoNamespace,
    #[error(transparent)]
    Selector(DecodeError),
    #[error("no params found for policy binding with `Deny` parameterNotFoundAction")]
    NotFound,
    /// The parameters, or the namespace that the binding selects by, cannot be read.
    #[error("{}", .0.message)]
    Read(Status),
}

impl From<Status> for ParameterError {
    fn from(status: Status) -> Self {
        Self::Read(status)
    }
}

/// The resource that a policy's `paramKind` names, or `None` if that is null.
pub fn resource_of(catalog: &Catalog, param_kind: &Value) -> Result<Option<Arc<Resource>>, ParameterError> {
    if param_kind.is_null() {
        return Ok(None);
    }
    let api_version = param_kind["apiVersion"].text();
    let kind = param_kind["kind"].text();
    let served = catalog.served();
    let found = served
        .resources()
        .find(|resource| resource.kind.names.kind == kind && resource.kind.names.api_version == api_version);
    if let Some(resource) = found {
        return Ok(Some(resource.clone()));
    }
    // Go prints a version without a group as `/VERSION`.
    let group_version = if api_version.contains('/') {
        api_version.to_owned()
    } else {
        format!("/{api_version}")
    };
    Err(ParameterError::UnknownKind { group_version, kind: kind.to_owned() })
}

/// The objects that a binding's `paramRef` names or selects, for a write in `request_namespace`.
pub async fn find(
    resource: &Arc<Resource>,
    reference: &Value,
    request_namespace: &str,
) -> Result<Vec<Arc<Entry>>, ParameterError> {
    let namespace = namespace_to_search(resource, reference, request_namespace)?;
    Box::pin(resource.ready()).await?;
    resource.catch_up().await;

    let found = match reference["name"].text() {
        "" => {
            let selector =
                LabelSelector::parse(&selector_text(&reference["selector"])).map_err(ParameterError::Selector)?;
            let mut entries = resource.all_cached(namespace)?;
            // An entry has its labels apart from its object, so only the selected objects are ever decoded.
            entries.retain(|entry| selector.matches(|key| entry.label(key)));
            entries
        }
        name => Vec::from_iter(resource.cached(namespace, name)?),
    };
    if found.is_empty() && reference["parameterNotFoundAction"] == "Deny" {
        return Err(ParameterError::NotFound);
    }
    Ok(found)
}

/// Namespaced parameters are looked for in the reference's namespace, or else in the request's.
fn namespace_to_search<'a>(
    resource: &Resource,
    reference: &'a Value,
    request_namespace: &'a str,
) -> Result<&'a str, ParameterError> {
    let fixed_namespace = reference["namespace"].text();
    if !resource.kind.names.namespaced {
        return if fixed_namespace.is_empty() {
            Ok("")
        } else {
            Err(ParameterError::NamespaceForClusterScoped)
        };
    }
    if !fixed_namespace.is_empty() {
        Ok(fixed_namespace)
    } else if !request_namespace.is_empty() {
        Ok(request_namespace)
    } else {
        Err(ParameterError::NoNamespace)
    }
}
