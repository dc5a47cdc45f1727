//! The checks of a definition's `spec`, but for what its versions hold.

use keelson_kinds::common::FieldRef;
use keelson_kinds::metadata::{self, NameRule};
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::versions::Versions;
use super::{any_schema, conditions, conversion};

pub fn metadata(definition: &Value, errors: &mut FieldErrors) {
    let spec = &definition["spec"];
    let wanted = format!("{}.{}", spec["names"]["plural"].text(), spec["group"].text());
    let name_rule = |name: &str, field| {
        let is_wanted = names::require(name == wanted, r#"must be spec.names.plural+"."+spec.group"#);
        names::all([NameRule::Subdomain.check(name, field), is_wanted])
    };
    metadata::validate(&definition["metadata"], name_rule, errors);
}

pub fn check(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    let group = spec.field("group");
    match group.text() {
        "" => errors.required(group, ""),
        name => errors.check_joined(group, name, ",", |name| {
            names::dns_subdomain(name)?;
            names::require(name.contains('.'), "should be a domain with at least one dot")
        }),
    }
    choice(spec.field("scope"), &["Cluster", "Namespaced"], errors);
    let versions = Versions::new(spec, old.map(|old| &old["spec"]));
    versions.check_presence_of_schemas(errors);
    let keeps_unknown_fields = spec["preserveUnknownFields"] == true;
    if keeps_unknown_fields && any_schema(&spec, |schema| schema.get("default").is_some()) {
        errors.invalid(
            spec.field("preserveUnknownFields"),
            true,
            "must be false in order to use defaults in the schema",
        );
    }
    versions.check_each(errors);
    let given = spec.field("names");
    for name in ["plural", "singular", "kind", "listKind"].map(|key| given.field(key)) {
        if name.text().is_empty() {
            errors.required(name, "");
        }
    }
    names(given, errors);
    versions.check_shared(errors);
    let strategy = spec["conversion"]["strategy"].text();
    if keeps_unknown_fields && strategy != "None" {
        errors.invalid("spec.conversion.strategy", strategy, "must be None if spec.preserveUnknownFields is true");
    }
    conversion::check(spec.field("conversion"), old, errors);
    if let Some(old) = old {
        check_change(&spec, old, errors);
    }
}

/// Until a definition is established, nothing has been stored under its scope and kind.
fn check_change(spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let fixed: &[&str] = if conditions::holds(&old["status"], conditions::ESTABLISHED) {
        &["scope", "names.kind", "group", "names.plural"]
    } else {
        &["group", "names.plural"]
    };
    for path in fixed {
        let [new, old] = [spec, &old["spec"]].map(|spec| keelson_kinds::common::value_at(spec, path).text());
        if new != old {
            errors.invalid(format_args!("spec.{path}"), new, "field is immutable");
        }
    }
}

/// Those that are given.
pub fn names(names: FieldRef, errors: &mut FieldErrors) {
    for key in ["plural", "singular", "kind", "listKind"] {
        if let Some(name) = names[key].as_str().filter(|name| !name.is_empty()) {
            errors.check_joined(
                names.field(key),
                name,
                ",",
                if matches!(key, "kind" | "listKind") {
                    names::kind
                } else {
                    names::dns_1035_label
                },
            );
        }
    }
    let label =
        |name: FieldRef, errors: &mut FieldErrors| errors.check_joined(name, name.text(), ",", names::dns_1035_label);
    names.field("shortNames").elements().for_each(|name| label(name, errors));
    if names["listKind"].is_string() && names["kind"] == names["listKind"] {
        errors.invalid(names.field("listKind"), names["kind"].text(), "kind and listKind may not be the same");
    }
    names.field("categories").elements().for_each(|name| label(name, errors));
}

/// A required word.
pub fn choice(word: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    match word.text() {
        "" => errors.required(word, ""),
        given => errors.one_of(word, given, supported),
    }
}
