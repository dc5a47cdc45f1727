//! The kind that one version of a definition defines, and the strategy for its objects.
//!
//! Objects are pruned, defaulted and validated by the version's schema, which is compiled when it is first needed.

mod columns;
mod json_path;
mod names;
mod scale;

use std::sync::{Arc, OnceLock};

use keelson_kinds::columns::Column;
use keelson_kinds::{Change, Kind, Scale, Schema, SelectableField, Strategy, common, metadata};
use keelson_model::status::{FieldErrors, Status};
use keelson_model::{DecodeError, FieldPath, StrictErrors, ValueExt, normalize_numbers};
use serde_json::Value;

use crate::crd::definition::{schema_of, storage_version, structural};
use crate::crd::schema::rules::Evaluator;
use crate::crd::schema::{Node, OldValue, PRESERVE_UNKNOWN_FIELDS, Pruner, ValueRoot};

pub use names::version_rank;

/// How deep an object may nest. With its managed fields, and inside a list, it stays within serde_json's limit of 128.
const MAX_DEPTH: usize = 100;
/// After an error with one of these reasons, the object may lack the types and sizes that its CEL rules were checked
/// and costed for. The rules are then not run.
const REASONS_THAT_SKIP_RULES: [&str; 5] = [
    "FieldValueNotSupported",
    "FieldValueRequired",
    "FieldValueTooLong",
    "FieldValueTooMany",
    "FieldValueTypeInvalid",
];

struct CustomStrategy {
    schema: Arc<Value>,
    compiled: OnceLock<Node>,
    preserves_unknown_fields: bool,
    /// Whether the version has the status subresource.
    has_status: bool,
    scale: Option<scale::Paths>,
    /// The version's `additionalPrinterColumns`.
    columns: Value,
    selectable_fields: Value,
    deprecation_warning: Option<String>,
}

/// Builds the kind of one entry of `spec.versions`. The kind has the names in `status.acceptedNames`.
pub fn kind(definition: &Value, version: &Value) -> Kind {
    let spec = &definition["spec"];
    let schema = Arc::new(schema_of(version).clone());
    let strategy = CustomStrategy {
        schema: Arc::clone(&schema),
        compiled: OnceLock::new(),
        preserves_unknown_fields: spec["preserveUnknownFields"] == true,
        has_status: version["subresources"].get("status").is_some(),
        scale: version["subresources"].get("scale").map(scale::Paths::new),
        columns: version["additionalPrinterColumns"].clone(),
        selectable_fields: version["selectableFields"].clone(),
        deprecation_warning: names::deprecation_warning(spec, version),
    };
    let stored = storage_version(definition).unwrap_or(version);
    let (names, subresources) = names::api_resources(definition, version, stored["name"].text());
    let structure = if strategy.preserves_unknown_fields {
        Arc::new(open_structure(&schema))
    } else {
        schema
    };
    Kind::new(names, subresources, Schema::Custom(structure), Arc::new(strategy))
}

/// The schema that field ownership and OpenAPI use under `preserveUnknownFields`, which only definitions from before
/// `apiextensions.k8s.io/v1` have. It allows any field. A schema that is not structural is used only to validate, so
/// the result is then null.
fn open_structure(schema: &Value) -> Value {
    if !schema.is_object() || !structural::is_structural(schema) {
        return Value::Null;
    }
    let mut structure = schema.clone();
    structure.set(PRESERVE_UNKNOWN_FIELDS, true);
    structure
}

impl CustomStrategy {
    fn root(&self) -> &Node {
        self.compiled.get_or_init(|| Node::compile(&self.schema))
    }

    fn prune(
        &self,
        object: &mut Value,
        mut pruner: Pruner,
        strict_errors: &mut StrictErrors,
    ) -> Result<(), DecodeError> {
        if !object.is_object() {
            return Err(DecodeError("the document is not an object".to_owned()));
        }
        pruner.preserves_unknown_fields = self.preserves_unknown_fields;
        pruner.prune(self.root(), object, true);
        normalize_numbers(object);
        pruner.finish(strict_errors)
    }

    fn validate_schema(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        let root = self.root();
        let old_value = old.map(|value| OldValue { node: root, value });
        if subresource.is_empty() {
            root.validate_values(ValueRoot::Object, object, old_value, errors);
            if let Some(scale) = &self.scale {
                scale.validate_spec(object, errors);
                scale.validate_status(object, errors);
            }
            // The object's own metadata is validated elsewhere, even if the root is marked as an embedded resource.
            if root.is_embedded_resource() {
                root.visit_children(object, &FieldPath::ROOT, |node, value, path| {
                    node.validate_embedded_resources(value, path, errors);
                });
            } else {
                root.validate_embedded_resources(object, &FieldPath::ROOT, errors);
            }
        } else {
            if let Some((node, status)) = root.property("status").zip(object.get("status")) {
                node.validate_values(ValueRoot::Status, status, old_value.and_then(|old| old.field("status")), errors);
            }
            if let Some(scale) = &self.scale {
                scale.validate_status(object, errors);
            }
        }

        // If the stored object already has a duplicate in any list, the update may have duplicates anywhere.
        let duplicates = self.list_type_errors(object);
        if !duplicates.is_empty() && old.is_none_or(|old| self.list_type_errors(old).is_empty()) {
            errors.append(duplicates);
        }
    }

