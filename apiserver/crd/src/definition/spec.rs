//! The checks of a definition's `spec`, but for what its versions hold.

use keelson_kinds::common::Place;
use keelson_kinds::network::dns_1035_label;
use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::{any_schema, conditions, conversion, versions};
use crate::schema::kind_name;

pub fn object_name(definition: &Value, causes: &mut Causes) {
    let spec = &definition["spec"];
    let wanted = format!("{}.{}", spec["names"]["plural"].text(), spec["group"].text());
    for key in ["generateName", "name"] {
        if let Some(name) = definition["metadata"][key].as_str() {
            let fits = if name == wanted {
                names::dns_subdomain(name)
            } else {
                Err(r#"must be spec.names.plural+"."+spec.group"#)
            };
            causes.check(format_args!("metadata.{key}"), name, |_| fits);
        }
    }
}

pub fn check(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    let group = spec.field("group");
    match group.text() {
        "" => causes.required(group, ""),
        name if name.contains('.') => causes.check(group, name, names::dns_subdomain),
        name => causes.invalid(group, name, "should be a domain with at least one dot"),
    }
    choice(spec.field("scope"), &["Cluster", "Namespaced"], causes);
    let given = spec.field("names");
    for name in ["plural", "singular", "kind", "listKind"].map(|key| given.field(key)) {
        if name.text().is_empty() {
            causes.required(name, "");
        }
    }
    names(given, causes);
    versions::check(spec, old.map(|old| &old["spec"]), causes);
    conversion::check(spec.field("conversion"), old, causes);
    if spec["preserveUnknownFields"] == true {
        check_unpruned(spec, old, causes);
    }
    if let Some(old) = old {
        // Until a definition is established, nothing has been stored under its scope and kind.
        let established = conditions::holds(&old["status"], conditions::ESTABLISHED);
        for path in ["group", "names.plural", "scope", "names.kind"].into_iter().take(if established { 4 } else { 2 }) {
            let [new, old] = [spec.value, &old["spec"]].map(|spec| keelson_kinds::common::at(spec, path));
            causes.immutable(format_args!("spec.{path}"), new, old);
        }
    }
}

/// Only a definition from before `v1` may keep every unknown field.
fn check_unpruned(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    let field = spec.field("preserveUnknownFields");
    if any_schema(&spec, |schema| schema.get("default").is_some()) {
        causes.invalid(field, true, "must be false in order to use defaults in the schema");
    }
    if spec["conversion"]["strategy"] != "None" {
        let strategy = spec["conversion"]["strategy"].text();
        causes.invalid("spec.conversion.strategy", strategy, "must be None if spec.preserveUnknownFields is true");
    }
    if !old.is_some_and(|old| old["spec"]["preserveUnknownFields"] == true) {
        causes.invalid(field, true, "cannot set to true: use x-kubernetes-preserve-unknown-fields in the schemas");
    }
}

/// Those that are given.
pub fn names(names: Place, causes: &mut Causes) {
    for key in ["plural", "singular", "kind", "listKind"] {
        if let Some(name) = names[key].as_str().filter(|name| !name.is_empty()) {
            causes.check(
                names.field(key),
                name,
                if matches!(key, "kind" | "listKind") { kind_name } else { dns_1035_label },
            );
        }
    }
    for list in ["shortNames", "categories"].map(|key| names.field(key)) {
        list.each().for_each(|name| causes.check(name, name.text(), dns_1035_label));
    }
    if names["listKind"].is_string() && names["kind"] == names["listKind"] {
        causes.invalid(names.field("listKind"), names["kind"].text(), "kind and listKind may not be the same");
    }
}

/// A required word.
pub fn choice(word: Place, supported: &[&str], causes: &mut Causes) {
    match word.text() {
        "" => causes.required(word, ""),
        given => causes.one_of(word, given, supported),
    }
}
