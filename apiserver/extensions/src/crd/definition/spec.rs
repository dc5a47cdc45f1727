//! Validates a definition's name and `spec`. The versions are left to `versions`, and the webhook to `conversion`.

use keelson_kinds::common::{FieldRef, value_at};
use keelson_kinds::metadata::{self, NameRule};
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::versions::Versions;
use super::{any_schema, conditions, conversion};

/// Validates the metadata of a new definition, whose name must be its plural and its group.
pub fn validate_metadata(definition: &Value, errors: &mut FieldErrors) {
    let spec = &definition["spec"];
    let expected = format!("{}.{}", spec["names"]["plural"].text(), spec["group"].text());
    let name_rule = |name: &str, field| {
        let is_expected = names::require(name == expected, r#"must be spec.names.plural+"."+spec.group"#);
        names::all([NameRule::Subdomain.check(name, field), is_expected])
    };
    metadata::validate(&definition["metadata"], name_rule, errors);
}

/// `old` is the whole stored definition, on an update.
pub fn validate(spec: FieldRef, old: Option<&Value>, errors: &mut FieldErrors) {
    let group = spec.field("group");
    match group.text() {
        "" => errors.required(group, ""),
        name => errors.check_joined(group, name, ",", |name| {
            names::dns_subdomain(name)?;
            names::require(name.contains('.'), "should be a domain with at least one dot")
        }),
    }
    validate_required_enum(spec.field("scope"), &["Cluster", "Namespaced"], errors);

    let versions = Versions::new(spec, old.map(|old| &old["spec"]));
    versions.validate_schemas_present(errors);
    let preserves_unknown_fields = spec["preserveUnknownFields"] == true;
    if preserves_unknown_fields && any_schema(&spec, |schema| schema.get("default").is_some()) {
        errors.invalid(
            spec.field("preserveUnknownFields"),
            true,
            "must be false in order to use defaults in the schema",
        );
    }
    versions.validate_each(errors);

    let names = spec.field("names");
    for key in ["plural", "singular", "kind", "listKind"] {
        if names[key].text().is_empty() {
            errors.required(names.field(key), "");
        }
    }
    validate_names(names, errors);
    versions.validate_shared_parts(errors);

    let strategy = spec["conversion"]["strategy"].text();
    if preserves_unknown_fields && strategy != "None" {
        errors.invalid("spec.conversion.strategy", strategy, "must be None if spec.preserveUnknownFields is true");
    }
    conversion::validate(spec.field("conversion"), old, errors);
    if let Some(old) = old {
        validate_immutable_fields(&spec, old, errors);
    }
}

/// The scope and the kind may change until a definition is established, since no object is stored before then.
fn validate_immutable_fields(spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let immutable: &[&str] = if conditions::is_true(&old["status"], conditions::ESTABLISHED) {
        &["scope", "names.kind", "group", "names.plural"]
    } else {
        &["group", "names.plural"]
    };
    for path in immutable {
        let new = value_at(spec, path).text();
        if new != value_at(&old["spec"], path).text() {
            errors.invalid(format_args!("spec.{path}"), new, "field is immutable");
        }
    }
}

/// Validates the names that are present in `spec.names` or in `status.acceptedNames`.
pub fn validate_names(names: FieldRef, errors: &mut FieldErrors) {
    for key in ["plural", "singular"] {
        if !names[key].text().is_empty() {
            validate_label(names.field(key), errors);
        }
    }
    for key in ["kind", "listKind"] {
        if !names[key].text().is_empty() {
            errors.check_joined(names.field(key), names[key].text(), ",", names::kind);
        }
    }
    for short_name in names.field("shortNames").elements() {
        validate_label(short_name, errors);
    }
    if names["listKind"].is_string() && names["kind"] == names["listKind"] {
        errors.invalid(names.field("listKind"), names["kind"].text(), "kind and listKind may not be the same");
    }
    for category in names.field("categories").elements() {
        validate_label(category, errors);
    }
}

fn validate_label(name: FieldRef, errors: &mut FieldErrors) {
    errors.check_joined(name, name.text(), ",", names::dns_1035_label);
}

/// Validates a field that must be set to one of the `supported` values.
pub fn validate_required_enum(field: FieldRef, supported: &[&str], errors: &mut FieldErrors) {
    match field.text() {
        "" => errors.required(field, ""),
        value => errors.one_of(field, value, supported),
    }
}
