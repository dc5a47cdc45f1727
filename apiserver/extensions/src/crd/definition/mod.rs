//! The strategy of the kind CustomResourceDefinition: its defaults, its validation and its deletion.
//!
//! Validation runs from the outside in. `spec` checks the names, and `versions` each version. `root_schema` checks a
//! version's schema with the help of `structural`, `defaults`, `keywords`, `list_types` and `costs`. On an update,
//! `allowances` waives the rules that the stored definition already breaks.

mod allowances;
pub mod approval;
pub mod conditions;
pub mod conversion;
mod costs;
mod defaults;
mod keywords;
mod list_types;
mod root_schema;
mod spec;
pub mod structural;
mod v1beta1;
mod versions;

use std::collections::BTreeSet;

use keelson_kinds::common::{self, FieldRef};
use keelson_kinds::metadata::NameRule;
use keelson_kinds::{Change, Strategy};
use keelson_model::status::FieldErrors;
use keelson_model::{KEPT_EMPTY_AT_ROOT, ValueExt};
use serde_json::{Value, json};

use crate::crd::schema::any_subschema;
use crate::crd::schema::formats::Format;

pub const API_VERSION: &str = "apiextensions.k8s.io/v1";
pub const PLURAL: &str = "customresourcedefinitions";
/// The finalizer that keeps a deleted definition until its objects are gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// The JSON pointer from a version to its schema.
const SCHEMA_POINTER: &str = "/schema/openAPIV3Schema";

/// The strategy of CustomResourceDefinition.
pub struct Definition;

impl Strategy for Definition {
    fn name_rule(&self) -> NameRule {
        NameRule::Deferred
    }

