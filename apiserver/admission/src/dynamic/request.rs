//! One attempt of a write as webhooks and policies see it, and the way back for the changes that they make.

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

use super::internal_error;
use super::matching::MatchedVersion;

/// Computes what webhooks and policies need when it is first asked for, and keeps it for the others.
///
/// While a `Request` exists, the write's object may change only through [`Request::apply_edit`]. Any other change would
/// leave stale views.
pub struct Request<'a> {
    pub attempt: &'a Attempt<'a>,
    /// The authorizer's answers to what expressions have asked so far.
    pub decisions: Mutex<HashMap<AccessCheck, Decision>>,
    namespace: OnceLock<Arc<Entry>>,
    /// At most one for each version.
    views: Mutex<Vec<Arc<View>>>,
}

/// The write in one API version.
///
/// Its objects have the empty fields that Kubernetes always writes, because patches and expressions count on those.
pub struct View {
    pub version: MatchedVersion,
    /// Null for a deletion.
    pub object: Value,
    /// Null for a creation.
    pub old_object: Value,
    /// An `AdmissionRequest` without its UID and its two objects.
    pub request: Value,
}

impl<'a> Request<'a> {
    pub fn new(attempt: &'a Attempt<'a>) -> Self {
        Self { attempt, decisions: Mutex::default(), namespace: OnceLock::new(), views: Mutex::default() }
    }

    /// Whether the written object is itself a Namespace.
    pub fn is_for_namespace(&self) -> bool {
        self.attempt.resource.names.plural == "namespaces" && self.attempt.resource.group().is_empty()
    }

    /// The namespace as an `AdmissionRequest` gives it, in which a Namespace counts as being in itself.
    pub fn namespace_name(&self) -> &'a str {
        if self.is_for_namespace() {
            self.attempt.name
        } else {
            self.attempt.namespace
        }
    }

    /// The Namespace that holds the object. It is `None` for a cluster-scoped object, including a Namespace.
    pub async fn namespace(&self) -> Result<Option<&Value>> {
        let name = self.attempt.namespace;
        if !name.is_empty() && self.namespace.get().is_none() {
            let namespaces = self.attempt.catalog().namespaces();
            namespaces.catch_up().await;
            let entry = Box::pin(namespaces.find("", name)).await?;
            _ = self.namespace.set(entry.ok_or_else(|| Status::not_found(namespaces.kind.by_resource(name)))?);
        }
        Ok(self.namespace.get().map(|entry| entry.shared()))
    }

    /// The write of `object`, converted to `version`.
    pub async fn view(&self, object: &Value, version: &MatchedVersion) -> Result<Arc<View>> {
        let resource = self.resource_in(version);
        let is_same_version = |view: &&Arc<View>| std::ptr::eq(self.resource_in(&view.version), resource);
        if let Some(view) = self.views.lock().iter().find(is_same_version) {
            return Ok(Arc::clone(view));
        }
        let old_object = Box::pin(self.convert(self.attempt.old.unwrap_or(&Value::Null), version)).await?;
        let object = Box::pin(self.convert(object, version)).await?;
        let view =
            Arc::new(View { version: version.clone(), object, old_object, request: self.admission_request(version) });
        self.views.lock().push(Arc::clone(&view));
        Ok(view)
    }

    /// Replaces the write's `object` with `edited`, which began as the object of `view`. Returns whether that changed
    /// it.
    pub async fn apply_edit(
        &self,
        object: &mut Value,
        view: &View,
        edited: Value,
        validation: FieldValidation,
    ) -> Result<bool> {
        let kind = self.kind_in(&view.version);
        let document = Document { value: edited, strict_errors: StrictErrors::default() };
        let mut edited =
            conform_document(kind, document, validation, &self.attempt.caller.recorder).map_err(internal_error)?;
        if with_empty_fields(kind, &edited)? == view.object {
            return Ok(false);
        }

        if let Some(resource) = self.conversion_target(&view.version) {
            kind.strategy.set_defaults(&mut edited);
            edited = Box::pin(resource.convert(edited, self.attempt.kind)).await.map_err(internal_error)?;
        }
        self.attempt.replace(object, edited).map_err(internal_error)?;
        self.views.lock().clear();
        Ok(true)
    }

    /// The resource to whose kind the object is converted for `version`. It is `None` if the object needs no
    /// conversion. That includes the object of a subresource such as `scale`, whose kind is the same in every version.
    pub fn conversion_target<'v>(&self, version: &'v MatchedVersion) -> Option<&'v Resource> {
        match version {
            MatchedVersion::Equivalent(other) if self.attempt.kind.names.plural == other.kind.names.plural => {
                Some(other)
            }
            _ => None,
        }
    }

    /// The resource in the request's path. It is `None` if its definition has just been deleted.
    pub fn requested_resource(&self) -> Option<Arc<Resource>> {
        let names = &self.attempt.resource.names;
        self.attempt.catalog().resource(&names.api_version, &names.plural)
    }

    fn resource_in<'v>(&'v self, version: &'v MatchedVersion) -> &'v Kind {
        match version {
            MatchedVersion::Requested => self.attempt.resource,
            MatchedVersion::Equivalent(other) => &other.kind,
        }
    }

    fn kind_in<'v>(&'v self, version: &'v MatchedVersion) -> &'v Kind {
        self.conversion_target(version).map_or(self.attempt.kind, |target| &target.kind)
    }

    async fn convert(&self, object: &Value, version: &MatchedVersion) -> Result<Value> {
        if object.is_null() {
            return Ok(Value::Null);
        }
        let Some(target) = self.conversion_target(version) else {
            return with_empty_fields(self.attempt.kind, object);
        };
        let requested = self.requested_resource().ok_or_else(Status::no_route)?;
        let converted = requested.convert(object.clone(), &target.kind).await.map_err(internal_error)?;
        with_empty_fields(&target.kind, &converted)
    }

    fn admission_request(&self, version: &MatchedVersion) -> Value {
        let attempt = self.attempt;
        let group_version_kind =
            |kind: &Kind| json!({"group": kind.group(), "version": kind.version(), "kind": kind.names.kind});
        let group_version_resource =
            |kind: &Kind| json!({"group": kind.group(), "version": kind.version(), "resource": kind.names.plural});
        let mut request = json!({
            "kind": group_version_kind(self.kind_in(version)),
            "resource": group_version_resource(self.resource_in(version)),
            "requestKind": group_version_kind(attempt.kind),
            "requestResource": group_version_resource(attempt.resource),
            "operation": attempt.operation.name(),
            "options": attempt.options(),
            "userInfo": attempt.caller.user.info(),
            "dryRun": attempt.caller.dry_run,
        });
        for (field, value) in [
            ("name", attempt.name),
            ("namespace", self.namespace_name()),
            ("subResource", attempt.subresource),
            ("requestSubResource", attempt.subresource),
        ] {
            if !value.is_empty() {
                request.set(field, value);
            }
        }
        request
    }
}

/// The object as a read would return it. Inside the server, a built-in object omits fields that Go always writes, such
/// as an empty `status`. Encoding it and decoding that to JSON puts them back.
fn with_empty_fields(kind: &Kind, object: &Value) -> Result<Value> {
    let Some(schema) = kind.built_in_schema() else {
        return Ok(object.clone());
    };
    let json = protobuf::to_json(&protobuf::encode(object, schema), schema, None).map_err(internal_error)?;
    serde_json::from_slice(&json).map_err(internal_error)
}
