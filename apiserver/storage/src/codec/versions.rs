//! The versions of a custom resource, and conversion between them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keelson_kinds::Kind;
use keelson_model::status::Result;
use keelson_model::{StrictErrors, ValueExt};
use serde_json::Value;

use crate::Revision;

/// A definition's conversion webhook.
pub trait Converter: Send + Sync {
    /// Converts custom objects, each of any version, to `api_version`, and keeps their order.
    fn convert<'a>(&'a self, objects: Vec<Value>, api_version: &'a str) -> BoxFuture<'a, Result<Vec<Value>>>;
}

/// What the versions of one custom resource share. [`crate::CustomResource`] explains the fields.
pub(crate) struct CustomVersions {
    pub kinds: Vec<Arc<Kind>>,
    pub stored_as: String,
    pub converter: Option<Arc<dyn Converter>>,
    pub changed_at: Revision,
}

impl CustomVersions {
    /// `None` for a version that the definition no longer has, though the store may still hold objects of it.
    pub fn kind(&self, api_version: &str) -> Option<&Kind> {
        self.kinds.iter().map(Arc::as_ref).find(|kind| kind.names.api_version == api_version)
    }

    /// Labels the object as one of `api_version`, and drops the fields which that version does not know.
    pub fn prune(&self, object: &mut Value, api_version: &str) {
        object.set("apiVersion", api_version);
        if let Some(kind) = self.kind(api_version) {
            // Errors are ignored, since the schema may have changed after the object was stored.
            _ = kind.strategy.coerce(object, &mut StrictErrors::default());
        }
    }

    pub async fn convert(&self, mut object: Value, api_version: &str) -> Result<Value> {
        if object["apiVersion"] == api_version {
            return Ok(object);
        }
        if let Some(converter) = &self.converter {
            object = converter.convert(vec![object], api_version).await?.pop().unwrap_or_default();
        }
        self.prune(&mut object, api_version);
        Ok(object)
    }
}
