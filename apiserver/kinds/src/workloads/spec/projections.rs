//! Validates the volumes whose files the kubelet writes: `secret`, `configMap`, `downwardAPI` and `projected`.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;

use super::environment::{UsedIn, validate_field_reference, validate_resource_reference};
use super::ratchet::{Ratchet, RatchetedRule};
use crate::common::FieldRef;
use crate::rules::{FieldChecks, check_volume_file_path, validate_token_expiration};

/// The fields of a pod that the downward API can write to a file.
const DOWNWARD_API_FIELDS: [&str; 5] =
    ["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

/// `kind` is the field of the volume that holds `source`.
pub fn validate(kind: &str, source: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    validate_file_mode(source.field("defaultMode"), errors);
    if kind == "projected" {
        validate_projected(source, ratchet, errors);
    } else {
        for item in source.field("items").elements() {
            validate_item(kind, source, item, errors);
        }
    }
}

fn validate_file_mode(mode: FieldRef, errors: &mut FieldErrors) {
    if !(0..=0o777).contains(&mode.number()) {
        errors.invalid_field(mode, "must be a number between 0 and 0777 (octal), both inclusive");
    }
}

/// Validates one file among the `items` of `source`.
fn validate_item(kind: &str, source: FieldRef, item: FieldRef, errors: &mut FieldErrors) {
    if kind == "downwardAPI" {
        // Upstream reports a downward API file under the field path of its source.
        validate_downward_api_file(source.with_value(item.value), errors);
    } else {
        errors.require(item.field("key"));
        errors.require_valid(item.field("path"), check_volume_file_path);
        validate_file_mode(item.field("mode"), errors);
    }
}

fn validate_downward_api_file(item: FieldRef, errors: &mut FieldErrors) {
    errors.require_valid(item.field("path"), check_volume_file_path);
    match (item.field("fieldRef").present(), item.field("resourceFieldRef").present()) {
        (Some(field), resource) => {
            validate_field_reference(field, &DOWNWARD_API_FIELDS, errors);
            if resource.is_some() {
                errors.invalid(item, "resource", "fieldRef and resourceFieldRef can not be specified simultaneously");
            }
        }
        (None, Some(resource)) => validate_resource_reference(resource, UsedIn::Volume, errors),
        (None, None) => errors.required(item, "one of fieldRef and resourceFieldRef is required"),
    }
    validate_file_mode(item.field("mode"), errors);
}

fn validate_projected(volume: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    let sources = volume.field("sources");
    let mut paths = HashSet::new();
    for source in sources.elements() {
        for kind in ["secret", "configMap", "downwardAPI"] {
            let Some(projection) = source.field(kind).present() else { continue };
            if kind != "downwardAPI" {
                errors.require(projection.field("name"));
            }
            let items = projection.field("items");
            for (item, value) in items.elements().zip(source.value[kind]["items"].items()) {
                validate_item(kind, projection, item, errors);
                let path = value["path"].text();
                if !path.is_empty() && !paths.insert(path) {
                    let bad_value = if kind == "downwardAPI" { path } else { projection["name"].text() };
                    errors.invalid(volume, bad_value, "conflicting duplicate paths");
                }
            }
        }
        if let Some(token) = source.field("serviceAccountToken").present() {
            validate_token_projection(token, volume, ratchet, errors);
        }
        if source.entries().count() > 1 {
            errors.forbidden(source, "may not specify more than 1 volume type per source");
        }
    }
}

/// Upstream reports the token's `path` as a field of the volume.
fn validate_token_projection(token: FieldRef, volume: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    validate_token_expiration(token.field("expirationSeconds"), errors);
    let path = volume.field("path").with_value(&token["path"]);
    errors.require(path);
    ratchet.check(RatchetedRule::TokenPaths, errors, |errors| errors.check_string(path, check_volume_file_path));
}
