//! The volumes whose files the kubelet writes: from Secrets, ConfigMaps, the pod's own fields, and tokens.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;

use super::environment::{field_reference, resource_reference};
use super::later_rules::{LaterRule, LaterRules};
use crate::common::FieldRef;
use crate::rules::{Rules, token_lifetime, volume_file};

const FIELDS: [&str; 5] =
    ["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

pub fn validate(kind: &str, source: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    mode(source.field("defaultMode"), errors);
    if kind == "projected" {
        projected(source, later, errors)
    } else {
        source.field("items").elements().for_each(|each| item(kind, source, each, errors))
    }
}

fn mode(mode: FieldRef, errors: &mut FieldErrors) {
    if !(0..=0o777).contains(&mode.number()) {
        errors.refuse(mode, "must be a number between 0 and 0777 (octal), both inclusive");
    }
}

fn item(kind: &str, source: FieldRef, item: FieldRef, errors: &mut FieldErrors) {
    // The causes of a downward file name its source, and not the item.
    let item = if kind == "downwardAPI" {
        source.with_value(item.value)
    } else {
        item
    };
    if kind == "downwardAPI" {
        downward_file(item, errors);
    } else {
        errors.need(item.field("key"));
        errors.need_spelled(item.field("path"), volume_file);
    }
    mode(item.field("mode"), errors);
}

fn downward_file(item: FieldRef, errors: &mut FieldErrors) {
    errors.need_spelled(item.field("path"), volume_file);
    match (item.field("fieldRef").present(), item.field("resourceFieldRef").present()) {
        (Some(field), resource) => {
            field_reference(field, &FIELDS, errors);
            if resource.is_some() {
                errors.invalid(item, "resource", "fieldRef and resourceFieldRef can not be specified simultaneously");
            }
        }
        (None, Some(resource)) => resource_reference(resource, true, errors),
        (None, None) => errors.required(item, "one of fieldRef and resourceFieldRef is required"),
    }
}

fn projected(volume: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    let sources = volume.field("sources");
    let mut paths = HashSet::new();
    for source in sources.elements() {
        for kind in ["secret", "configMap", "downwardAPI"] {
            let Some(projection) = source.field(kind).present() else { continue };
            if kind != "downwardAPI" {
                errors.need(projection.field("name"));
            }
            for (each, value) in projection.field("items").elements().zip(source.value[kind]["items"].items()) {
                item(kind, projection, each, errors);
                let path = value["path"].text();
                if !path.is_empty() && !paths.insert(path) {
                    let shown = if kind == "downwardAPI" { path } else { projection["name"].text() };
                    errors.invalid(volume, shown, "conflicting duplicate paths");
                }
            }
        }
        if let Some(token) = source.field("serviceAccountToken").present() {
            token_lifetime(token.field("expirationSeconds"), errors);
            if token["path"].text().is_empty() {
                errors.required(volume.field("path"), "");
            }
            later.check(LaterRule::TokenPaths, errors, |errors| {
                errors.check(volume.field("path"), token["path"].text(), volume_file);
            });
        }
        if source.entries().count() > 1 {
            errors.forbidden(source, "may not specify more than 1 volume type per source");
        }
    }
}
