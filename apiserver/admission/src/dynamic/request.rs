//! One attempt of a write as webhooks and policies see it, and the way back for what they change.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use keelson_cel::{AccessCheck, Decision};
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_model::text::Document;
use keelson_model::{StrictErrors, ValueExt, protobuf};
use keelson_registry::{Attempt, FieldValidation, conform_document};
use keelson_storage::{Entry, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::dynamic::internal;
use crate::dynamic::matching::Version;

/// It works out each thing when that is first wanted. The object may change only through [`Request::adopt`].
pub struct Request<'a> {
    pub attempt: &'a Attempt<'a>,
    /// What expressions have asked the authorizer.
    pub decisions: Mutex<HashMap<AccessCheck, Decision>>,
    namespace: OnceLock<Arc<Entry>>,
    views: Mutex<Vec<Arc<View>>>,
}

/// The write in one version.
pub struct View {
    pub version: Version,
    /// With the empty fields that Kubernetes always writes, which patches and expressions count on. It may be null.
    pub object: Value,
    pub old: Value,
    /// An `AdmissionRequest` without its UID and objects.
    pub request: Value,
}

impl<'a> Request<'a> {
    pub fn new(attempt: &'a Attempt<'a>) -> Self {
        Self { attempt, decisions: Mutex::default(), namespace: OnceLock::new(), views: Mutex::default() }
    }

    pub fn is_for_namespace(&self) -> bool {
        self.attempt.resource.names.plural == "namespaces" && self.attempt.resource.group().is_empty()
    }

    /// A namespace counts as being in itself.
    pub fn namespace_name(&self) -> &'a str {
        if self.is_for_namespace() {
            self.attempt.name
        } else {
            self.attempt.namespace
        }
    }

    /// `None` for a cluster-scoped object, and for a namespace.
    pub async fn namespace(&self) -> Result<Option<&Value>> {
        let namespaces = self.attempt.catalog().namespaces();
        let name = self.attempt.namespace;
        if !name.is_empty() && self.namespace.get().is_none() {
            namespaces.catch_up().await;
            let found = Box::pin(namespaces.find("", name)).await?;
            _ = self.namespace.set(found.ok_or_else(|| Status::not_found(namespaces.kind.by_resource(name)))?);
        }
        Ok(self.namespace.get().map(|entry| entry.shared()))
    }

    pub async fn view(&self, object: &Value, version: &Version) -> Result<Arc<View>> {
        let resource = self.resource(version);
        let is_wanted = |view: &&Arc<View>| std::ptr::eq(self.resource(&view.version), resource);
        let known = self.views.lock().iter().find(is_wanted).cloned();
        if let Some(view) = known {
            return Ok(view);
        }
        let old = Box::pin(self.show(self.attempt.old.unwrap_or(&Value::Null), version)).await?;
        let object = Box::pin(self.show(object, version)).await?;
        let view = Arc::new(View { version: version.clone(), object, old, request: self.describe(version) });
        self.views.lock().push(Arc::clone(&view));
        Ok(view)
    }

    /// Makes `edited`, which began as the view's object, the object of the write. Says whether that changed it.
    pub async fn adopt(
        &self,
        object: &mut Value,
        view: &View,
        edited: Value,
        strictness: FieldValidation,
    ) -> Result<bool> {
        let kind = self.kind(&view.version);
        let document = Document { value: edited, strict_errors: StrictErrors::default() };
        let mut edited =
            conform_document(kind, document, strictness, &self.attempt.caller.recorder).map_err(internal)?;
        if spelled_out(kind, &edited)? == view.object {
            return Ok(false);
        }
        if let Some(other) = self.converted_by(&view.version) {
            kind.strategy.set_defaults(&mut edited);
            edited = Box::pin(other.convert(edited, self.attempt.kind)).await.map_err(internal)?;
        }
        self.attempt.replace(object, edited).map_err(internal)?;
        self.views.lock().clear();
        Ok(true)
    }

    /// The resource whose objects a view holds. `None` if they are the request's own, as a `Scale` always is.
    pub fn converted_by<'v>(&self, version: &'v Version) -> Option<&'v Resource> {
        match version {
            Version::Equivalent(other) if self.attempt.kind.names.plural == other.kind.names.plural => Some(other),
            _ => None,
        }
    }

    /// `None` if its definition has just gone.
    pub fn requested_resource(&self) -> Option<Arc<Resource>> {
        let names = &self.attempt.resource.names;
        self.attempt.catalog().resource(&names.api_version, &names.plural)
    }

    fn resource<'v>(&'v self, version: &'v Version) -> &'v Kind {
        match version {
            Version::Requested => self.attempt.resource,
            Version::Equivalent(other) => &other.kind,
        }
    }

    fn kind<'v>(&'v self, version: &'v Version) -> &'v Kind {
        self.converted_by(version).map_or(self.attempt.kind, |other| &other.kind)
    }

    async fn show(&self, object: &Value, version: &Version) -> Result<Value> {
        match self.converted_by(version) {
            _ if object.is_null() => Ok(Value::Null),
            None => spelled_out(self.attempt.kind, object),
            Some(other) => {
                let own = self.requested_resource().ok_or_else(Status::no_route)?;
                spelled_out(&other.kind, &own.convert(object.clone(), &other.kind).await.map_err(internal)?)
            }
        }
    }

    fn describe(&self, version: &Version) -> Value {
        let attempt = self.attempt;
        let kind = |of: &Kind| json!({"group": of.group(), "version": of.version(), "kind": of.names.kind});
        let resource = |of: &Kind| json!({"group": of.group(), "version": of.version(), "resource": of.names.plural});
        let mut request = json!({
            "kind": kind(self.kind(version)), "resource": resource(self.resource(version)),
            "requestKind": kind(attempt.kind), "requestResource": resource(attempt.resource),
            "operation": attempt.operation.name(), "options": attempt.options(),
            "userInfo": attempt.caller.user.info(), "dryRun": attempt.caller.dry_run,
        });
        let texts = [
            ("name", attempt.name),
            ("namespace", self.namespace_name()),
            ("subResource", attempt.subresource),
            ("requestSubResource", attempt.subresource),
        ];
        texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .for_each(|(key, text)| request.set(key, text));
        request
    }
}

/// The object as a read would give it.
fn spelled_out(kind: &Kind, object: &Value) -> Result<Value> {
    let Some(schema) = kind.built_in_schema() else {
        return Ok(object.clone());
    };
    let json = protobuf::to_json(&protobuf::encode(object, schema), schema, None).map_err(internal)?;
    serde_json::from_slice(&json).map_err(internal)
}
