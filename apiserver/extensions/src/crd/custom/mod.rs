//! The kind that one version of a definition defines.

mod columns;
mod json_path;
mod names;
mod scale;

use std::sync::{Arc, OnceLock};

use keelson_kinds::columns::Column;
use keelson_kinds::{Change, Kind, Scale, Schema, SelectableField, Strategy, common, metadata};
use keelson_model::status::FieldErrors;
use keelson_model::{DecodeError, FieldPath, StrictErrors, ValueExt, normalize_numbers};
use serde_json::Value;

use crate::crd::definition::{schema_of, storage_version, structural};
use crate::crd::schema::rules::Run;
use crate::crd::schema::{Node, PRESERVE, Past, Pruning, Subject};

pub use names::version_rank;

/// How deep an object may nest. With its managed fields and a list around it, it stays below serde_json's 128.
const MAX_DEPTH: usize = 100;
/// After a cause with one of these reasons, an object may not be what rules were typed and costed for.
const BLOCKING: [&str; 5] = [
    "FieldValueNotSupported",
    "FieldValueRequired",
    "FieldValueTooLong",
    "FieldValueTooMany",
    "FieldValueTypeInvalid",
];

struct Custom {
    schema: Arc<Value>,
    compiled: OnceLock<Node>,
    keeps_unknown_fields: bool,
    has_status: bool,
    scale: Option<scale::Paths>,
    columns: Value,
    selectable: Value,
    deprecation: Option<String>,
}

/// `definition` is one whose names have been accepted.
pub fn kind(definition: &Value, version: &Value) -> Kind {
    let spec = &definition["spec"];
    let schema = Arc::new(schema_of(version).clone());
    let strategy = Custom {
        schema: Arc::clone(&schema),
        compiled: OnceLock::new(),
        keeps_unknown_fields: spec["preserveUnknownFields"] == true,
        has_status: version["subresources"].get("status").is_some(),
        scale: version["subresources"].get("scale").map(scale::Paths::new),
        columns: version["additionalPrinterColumns"].clone(),
        selectable: version["selectableFields"].clone(),
        deprecation: names::deprecation(spec, version),
    };
    let stored = storage_version(definition).unwrap_or(version);
    let (names, subresources) = names::discovered(definition, version, stored["name"].text());
    let structure = if strategy.keeps_unknown_fields {
        Arc::new(open_structure(&schema))
    } else {
        schema
    };
    Kind::new(names, subresources, Schema::Custom(structure), Arc::new(strategy))
}

/// What field ownership and OpenAPI may assume under `preserveUnknownFields`, which only definitions from before
/// `apiextensions.k8s.io/v1` have. Any field may be present. A schema that is not structural only validates.
fn open_structure(schema: &Value) -> Value {
    if !schema.is_object() || !structural::holds(schema) {
        return Value::Null;
    }
    let mut structure = schema.clone();
    structure.set(PRESERVE, true);
    structure
}

impl Custom {
    fn root(&self) -> &Node {
        self.compiled.get_or_init(|| Node::compile(&self.schema))
    }

    fn prune(
        &self,
        object: &mut Value,
        mut pruning: Pruning,
        strict_errors: &mut StrictErrors,
    ) -> Result<(), DecodeError> {
        if !object.is_object() {
            return Err(DecodeError("the document is not an object".to_owned()));
        }
        pruning.keeps_all = self.keeps_unknown_fields;
        pruning.value(self.root(), object, true);
        normalize_numbers(object);
        pruning.finish(strict_errors)
    }

    fn check_schema(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        let root = self.root();
        let past = old.map(|value| Past { node: root, value });
        let is_whole = subresource.is_empty();
        if is_whole {
            root.check_values(Subject::Object, object, past, errors);
        } else if let Some((node, status)) = root.property("status").zip(object.get("status")) {
            node.check_values(Subject::Status, status, past.and_then(|past| past.field("status")), errors);
        }
        if let Some(scale) = &self.scale {
            scale.check(object, is_whole, errors);
        }
        if is_whole && root.is_embedded() {
            root.each_child(object, &FieldPath::ROOT, |node, value, trail| node.check_resources(value, trail, errors));
        } else if is_whole {
            root.check_resources(object, &FieldPath::ROOT, errors);
        }
        let repeats = |object| {
            let mut errors = FieldErrors::default();
            root.check_lists(object, &FieldPath::ROOT, &mut errors);
            errors
        };
        // An object that was stored with a repeat may keep any.
        let found = repeats(object);
        if !found.is_empty() && old.is_none_or(|old| repeats(old).is_empty()) {
            errors.append(found);
        }
    }

