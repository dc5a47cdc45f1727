//! The checks of a definition's versions.
//!
//! Upstream checks what all versions have in common once, and its causes then name a field of `spec` that `v1` lacks,
//! such as `spec.validation`. Clients show those names, so they are kept.

use std::collections::HashSet;

use keelson_kinds::common::Place;
use keelson_kinds::network::dns_1035_label;
use keelson_model::Fields;
use keelson_model::status::Causes;
use serde_json::Value;

use super::keywords::{self, Tolerance};
use super::{schema_of, structural};
use crate::schema::{Node, field_path};

const MAX_SELECTABLE_FIELDS: usize = 8;
const MAX_WARNING_BYTES: usize = 256;
const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: [&str; 8] = ["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];

pub fn check(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    let versions = spec.field("versions");
    let (all, before) = (versions.value.items(), old.map_or(&[][..], |old| old["versions"].items()));
    let had_schemas = before.iter().all(|version| !schema_of(version).is_null());
    for version in versions.each() {
        causes.check(version.field("name"), version["name"].text(), dns_1035_label);
        check_warning(version, causes);
        let pruned = version["served"] == true && spec["preserveUnknownFields"] != true;
        if schema_of(&version).is_null() && (had_schemas || pruned) {
            causes.required(version.field("schema").field("openAPIV3Schema"), "");
        }
    }
    let names: Vec<_> = all.iter().map(|version| version["name"].text()).collect();
    if let Some(first) = names.first().filter(|first| !first.is_empty()) {
        causes.check("spec.version", first, dns_1035_label);
    }
    if names.iter().collect::<HashSet<_>>().len() < names.len() {
        causes.invalid(versions, names.clone(), "must contain unique version names");
    }
    if all.iter().filter(|version| version["storage"] == true).count() != 1 {
        causes.invalid(versions, names, "must have exactly one version marked as storage version");
    }

    let tolerance = Tolerance::new(&spec, old);
    // Of versions with one name, the first speaks for all.
    let has_status = |version: &Value| {
        all.iter()
            .find(|first| first["name"] == version["name"])
            .is_some_and(|first| first["subresources"].get("status").is_some())
    };
    let schemas_shared = each_distinct(versions, "schema", "spec.validation", |schema, users| {
        if let Some(schema) = schema.field("openAPIV3Schema").present() {
            let kept = before.iter().any(|old| old["name"] == users[0]["name"] && schema_of(old) == schema.value);
            let with_status = users.iter().any(has_status);
            keywords::check_root(schema, with_status, kept, &tolerance, causes);
        }
    });
    each_distinct(versions, "subresources", "spec.subresources", |subresources, _| check_scale(subresources, causes));
    each_distinct(versions, "additionalPrinterColumns", "spec.additionalPrinterColumns", |columns, _| {
        columns.each().for_each(|column| check_column(column, causes));
    });
    let fields_shared = shared(all, "selectableFields");
    each_distinct(versions, "selectableFields", "spec.selectableFields", |fields, users| {
        let schema = schema_of(&users[0]);
        // Upstream looks for the schema only beside the fields: at the top if they are shared, else in the version.
        if schema.is_null() || fields_shared != schemas_shared {
            causes.invalid(
                fields,
                "",
                "needs a schema, which versions must share if and only if they share these fields",
            );
        } else if structural::unsupported(schema).is_none() {
            check_selectable(fields, &Node::compile(schema), causes);
        }
    });
}

fn shared(versions: &[Value], key: &str) -> bool {
    versions.iter().all(|version| version[key] == versions[0][key])
}

/// Visits each version's `key` if it is present, with the versions that have it. Gives whether all have the same.
fn each_distinct(versions: Place, key: &str, shared_name: &str, mut visit: impl FnMut(Place, &[Value])) -> bool {
    let shared = shared(versions.items(), key);
    for version in versions.each().take(if shared { 1 } else { usize::MAX }).filter(|version| !version[key].is_null()) {
        match shared {
            true => visit(Place::new(&version[key], shared_name), versions.items()),
            false => visit(version.field(key), std::slice::from_ref(version.value)),
        }
    }
    shared
}

fn check_warning(version: Place, causes: &mut Causes) {
    let field = version.field("deprecationWarning");
    let Some(text) = field.as_str() else { return };
    // Rust escapes what is not printable, and these three. It escapes a combining mark only at the start.
    let printable = |character: char| {
        "\"'\\".contains(character) || format!(" {character}").escape_debug().nth(1) == Some(character)
    };
    if version["deprecated"] != true {
        causes.invalid(field, text, "can only be set for deprecated versions");
    } else if !(1..=MAX_WARNING_BYTES).contains(&text.len()) {
        causes.invalid(field, text, &format!("must have between 1 and {MAX_WARNING_BYTES} bytes"));
    } else if !text.chars().all(printable) {
        causes.invalid(field, text, "must only contain printable UTF-8 characters");
    }
}

fn check_scale(subresources: Place, causes: &mut Causes) {
    let Some(scale) = subresources.field("scale").present() else { return };
    let paths: [(_, &[_]); 3] = [
        ("specReplicasPath", &[".spec."]),
        ("statusReplicasPath", &[".status."]),
        ("labelSelectorPath", &[".spec.", ".status."]),
    ];
    for (key, prefixes) in paths {
        match scale[key].text() {
            "" if key == "labelSelectorPath" => {}
            "" => causes.required(scale.field(key), ""),
            path if prefixes.iter().any(|prefix| path.starts_with(prefix)) => {}
            path => {
                let why = format!("should be a json path that begins with {}", prefixes.join(" or "));
                causes.invalid(scale.field(key), path, &why);
            }
        }
    }
}

fn check_column(column: Place, causes: &mut Causes) {
    let path = column.field_as("jsonPath", "JSONPath");
    for needed in [column.field("name"), column.field("type"), path].iter().filter(|field| field.text().is_empty()) {
        causes.required(needed, "");
    }
    for (word, supported) in [(column.field("type"), &COLUMN_TYPES[..]), (column.field("format"), &COLUMN_FORMATS)] {
        if !word.text().is_empty() && !supported.contains(&word.text()) {
            causes.invalid(word, word.text(), &format!("must be one of {}", supported.join(",")));
        }
    }
    if path.text().starts_with(|first| first != '.') {
        causes.invalid(path, path.text(), "must be a simple json path starting with .");
    }
}

fn check_selectable(fields: Place, schema: &Node, causes: &mut Causes) {
    let mut seen = HashSet::new();
    for field in fields.each() {
        let path = field.field("jsonPath");
        match field_path::resolve(path.text(), schema, false) {
            _ if path.text().is_empty() => causes.required(path, ""),
            Err(why) => causes.invalid(path, path.text(), &format!("is an invalid path: {why}")),
            Ok((name, node)) => {
                if name.split(['.', '[']).next() == Some("metadata") {
                    causes.invalid(path, path.text(), "must not point to fields in metadata");
                }
                if !node.is_some_and(|node| matches!(node.kind(), "string" | "boolean" | "integer")) {
                    causes.invalid(path, path.text(), "must point to a field of type string, boolean or integer");
                }
                if !seen.insert(name) {
                    causes.duplicate(path, path.text());
                }
            }
        }
    }
    if seen.len() > MAX_SELECTABLE_FIELDS {
        causes.too_many(fields, seen.len(), MAX_SELECTABLE_FIELDS);
    }
}

/// `status.storedVersions` names the storage version, and only versions that the definition still has.
pub fn check_stored(stored: Place, versions: &Value, causes: &mut Causes) {
    if stored.items().is_empty() {
        return causes.invalid(stored, stored.items(), "must have at least one stored version");
    }
    let mut named: HashSet<_> = stored.items().iter().map(Value::text).collect();
    let defined: HashSet<_> = versions.items().iter().map(|version| version["name"].text()).collect();
    for version in versions.items() {
        if !named.remove(version["name"].text()) && version["storage"] == true {
            causes.invalid(
                stored,
                stored.items(),
                &format!("must have the storage version {}", version["name"].text()),
            );
        }
    }
    for name in stored.each().filter(|name| !defined.contains(name.text())) {
        let why = "missing from spec.versions; objects may still be stored in it, so it must stay until they are \
                   migrated and it is removed from status.storedVersions";
        causes.invalid(name, name.text(), why);
    }
}
