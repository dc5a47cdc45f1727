//! The objects that a binding gives its policy as `params`. They come from the cache.

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::selector::{LabelSelector, selector_text};
use keelson_storage::{Catalog, Entry, Resource};
use serde_json::Value;

/// The resource of a `paramKind`. `None` if the policy has none.
pub fn source(catalog: &Catalog, kind: &Value) -> Result<Option<Arc<Resource>>, String> {
    if kind.is_null() {
        return Ok(None);
    }
    let api_version = kind["apiVersion"].text();
    let name = kind["kind"].text();
    let served = catalog.served();
    let found = served
        .resources()
        .find(|each| each.kind.names.kind == name && each.kind.names.api_version == api_version);
    let group = if api_version.contains('/') { "" } else { "/" };
    let missing = || format!("failed to find resource referenced by paramKind: '{group}{api_version}, Kind={name}'");
    found.cloned().map(Some).ok_or_else(missing)
}

/// The policy runs once for each. `None` stands for `params` of null. `namespace` is the request's.
pub async fn find(
    source: Option<&Arc<Resource>>,
    reference: &Value,
    namespace: &str,
) -> Result<Vec<Option<Arc<Entry>>>, String> {
    let Some(resource) = source.filter(|_| !reference.is_null()) else {
        return Ok(vec![None]);
    };
    let namespace = match (resource.kind.names.namespaced, reference["namespace"].text()) {
        (false, "") => "",
        (false, _) => return Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`".into()),
        (true, "") if namespace.is_empty() => {
            return Err("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources".into());
        }
        (true, "") => namespace,
        (true, fixed) => fixed,
    };
    Box::pin(resource.ready()).await.map_err(|status| status.message)?;
    resource.catch_up().await;
    let found: Vec<_> = match reference["name"].text() {
        "" => {
            // Matched on the entries' own labels, so that only the chosen objects are parsed.
            let selector = LabelSelector::parse(&selector_text(&reference["selector"])).map_err(|error| error.0)?;
            let all = resource.all_cached(namespace).map_err(|status| status.message)?.into_iter();
            all.filter(|entry| selector.matches(|key| entry.label(key))).map(Some).collect()
        }
        name => resource
            .cached(namespace, name)
            .map_err(|status| status.message)?
            .into_iter()
            .map(Some)
            .collect(),
    };
    if found.is_empty() && reference["parameterNotFoundAction"] == "Deny" {
        return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
    }
    Ok(found)
}
