//! The checks of a definition's versions.
//!
//! Upstream checks what all versions have in common once, and its causes then name a field of `spec` that `v1` lacks,
//! such as `spec.validation`. Clients show those names, so they are kept.

use std::collections::HashSet;

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::names;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::keywords::{self, Tolerance};
use super::{schema_of, structural};
use crate::crd::schema::{Node, field_path};

const MAX_SELECTABLE_FIELDS: usize = 8;
const MAX_WARNING_BYTES: usize = 256;
const SIMPLE_PATH: &str = "must be a simple json path starting with .";
const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: [&str; 8] = ["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];

/// What a version may share with all the others.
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

    /// What causes call it in `spec`, when it is shared.
    fn shared_name(self) -> &'static str {
        if self == Self::Schema { "validation" } else { self.key() }
    }
}

pub struct Versions<'a> {
    spec: FieldRef<'a>,
    all: &'a [Value],
    stored: &'a [Value],
    shared: Vec<Part>,
    tolerance: Tolerance<'a>,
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
            tolerance: Tolerance::new(&spec, old),
        }
    }

    pub fn check_presence_of_schemas(&self, errors: &mut FieldErrors) {
        let had_schemas = self.stored.iter().all(|version| !schema_of(version).is_null());
        for version in self.spec.field("versions").elements().filter(|version| schema_of(version).is_null()) {
            let is_pruned = version["served"] == true && self.spec["preserveUnknownFields"] != true;
            if had_schemas || is_pruned {
                let why = if had_schemas {
                    ""
                } else {
                    "because otherwise all fields are pruned"
                };
                errors.required(version.field("schema").field("openAPIV3Schema"), why);
            }
        }
    }

    /// The names, and the parts that versions do not share.
    pub fn check_each(&self, errors: &mut FieldErrors) {
        let versions = self.spec.field("versions");
        for version in versions.elements() {
            errors.check_joined(version.field("name"), version["name"].text(), ",", names::dns_1035_label);
            check_warning(version, errors);
            for part in Part::ALL.into_iter().filter(|part| !self.shared.contains(part)) {
                self.check_part(part, version.field(part.key()), std::slice::from_ref(version.value), errors);
            }
        }
        let distinct: HashSet<_> = self.all.iter().map(|version| version["name"].text()).collect();
        if distinct.len() < self.all.len() {
            errors.invalid(versions, self.shown(), "must contain unique version names");
        }
        if self.all.iter().filter(|version| version["storage"] == true).count() != 1 {
            errors.invalid(versions, self.shown(), "must have exactly one version marked as storage version");
        }
        let first = versions[0]["name"].text();
        if !first.is_empty() {
            errors.check_joined("spec.version", first, ",", names::dns_1035_label);
        }
    }

    pub fn check_shared(&self, errors: &mut FieldErrors) {
        let Some(first) = self.all.first() else { return };
        for &part in &self.shared {
            self.check_part(part, self.spec.field(part.shared_name()).with_value(&first[part.key()]), self.all, errors);
        }
    }

    /// `users` are the versions that have this very part.
    fn check_part(&self, part: Part, place: FieldRef, users: &[Value], errors: &mut FieldErrors) {
        match part {
            _ if place.is_null() => {}
            Part::Schema => self.check_schema(place.field("openAPIV3Schema"), users, errors),
            Part::Subresources => check_scale(place, errors),
            Part::Columns => place.elements().for_each(|column| check_column(column, errors)),
            Part::SelectableFields => self.check_selectable(place, schema_of(&users[0]), errors),
        }
    }

    fn check_schema(&self, schema: FieldRef, users: &[Value], errors: &mut FieldErrors) {
        if schema.is_null() {
            return;
        }
        // Of versions with one name, the first speaks for all.
        let has_status = |version: &Value| {
            let first = self.all.iter().find(|first| first["name"] == version["name"]);
            first.is_some_and(|first| first["subresources"].get("status").is_some())
        };
        let kept = self.stored.iter().any(|old| old["name"] == users[0]["name"] && schema_of(old) == schema.value);
        keywords::check_root(schema, users.iter().any(has_status), kept, &self.tolerance, errors);
    }

    /// Upstream looks for the schema only beside the fields: at the top if they are shared, else in the version.
    fn check_selectable(&self, fields: FieldRef, schema: &Value, errors: &mut FieldErrors) {
        let is_shared = self.shared.contains(&Part::SelectableFields);
        if schema.is_null() || is_shared != self.shared.contains(&Part::Schema) {
            let why = if is_shared {
                "may only be set when validations.schema is included"
            } else {
                "may only be set when `version.schema.openAPIV3Schema` is not included"
            };
            errors.invalid(fields, "", why);
        } else if structural::unsupported(schema).is_none() {
            check_selectable(fields, &Node::compile(schema), errors);
        }
    }

    /// The versions without what they share.
    fn shown(&self) -> BadValue {
        let mut versions = self.spec["versions"].clone();
        for version in versions.items_mut() {
            self.shared.iter().for_each(|part| drop(version.take_field(part.key())));
        }
        BadValue::typed(&versions, "apiextensions.v1.CustomResourceDefinitionVersion")
    }
}