    fn check_rules(&self, object: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
        if errors.items().iter().any(|cause| BLOCKING.contains(&cause["reason"].text())) {
            let why = "some validation rules were not checked because the object was invalid; correct the existing \
                       errors to complete validation";
            return errors.invalid(FieldPath::ROOT.to_string_or_nil(), Value::Null, why);
        }
        let mut run = Run::new(true);
        run.check(self.root(), object, old, &FieldPath::ROOT);
        errors.append(run.errors);
        for cause in run.forgiven.items() {
            errors.warn(format!("{}: {}", cause["field"].text(), cause["message"].text()));
        }
    }
}

impl Strategy for Custom {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn coerce(&self, object: &mut Value, strict_errors: &mut StrictErrors) -> Result<(), DecodeError> {
        self.prune(object, Pruning { drops_nulls: true, ..Pruning::default() }, strict_errors)
    }

    fn coerce_applied(&self, object: &mut Value) -> Result<(), DecodeError> {
        self.prune(object, Pruning::default(), &mut StrictErrors::default())
    }

    fn set_defaults(&self, object: &mut Value) {
        self.root().fill_defaults(object);
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        match change.old {
            Some(old) if change.subresource == "status" => {
                let mut given = std::mem::replace(object, old.clone());
                copy_status(&given, object);
                object["metadata"].set("managedFields", given["metadata"].take_field("managedFields"));
                return;
            }
            old if self.has_status => copy_status(old.unwrap_or(&Value::Null), object),
            _ => {}
        }
        common::update_generation(object, change, |object, old| !content(object).eq(content(old)));
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if !fits_depth(object, MAX_DEPTH) {
            return errors.forbidden(
                FieldPath::ROOT.to_string_or_nil(),
                format_args!("may not nest more than {MAX_DEPTH} levels deep"),
            );
        }
        self.check_schema(object, change, errors);

        if self.root().has_rules() {
            self.check_rules(object, change.old, errors);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        let before = change.old.map_or(&[][..], |old| old["metadata"]["finalizers"].items());
        let standard = [metadata::ORPHAN_FINALIZER, metadata::FOREGROUND_FINALIZER, metadata::KUBERNETES_FINALIZER];
        let bare = |name: &&Value| !name.text().contains('/') && !standard.contains(&name.text());
        for name in object["metadata"]["finalizers"]
            .items()
            .iter()
            .filter(bare)
            .filter(|name| !before.contains(name))
        {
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
        self.deprecation.as_deref()
    }

    fn scale(&self, object: &Value) -> Result<Scale, String> {
        self.scale.as_ref().ok_or("this kind has no scale")?.read(object)
    }

    fn replicas_path(&self) -> &str {
        self.scale.as_ref().map_or("", scale::Paths::wanted)
    }

    fn selectable_fields(&self) -> Vec<SelectableField> {
        let paths = self.selectable.items().iter().filter_map(|field| field["jsonPath"].text().strip_prefix('.'));
        paths.map(|path| SelectableField::new(path.to_owned())).collect()
    }

    fn columns(&self) -> Vec<Column> {
        columns::columns(self.columns.items())
    }
}

/// A null is a status too, where the schema allows one.
fn copy_status(from: &Value, to: &mut Value) {
    match from.get("status") {
        Some(status) => to["status"] = status.clone(),
        None => drop(to.take_field("status")),
    }
}

fn content(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.entries().filter(|(name, _)| *name != "metadata")
}

fn fits_depth(object: &Value, levels: usize) -> bool {
    fn fits(value: &Value, levels: usize) -> bool {
        let mut inner = value.items().iter().chain(value.entries().map(|(_, value)| value));
        inner.all(|value| levels > 0 && fits(value, levels - 1))
    }
    content(object).all(|(_, value)| fits(value, levels - 1))
}
