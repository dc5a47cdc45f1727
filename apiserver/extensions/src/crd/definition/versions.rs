//! Validates a definition's versions.
//!
//! If all versions have the same schema, subresources, columns or selectable fields, upstream validates that part only
//! once. Its errors then name a field of `spec` that `v1` does not have, such as `spec.validation`. Clients show those
//! names, so this module uses them too.

use std::collections::HashSet;

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::names;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::allowances::Allowances;
use super::root_schema::{self, Usage};
use super::{schema_of, structural};
use crate::crd::schema::Node;
use crate::crd::schema::field_path::{self, Notation, Resolved};

const MAX_SELECTABLE_FIELDS: usize = 8;
const MAX_WARNING_BYTES: usize = 256;
const SIMPLE_PATH: &str = "must be a simple json path starting with .";
const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: [&str; 8] = ["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];

/// A part of a version that may be the same in all versions.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Schema,
    Subresources,
    Columns,
    SelectableFields,
}

impl Part {
    const ALL: [Self; 4] = [Self::Schema, Self::Subresources, Self::Columns, Self::SelectableFields];

    fn key(self) -> &'static str {
        match self {
            Self::Schema => "schema",
            Self::Subresources => "subresources",
            Self::Columns => "additionalPrinterColumns",
            Self::SelectableFields => "selectableFields",
        }
    }

    /// The part's name within `spec`, which errors use if the part is shared.
    fn shared_name(self) -> &'static str {
        if self == Self::Schema { "validation" } else { self.key() }
    }
}

/// The versions of a definition that is being validated.
pub struct Versions<'a> {
    spec: FieldRef<'a>,
    all: &'a [Value],
    /// The versions of the stored definition. Empty on a create.
    stored: &'a [Value],
    /// The parts that are equal in all versions.
    shared: Vec<Part>,
    allowances: Allowances<'a>,
}

impl<'a> Versions<'a> {
    /// `old` is the stored spec.
    pub fn new(spec: FieldRef<'a>, old: Option<&'a Value>) -> Self {
        let all = spec.value["versions"].items();
        let is_shared = |part: &Part| all.iter().all(|version| version[part.key()] == all[0][part.key()]);
        Self {
            spec,
            all,
            stored: old.map_or(&[][..], |old| old["versions"].items()),
            shared: Part::ALL.into_iter().filter(is_shared).collect(),
            allowances: Allowances::new(&spec, old),
        }
    }

    /// Every version needs a schema. If the stored definition already has a version without one, a schema is required
    /// only of served versions whose objects would otherwise lose all their fields to pruning.
    pub fn validate_schemas_present(&self, errors: &mut FieldErrors) {
        let had_schemas = self.stored.iter().all(|version| !schema_of(version).is_null());
        for version in self.spec.field("versions").elements().filter(|version| schema_of(version).is_null()) {
            let prunes_objects = version["served"] == true && self.spec["preserveUnknownFields"] != true;
            if had_schemas || prunes_objects {
                let detail = if had_schemas {
                    ""
                } else {
                    "because otherwise all fields are pruned"
                };
                errors.required(version.field("schema").field("openAPIV3Schema"), detail);
            }
        }
    }

    /// Validates the versions' names, and the parts that the versions do not share.
    pub fn validate_each(&self, errors: &mut FieldErrors) {
        let versions = self.spec.field("versions");
        for version in versions.elements() {
            errors.check_joined(version.field("name"), version["name"].text(), ",", names::dns_1035_label);
            validate_deprecation_warning(version, errors);
            for part in Part::ALL.into_iter().filter(|part| !self.shared.contains(part)) {
                self.validate_part(part, version.field(part.key()), std::slice::from_ref(version.value), errors);
            }
        }
        let distinct: HashSet<_> = self.all.iter().map(|version| version["name"].text()).collect();
        if distinct.len() < self.all.len() {
            errors.invalid(versions, self.without_shared_parts(), "must contain unique version names");
        }
        if self.all.iter().filter(|version| version["storage"] == true).count() != 1 {
            errors.invalid(
                versions,
                self.without_shared_parts(),
                "must have exactly one version marked as storage version",
            );
        }
        let first = versions[0]["name"].text();
        if !first.is_empty() {
            errors.check_joined("spec.version", first, ",", names::dns_1035_label);
        }
    }