fn check_warning(version: FieldRef, errors: &mut FieldErrors) {
    let field = version.field("deprecationWarning");
    let Some(text) = field.as_str() else { return };
    // Rust escapes what is not printable, and these three. It escapes a combining mark only at the start.
    let printable = |character: char| {
        "\"'\\".contains(character) || format!(" {character}").escape_debug().nth(1) == Some(character)
    };
    if version["deprecated"] != true {
        errors.invalid(field, text, "can only be set for deprecated versions");
        return;
    }
    if text.len() > MAX_WARNING_BYTES {
        errors.invalid(field, text, format_args!("must be <= {MAX_WARNING_BYTES} characters long"));
    } else if text.is_empty() {
        errors.invalid(field, text, "must not be an empty string");
    }
    if let Some(index) = text.find(|character| !printable(character)) {
        let why =
            format!("must only contain printable UTF-8 characters; non-printable character found at index {index}");
        errors.invalid(field, text, why);
    }
}

fn check_scale(subresources: FieldRef, errors: &mut FieldErrors) {
    let Some(scale) = subresources.field("scale").present() else {
        return;
    };
    let paths: [(_, &[_], _); 3] = [
        ("specReplicasPath", &[".spec."], ".spec"),
        ("statusReplicasPath", &[".status."], ".status"),
        ("labelSelectorPath", &[".spec.", ".status."], "either .spec or .status"),
    ];
    for (key, prefixes, parent) in paths {
        match scale[key].text() {
            "" if key == "labelSelectorPath" => {}
            "" => errors.required(scale.field(key), ""),
            path if !path.starts_with('.') => errors.invalid(scale.field(key), path, SIMPLE_PATH),
            path if prefixes.iter().any(|prefix| path.starts_with(prefix)) => {}
            path => errors.invalid(scale.field(key), path, format_args!("should be a json path under {parent}")),
        }
    }
}

fn check_column(column: FieldRef, errors: &mut FieldErrors) {
    if column["name"].text().is_empty() {
        errors.required(column.field("name"), "");
    }
    for (key, supported) in [("type", &COLUMN_TYPES[..]), ("format", &COLUMN_FORMATS)] {
        let why = || format!("must be one of {}", supported.join(","));
        match column[key].text() {
            "" if key == "type" => errors.required(column.field(key), why()),
            word if word.is_empty() || supported.contains(&word) => {}
            word => errors.invalid(column.field(key), word, why()),
        }
    }
    let path = column.field_as("jsonPath", "JSONPath");
    if path.text().is_empty() {
        errors.required(path, "");
    } else if !path.text().starts_with('.') {
        errors.invalid(path, path.text(), SIMPLE_PATH);
    }
}

fn check_selectable(fields: FieldRef, schema: &Node, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for field in fields.elements() {
        let path = field.field("jsonPath");
        match field_path::resolve(path.text(), schema, false) {
            _ if path.text().is_empty() => errors.required(path, ""),
            Err(why) => errors.invalid(path, path.text(), format!("is an invalid path: {why}")),
            Ok((name, node)) => {
                if name.split(['.', '[']).next() == Some("metadata") {
                    errors.invalid(path, path.text(), "must not point to fields in metadata");
                }
                if !node.is_some_and(|node| matches!(node.kind(), "string" | "boolean" | "integer")) {
                    let why = "must point to a field of type string, boolean or integer. Enum string fields and \
                               strings with formats are allowed.";
                    errors.invalid(path, path.text(), why);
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
pub fn check_stored(stored: FieldRef, versions: &Value, errors: &mut FieldErrors) {
    if stored.items().is_empty() {
        return errors.invalid(stored, Value::Null, "must have at least one stored version");
    }
    let mut named: HashSet<_> = stored.items().iter().map(Value::text).collect();
    let defined: HashSet<_> = versions.items().iter().map(|version| version["name"].text()).collect();
    for version in versions.items() {
        if !named.remove(version["name"].text()) && version["storage"] == true {
            errors.invalid(stored, stored.items(), format!("must have the storage version {}", version["name"].text()));
        }
    }
    for name in stored.elements().filter(|name| !defined.contains(name.text())) {
        let version = name.text();
        let why = format!(
            "missing from spec.versions; {version} was previously a storage version, and must remain in \
             spec.versions until a storage migration ensures no data remains persisted in {version} and removes \
             {version} from status.storedVersions"
        );
        errors.invalid(name, name.text(), why);
    }
}
