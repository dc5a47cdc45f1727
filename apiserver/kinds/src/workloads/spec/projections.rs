//! The volumes whose files the kubelet writes: from Secrets, ConfigMaps, the pod's own fields, and tokens.

use std::collections::HashSet;

use keelson_model::Fields;
use keelson_model::status::Causes;

use super::environment::{field_reference, resource_reference};
use super::later_rules::{LaterRule, LaterRules};
use crate::common::Place;
use crate::rules::{Rules, token_lifetime, volume_file};

const FIELDS: [&str; 5] =
    ["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

pub fn validate(kind: &str, source: Place, later: &LaterRules, causes: &mut Causes) {
    mode(source.field("defaultMode"), causes);
    if kind == "projected" {
        projected(source, later, causes)
    } else {
        source.field("items").each().for_each(|each| item(kind, source, each, causes))
    }
}

fn mode(mode: Place, causes: &mut Causes) {
    if !(0..=0o777).contains(&mode.number()) {
        causes.refuse(mode, "must be a number between 0 and 0777 (octal), both inclusive");
    }
}

fn item(kind: &str, source: Place, item: Place, causes: &mut Causes) {
    // The causes of a downward file name its source, and not the item.
    let item = if kind == "downwardAPI" { source.holding(item.value) } else { item };
    if kind == "downwardAPI" {
        downward_file(item, causes);
    } else {
        causes.need(item.field("key"));
        causes.need_spelled(item.field("path"), volume_file);
    }
    mode(item.field("mode"), causes);
}

fn downward_file(item: Place, causes: &mut Causes) {
    causes.need_spelled(item.field("path"), volume_file);
    match (item.field("fieldRef").present(), item.field("resourceFieldRef").present()) {
        (Some(field), resource) => {
            field_reference(field, &FIELDS, causes);
            if resource.is_some() {
                causes.invalid(item, "resource", "fieldRef and resourceFieldRef can not be specified simultaneously");
            }
        }
        (None, Some(resource)) => resource_reference(resource, true, causes),
        (None, None) => causes.required(item, "one of fieldRef and resourceFieldRef is required"),
    }
}

fn projected(volume: Place, later: &LaterRules, causes: &mut Causes) {
    let sources = volume.field("sources");
    let mut paths = HashSet::new();
    for source in sources.each() {
        for kind in ["secret", "configMap", "downwardAPI"] {
            let Some(projection) = source.field(kind).present() else { continue };
            if kind != "downwardAPI" {
                causes.need(projection.field("name"));
            }
            for (each, value) in projection.field("items").each().zip(source.value[kind]["items"].items()) {
                item(kind, projection, each, causes);
                let path = value["path"].text();
                if !path.is_empty() && !paths.insert(path) {
                    let shown = if kind == "downwardAPI" { path } else { projection["name"].text() };
                    causes.invalid(volume, shown, "conflicting duplicate paths");
                }
            }
        }
        if let Some(token) = source.field("serviceAccountToken").present() {
            token_lifetime(token.field("expirationSeconds"), causes);
            if token["path"].text().is_empty() {
                causes.required(volume.field("path"), "");
            }
            later.check(LaterRule::TokenPaths, causes, |causes| {
                causes.check(volume.field("path"), token["path"].text(), volume_file);
            });
        }
        if source.entries().count() > 1 {
            causes.forbidden(source, "may not specify more than 1 volume type per source");
        }
    }
}
