//! The kind CustomResourceDefinition.

pub mod approval;
pub mod conditions;
pub mod conversion;
mod costs;
mod defaults;
mod keywords;
mod spec;
mod stored;
pub mod structural;
mod versions;

use keelson_kinds::common::{self, FieldRef};
use keelson_kinds::metadata::NameRule;
use keelson_kinds::{Change, Strategy};
use keelson_model::status::FieldErrors;
use keelson_model::{KEPT_EMPTY_AT_ROOT, ValueExt};
use serde_json::{Value, json};

use crate::crd::schema::{any_within, formats::Format};

pub const API_VERSION: &str = "apiextensions.k8s.io/v1";
pub const PLURAL: &str = "customresourcedefinitions";
/// Keeps a deleted definition until its objects are gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

const SCHEMA: &str = "/schema/openAPIV3Schema";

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
        // Beside `status` these stay, for validation to refuse.
        for version in versions_mut(object).filter(|version| version["subresources"]["status"].is_null()) {
            if let Some(Value::Object(root)) = version.pointer_mut(SCHEMA) {
                let is_empty = |value: &Value| value.items().is_empty() && value.entries().next().is_none();
                root.retain(|key, value| !(KEPT_EMPTY_AT_ROOT.contains(&key.as_str()) && is_empty(value)));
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
            versions_mut(object).filter_map(|version| version.pointer_mut(SCHEMA)).for_each(defaults::tidy);
        }
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        let root = FieldRef::new(object, "");
        let status = root.field("status");
        if !subresource.is_empty() {
            return spec::names(status.field("acceptedNames"), errors);
        }
        if old.is_none() {
            spec::metadata(object, errors);
        }
        // What is stored has passed, and its schemas are costly to check again.
        if !old.is_some_and(|old| same_spec(object, old)) {
            spec::check(root.field("spec"), old, errors);
        }
        spec::names(status.field("acceptedNames"), errors);
        versions::check_stored(status.field("storedVersions"), &object["spec"]["versions"], errors);
        approval::check(object, old, errors);
        // Only a definition from before `v1` may keep every unknown field.
        if object["spec"]["preserveUnknownFields"] == true
            && !old.is_some_and(|old| old["spec"]["preserveUnknownFields"] == true)
        {
            let why = "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in \
                       spec.versions[*].schema instead";
            errors.invalid("spec.preserveUnknownFields", true, why);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.subresource.is_empty() {
            let known = change.old.map(unknown_formats).unwrap_or_default();
            let added = unknown_formats(object).into_iter().filter(|format| !known.contains(format));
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
        stored::from_v1beta1(object)
    }
}

pub fn storage_version(definition: &Value) -> Option<&Value> {
    definition["spec"]["versions"].items().iter().find(|version| version["storage"] == true)
}

pub fn schema_of(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

fn versions_mut(definition: &mut Value) -> impl Iterator<Item = &mut Value> {
    definition.pointer_mut("/spec/versions").into_iter().flat_map(ValueExt::items_mut)
}

/// Whether `test` holds for any part of any version's schema.
fn any_schema(spec: &Value, mut test: impl FnMut(&Value) -> bool) -> bool {
    spec["versions"].items().iter().any(|version| any_within(schema_of(version), &mut test))
}

fn same_spec(left: &Value, right: &Value) -> bool {
    common::semantic_equal("apiextensions.v1.CustomResourceDefinitionSpec", &left["spec"], &right["spec"])
}

fn record_storage_version(object: &mut Value) {
    let mut stored = object["status"]["storedVersions"].items().to_vec();
    if let Some(name) = storage_version(object).map(|version| Value::from(version["name"].text()))
        && !stored.contains(&name)
    {
        stored.push(name);
        object["status"].set("storedVersions", stored);
    }
}

fn unknown_formats(definition: &Value) -> std::collections::BTreeSet<String> {
    let mut unknown = std::collections::BTreeSet::new();
    any_schema(&definition["spec"], |schema| {
        let format = schema["format"]
            .as_str()
            .filter(|name| schema["type"] == "string" && Format::named(name).is_none());
        unknown.extend(format.map(str::to_owned));
        false
    });
    unknown
}