    /// Validates each part that all versions share, once.
    pub fn validate_shared_parts(&self, errors: &mut FieldErrors) {
        let Some(first) = self.all.first() else { return };
        for &part in &self.shared {
            self.validate_part(
                part,
                self.spec.field(part.shared_name()).with_value(&first[part.key()]),
                self.all,
                errors,
            );
        }
    }

    /// `owners` are the versions that have this part: all of them if it is shared, and otherwise one.
    fn validate_part(&self, part: Part, field: FieldRef, owners: &[Value], errors: &mut FieldErrors) {
        if field.is_null() {
            return;
        }
        match part {
            Part::Schema => self.validate_schema(field.field("openAPIV3Schema"), owners, errors),
            Part::Subresources => validate_scale(field, errors),
            Part::Columns => {
                for column in field.elements() {
                    validate_column(column, errors);
                }
            }
            Part::SelectableFields => self.validate_selectable_part(field, schema_of(&owners[0]), errors),
        }
    }

    fn validate_schema(&self, schema: FieldRef, owners: &[Value], errors: &mut FieldErrors) {
        if schema.is_null() {
            return;
        }
        // If several versions have the same name, the first of them decides.
        let has_status = |version: &Value| {
            let first = self.all.iter().find(|first| first["name"] == version["name"]);
            first.is_some_and(|first| first["subresources"].get("status").is_some())
        };
        let is_unchanged =
            self.stored.iter().any(|old| old["name"] == owners[0]["name"] && schema_of(old) == schema.value);
        let usage = Usage { has_status: owners.iter().any(has_status), is_unchanged };
        root_schema::validate(schema, usage, &self.allowances, errors);
    }

    /// Upstream looks for the schema only next to the selectable fields: in `spec` if they are shared, and otherwise in
    /// the version. So either both are shared, or neither is.
    fn validate_selectable_part(&self, fields: FieldRef, schema: &Value, errors: &mut FieldErrors) {
        let is_shared = self.shared.contains(&Part::SelectableFields);
        if schema.is_null() || is_shared != self.shared.contains(&Part::Schema) {
            let detail = if is_shared {
                "may only be set when validations.schema is included"
            } else {
                // The "not" is a mistake in upstream's message, which clients see unchanged.
                "may only be set when `version.schema.openAPIV3Schema` is not included"
            };
            errors.invalid(fields, "", detail);
        } else if structural::unsupported_keyword(schema).is_none() {
            validate_selectable_fields(fields, &Node::compile(schema), errors);
        }
    }

    /// The versions as an error shows them, without the parts that upstream has moved to `spec`.
    fn without_shared_parts(&self) -> BadValue {
        let mut versions = self.spec["versions"].clone();
        for version in versions.items_mut() {
            for part in &self.shared {
                version.take_field(part.key());
            }
        }
        BadValue::typed(&versions, "apiextensions.v1.CustomResourceDefinitionVersion")
    }
}

fn validate_deprecation_warning(version: FieldRef, errors: &mut FieldErrors) {
    let field = version.field("deprecationWarning");
    let Some(text) = field.as_str() else { return };
    if version["deprecated"] != true {
        errors.invalid(field, text, "can only be set for deprecated versions");
        return;
    }
    if text.len() > MAX_WARNING_BYTES {
        errors.invalid(field, text, format_args!("must be <= {MAX_WARNING_BYTES} characters long"));
    } else if text.is_empty() {
        errors.invalid(field, text, "must not be an empty string");
    }
    if let Some(index) = text.find(|character| !is_printable(character)) {
        let detail =
            format!("must only contain printable UTF-8 characters; non-printable character found at index {index}");
        errors.invalid(field, text, detail);
    }
}

/// Uses Rust's table of printable characters, by asking whether `Debug` would escape the character.
fn is_printable(character: char) -> bool {
    // `Debug` also escapes quotes and backslashes, and a combining mark at the start of a string: hence the space.
    matches!(character, '"' | '\'' | '\\') || format!(" {character}").escape_debug().nth(1) == Some(character)
}