    fn set_defaults(&self, object: &mut Value) {
        let spec = &mut object["spec"];
        spec.set_default("names", json!({}));
        spec.set_default("conversion", json!({"strategy": "None"}));
        let kind = spec["names"]["kind"].text().to_owned();
        if !kind.is_empty() {
            spec["names"].set_default("singular", kind.to_lowercase());
            spec["names"].set_default("listKind", kind + "List");
        }
        let webhook = &spec["conversion"]["webhook"];
        if webhook["clientConfig"].is_null() && webhook["conversionReviewVersions"].items().is_empty() {
            spec["conversion"].take_field("webhook");
        } else if let Some(service) = spec.pointer_mut("/conversion/webhook/clientConfig/service") {
            service.set_default("port", 443);
        }
        for version in versions_mut(object) {
            // With the status subresource the empty keywords stay, so that validation refuses them.
            if version["subresources"]["status"].is_null() {
                drop_empty_root_keywords(version);
            }
        }
        if object["status"]["storedVersions"].items().is_empty() {
            record_storage_version(object);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        common::reset_spec_or_status(object, change);
        if change.subresource.is_empty() {
            record_storage_version(object);
            common::update_generation(object, change, |object, old| !same_spec(object, old));
            for schema in versions_mut(object).filter_map(|version| version.pointer_mut(SCHEMA_POINTER)) {
                defaults::coerce_metadata(schema);
            }
        }
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        let root = FieldRef::new(object, "");
        let status = root.field("status");
        if !subresource.is_empty() {
            return spec::validate_names(status.field("acceptedNames"), errors);
        }
        if old.is_none() {
            spec::validate_metadata(object, errors);
        }
        // The stored spec has already passed validation, and its schemas are costly to check again.
        if !old.is_some_and(|old| same_spec(object, old)) {
            spec::validate(root.field("spec"), old, errors);
        }
        spec::validate_names(status.field("acceptedNames"), errors);
        versions::validate_stored_versions(status.field("storedVersions"), &object["spec"]["versions"], errors);
        approval::validate(object, old, errors);

        // Only a definition that was created before `v1` may preserve every unknown field.
        let preserves_unknown_fields = |definition: &Value| definition["spec"]["preserveUnknownFields"] == true;
        if preserves_unknown_fields(object) && !old.is_some_and(preserves_unknown_fields) {
            let detail = "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in \
                       spec.versions[*].schema instead";
            errors.invalid("spec.preserveUnknownFields", true, detail);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.subresource.is_empty() {
            let already_used = change.old.map(unknown_formats).unwrap_or_default();
            let added = unknown_formats(object).into_iter().filter(|format| !already_used.contains(format));
            warnings.extend(added.map(|format| format!("unrecognized format {format:?}")));
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        if subresource == "status" {
            &["metadata", "spec"]
        } else {
            &["status"]
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn has_own_finalizers(&self, object: &Value) -> bool {
        object["metadata"]["deletionTimestamp"].is_null()
    }

    fn begin_deletion(&self, object: &mut Value) {
        let mut finalizers = object["metadata"]["finalizers"].items().to_vec();
        if !finalizers.iter().any(|finalizer| finalizer == CLEANUP_FINALIZER) {
            finalizers.push(CLEANUP_FINALIZER.into());
        }
        object["metadata"].set("finalizers", finalizers);
        let message = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
        conditions::set(&mut object["status"], conditions::TERMINATING, true, "InstanceDeletionPending", message);
    }

    fn key_prefix(&self) -> Option<&str> {
        Some("apiextensions.k8s.io/customresourcedefinitions")
    }

    fn convert_from(&self, object: Value, _api_version: &str) -> Value {
        v1beta1::to_v1(object)
    }
}

/// The entry of `spec.versions` in which objects are stored.
pub fn storage_version(definition: &Value) -> Option<&Value> {
    definition["spec"]["versions"].items().iter().find(|version| version["storage"] == true)
}

/// A version's OpenAPI schema, or null if it has none.
pub fn schema_of(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

fn versions_mut(definition: &mut Value) -> impl Iterator<Item = &mut Value> {
    definition.pointer_mut("/spec/versions").into_iter().flat_map(ValueExt::items_mut)
}

/// Whether `predicate` holds for any part of any version's schema. The search ends at the first match.
fn any_schema(spec: &Value, mut predicate: impl FnMut(&Value) -> bool) -> bool {
    spec["versions"].items().iter().any(|version| any_subschema(schema_of(version), &mut predicate))
}

/// Calls `visit` for every part of every version's schema.
fn visit_schemas(spec: &Value, mut visit: impl FnMut(&Value)) {
    any_schema(spec, |schema| {
        visit(schema);
        false
    });
}

/// Drops the empty lists and maps that decoding keeps at the root of a version's schema.
fn drop_empty_root_keywords(version: &mut Value) {
    let Some(Value::Object(root)) = version.pointer_mut(SCHEMA_POINTER) else { return };
    let is_empty = |value: &Value| value.items().is_empty() && value.entries().next().is_none();
    root.retain(|keyword, value| !(KEPT_EMPTY_AT_ROOT.contains(&keyword.as_str()) && is_empty(value)));
}

fn same_spec(left: &Value, right: &Value) -> bool {
    common::semantic_equal("apiextensions.v1.CustomResourceDefinitionSpec", &left["spec"], &right["spec"])
}

/// Adds the storage version to `status.storedVersions`.
fn record_storage_version(object: &mut Value) {
    let mut stored = object["status"]["storedVersions"].items().to_vec();
    if let Some(name) = storage_version(object).map(|version| Value::from(version["name"].text()))
        && !stored.contains(&name)
    {
        stored.push(name);
        object["status"].set("storedVersions", stored);
    }
}

fn unknown_formats(definition: &Value) -> BTreeSet<String> {
    let mut unknown = BTreeSet::new();
    visit_schemas(&definition["spec"], |schema| {
        if let Some(format) = schema["format"].as_str()
            && schema["type"] == "string"
            && Format::named(format).is_none()
        {
            unknown.insert(format.to_owned());
        }
    });
    unknown
}