    fn list_type_errors(&self, object: &Value) -> FieldErrors {
        let mut errors = FieldErrors::default();
        self.root().validate_list_types(object, &FieldPath::ROOT, &mut errors);
        errors
    }

    fn validate_rules(&self, object: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
        if errors.items().iter().any(|cause| REASONS_THAT_SKIP_RULES.contains(&cause["reason"].text())) {
            let detail = "some validation rules were not checked because the object was invalid; correct the existing \
                       errors to complete validation";
            return errors.invalid(FieldPath::ROOT.to_string_or_nil(), Value::Null, detail);
        }
        let mut evaluator = Evaluator::ratcheting();
        evaluator.validate(self.root(), object, old, &FieldPath::ROOT);
        errors.append(evaluator.errors);
        for cause in evaluator.ratcheted.items() {
            errors.warn(format!("{}: {}", cause["field"].text(), cause["message"].text()));
        }
    }
}

impl Strategy for CustomStrategy {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn coerce(&self, object: &mut Value, strict_errors: &mut StrictErrors) -> Result<(), DecodeError> {
        self.prune(object, Pruner { drops_nulls: true, ..Pruner::default() }, strict_errors)
    }

    fn coerce_applied(&self, object: &mut Value) -> Result<(), DecodeError> {
        self.prune(object, Pruner::default(), &mut StrictErrors::default())
    }

    fn set_defaults(&self, object: &mut Value) {
        self.root().fill_defaults(object);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        if let Some(old) = change.old
            && change.subresource == "status"
        {
            // A write to the status subresource changes only the status and the managed fields.
            let mut submitted = std::mem::replace(object, old.clone());
            copy_status(&submitted, object);
            object["metadata"].set("managedFields", submitted["metadata"].take_field("managedFields"));
            return;
        }
        if self.has_status {
            copy_status(change.old.unwrap_or(&Value::Null), object);
        }
        common::update_generation(object, change, |object, old| !content(object).eq(content(old)));
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if !is_within_depth(object, MAX_DEPTH) {
            return errors.forbidden(
                FieldPath::ROOT.to_string_or_nil(),
                format_args!("may not nest more than {MAX_DEPTH} levels deep"),
            );
        }
        self.validate_schema(object, change, errors);

        if self.root().has_rules() {
            self.validate_rules(object, change.old, errors);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        let old_finalizers = change.old.map_or(&[][..], |old| old["metadata"]["finalizers"].items());
        let standard = [metadata::ORPHAN_FINALIZER, metadata::FOREGROUND_FINALIZER, metadata::KUBERNETES_FINALIZER];
        for name in object["metadata"]["finalizers"].items() {
            if name.text().contains('/') || standard.contains(&name.text()) || old_finalizers.contains(name) {
                continue;
            }
            let path = if name.text().contains('.') { " including a path (/)" } else { "" };
            warnings.push(format!(
                "metadata.finalizers: {name}: prefer a domain-qualified finalizer name{path} to avoid accidental \
                 conflicts with other finalizer writers"
            ));
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        if self.has_status {
            common::spec_or_status_reset_fields(subresource)
        } else {
            &[]
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn deprecation_warning(&self) -> Option<&str> {
        self.deprecation_warning.as_deref()
    }

    fn scale(&self, object: &Value) -> Result<Scale, Status> {
        let paths = self.scale.as_ref().ok_or_else(|| Status::internal("this kind has no scale"))?;
        paths.read(object).map_err(Status::internal)
    }

    fn replicas_path(&self) -> &str {
        self.scale.as_ref().map_or("", scale::Paths::spec_replicas)
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        let paths = self
            .selectable_fields
            .items()
            .iter()
            .filter_map(|field| field["jsonPath"].text().strip_prefix('.'));
        paths.map(|path| SelectableField::new(path.to_owned())).collect()
    }

    fn columns(&self) -> Vec<Column> {
        columns::columns(self.columns.items())
    }
}

/// Copies the status, or its absence. An explicit null is copied too, since a schema may allow it.
fn copy_status(from: &Value, to: &mut Value) {
    match from.get("status") {
        Some(status) => to["status"] = status.clone(),
        None => drop(to.take_field("status")),
    }
}

/// The fields of an object other than `metadata`. A change to any of them raises the generation.
fn content(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.entries().filter(|(name, _)| *name != "metadata")
}

fn is_within_depth(object: &Value, levels: usize) -> bool {
    fn fits(value: &Value, levels: usize) -> bool {
        let mut inner = value.items().iter().chain(value.entries().map(|(_, value)| value));
        inner.all(|value| levels > 0 && fits(value, levels - 1))
    }
    content(object).all(|(_, value)| fits(value, levels - 1))
}