fn validate_scale(subresources: FieldRef, errors: &mut FieldErrors) {
    let Some(scale) = subresources.field("scale").present() else {
        return;
    };
    validate_scale_path(scale.field("specReplicasPath"), &[".spec."], ".spec", errors);
    validate_scale_path(scale.field("statusReplicasPath"), &[".status."], ".status", errors);
    let selector = scale.field("labelSelectorPath");
    if !selector.text().is_empty() {
        validate_scale_path(selector, &[".spec.", ".status."], "either .spec or .status", errors);
    }
}

/// The path must begin with one of `prefixes`, which `parents` describes for the error.
fn validate_scale_path(field: FieldRef, prefixes: &[&str], parents: &str, errors: &mut FieldErrors) {
    let path = field.text();
    if path.is_empty() {
        errors.required(field, "");
    } else if !path.starts_with('.') {
        errors.invalid(field, path, SIMPLE_PATH);
    } else if !prefixes.iter().any(|prefix| path.starts_with(prefix)) {
        errors.invalid(field, path, format_args!("should be a json path under {parents}"));
    }
}

fn validate_column(column: FieldRef, errors: &mut FieldErrors) {
    let must_be_one_of = |supported: &[&str]| format!("must be one of {}", supported.join(","));
    if column["name"].text().is_empty() {
        errors.required(column.field("name"), "");
    }
    let type_name = column["type"].text();
    if type_name.is_empty() {
        errors.required(column.field("type"), must_be_one_of(&COLUMN_TYPES));
    } else if !COLUMN_TYPES.contains(&type_name) {
        errors.invalid(column.field("type"), type_name, must_be_one_of(&COLUMN_TYPES));
    }
    let format = column["format"].text();
    if !format.is_empty() && !COLUMN_FORMATS.contains(&format) {
        errors.invalid(column.field("format"), format, must_be_one_of(&COLUMN_FORMATS));
    }
    let path = column.field_as("jsonPath", "JSONPath");
    if path.text().is_empty() {
        errors.required(path, "");
    } else if !path.text().starts_with('.') {
        errors.invalid(path, path.text(), SIMPLE_PATH);
    }
}

fn validate_selectable_fields(fields: FieldRef, schema: &Node, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for field in fields.elements() {
        let path = field.field("jsonPath");
        match field_path::resolve(path.text(), schema, Notation::Dots) {
            _ if path.text().is_empty() => errors.required(path, ""),
            Err(error) => errors.invalid(path, path.text(), format!("is an invalid path: {error}")),
            Ok(Resolved { name, node }) => {
                if name.split(['.', '[']).next() == Some("metadata") {
                    errors.invalid(path, path.text(), "must not point to fields in metadata");
                }
                if !node.is_some_and(|node| matches!(node.type_name(), "string" | "boolean" | "integer")) {
                    let detail = "must point to a field of type string, boolean or integer. Enum string fields and \
                               strings with formats are allowed.";
                    errors.invalid(path, path.text(), detail);
                }
                if !seen.insert(name) {
                    errors.duplicate(path, path.text());
                }
            }
        }
    }
    if seen.len() > MAX_SELECTABLE_FIELDS {
        errors.too_many(fields, seen.len(), MAX_SELECTABLE_FIELDS);
    }
}

/// `status.storedVersions` names the storage version, and only versions that the definition still has.
pub fn validate_stored_versions(stored: FieldRef, versions: &Value, errors: &mut FieldErrors) {
    if stored.items().is_empty() {
        return errors.invalid(stored, Value::Null, "must have at least one stored version");
    }
    let mut unmatched: HashSet<_> = stored.items().iter().map(Value::text).collect();
    let defined: HashSet<_> = versions.items().iter().map(|version| version["name"].text()).collect();
    for version in versions.items() {
        if !unmatched.remove(version["name"].text()) && version["storage"] == true {
            errors.invalid(stored, stored.items(), format!("must have the storage version {}", version["name"].text()));
        }
    }
    for name in stored.elements().filter(|name| !defined.contains(name.text())) {
        let version = name.text();
        let detail = format!(
            "missing from spec.versions; {version} was previously a storage version, and must remain in \
             spec.versions until a storage migration ensures no data remains persisted in {version} and removes \
             {version} from status.storedVersions"
        );
        errors.invalid(name, name.text(), detail);
    }
}
